"""Scoring a YAML run with Detectron2's own evaluators."""

import json
import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.engine import DefaultTrainer
from detectron2.evaluation import COCOEvaluator, DatasetEvaluator, LVISEvaluator, PascalVOCDetectionEvaluator
from detectron2.utils import comm
from torch import nn

from ..errors import InputError
from ..files import Outputs
from .run_config import missing_data

RESULTS = "results.json"


def build_evaluator(cfg: CfgNode, name: str, folder: Path) -> DatasetEvaluator:
    """`folder` must be new: `COCOEvaluator` would take the labels that an earlier run left there."""
    metadata = MetadataCatalog.get(name)
    kind = metadata.get("evaluator_type", "coco")
    if kind == "pascal_voc":
        return PascalVOCDetectionEvaluator(name)
    if kind == "lvis":
        return LVISEvaluator(name, output_dir=str(folder))
    if "sem_seg" in kind or "panoptic" in kind:
        raise InputError(f"{name} is scored as {kind}, and this command scores boxes, masks and keypoints only")
    had_file = metadata.get("json_file") is not None
    evaluator = COCOEvaluator(
        name, output_dir=str(folder), use_fast_impl=False, kpt_oks_sigmas=cfg.TEST.KEYPOINT_OKS_SIGMAS
    )
    if not had_file:
        del metadata.json_file
    labels = evaluator._coco_api
    labels.dataset.setdefault("info", {})  # some releases of pycocotools require it
    # pycocotools takes an annotation with the id 0 for no match, and keeps only one of those that share an id.
    for number, annotation in enumerate(labels.dataset.get("annotations", []), 1):
        annotation["id"] = number
    labels.createIndex()
    return evaluator


def check_test_data(cfg: CfgNode) -> None:
    """Refuse now what would otherwise fail only after training."""
    for name in cfg.DATASETS.TEST:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                build_evaluator(cfg, name, Path(scratch))
        except (AssertionError, ImportError, OSError) as error:
            raise missing_data(name, error) from error


def score(cfg: CfgNode, model: nn.Module, folder: Path, outputs: Outputs) -> dict[str, Any]:
    """Score DATASETS.TEST, and write results.json and the detections to `folder`."""
    with tempfile.TemporaryDirectory() as scratch:
        evaluators = [build_evaluator(cfg, name, Path(scratch, name)) for name in cfg.DATASETS.TEST]
        results = DefaultTrainer.test(cfg, model, evaluators)
        if comm.is_main_process():
            for detections in Path(scratch).glob("*/*_instances_results.json"):
                with outputs.writing(folder / "inference" / detections.relative_to(scratch)) as partial:
                    shutil.copyfile(detections, partial)
            outputs.write_text(folder / RESULTS, json.dumps(_as_json(results), indent=1))
    return results


def _as_json(results: Any) -> Any:
    if isinstance(results, dict):
        return {key: _as_json(value) for key, value in results.items()}
    return float(results) if math.isfinite(results) else None
