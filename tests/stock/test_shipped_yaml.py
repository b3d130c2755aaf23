import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage
from detectron2.utils.visualizer import Visualizer

from multiscaledet import Detector, InputError, add_config, load_config, read_image
from multiscaledet.cli import main
from multiscaledet.config import shipped_configs
from tests.helpers import TINY_TRUNK, labelled_image, model_of

PAIRS = {"mfsmnet": "mfsmnet/table3/ours.py", "improved_faster_rcnn": "improved_faster_rcnn/table5/ours.py"}


def yaml_config(name, *options):
    cfg = get_cfg()
    add_config(cfg)
    cfg.merge_from_file(str(shipped_configs() / "yaml" / f"{name}.yaml"))
    cfg.merge_from_list(["MODEL.DEVICE", "cpu", *options])
    return cfg


@pytest.mark.parametrize("name", PAIRS)
def test_yaml_builds_the_same_network(name):
    def summary(model):
        settings = [
            {key: repr(value) for key, value in vars(module).items() if not key.startswith(("_", "feature_info"))}
            for module in model.modules()
        ]
        return [(key, p.shape, p.requires_grad) for key, p in model.named_parameters()], settings

    with torch.device("meta"):
        assert summary(build_model(yaml_config(name, "MODEL.DEVICE", "meta"))) == summary(
            model_of(load_config(PAIRS[name]))
        )


@pytest.mark.parametrize("name", PAIRS)
def test_stock_predictor_and_visualizer_run_a_trained_checkpoint(name, scenes, tmp_path):
    overrides = [
        f"trunk={TINY_TRUNK}",
        "train.init_checkpoint=",
        "train.max_iter=1",
        "train.batch_size=1",
        "data.size=[80,64]",
    ]
    overrides += (
        ["augmentation.size=[80,64]", "augmentation.max_size=[80,64]"]
        if "rcnn" in name
        else ["model.score_threshold=0.001"]
    )
    overrides += ["test.sizes=[[80,64]]", f"data.root={scenes}", f"train.output_dir={tmp_path}"]
    assert main(["train", "--config-file", PAIRS[name], *overrides]) == 0
    weights = str(tmp_path / "model_final.pth")
    options = [
        "MODEL.WEIGHTS",
        weights,
        "MODEL.TRUNK.NAME",
        TINY_TRUNK,
        "INPUT.MIN_SIZE_TEST",
        64,
        "MODEL.MFSMNET.SCORE_THRESH_TEST",
        0.001,
    ]
    image = np.ascontiguousarray(read_image(next((scenes / "val").iterdir()))[:64, :80])

    with pytest.raises(InputError, match="number of classes"):
        DefaultPredictor(yaml_config(name, *options))(image)
    predictor = DefaultPredictor(
        yaml_config(name, *options, "MODEL.MFSMNET.NUM_CLASSES", 4, "MODEL.ROI_HEADS.NUM_CLASSES", 4)
    )
    stock, ours = (
        predictor(image)["instances"],
        Detector.from_checkpoint(weights, device="cpu", precision="fp32")(image),
    )
    assert len(ours) > 0
    torch.testing.assert_close((stock.scores, stock.pred_boxes.tensor), (ours.scores, ours.pred_boxes.tensor))
    as_written = get_cfg()
    add_config(as_written)
    as_written.merge_from_file(str(tmp_path / "detectron2.yaml"))
    torch.testing.assert_close(DefaultPredictor(as_written)(image)["instances"].scores.cpu(), ours.scores)
    assert (Visualizer(image).draw_instance_predictions(stock[:3]).get_image() != image).any()


@pytest.mark.parametrize("rpn", ["ImprovedRPN", "RPN"])
def test_parts_mix_with_detectron2s(rpn):
    options = [
        "MODEL.META_ARCHITECTURE",
        "GeneralizedRCNN",
        "MODEL.PROPOSAL_GENERATOR.NAME",
        rpn,
        "MODEL.TRUNK.NAME",
        TINY_TRUNK,
    ]
    options += ["MODEL.ROI_HEADS.NUM_CLASSES", 2, "MODEL.RPN.SOFT_NMS.TEST", rpn == "ImprovedRPN"]
    options += ["MODEL.ROI_BOX_HEAD.NAME", "FastRCNNConvFCHead", "MODEL.ROI_BOX_HEAD.NUM_FC", 1]
    model, batch = build_model(yaml_config("improved_faster_rcnn", *options)), [labelled_image([[10, 10, 90, 80]])]
    with EventStorage():
        losses = model(batch)
    assert set(losses) == {"loss_cls", "loss_box_reg", "loss_rpn_cls", "loss_rpn_loc"}
    assert all(loss.isfinite() for loss in losses.values())
    assert len(model.eval()(batch)[0]["instances"]) > 0
