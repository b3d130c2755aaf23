# The paper's figures, not ours. It gives only curves for these splits.
title: "Improved Faster R-CNN, Table 2: split ratios"
setting: three splits of VOC2007
columns: [AP50, F1, LAMR]
rows:
  a: []
  b: []
  c: []
