"""A run's detectron2.yaml in Detectron2's predictor, against `Detector`."""

import json

import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import MetadataCatalog
from detectron2.engine import DefaultPredictor

from multiscaledet import Detector, InputError, add_config
from multiscaledet.config import shipped_configs
from multiscaledet.stock.commands import launch_yaml
from multiscaledet.weights.checkpoint import Checkpoint
from multiscaledet.weights.detectron2_yaml import write_detectron2_yaml
from tests.format_1 import LAYOUTS, picture, write_checkpoint
from tests.helpers import TINY_TRUNK

NAMES = ["1", "no", "猫: [x]", "${y}"]  # none of them may be read as anything but text


def written(kind, folder):
    weights = folder / "model_best.pth"
    write_checkpoint(kind, weights)
    checkpoint = Checkpoint.load(weights)
    checkpoint.class_names = NAMES
    return weights, write_detectron2_yaml(checkpoint, weights)


def config(file, *options):
    cfg = get_cfg()
    add_config(cfg)
    cfg.merge_from_file(str(file))
    cfg.merge_from_list(["MODEL.DEVICE", "cpu", *options])
    cfg.freeze()
    return cfg


def as_the_demo_sets(threshold):
    keys = (
        "RETINANET.SCORE_THRESH_TEST",
        "ROI_HEADS.SCORE_THRESH_TEST",
        "PANOPTIC_FPN.COMBINE.INSTANCES_CONFIDENCE_THRESH",
    )
    return [word for key in keys for word in (f"MODEL.{key}", threshold)]


def assert_same(found, expected):
    assert len(expected) > 0
    torch.testing.assert_close(
        *((one.scores, one.pred_boxes.tensor, one.pred_classes) for one in (found, expected)), atol=1e-3, rtol=1e-4
    )


@pytest.mark.parametrize("kind", LAYOUTS)
def test_the_predictor_gives_the_detectors_detections(kind, tmp_path):
    weights, file = written(kind, tmp_path)
    expected = Detector.from_checkpoint(weights, device="cpu", precision="fp32")(picture())
    cfg = config(file)
    metadata = MetadataCatalog.get(cfg.DATASETS.TEST[0])  # the demo takes it before it builds the model
    assert_same(DefaultPredictor(cfg)(picture())["instances"], expected)
    assert metadata.thing_classes == NAMES

    threshold = expected.scores[5:7].mean().item()
    found = DefaultPredictor(config(file, *as_the_demo_sets(threshold)))(picture())["instances"]
    assert_same(found, expected[:6])


def test_train_net_scores_it(scenes, tmp_path):
    weights = tmp_path / "model_final.pth"
    write_checkpoint("rcnn", weights)
    checkpoint = Checkpoint.load(weights)
    file = write_detectron2_yaml(checkpoint, weights)
    options = ["DATASETS.ROOT", str(scenes), "OUTPUT_DIR", str(tmp_path), "DATALOADER.NUM_WORKERS", "0"]
    launch_yaml(str(file), [*options, "MODEL.DEVICE", "cpu"], eval_only=True)
    assert json.loads((tmp_path / "eval_model_final/inference/folder_val/coco_instances_results.json").read_bytes())


def test_sizes_and_other_keys(tmp_path):
    _, file = written("mfsmnet", tmp_path)
    cfg = config(file, "TEST.DETECTIONS_PER_IMAGE", 3, "MODEL.PARTS.nms.method", "gaussian")
    assert (cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST) == (64, 96)
    predictor = DefaultPredictor(cfg)
    assert (len(predictor(picture())["instances"]), predictor.model.nms.method) == (3, "gaussian")
    for key, value in [("MODEL.NMS.METHOD", "linear"), ("INPUT.FORMAT", "BGR"), ("MODEL.MFSMNET.NUM_CLASSES", 5)]:
        with pytest.raises(InputError, match=key):
            DefaultPredictor(config(file, key, value))


def test_the_shipped_yaml_opens_a_checkpoint_with_msem_after_the_sum(tmp_path):
    weights, _ = written("mfsmnet", tmp_path)
    expected = Detector.from_checkpoint(weights, device="cpu", precision="fp32")(picture())
    options = ["MODEL.WEIGHTS", str(weights), "MODEL.TRUNK.NAME", TINY_TRUNK, "MODEL.FPN.OUT_CHANNELS", 16]
    options += ["MODEL.MFSMNET.NUM_CLASSES", 4, "MODEL.MFSMNET.NUM_CONVS", 1, "INPUT.MIN_SIZE_TEST", 64]
    options += as_the_demo_sets(expected.scores[5:7].mean().item())
    predictor = DefaultPredictor(config(shipped_configs() / "yaml/mfsmnet.yaml", *options))
    assert_same(predictor(picture())["instances"], expected[:6])
