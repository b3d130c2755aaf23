# The network of mfsmnet/table3/ours.py, for Detectron2's own tools and for train_net.py.
# In your own script, call multiscaledet.add_config(cfg) first. See docs/detectron2.md.
VERSION: 2
MODEL:
  META_ARCHITECTURE: MFSMNet
  BACKBONE:
    NAME: build_timm_pyramid
  TRUNK:
    NAME: resnet50.tv_in1k
    STRIDES: [8, 16, 32]
  FPN:
    OUT_CHANNELS: 256
  MFSMNET:
    NUM_CLASSES: 80
    NUM_CONVS: 4
    MSEM: true
    ASM: true
INPUT:
  FORMAT: RGB
  MIN_SIZE_TEST: 800
  MAX_SIZE_TEST: 1333
# To train, give DATASETS.ROOT, or DATASETS.TRAIN and DATASETS.TEST.
# Detectron2's 1x schedule, which on COCO is the paper's 12 epochs.
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.02
  WARMUP_ITERS: 500
  STEPS: [60000, 80000]
  MAX_ITER: 90000
OUTPUT_DIR: output/yaml/mfsmnet
