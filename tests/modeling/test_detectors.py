"""What holds for every detector and every config."""

import copy
import json

import pytest
import torch
from detectron2.config import LazyConfig, instantiate
from detectron2.utils.events import EventStorage

from multiscaledet import Detector, InputError, load_config
from multiscaledet.config import shipped_configs
from multiscaledet.modeling.parts import describe
from tests.helpers import TINY, labelled_image, model_of, randomize, tiny_config

CONFIGS = sorted(
    str(path.relative_to(shipped_configs())) for path in shipped_configs().rglob("*.py") if "common" not in path.parts
)
AWKWARD = {
    "no boxes": [labelled_image([])],
    "3-pixel object": [labelled_image([[41, 41, 44, 44]])],
    "64-pixel image": [labelled_image([[0, 0, 64, 64]], height=64, width=64)],
    "mixed": [labelled_image([], height=64), labelled_image([[5, 5, 50, 40], [5, 5, 50, 40]], width=70)],
}


@pytest.fixture(scope="module")
def tried():
    return set()


@pytest.mark.parametrize("config", CONFIGS)
def test_every_config_builds_and_each_distinct_model_trains_and_detects(config, tried):
    cfg = load_config(config)
    with torch.device("meta"):
        assert model_of(cfg).num_classes in (20, 80)
    if cfg.trunk.startswith(("resnet", "vgg")):  # the trunks have tests of their own
        cfg.trunk = "test_resnet"
    cfg.model.num_classes = 3
    if (description := json.dumps(describe(cfg.model))) in tried:
        return
    tried.add(description)
    model, batch = model_of(cfg), [labelled_image([[5, 5, 50, 40], [60, 30, 120, 90]], [0, 2]), labelled_image([])]
    with EventStorage():
        sum(model(batch).values()).backward()
    gradients = [parameter.grad for parameter in model.parameters() if parameter.requires_grad]
    assert all(gradient is not None and gradient.isfinite().all() for gradient in gradients)
    with torch.no_grad():
        found = model.eval()([{**batch[0], "height": 48, "width": 64}])[0]["instances"]
    assert found.image_size == (48, 64)
    assert found.scores.dtype == torch.float32


@pytest.mark.parametrize("kind", TINY)
@pytest.mark.parametrize("case", AWKWARD)
@pytest.mark.parametrize("bf16", [False, True])
def test_awkward_images_give_finite_losses(kind, case, bf16):
    model = model_of(tiny_config(kind))
    with torch.autocast("cpu", enabled=bf16):
        losses = model(AWKWARD[case])
    sum(losses.values()).backward()
    assert all(loss.isfinite() and loss.dtype == torch.float32 for loss in losses.values())
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


@pytest.mark.parametrize("kind", TINY)
def test_the_fast_path_equals_plain_pytorch(kind):
    model = randomize(model_of(tiny_config(kind, "model.num_classes=3")))
    batch, trained = AWKWARD["mixed"], [p for p in model.parameters() if p.requires_grad]

    state = copy.deepcopy(model.state_dict())

    def outputs():
        torch.manual_seed(0)
        model.load_state_dict(state)  # a training pass moves the statistics of batch norms
        gradients = torch.autograd.grad(sum(model.train()(batch).values()), trained)
        with torch.no_grad():
            found = model.eval()(batch)[1]["instances"][:5]
        return torch.cat([gradient.flatten() for gradient in gradients]), found.scores, found.pred_boxes.tensor

    fast = outputs()
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        plain = outputs()
    assert len(plain[1]) == 5
    for ours, theirs in zip(fast, plain, strict=True):
        assert (ours - theirs).norm() <= 1e-3 * theirs.norm()


@pytest.mark.parametrize("kind", TINY)
def test_scores_stay_float32_under_bf16(kind):
    detector = Detector.from_config(
        tiny_config(kind, "train.precision=bf16", "model.num_classes=3", "test.sizes=[[96,64]]")
    )
    scores = detector(labelled_image([])["image"].permute(1, 2, 0).numpy()).scores
    assert len(scores.unique()) == len(scores) > 10


@pytest.mark.parametrize("trunk", ["test_convnext", "test_efficientnet", "mobilenetv3_small_050"])
@pytest.mark.parametrize("kind", TINY)
def test_other_timm_trunks(kind, trunk):
    model = model_of(tiny_config(kind, f"trunk={trunk}"))
    sum(model(AWKWARD["mixed"]).values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
    assert not all(p.requires_grad for p in model.parameters())


@pytest.mark.parametrize(
    ("trunk", "cause"),
    [("resnet5O", "did you mean resnet50"), ("hf-hub:a/b", "not a timm"), ("test_vit", "one image size")],
)
def test_unusable_trunks_are_refused(trunk, cause):
    with pytest.raises(InputError, match=cause):
        model_of(tiny_config("mfsmnet", f"trunk={trunk}"))


@pytest.mark.parametrize("config", ["mfsmnet/table3/ours.py", "improved_faster_rcnn/voc.py"])
def test_detectron2s_own_loader_builds_a_config(config):
    with torch.device("meta"):
        stock = instantiate(LazyConfig.load(str(shipped_configs() / config)).model)
        assert stock.state_dict().keys() == model_of(load_config(config)).state_dict().keys()
