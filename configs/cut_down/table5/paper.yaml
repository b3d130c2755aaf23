# The rows' order. The paper's figures are left out, as they do not compare.
title: "Improved Faster R-CNN, Table 5, cut down"
setting: ""
columns: [AP, AP50, APs, APm, APl, F1, LAMR]
baseline: resnet
rows:
  vgg16:
  resnet:
  improve1:
  improve2:
  improve3:
  improve4:
  improve5:
  ours:
