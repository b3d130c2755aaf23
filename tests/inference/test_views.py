import json

import numpy as np
import pytest
import torch

from multiscaledet import Detector, InputError, load_config, load_dataset, read_image, soft_nms
from multiscaledet.cli import main
from multiscaledet.config import shipped_configs
from multiscaledet.data.preprocessing import resize, to_tensor
from multiscaledet.inference.views import Views
from tests.helpers import TINY, TINY_TRUNK, model_of, randomize, tiny_config, train_arguments

SIZES = [[96, 64], [160, 128]]


@pytest.fixture(scope="module")
def image(scenes):
    return read_image(load_dataset(scenes).splits["val"][0])  # 320 x 256


def detect(model, image, sizes, **settings):
    names = map(str, range(model.num_classes))
    return Detector(model, Views(sizes, **settings), list(names), device="cpu", precision="fp32")(image)


@pytest.fixture(scope="module", params=TINY)
def model(request):
    linear = ["model.nms.method=linear"] if request.param == "hybrid" else []  # as the others merge
    return randomize(model_of(tiny_config(request.param, "model.num_classes=3", *linear)))


def test_one_size_without_a_flip_is_plain_inference(model, image):
    found = detect(model, image, [[160, 128]])
    with torch.no_grad():
        (plain,) = model([{"image": to_tensor(resize(image, (128, 160))), "height": 256, "width": 320}])
    assert len(found) > 0
    assert torch.equal(found.pred_boxes.tensor, plain["instances"].pred_boxes.tensor)
    assert torch.equal(found.scores, plain["instances"].scores)


def test_sizes_and_flips_are_merged_by_soft_nms(model, image):
    image = resize(image, (128, 192))  # so that mirroring before or after resizing rounds alike
    sizes, boxes, views = [[96, 64], [192, 128]], [], []
    for size in sizes:
        plain, mirrored = detect(model, image, [size]), detect(model, image[:, ::-1], [size])
        x1, y1, x2, y2 = mirrored.pred_boxes.tensor.unbind(1)
        boxes += [plain.pred_boxes.tensor, torch.stack([192 - x2, y1, 192 - x1, y2], 1)]
        views += [plain, mirrored]
    scores, classes = (torch.cat([view.get(name) for view in views]) for name in ("scores", "pred_classes"))
    kept, kept_scores = soft_nms(torch.cat(boxes), scores, classes, top_k=100)
    merged = detect(model, image, sizes, flip=True)
    assert len(merged) > 0
    torch.testing.assert_close(merged.scores, kept_scores)
    torch.testing.assert_close(merged.pred_boxes.tensor, torch.cat(boxes)[kept])


@pytest.mark.parametrize("keep_ratio", [True, False])
def test_every_view_puts_an_object_in_the_same_place(patch_detector, paint, listed, keep_ratio):
    patches = [(8, 16, 72, 48, 0), (120, 96, 160, 176, 2)]
    detector = patch_detector([[64, 48], [128, 96], [512, 384]], flip=True, keep_ratio=keep_ratio)
    assert listed(detector(paint(192, 256, patches))) == patches


def test_a_list_gives_each_images_own_result(model, image):
    images = [image, np.rot90(image), image[:40], image[::-1]]
    for together, one in zip(detect(model, images, SIZES), images, strict=True):
        torch.testing.assert_close(together.scores, detect(model, one, SIZES).scores, atol=1e-4, rtol=0)


COMPARED = [*shipped_configs().glob("mfsmnet/table3/*.py"), *shipped_configs().glob("improved_faster_rcnn/table4/*.py")]


@pytest.mark.parametrize("config", sorted(COMPARED), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_detector_takes_sizes_flips_and_tiles(config, image):
    cfg = load_config(config, ["train.init_checkpoint=", "train.device=cpu", "model.num_classes=2"])
    if "yolo" not in config.stem:
        cfg.trunk = TINY_TRUNK
    cfg.test.update(sizes=[[64, 32], [64, 64]], flip=True)
    detector = Detector.from_config(cfg, tile=300)
    for module in detector.model.modules():
        if hasattr(module, "score_threshold"):
            module.score_threshold = 0.0
    found = detector(image[:150])
    boxes = found.pred_boxes.tensor
    assert len(found) > 0 and found.scores.tolist() == sorted(found.scores.tolist(), reverse=True)
    assert boxes.min() >= 0 and (boxes[:, 2:] <= torch.tensor([320, 150])).all()


def test_evaluation_the_demo_and_detector_agree(scenes, tmp_path):
    run, settings = tmp_path / "run", [f"test.sizes={SIZES}", "test.flip=true", "test.tile=256", "train.precision=fp32"]
    assert main(train_arguments("mfsmnet", scenes, run, "train.max_iter=2", "data.tile=256", *settings)) == 0
    photo, checkpoint = scenes / "val/scene_0000.jpg", run / "model_final.pth"
    words = ["--checkpoint", checkpoint, "--input", photo, "--output", tmp_path / "demo", "--opts", settings[-1]]
    assert main(["detect", *map(str, words)]) == 0
    scores = Detector.from_checkpoint(checkpoint, precision="fp32")(photo).scores.tolist()
    assert len(scores) > 100  # more than one pass keeps: the checkpoint remembers its tiles
    for folder in (run, tmp_path / "demo"):
        entries = json.loads((folder / "detections.json").read_text())
        assert [entry["score"] for entry in entries if photo.name in entry["file_name"]] == pytest.approx(scores)
    assert len(Detector.from_checkpoint(checkpoint, tile=0)(photo)) == 100


@pytest.mark.parametrize("sizes", [[], [[640]], [640, 480], [[0, 480]], [[640.0, 480]], [[10**5, 480]]])
def test_bad_sizes_are_refused(sizes):
    with pytest.raises(InputError, match=r"test\.sizes"):
        Views(sizes)


def test_supervision_takes_the_output(patch_detector, paint):
    supervision = pytest.importorskip("supervision")
    found = patch_detector()([paint(96, 128, [(8, 16, 72, 48, 2)]), paint(96, 128)])
    one, none = (supervision.Detections.from_detectron2({"instances": instances}) for instances in found)
    assert one.xyxy.tolist() == [[8, 16, 72, 48]] and one.class_id.tolist() == [2] and len(none) == 0
