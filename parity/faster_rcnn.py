"""Plain Faster R-CNN against stock Detectron2's R50-C4, from a checkpoint that Detectron2's trainer writes."""

import logging
import re
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultTrainer
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import EventStorage

from multiscaledet import Detector, load_config
from multiscaledet.weights.loading import convert_published

from .measures import answers, errors, model_inputs
from .spread import spread_outputs

REGIONS, PROPOSALS = 32, 100  # fewer than in use, to be quick


def stock_config(coco: Path, folder: Path) -> CfgNode:
    """Detectron2's defaults are R50-C4 in Caffe's style; the rest is the original Faster R-CNN's settings."""
    register_coco_instances("parity", {}, str(coco / "annotations/instances_train2017.json"), str(coco / "train2017"))
    settings = {
        "MODEL.DEVICE": "cpu",
        "MODEL.ANCHOR_GENERATOR.SIZES": [[128, 256, 512]],
        "MODEL.RPN.CONV_DIMS": [512],
        "MODEL.RPN.SMOOTH_L1_BETA": 1 / 9,
        "MODEL.RPN.POST_NMS_TOPK_TEST": PROPOSALS,
        "MODEL.ROI_BOX_HEAD.SMOOTH_L1_BETA": 1.0,
        "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": REGIONS,
        "DATASETS.TRAIN": ("parity",),
        "DATALOADER.NUM_WORKERS": 0,
        "INPUT.MIN_SIZE_TRAIN": (128,),
        "SOLVER.IMS_PER_BATCH": 1,
        "SOLVER.MAX_ITER": 2,
        "SOLVER.STEPS": (),
        "SOLVER.BASE_LR": 1e-5,
        "OUTPUT_DIR": str(folder),
    }
    cfg = get_cfg()
    cfg.merge_from_list([word for setting in settings.items() for word in setting])
    return cfg


@torch.no_grad()
def set_weights(model: Any, inputs: dict[str, Any]) -> None:
    for key, tensor in model.state_dict().items():
        if match := re.search(r"(?:stem|res(\d)(\.\d+))\.(conv\d|shortcut)\.(norm\.)?(\w+)", key):
            stage, block, layer, norm, field = match.groups()
            names = ("downsample.0", "downsample.1") if layer == "shortcut" else (layer, f"bn{layer[-1]}")
            prefix = f"layer{int(stage) - 1}{block}." if stage else ""
            tensor.copy_(inputs["resnet"][f"{prefix}{names[bool(norm)]}.{field}"])
    model.backbone.stem.conv1.weight.copy_(model.backbone.stem.conv1.weight.flip(1) / 58)  # BGR, not divided
    rpn, predictor = model.proposal_generator.rpn_head, model.roi_heads.box_predictor
    deviations = {rpn.objectness_logits: 1, rpn.anchor_deltas: 0.2, predictor.cls_score: 2, predictor.bbox_pred: 0.5}
    spread_outputs(deviations, lambda: model.eval()(model_inputs(inputs["batch"][:1], rgb=False)))


def check(coco: Path, folder: Path, inputs: dict[str, Any]) -> dict[str, Any]:
    folder.mkdir(exist_ok=True)
    logging.getLogger("detectron2").setLevel(logging.INFO)  # or its trainer sets up a log on the console
    seed_all_rng(0)  # its sampler and augmentation draw from NumPy
    trainer = DefaultTrainer(stock_config(coco, folder))
    set_weights(trainer.model, inputs)
    trainer.model.train()
    trainer.train()
    path = folder / "model_final.pth"
    overrides = [
        "trunk=resnet50.tv_in1k",
        f"model.roi_heads.regions_per_image={REGIONS}",
        f"model.proposal_generator.test_nms.top_k={PROPOSALS}",
        f"train.init_checkpoint={path}",
        "train.precision=fp32",
        "train.device=cpu",
    ]
    model = Detector.from_config(load_config("improved_faster_rcnn/table3/resnet50.py", overrides)).model

    # Both sides draw the first anchors and regions of each kind, so they sample alike only if they label alike.
    with patch("torch.randperm", torch.arange), EventStorage():
        theirs = answers(trainer.model, model_inputs(inputs["batch"], rgb=False))
    with patch("torch.rand", lambda shape, device: torch.linspace(1, 0, shape[1], device=device).expand(shape)):
        ours = answers(model, model_inputs(inputs["batch"]))
    figures = errors(ours, theirs, trainer.model.state_dict(), lambda state: convert_published(state, model, path))
    return {"reference": "Detectron2's default R50-C4", **figures}
