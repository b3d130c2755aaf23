# The network of improved_faster_rcnn/table5/ours.py, for inference in tools that only read YAML.
# Call multiscaledet.add_config(cfg) first; set MODEL.WEIGHTS, and the trunk and class count that it was trained with.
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
  ROI_BOX_HEAD:
    BBOX_REG_LOSS_TYPE: diou
  NMS:
    METHOD: linear
INPUT:
  FORMAT: RGB
  MIN_SIZE_TEST: 375
  MAX_SIZE_TEST: 640
