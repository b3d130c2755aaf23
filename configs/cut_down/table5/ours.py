"""The improved Faster R-CNN with every switch on, cut down."""

from ...common.cut_down import augmentation, data, optimizer, schedule, shrink_rcnn, test, train
from ...common.faster_rcnn import use_multi_scale
from ...improved_faster_rcnn.table5.ours import model

shrink_rcnn(model)
use_multi_scale(augmentation, test)
train.output_dir = "output/cut_down/table5/ours"
