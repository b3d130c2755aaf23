# The paper's figures, not ours.
title: "MFSMNet, Table 1: ablation"
setting: COCO 2017 val, after 12 epochs
columns: [AP, AP50, AP75, APs, APm, APl]
rows:
  baseline: [38.6, 56.4, 41.7, 21.6, 42.4, 49.0]
  msem:     [38.9, 56.5, 41.9, 22.7, 42.4, 49.4]
  asm:      [39.6, 56.9, 43.2, 22.2, 43.8, 51.4]
  ours:     [39.9, 57.1, 43.6, 23.2, 44.2, 51.9]
