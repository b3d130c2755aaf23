"""Detectron2's own way of working: YAML configs, for its predictor, its demo and `train_net.py`."""
