"""The improved Faster R-CNN."""
