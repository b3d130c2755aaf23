"""The recommended recipe for your own data: give `data.root` and `train.max_minutes`. See docs/recipe.md."""

from detectron2.config import LazyCall as L

from multiscaledet.modeling.hybrid.detector import HybridDetector
from multiscaledet.ops.nms import Suppression

from .common.data import augmentation, data, test
from .common.optim import adamw as optimizer
from .common.optim import cosine as schedule
from .common.train import train

recipe = L("multiscaledet.recipes.custom.CustomRecipe")()

# The recipe chooses these from the data, the hardware and the run's length. To fix one, set the key that links to it.
plan = dict(
    trunk="detr_resnet50",
    frozen=False,
    finest_stride=8,
    size=[640, 480],
    tile=0,
    batch_size=8,
    repeats=1,
    zoom=[0.75, 1.33],
    mosaic=0.3,
    color=0.3,
    trunk_lr_factor=0.004,
)

model = L(HybridDetector)(
    trunk="${plan.trunk}",
    frozen="${plan.frozen}",
    finest_stride="${plan.finest_stride}",
    num_classes=80,
    nms=L(Suppression)(method="gaussian", sigma=0.3, iou_threshold=0.5, top_k=100, measure="iou"),
)
data.update(size="${plan.size}", tile="${plan.tile}")
augmentation.update(zoom="${plan.zoom}", mosaic="${plan.mosaic}", color="${plan.color}", plain_ending=0.15)
optimizer.update(name="muon", lr=7e-3, weight_decay=0.25, trunk_lr_factor="${plan.trunk_lr_factor}")
train.update(max_minutes=20, batch_size="${plan.batch_size}", repeats="${plan.repeats}")
train.update(average_weights=True, output_dir="output/custom")
