"""Detectron2's Mask and Cascade R-CNN, for comparison."""
