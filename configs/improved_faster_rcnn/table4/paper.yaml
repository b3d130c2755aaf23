# The paper's figures, not ours.
title: "Improved Faster R-CNN, Table 4: other detectors"
setting: the 1,500 test images of its split A, which it drew from VOC2007 after augmenting, after 100 epochs, on unnamed hardware
columns: [AP50, F1, LAMR, seconds]
baseline: faster_rcnn
rows:
  retinanet:    [75.6, 58.5, 29.2, 0.155]
  faster_rcnn:  [72.7, 55.3, 31.4, 0.147]
  mask_rcnn:    [75.8, 58.2, 28.5, 0.153]
  yolov4:       [76.5, 59.2, 27.2, 0.132]
  cascade_rcnn: [76.2, 59.7, 28.1, 0.139]
  ours:         [77.8, 60.6, 26.5, 0.163]
