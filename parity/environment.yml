# MMDetection, which the parity checks and the benchmarks run against. It cannot share the project's environment.
name: mmdet
channels:
  - conda-forge
dependencies:
  - python=3.11
  - mmcv 2.2.0.* cpu*
  - pytorch 2.10.* cpu*
  - torchvision
  - mmdet=3.3.0
  - mmengine
