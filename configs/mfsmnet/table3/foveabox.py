"""FoveaBox on COCO."""

from ...common.coco_recipe import augmentation, data, optimizer, schedule, test, train
from ...common.foveabox import model

train.output_dir = "output/mfsmnet/table3/foveabox"
