"""MFSMNet: ATSS with MSEM and ASM."""

from detectron2.config import LazyCall as L

from multiscaledet.modeling.dense.assigners import ASM
from multiscaledet.modeling.dense.msem import MSEM

from .atss import model

msem = L(MSEM)(channels="${..backbone.channels}")
asm = L(ASM)(discard="inside")

model.neck = msem
model.assigner = asm
