import cv2
import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances

from multiscaledet import InputError
from multiscaledet.inference.tiles import detect_in_tiles


def test_a_blank_image_gives_nothing(patch_detector, paint):
    found = patch_detector(tile=128)(paint(300, 500))
    assert len(found) == 0 and found.image_size == (300, 500) and found.pred_classes.dtype == torch.long


def test_tiles_find_what_shrinking_loses(patch_detector, paint, listed):
    patches = [(2, 2, 5, 5, 0), (700, 402, 703, 405, 1), (1277, 957, 1280, 960, 2)]
    image = paint(960, 1280, patches)
    assert len(patch_detector()(image)) < 3
    assert listed(patch_detector(tile=128)(image)) == patches


@pytest.mark.parametrize(
    "width, height", [(3, 3), (20, 20), (31, 24), (33, 26), (60, 50), (127, 95), (260, 12), (250, 190)]
)
def test_an_object_comes_out_once_wherever_the_seams_fall(patch_detector, paint, listed, width, height):
    detector = patch_detector(tile=128)  # tiles of 128 x 96, which overlap by 32 and 24
    for x in range(0, 320 - width, 7):
        y = x * (240 - height) // (320 - width)
        patch = (x, y, x + width, y + height, 1)
        (found,) = listed(detector(paint(240, 320, [patch])))
        assert found == pytest.approx(patch, abs=3), patch


@pytest.mark.parametrize("seed", range(12))
def test_crowded_discs_of_any_size_come_out_once_each(patch_detector, listed, seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(150, 700, 2).tolist()
    image, discs = np.zeros((height, width, 3), np.uint8), []
    for radius in np.sort(np.exp(rng.uniform(np.log(3), np.log(70), 80)).astype(int))[::-1].tolist():
        x, y = rng.integers(radius, (width - radius, height - radius)).tolist()
        if all(np.hypot(x - a, y - b) > radius + r + 8 for a, b, r in discs):
            discs.append((x, y, radius))
            cv2.circle(image, (x, y), radius, (0, 0, 255), -1)
    found = patch_detector(tile=128)(image)
    expected = torch.tensor([[x - r, y - r, x + r + 1, y + r + 1] for x, y, r in discs]).float()
    assert len(found) == len(discs)
    assert torch.cdist(expected, found.pred_boxes.tensor, p=torch.inf).amin(1).max() <= 6
    assert found.scores.tolist() == sorted(found.scores.tolist(), reverse=True)


def test_classes_and_nested_objects_stay_apart(patch_detector, paint, listed):
    patches = [(60, 40, 200, 150, 0), (60, 40, 200, 150, 1), (100, 76, 120, 90, 2)]
    assert listed(patch_detector(tile=128)(paint(240, 320, patches))) == patches


def test_the_whole_image_pass_finds_what_no_tile_does(paint):
    def detect(images):
        boxes = [[[10.0, 10, 300, 200], [5, 5, 9, 9]] if image.shape[1] == 320 else [] for image in images]
        return [
            Instances(
                image.shape[:2],
                pred_boxes=Boxes(torch.tensor(own)),
                scores=torch.full((len(own),), 0.9),
                pred_classes=torch.zeros(len(own), dtype=torch.long),
            )
            for image, own in zip(images, boxes, strict=True)
        ]

    # The small box is one that the tiles saw better, and found nothing in.
    assert detect_in_tiles(detect, paint(240, 320), (96, 128)).pred_boxes.tensor.tolist() == [[10, 10, 300, 200]]


def test_the_number_of_detections_is_not_capped_at_one_images(patch_detector, paint):
    patches = [(x, y, x + 8, y + 8, 0) for x in range(0, 400, 20) for y in range(0, 300, 20)]
    assert len(patch_detector(tile=128)(paint(300, 400, patches))) == 300


def test_tiles_run_in_batches_and_a_small_image_runs_once(patch_detector, paint, listed):
    detector = patch_detector(tile=128)
    images = [paint(96, 128, [(5, 5, 50, 50, 0)]), paint(240, 320, [(200, 100, 210, 110, 1)]), paint(128, 96)]
    assert list(map(listed, detector(images))) == [[(5, 5, 50, 50, 0)], [(200, 100, 210, 110, 1)], []]
    assert [shape[0] for shape in detector.model.batches] == [1, 1, 9, 1]


def test_tiles_go_with_flips_and_scales(patch_detector, paint, listed):
    found = patch_detector([[128, 96], [256, 192]], tile=128, flip=True)(paint(240, 320, [(70, 60, 150, 110, 2)]))
    assert listed(found[found.scores > 0.3]) == [(70, 60, 150, 110, 2)]


@pytest.mark.parametrize("tile", [-1, 8, 64.5, "64", True])
def test_a_bad_size_is_refused(patch_detector, tile):
    with pytest.raises(InputError, match="tile size"):
        patch_detector().tiled(tile)


def test_too_many_tiles_are_refused_before_any_work(patch_detector, paint):
    detector = patch_detector(tile=32)
    with pytest.raises(InputError, match="over the limit of 10,000"):
        detector(paint(2000, 3000))
    assert not detector.model.batches
