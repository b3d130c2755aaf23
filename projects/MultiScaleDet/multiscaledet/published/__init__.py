"""Weights that other libraries trained: MMDetection's one-stage detectors and Detectron2's R-CNNs."""
