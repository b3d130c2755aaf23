"""YAML configs under Detectron2's own trainer, and under train_net.py."""

import json
import pickle
import shutil

import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultPredictor, DefaultTrainer
from detectron2.evaluation import COCOEvaluator
from detectron2.structures import Boxes, Instances
from PIL import Image

from multiscaledet import InputError, add_config
from multiscaledet.cli import main
from multiscaledet.stock.checkpoints import load_start
from multiscaledet.stock.scoring import build_evaluator
from tests.helpers import TINY_TRUNK, labelled_image
from tests.stock.zoo import EVERYTHING, MSEM, NARROW, OHEM, ZOO, zoo_config, zoo_model

NAMES = ["ant", "bée", "cat", "dog"]


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    """A COCO folder with polygons, whose first annotation has the id 0. Its val split is registered as "toy"."""
    root = tmp_path_factory.mktemp("coco")
    (root / "annotations").mkdir()
    for split, numbers in (("train", range(6)), ("val", range(6, 8))):
        (root / split).mkdir()
        images, annotations = [], []
        for n in numbers:
            height, width = (96, 128) if n % 3 else (128, 96)
            pixels = labelled_image([], height=height, width=width, seed=n)["image"]
            Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(root / split / f"{n}.png")
            images.append({"id": n, "file_name": f"{n}.png", "height": height, "width": width})
            shape = {"bbox": [10 + n, 10, 60, 50], "area": 1500, "segmentation": [[10 + n, 10, 70 + n, 10, 70 + n, 60]]}
            annotations.append({"id": len(annotations), "image_id": n, "category_id": 1 + n % 4, "iscrowd": 0, **shape})
        categories = [{"id": index, "name": name} for index, name in enumerate(NAMES, 1)]
        content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        (root / "annotations" / f"instances_{split}.json").write_text(json.dumps(content), encoding="utf-8")
    register_coco_instances("toy", {}, str(root / "annotations/instances_val.json"), str(root / "val"))
    yield root
    DatasetCatalog.remove("toy")
    MetadataCatalog.remove("toy")


def command(config, coco, output, *more):
    start = [*NARROW.split(), "MODEL.WEIGHTS", "", "MODEL.RESNETS.NORM", "BN"] if config in ZOO else []
    data = ["DATASETS.ROOT", str(coco), "OUTPUT_DIR", str(output)]
    return ["train", "--config-file", ZOO.get(config, config), *start, *data, *" ".join(more).split()]


def weights(path):
    return torch.load(path)["model"]


@pytest.mark.parametrize("name", ["fpn", "c4", "mask"])
def test_the_stock_trainer_and_evaluator(name, coco, tmp_path):
    cfg = zoo_config(name, f"{EVERYTHING} MODEL.RESNETS.NORM BN")
    cfg.DATASETS.TRAIN = cfg.DATASETS.TEST = ("toy",)
    cfg.OUTPUT_DIR = str(tmp_path)
    trainer = DefaultTrainer(cfg)
    trainer.resume_or_load(resume=False)
    trainer.train()
    assert weights(tmp_path / "model_final.pth")["backbone.sems.0.fuse.weight"].any()
    results = DefaultTrainer.test(cfg, trainer.model, COCOEvaluator("toy", use_fast_impl=False))
    assert list(results) == ["bbox", "segm"][: 1 + (name == "mask")]
    assert 0 <= results["bbox"]["AP50"] <= 100


@pytest.mark.parametrize(("name", "options"), [("mask", EVERYTHING), ("retinanet", MSEM)])
def test_resuming_is_exact(name, options, coco, tmp_path, capsys):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    options += " SOLVER.MAX_ITER 4 SOLVER.STEPS (3,) SOLVER.CHECKPOINT_PERIOD 2"
    assert main(command(name, coco, whole, options)) == 0
    parts.mkdir()
    (parts / "model_0000001.pth").write_bytes((whole / "model_0000001.pth").read_bytes())
    (parts / "model_final.pth").write_bytes(b"cut short")
    assert main(command(name, coco, parts, options, "--resume SOLVER.BASE_LR 0.5")) == 2
    assert "SOLVER.BASE_LR was 0.001, now 0.5" in capsys.readouterr().err
    assert main(command(name, coco, parts, options, "--resume")) == 0
    torch.testing.assert_close(weights(parts / "model_final.pth"), weights(whole / "model_final.pth"), rtol=0, atol=0)

    assert main(command(name, coco, whole, options)) == 2
    assert "already holds a run" in capsys.readouterr().err
    assert main(command(name, coco, whole, options, "--eval-only")) == 0
    assert (whole / "eval_model_final/results.json").read_bytes() == (whole / "results.json").read_bytes()
    assert main(command(name, coco, whole, "--eval-only")) == 2  # without the MSEM that it was trained with
    assert "backbone.sems" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["mfsmnet", "improved_faster_rcnn"])
