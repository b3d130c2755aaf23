"""MMDetection's ATSS R50-FPN through `inference_detector` and `train_step`, and mmcv's Soft-NMS."""

import json
from importlib import import_module
from pathlib import Path

import mmcv
from mmcv.ops import soft_nms
from mmengine import Config
from mmengine.optim import build_optim_wrapper
from mmengine.runner import Runner
from worker import Side, make_it_find_things, steady_residuals

side = Side()
task = side.task


def best_100(boxes, scores):
    kept, indices = soft_nms(boxes, scores, iou_threshold=0.5, method="linear")
    return indices[:100], kept[:100, 4]


if task.work == "soft_nms":
    side.serve_soft_nms(best_100)

mmcv.__version__ = "2.1.0"  # mmdet 3.3 refuses 2.2, with which it works
apis = import_module("mmdet.apis")
cfg = Config.fromfile(Path(apis.__file__).parents[1] / ".mim/configs/atss/atss_r50_fpn_1x_coco.py")
loader = cfg.test_dataloader if task.work == "detect" else cfg.train_dataloader
next(step for step in loader.dataset.pipeline if step.type == "Resize").update(scale=tuple(task.size), keep_ratio=False)
model = apis.init_detector(cfg, palette="random", device=task.device)
model.init_weights()
steady_residuals(model)
if task.precision == "bf16":  # its box code and NMS need float32
    model.extract_feat = side.autocast()(model.extract_feat)
    head = side.autocast()(model.bbox_head.forward)
    model.bbox_head.forward = lambda x: tuple([level.float() for level in levels] for levels in head(x))

if task.work == "detect":
    image = side.image()
    make_it_find_things(model.bbox_head.atss_cls, 1, lambda: apis.inference_detector(model, image))
    side.serve(lambda: len(apis.inference_detector(model, image).pred_instances))

names = [category["name"] for category in json.loads(side.labels.read_text())["categories"]]
loader.update(batch_size=task.batch, batch_sampler=None, sampler={"type": "InfiniteSampler"})
loader.dataset.update(data_root=None, ann_file=str(side.labels), data_prefix={"img": ""}, metainfo={"classes": names})
cfg.optim_wrapper.optimizer.lr = 1e-5
model.train()
batches, optimizer = iter(Runner.build_dataloader(loader, seed=0)), build_optim_wrapper(model, cfg.optim_wrapper)
side.serve(lambda: model.train_step(next(batches), optimizer)["loss"].item())
