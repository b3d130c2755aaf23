# The network of mfsmnet/table3/ours.py, for inference in tools that only read YAML.
# Call multiscaledet.add_config(cfg) first; set MODEL.WEIGHTS, and the trunk and class count that it was trained with.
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
