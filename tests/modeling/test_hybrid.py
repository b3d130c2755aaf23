import pytest
import torch

from multiscaledet import InputError, load_config, load_dataset, read_image
from multiscaledet.config import apply_overrides
from multiscaledet.data.preprocessing import to_tensor
from multiscaledet.modeling.batches import Targets
from multiscaledet.modeling.dense.anchors import Grid, boxes_around
from multiscaledet.modeling.dense.head import Predictions
from multiscaledet.modeling.hybrid.detr import Queries
from multiscaledet.modeling.hybrid.head import Encoded, HybridHead, assign
from multiscaledet.ops.boxes import iou
from multiscaledet.weights.checkpoint import Checkpoint
from multiscaledet.weights.initial import load_initial_weights
from tests.helpers import labelled_image, model_of, tiny_config


def scores_to_learn(box, query):
    """By cell of a 4 x 4 grid at stride 8, each predicting a 16-pixel square, and last the query's."""
    grid = Grid([torch.empty(1, 1, 4, 4)], [8], torch.tensor([[32, 32]]), 8)
    boxes = torch.cat([boxes_around(grid.centers(), torch.full((16, 4), 8.0)), torch.tensor([query])])
    targets = Targets(torch.tensor([[box]]), torch.tensor([[0]]))
    indices, positive, quality = assign(Predictions(torch.zeros(1, 17, 1), boxes[None]), grid, targets)
    return dict(zip(indices[positive].tolist(), quality[positive].tolist(), strict=True))


def test_cells_learn_an_object_that_the_queries_miss():
    # Each of the four cells inside overlaps it by 144 of 368.
    assert scores_to_learn([8.0, 8, 24, 24], [0.0, 0, 4, 4]) == pytest.approx(dict.fromkeys([5, 6, 9, 10], 144 / 368))


def test_a_query_with_the_better_box_takes_the_object():
    cells = dict.fromkeys([5, 6, 9, 10], (144 / 368) ** 6)
    assert scores_to_learn([8.0, 8, 24, 24], [8.0, 8, 24, 24]) == pytest.approx({16: 1, **cells})


def test_an_object_between_cell_centres_gets_its_own_cell():
    assert scores_to_learn([9.0, 9, 11, 11], [0.0, 0, 4, 4]) == pytest.approx({5: 4 / 256})


def test_a_badly_placed_small_object_weighs_as_much_as_any_other():
    head = HybridHead({8: 4}, num_classes=1, channels=4, depth=1, queries=False)
    torch.nn.init.zeros_(head.locate.weight)  # each cell predicts the 32-pixel square around it
    boxes = torch.tensor([[[4.0, 4, 36, 36], [48, 48, 56, 56]]])
    encoded = Encoded([torch.zeros(1, 4, 8, 8)], torch.tensor([[64, 64]]))

    def loss(rows):
        return head.losses(encoded, Targets(boxes[:, rows], torch.zeros(1, len(rows), dtype=torch.long)))["loss_box"]

    assert loss([1]).item() == pytest.approx(2 * (1 - 64 / 1024))
    assert loss([0, 1]).item() == pytest.approx((loss([0]) + loss([1])).item() / 2)


@torch.no_grad()
def test_padding_changes_no_query():
    torch.manual_seed(0)
    queries, padded, sizes = Queries(), torch.randn(1, 2048, 4, 5), torch.tensor([[60, 90]])
    torch.testing.assert_close(queries(padded, sizes)[1:], queries(padded[..., :2, :3], sizes)[1:], atol=1e-3, rtol=0)


@torch.no_grad()
def test_the_hubs_weights_find_cocos_large_objects(shared):
    model, overlaps = model_of(load_config("custom.py")).eval(), []
    load_initial_weights(model, "pretrained", [])
    for record in load_dataset(shared / "data/coco100").splits["val"][:4]:
        found = model.encode(*model.stack_images([{"image": to_tensor(read_image(record))}])).query_boxes
        large = torch.tensor([entry["bbox"] for entry in record["annotations"] if entry["area"] > 96**2])
        overlaps += iou(large.view(-1, 1, 4), found).amax(1).tolist()
    assert len(overlaps) >= 3 and torch.tensor(overlaps).median() > 0.85


def test_a_checkpoint_without_the_transformer_is_refused(tmp_path):
    cfg = load_config("custom.py")
    model = model_of(cfg)
    apply_overrides(cfg, ["trunk=resnet50"])
    Checkpoint(model_of(cfg).state_dict(), {}, ["cat"], [0]).save(tmp_path / "plain.pth")
    with pytest.raises(InputError, match="its trunk is not this model's"):
        load_initial_weights(model, str(tmp_path / "plain.pth"), ["cat"])


def test_cached_feature_maps_give_the_same_losses_in_fp16():
    model, batch = model_of(tiny_config("hybrid")).train(), [labelled_image([[9, 9, 70, 60]])]
    with torch.no_grad():
        exact = model(batch)
        with torch.autocast("cpu", torch.float16):
            halved = model([batch[0] | {"encoded": model.encode_inputs(batch)[0]}])
    torch.testing.assert_close(halved, exact, rtol=0.1, atol=0)
