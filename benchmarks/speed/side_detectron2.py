"""Stock Detectron2's Faster R-CNN R101-C4 or RetinaNet, through `DefaultPredictor` and `DefaultTrainer`."""

import multiprocessing
import tempfile

from detectron2.data import DatasetMapper, build_detection_train_loader, transforms
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultPredictor, DefaultTrainer
from detectron2.utils.events import EventStorage
from stock_configs import faster_rcnn, retinanet
from worker import Side, make_it_find_things, steady_residuals

side = Side()
task = side.task
is_retinanet = hasattr(task, "retinanet")
classes = task.classes if task.work == "train" else 80 if is_retinanet else 20
cfg = retinanet(classes) if is_retinanet else faster_rcnn(classes, task.anchor_sizes, task.rpn_channels)
cfg.OUTPUT_DIR = tempfile.mkdtemp(dir=task.folder)
cfg.MODEL.DEVICE = task.device
multiprocessing.set_start_method("fork")  # its loader's workers would otherwise run this script again

if task.work == "detect":
    cfg.INPUT.MIN_SIZE_TEST = min(task.size)
    predictor, image = DefaultPredictor(cfg), side.image()
    steady_residuals(predictor.model)
    last = predictor.model.head if is_retinanet else predictor.model.roi_heads.box_predictor
    make_it_find_things(last.cls_score, 1, lambda: predictor(image))
    side.serve(side.autocast()(lambda: len(predictor(image)["instances"])))


class Trainer(DefaultTrainer):
    @classmethod
    def build_train_loader(cls, cfg):
        augmentations = [transforms.Resize(tuple(task.size[::-1])), transforms.RandomFlip()]
        return build_detection_train_loader(cfg, mapper=DatasetMapper(cfg, True, augmentations=augmentations))


register_coco_instances("labels", {}, side.labels, "")
cfg.DATASETS.TRAIN = ["labels"]
cfg.DATALOADER.NUM_WORKERS = 2 if task.device == "cpu" else 8
cfg.SOLVER.IMS_PER_BATCH = task.batch
trainer = Trainer(cfg)
model = trainer._trainer.model
steady_residuals(model)
model.forward = side.autocast()(model.forward)
with EventStorage():
    side.serve(trainer.run_step)
