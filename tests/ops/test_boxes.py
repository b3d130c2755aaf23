import pytest
import torch
from detectron2.modeling.box_regression import Box2BoxTransform
from torchvision import ops

from multiscaledet.ops.boxes import decode, diou, encode, giou, iou
from tests.helpers import random_boxes


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([0, 0, 2, 2], [0, 0, 2, 2], 1),
        ([0, 0, 2, 2], [1, 1, 3, 3], 1 / 7 - 2 / 18),
        ([0, 0, 1, 1], [3, 0, 4, 1], -9 / 17),
        ([0, 0, 4, 4], [1, 1, 3, 3], 1 / 4),
        ([0, 0, 0, 0], [0, 0, 0, 0], 0),
    ],
)
def test_diou_by_hand(first, second, expected):
    assert diou(torch.tensor(first).float(), torch.tensor(second).float()).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("ours", "theirs"), [(iou, ops.box_iou), (giou, ops.generalized_box_iou), (diou, ops.distance_box_iou)]
)
def test_overlaps_match_torchvision(ours, theirs):
    first, second = random_boxes(torch.Generator().manual_seed(0), 2, 40)
    torch.testing.assert_close(ours(first[:, None], second), theirs(first, second))


def test_deltas_match_detectron2():
    boxes, references = random_boxes(torch.Generator().manual_seed(0), 2, 40)
    deltas = encode(boxes, references, (10, 5))
    torch.testing.assert_close(
        deltas, Box2BoxTransform((10, 10, 5, 5)).get_deltas(references, boxes), atol=1e-4, rtol=1e-4
    )
    torch.testing.assert_close(decode(deltas, references, (10, 5)), boxes, atol=1e-4, rtol=1e-4)
    assert decode(deltas.bfloat16(), references, (10, 5)).dtype == torch.float32
