# What has to match Detectron2's build. `make env` installs it, then requirements.txt on top.
name: multiscaledet
channels:
  - conda-forge
dependencies:
  - python=3.12
  - detectron2=0.6
  - pytorch>=2.10
  - torchvision
  - timm
  - numba
  - py-opencv
  - pip
