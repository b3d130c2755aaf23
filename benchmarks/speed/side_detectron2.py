"""Stock Detectron2's Faster R-CNN R101-C4, through `DefaultPredictor` and `DefaultTrainer`."""

import tempfile

from detectron2.config import get_cfg
from detectron2.data import DatasetMapper, build_detection_train_loader, transforms
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultPredictor, DefaultTrainer
from detectron2.utils.events import EventStorage
from worker import Side, make_it_find_things, steady_residuals

side = Side()
task = side.task
cfg = get_cfg()  # whose defaults are a C4 model
cfg.OUTPUT_DIR = tempfile.mkdtemp(dir=task.folder)
cfg.MODEL.DEVICE = task.device
cfg.MODEL.PIXEL_STD = [57.0] * 3
cfg.MODEL.RESNETS.DEPTH = 101
cfg.MODEL.RESNETS.STRIDE_IN_1X1 = False  # as in torchvision's and timm's ResNets
cfg.MODEL.ANCHOR_GENERATOR.SIZES = [task.anchor_sizes]
cfg.MODEL.RPN.CONV_DIMS = [task.rpn_channels]
cfg.MODEL.RPN.POST_NMS_TOPK_TEST = 300
cfg.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE = 128
cfg.MODEL.ROI_HEADS.NUM_CLASSES = 20 if task.work == "detect" else task.classes

if task.work == "detect":
    cfg.INPUT.MIN_SIZE_TEST = min(task.size)
    predictor, image = DefaultPredictor(cfg), side.image()
    steady_residuals(predictor.model)
    make_it_find_things(predictor.model.roi_heads.box_predictor.cls_score, -1, lambda: predictor(image))
    side.serve(side.autocast()(lambda: len(predictor(image)["instances"])))


class Trainer(DefaultTrainer):
    @classmethod
    def build_train_loader(cls, cfg):
        augmentations = [transforms.Resize(tuple(task.size[::-1])), transforms.RandomFlip()]
        return build_detection_train_loader(cfg, mapper=DatasetMapper(cfg, True, augmentations=augmentations))


register_coco_instances("labels", {}, side.labels, "")
cfg.DATASETS.TRAIN = ["labels"]
cfg.DATALOADER.NUM_WORKERS = 2
cfg.SOLVER.IMS_PER_BATCH, cfg.SOLVER.BASE_LR = task.batch, 1e-5
trainer = Trainer(cfg)
model = trainer._trainer.model
steady_residuals(model)
model.forward = side.autocast()(model.forward)
with EventStorage():
    side.serve(trainer.run_step)
