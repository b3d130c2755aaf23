"""MFSMNet: ATSS with MSEM and ASM."""

from detectron2.config import LazyCall as L

from multiscaledet.modeling.dense.assigners import ASM

from .atss import model

asm = L(ASM)(discard="inside")

model.backbone.msem = True
model.assigner = asm
