"""What the cut-down ablations rest on: shared frozen maps, and the other readings of MSEM and ASM."""

import pytest
import torch
from torchvision import ops

from benchmarks.readings._parts import AllowOutside, DiscardUnscored
from multiscaledet import load_config
from multiscaledet.modeling.batches import Targets
from multiscaledet.modeling.dense.anchors import Grid
from multiscaledet.modeling.dense.assigners import ASM
from multiscaledet.modeling.trunk import Trunk
from scripts.share_frozen_maps import remembering
from tests.helpers import TINY_TRUNK, labelled_image, model_of, randomize


def frozen_trunk(seed):
    torch.manual_seed(seed)
    return randomize(Trunk(name=TINY_TRUNK, strides=[16, 32], frozen_stride=32))


def test_shared_maps_are_the_trunks_own_and_made_once(tmp_path):
    encoded = []

    def forward(trunk, images):
        encoded.append(len(images))
        return trunk(images)

    images = torch.randn(3, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    for seed, rows, so_far in [(0, [0, 1], 2), (0, [2, 1, 0], 3), (1, [0], 4)]:
        trunk = frozen_trunk(seed)
        maps = remembering(forward, tmp_path)(trunk, images[rows])
        torch.testing.assert_close(maps, trunk(images[rows]), rtol=1e-3, atol=1e-5)
        assert sum(encoded) == so_far


def test_a_trunk_that_trains_is_not_shared(tmp_path):
    maps = remembering(Trunk.forward, tmp_path)(Trunk(name=TINY_TRUNK, strides=[16]), torch.zeros(1, 3, 64, 64))
    assert maps["stride16"].requires_grad
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("row", ["msem_after_sum", "msem_bins"])
def test_a_reading_of_msem_starts_as_the_baseline_and_then_differs_from_ours(row):
    def loss(model):
        return sum(model([labelled_image([[10, 10, 70, 60]])]).values()).item()

    configs = ("cut_down/table1/baseline.py", "cut_down/table1/msem.py", f"benchmarks/readings/{row}.py")
    baseline, ours, other = (model_of(load_config(config, [f"trunk={TINY_TRUNK}"])) for config in configs)
    other.load_state_dict(baseline.state_dict(), strict=False)
    assert loss(other) == pytest.approx(loss(baseline))
    state = {key.replace("backbone.sems", "neck.levels"): value for key, value in randomize(ours).state_dict().items()}
    other.load_state_dict(state)
    assert loss(other) != pytest.approx(loss(ours))


def test_the_readings_of_asm():
    grid = Grid([torch.empty(1, 1, 16, 16)], (8,), torch.tensor([[128, 128]]), 32)
    anchors, gt_box = grid.squares(1), torch.tensor([38.0, 38, 46, 46])  # it holds one anchor's point, (40, 40)
    boxes = anchors.clone()
    inside, outside = 5 * 16 + 5, 5 * 16 + 6
    boxes[[inside, outside]] = gt_box
    given = grid, anchors, Targets(gt_box[None, None], torch.tensor([[0]])), torch.zeros(1, 256, 1), boxes[None]

    for assigner, expected in [(ASM, {inside}), (AllowOutside, {inside, outside})]:
        found = assigner(discard="none")(*given)
        assert set(found.anchors[found.positive].tolist()) == expected
    scored = ops.distance_box_iou(boxes, gt_box[None])[:, 0] > 0
    assert torch.equal(DiscardUnscored(discard="none")(*given).counted[0], scored)
