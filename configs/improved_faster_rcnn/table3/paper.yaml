# The paper's figures, not ours.
title: "Improved Faster R-CNN, Table 3: trunks"
setting: the 1,500 test images of its split A, which it drew from VOC2007 after augmenting, after 100 epochs
columns: [AP50, F1, LAMR]
rows:
  vgg16:     [72.7, 55.3, 31.4]
  resnet34:  [73.3, 56.4, 30.8]
  resnet50:  [73.8, 56.2, 30.2]
  resnet101: [74.9, 57.2, 29.5]