def test_the_shipped_configs_train_and_leave_a_config_for_the_predictor(name, coco, tmp_path):
    options = f"MODEL.TRUNK.NAME {TINY_TRUNK} MODEL.WEIGHTS= SOLVER.MAX_ITER 2 SOLVER.IMS_PER_BATCH=2 SOLVER.STEPS ()"
    options += " INPUT.MIN_SIZE_TRAIN (64,64) INPUT.MIN_SIZE_TEST 64 DATALOADER.NUM_WORKERS 0 MODEL.DEVICE cpu"
    if name == "mfsmnet":
        options += " MODEL.FPN.OUT_CHANNELS 8 MODEL.MFSMNET.SCORE_THRESH_TEST 0"
    else:
        options += " MODEL.ROI_HEADS.OHEM.POOL 16 MODEL.RPN.POST_NMS_TOPK_TEST 16"
    assert main(command(f"yaml/{name}.yaml", coco, tmp_path, options)) == 0
    assert "total_loss" in (tmp_path / "log.txt").read_text(encoding="utf-8")
    cfg = get_cfg()
    add_config(cfg)
    cfg.merge_from_file(str(tmp_path / "detectron2.yaml"))
    predictor = DefaultPredictor(cfg)
    assert predictor.metadata.thing_classes == NAMES
    torch.testing.assert_close(predictor.model.state_dict(), weights(tmp_path / "model_final.pth"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (OHEM, "MODEL.ROI_HEADS.NAME ImprovedROIHeads"),
        ("SOLVER.MAXITER 3", "did you mean SOLVER.MAX_ITER"),
        ("SOLVER.MAX_ITER many", "SOLVER.MAX_ITER cannot be"),
        ("SOLVER.MAX_ITER", "has no value"),
        ("MODEL.ROI_HEADS.NUM_CLASSES 7", "the data has 4 classes"),
        ("MODEL.ROI_HEADS.NAME Unknown", "No object named 'Unknown'"),
        ("MODEL.WEIGHTS pretrained", "sets no MODEL.WEIGHTS"),
        ("MODEL.KEYPOINT_ON True", "keypoints|No valid data"),
        ("DATASETS.TEST ('nowhere',)", "nowhere is not in DatasetCatalog"),
        ("SOLVER.AMP.ENABLED True", "CUDA"),
        ("--eval-only", "no trained checkpoint"),
    ],
)
def test_refusals(options, message, coco, tmp_path, capsys):
    assert main(command("fpn", coco, tmp_path, options)) == 2
    error = capsys.readouterr().err.splitlines()[-1]
    assert any(part in error for part in message.split("|"))
    assert not list(tmp_path.glob("*.pth"))


def test_images_that_were_trained_on_are_never_scored(coco, tmp_path):
    data = shutil.copytree(coco, tmp_path / "data")
    assert main(command("retinanet", data, tmp_path / "run", "SOLVER.MAX_ITER 1")) == 0
    shutil.copy(data / "train/1.png", data / "val/7.png")
    for image in (data / "train").iterdir():
        Image.open(image).rotate(180).save(image)
    options = "--eval-only MODEL.RETINANET.SCORE_THRESH_TEST 0"
    assert main(command("retinanet", data, tmp_path / "run", options)) == 0
    (detections,) = (tmp_path / "run/eval_model_final").rglob("coco_instances_results.json")
    assert {found["image_id"] for found in json.loads(detections.read_bytes())} == {6}


def test_starting_weights_must_fit_the_backbone(tmp_path):
    source, model = zoo_model("fpn", "MODEL.ROI_HEADS.NUM_CLASSES 80"), zoo_model("fpn", EVERYTHING)
    state = {key: torch.rand_like(tensor) for key, tensor in source.state_dict().items()}
    zoo_file = {"model": {key: tensor.numpy() for key, tensor in state.items()}, "__author__": "Detectron2 Model Zoo"}
    (tmp_path / "zoo.pkl").write_bytes(pickle.dumps(zoo_file))
    load_start(model, str(tmp_path / "zoo.pkl"), NAMES)
    differing = {key for key, tensor in state.items() if not torch.equal(tensor, model.state_dict()[key])}
    assert differing == {key for key in state if "box_predictor" in key}

    torch.save({"conv1.weight": torch.zeros(4, 3, 7, 7)}, tmp_path / "timm.pth")
    torch.save(zoo_model("fpn", "MODEL.RESNETS.DEPTH 101").state_dict(), tmp_path / "deeper.pth")
    for file in ("timm.pth", "deeper.pth"):
        with pytest.raises(InputError, match="its backbone is not this model's"):
            load_start(model, str(tmp_path / file), NAMES)


def test_imagenet_weights_under_caffe2s_names(tmp_path):
    source, model = zoo_model("c4").backbone.state_dict(), zoo_model("c4", MSEM)
    layers = {"shortcut": "branch1", "conv1": "branch2a", "conv2": "branch2b", "conv3": "branch2c"}
    kinds = {"weight": "w", "norm.weight": "bn_s", "norm.bias": "bn_b"}
    blobs = {"conv1_w": source["stem.conv1.weight"] + 1}
    blobs |= {f"res_conv1_{kinds[kind]}": source[f"stem.conv1.{kind}"] + 1 for kind in ("norm.weight", "norm.bias")}
    for key, tensor in source.items():
        stage, block, layer, kind = [*key.split(".", 3), ""][:4]
        if stage != "stem" and kind in kinds:
            blobs[f"{stage}_{block}_{layers[layer]}_{kinds[kind]}"] = tensor + 1
    (tmp_path / "R-50.pkl").write_bytes(pickle.dumps({key: blob.numpy() for key, blob in blobs.items()}))
    load_start(model, str(tmp_path / "R-50.pkl"), NAMES)
    assert torch.equal(model.backbone.res4[5].conv2.weight, source["res4.5.conv2.weight"] + 1)


def test_perfect_detections_score_100_though_an_annotation_has_the_id_0(coco, tmp_path):
    records = DatasetCatalog.get("toy")
    evaluator = build_evaluator(zoo_config("fpn"), "toy", tmp_path)
    evaluator.reset()
    for record in records:
        (((x, y, width, height), label),) = ((one["bbox"], one["category_id"]) for one in record["annotations"])
        boxes = Boxes(torch.tensor([[x, y, x + width, y + height]]))
        found = Instances((1, 1), pred_boxes=boxes, scores=torch.ones(1), pred_classes=torch.tensor([label]))
        evaluator.process([record], [{"instances": found}])
    assert evaluator.evaluate()["bbox"]["AP"] == pytest.approx(100)
