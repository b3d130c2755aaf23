# The paper's figures, not ours.
title: "Improved Faster R-CNN, Table 5: ablation"
setting: the 1,500 test images of its split A, which it drew from VOC2007 after augmenting, after 100 epochs
columns: [AP50, F1, LAMR]
baseline: resnet101
rows:
  vgg16:     [72.7, 55.3, 31.4]
  resnet101: [74.9, 57.2, 29.5]
  improve1:  [75.2, 57.4, 29.2]
  improve2:  [75.1, 57.3, 29.3]
  improve3:  [75.4, 57.6, 28.9]
  improve4:  [75.0, 57.4, 29.3]
  improve5:  [75.5, 58.1, 28.7]
  ours:      [77.8, 60.6, 26.5]
