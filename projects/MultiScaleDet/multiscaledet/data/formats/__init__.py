"""One module for each label format, which reads it and, for VOC, YOLO and COCO, writes it."""

from .coco import CocoWriter, coco_results
from .voc import VocWriter
from .writer import ImageLabels, Writer
from .yolo import YoloWriter

__all__ = ["WRITERS", "ImageLabels", "Writer", "coco_results"]

WRITERS: dict[str, type[Writer]] = {"voc": VocWriter, "yolo": YoloWriter, "coco": CocoWriter}
