"""Boxes and masks stay on their pixels."""

import numpy as np
import pytest

from multiscaledet.data.augmentation import Augmentation, Sample
from multiscaledet.errors import InputError

EVERYTHING = dict(size=[96, 64], flip=0.5, rotation=20.0, zoom=[0.6, 1.6], mosaic=1.0)


def painted(shape, *boxes):
    """Object k is a rectangle of 255 in channel k, on black."""
    image = np.zeros((*shape, 3), np.uint8)
    for channel, (x1, y1, x2, y2) in enumerate(boxes):
        image[y1:y2, x1:x2, channel] = 255
    masks = [image[..., channel] // 255 for channel in range(len(boxes))]
    return Sample(image, np.array(boxes, float), np.arange(len(boxes)), masks)


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("tile", [0, 64])
def test_masks_follow_their_pixels_and_change_nothing_else(count, tile):
    sample = painted((90, 120), [5, 10, 45, 50], [60, 40, 110, 80])
    augmentation = Augmentation(**EVERYTHING, tile=tile)
    for seed in range(25):
        rngs = np.random.default_rng(seed), np.random.default_rng(seed)
        result = augmentation([sample] * count, [96, 64], rngs[0])
        plain = augmentation([sample._replace(masks=())] * count, [96, 64], rngs[1])
        assert all(map(np.array_equal, result[:3], plain[:3])) and not plain.masks
        assert rngs[0].random() == rngs[1].random()
        for box, channel, mask in zip(result.boxes, result.classes, result.masks, strict=True):
            rows, columns = np.nonzero(mask)
            assert box[0] < columns.mean() + 0.5 < box[2] and box[1] < rows.mean() + 0.5 < box[3]
            assert result.image[..., channel][mask > 0].mean() > 215
            assert mask.sum() > 0.5 * (box[2:] - box[:2]).prod()


def test_an_object_without_a_mask_stays_without():
    sample = painted((64, 96), [5, 10, 45, 50], [60, 20, 90, 60])
    sample.masks[0] = None
    result = Augmentation(size=[96, 64], flip=1.0)([sample], [96, 64], np.random.default_rng(0))
    assert result.masks[0] is None
    assert np.array_equal(result.masks[1], sample.masks[1][:, ::-1])


def test_tiles_keep_a_small_object_at_its_own_size():
    sample, augmentation = painted((1500, 2000), [1200, 700, 1210, 710]), Augmentation(size=[320, 240], tile=320)
    whole = 0
    for seed in range(20):
        image, boxes, _, _ = augmentation([sample], [320, 240], np.random.default_rng(seed))
        assert image.shape[:2] == augmentation.shape(1500, 2000, [320, 240]) == (240, 320)
        for x1, y1, x2, y2 in boxes.astype(int):
            whole += image[y1:y2, x1:x2, 0].sum() == image.sum() == 100 * 255
    assert whole >= 12


def test_an_object_larger_than_a_tile_is_seen_in_the_whole_image():
    sample, augmentation = painted((480, 640), [64, 48, 576, 432]), Augmentation(size=[80, 60], tile=80)
    seen = [augmentation([sample], [80, 60], np.random.default_rng(seed)).boxes.tolist() for seed in range(20)]
    assert seen.count([[8, 6, 72, 54]]) >= 12


def test_a_tiny_tile_is_refused():
    with pytest.raises(InputError, match=r"data\.tile"):
        Augmentation(size=[80, 60], tile=8)
