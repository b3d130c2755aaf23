# The rows' order. The paper's figures are left out, as they do not compare.
title: "MFSMNet, Table 1, cut down"
setting: ""
columns: [AP, AP50, APs, APm, APl, F1, LAMR]
rows:
  baseline:
  msem:
  asm:
  ours:
