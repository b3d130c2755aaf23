"""Other readings of MSEM and ASM that the paper's text allows. docs/ablations.md compares them with ours."""

from torch import Tensor
from torch.nn import functional as F

from multiscaledet import register_part
from multiscaledet.modeling.batches import Targets
from multiscaledet.modeling.dense.anchors import Grid
from multiscaledet.modeling.dense.assigners import ASM, Assignment, mark
from multiscaledet.modeling.dense.msem import MSEM
from multiscaledet.ops.boxes import diou


class DiscardUnscored(ASM):
    def __call__(self, grid: Grid, anchors: Tensor, targets: Targets, logits: Tensor, boxes: Tensor) -> Assignment:
        found = super().__call__(grid, anchors, targets, logits, boxes)
        scored = ((diou(boxes[:, None], targets.boxes[:, :, None]) > 0) & targets.present[..., None]).any(1)
        return found._replace(counted=found.counted & (scored | mark(found.positive, found.anchors, len(anchors))))


class AllowOutside(ASM):
    def find_candidates(self, grid: Grid, targets: Targets) -> tuple[Tensor, Tensor, Tensor]:
        indices, exists, _ = super().find_candidates(grid, targets)
        return indices, exists, exists


def _binned_pool(x: Tensor) -> Tensor:
    return (x + sum(F.interpolate(F.adaptive_max_pool2d(x, bins), x.shape[2:]) for bins in (1, 2, 4))) / 4


class BinnedMSEM(MSEM):
    def __init__(self, *, channels: int) -> None:
        super().__init__(channels=channels)
        for sem in self.levels:
            sem.pool = _binned_pool


for part in (DiscardUnscored, AllowOutside, BinnedMSEM):
    register_part(part.__name__, part)
