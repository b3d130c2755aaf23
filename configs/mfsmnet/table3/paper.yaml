# The paper's figures, not ours. FCOS's AP50 is as printed, though 10 below its neighbours'.
title: "MFSMNet, Table 3: COCO"
setting: COCO 2017 val, after 12 epochs, on one RTX 3090
columns: [AP, AP50, AP75, APs, APm, APl, parameters, FPS]
baseline: atss
rows:
  retinanet:   [36.2, 55.1, 38.7, 20.4, 39.8, 46.8, 37.7, 25.5]
  fsaf:        [37.0, 56.2, 39.4, 20.3, 40.1, 47.8, 35.3, 28.3]
  reppoints:   [37.4, 56.8, 40.3, 21.9, 41.4, 48.3, 36.6, 27.1]
  fcos:        [36.9, 45.8, 39.3, 20.7, 40.1, 47.2, 32.0, 19.6]
  atss:        [38.6, 56.4, 41.7, 21.6, 42.4, 49.0, 32.1, 28.3]
  foveabox:    [35.5, 54.9, 37.8, 19.8, 39.1, 46.1, 36.2, 29.6]
  gfl:         [39.6, 57.3, 42.7, 21.8, 43.5, 51.8, 32.2, 28.4]
  vfnet:       [37.5, 53.9, 40.5, 21.0, 41.0, 49.0, 32.7, 26.3]
  free_anchor: [38.2, 56.7, 40.7, 20.8, 41.6, 49.8, 38.3, 25.3]
  yolov5s:     [37.1, 57.0, 39.6, 20.9, 42.6, 47.6, 7.2, 140.8]
  ours:        [39.9, 57.1, 43.6, 23.2, 44.2, 51.9, 32.9, 22.8]
