# The network of improved_faster_rcnn/table5/ours.py, for Detectron2's own tools and for train_net.py.
# In your own script, call multiscaledet.add_config(cfg) first. See docs/detectron2.md.
VERSION: 2
MODEL:
  META_ARCHITECTURE: ImprovedFasterRCNN
  BACKBONE:
    NAME: build_timm_trunk
  TRUNK:
    NAME: resnet101.tv_in1k
    STRIDES: [16]
  ANCHOR_GENERATOR:
    SIZES: [[64, 128, 256, 512]]
  PROPOSAL_GENERATOR:
    NAME: ImprovedRPN
  RPN:
    HEAD_NAME: ImprovedRPNHead
    IN_FEATURES: [stride16]
    CONV_DIMS: [256]
    BBOX_REG_LOSS_TYPE: diou
    SMOOTH_L1_BETA: 0.1111111111111111  # for smooth_l1
    POST_NMS_TOPK_TEST: 300
    SOFT_NMS:
      TEST: true
  ROI_HEADS:
    NAME: ImprovedROIHeads
    IN_FEATURES: [stride16]
    NUM_CLASSES: 20
    BATCH_SIZE_PER_IMAGE: 128
    OHEM:
      ENABLED: true
      POOL: 300
  ROI_BOX_HEAD:
    BBOX_REG_LOSS_TYPE: diou
    BBOX_REG_LOSS_WEIGHT: 5.0  # use 1.0 with smooth_l1
    SMOOTH_L1_BETA: 1.0
  NMS:
    METHOD: linear
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN: [300, 450]
  MIN_SIZE_TRAIN_SAMPLING: range
  MAX_SIZE_TRAIN: 640
  MIN_SIZE_TEST: 375
  MAX_SIZE_TEST: 640
# To train, give DATASETS.ROOT, or DATASETS.TRAIN and DATASETS.TEST.
# The schedule of improved_faster_rcnn/voc.py: 24 epochs of VOC 07+12's 16,551 images.
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.02
  WARMUP_ITERS: 500
  STEPS: [16550, 22760]
  MAX_ITER: 24830
OUTPUT_DIR: output/yaml/improved_faster_rcnn
