"""Detectron2's feature pyramid, P2 to P6, and its proposal network over those levels."""

import warnings

from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.backbone.fpn import FPN, LastLevelMaxPool
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...ops.convolution import convolve
from ...ops.nms import Suppression
from ..dense.pyramid import top_down
from ..stock.rpn import ImprovedRPNHead, suppressed_proposals
from ..trunk import Trunk

STRIDES = {"p2": 4, "p3": 8, "p4": 16, "p5": 32, "p6": 64}

warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")  # from Detectron2's anchor generator


class RegionPyramid(FPN):
    """FPN under Detectron2's tensor names. The backbone (`trunk`) gives strides 4 to 32, and is kept as `bottom_up`."""

    def __init__(self, *, trunk: Trunk, channels: int = 256) -> None:
        super().__init__(trunk, list(trunk.output_shape()), channels, top_block=LastLevelMaxPool())
        self.pixel_mean, self.pixel_std = trunk.pixel_mean, trunk.pixel_std

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        # Detectron2 lists its convolutions from the coarsest level down.
        sums = top_down(list(self.bottom_up(images).values()), self.lateral_convs[::-1])
        levels = list(map(convolve, sums, self.output_convs[::-1]))
        return dict(zip(STRIDES, levels + self.top_block(levels[-1]), strict=True))


class PyramidProposals(RPN):
    """The settings of Detectron2's Base-RCNN-FPN. `pre_nms` (per level) and `post_nms` are for training and test."""

    def __init__(
        self, *, channels: int = 256, pre_nms: tuple[int, int] = (2000, 1000), post_nms: tuple[int, int] = (1000, 1000)
    ) -> None:
        strides, ratios = list(STRIDES.values()), [0.5, 1.0, 2.0]
        super().__init__(
            in_features=list(STRIDES),
            head=ImprovedRPNHead(in_channels=channels, channels=channels, num_anchors=len(ratios)),
            anchor_generator=DefaultAnchorGenerator(
                sizes=[[8 * stride] for stride in strides], aspect_ratios=ratios, strides=strides, offset=0.0
            ),
            anchor_matcher=Matcher([0.3, 0.7], [0, -1, 1], allow_low_quality_matches=True),
            box2box_transform=Box2BoxTransform(weights=(1.0, 1.0, 1.0, 1.0)),
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_topk=pre_nms,
            post_nms_topk=post_nms,
        )

    def predict_proposals(
        self, anchors: list[Boxes], logits: list[Tensor], deltas: list[Tensor], image_sizes: list[tuple[int, int]]
    ) -> list[Instances]:
        """Detectron2's proposals, but only the best anchors are decoded, and suppression stops when it has enough."""
        nms = Suppression("hard", self.nms_thresh, self.post_nms_topk[self.training], min_score=0.0)
        return suppressed_proposals(self, nms, anchors, logits, deltas, image_sizes)
