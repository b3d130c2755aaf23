import numpy as np
import pytest
import torch

from multiscaledet import load_dataset
from multiscaledet.data.augmentation import Augmentation, Sample
from multiscaledet.data.loader import TrainingBatches
from multiscaledet.data.preprocessing import fitted_shape


def disc(channel):
    """A disc in one colour channel, whose class is that channel."""
    image = np.zeros((120, 160, 3), np.uint8)
    ys, xs = np.mgrid[:120, :160] + 0.5
    image[(xs - 60) ** 2 + (ys - 50) ** 2 <= 20**2, channel] = 255
    return Sample(image, np.array([[40.0, 30, 80, 70]]), np.array([channel]))


@pytest.mark.parametrize(
    "settings",
    [{}, {"flip": 1.0}, {"rotation": 30.0}, {"zoom": (0.5, 1.6)}, {"keep_ratio": False, "flip": 0.5, "rotation": 10.0}],
)
def test_boxes_follow_their_pixels(settings):
    for seed in range(10):
        image, (box,), *_ = Augmentation([200, 200], **settings)([disc(0)], [200, 200], np.random.default_rng(seed))
        ys, xs = np.nonzero(image[..., 0] > 127)
        np.testing.assert_allclose(box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1.6)


def test_a_mosaic_keeps_each_box_with_its_image():
    counts = []
    for seed in range(10):
        samples = [disc(channel) for channel in (0, 1, 2, 0)]
        image, boxes, classes, _ = Augmentation([200, 200])(samples, [200, 200], np.random.default_rng(seed))
        counts.append(len(boxes))
        for (x1, y1, x2, y2), channel in zip(boxes.round().astype(int), classes, strict=True):
            assert (image[y1:y2, x1:x2, channel] > 127).mean() > 0.5
    assert max(counts) == 4


@pytest.mark.parametrize(
    ("shape", "expected"), [((480, 640), (800, 1067)), ((640, 480), (1067, 800)), ((100, 1000), (133, 1333))]
)
def test_fitted_shape(shape, expected):
    assert fitted_shape(*shape, [1333, 800], keep_ratio=True) == expected


def test_multi_scale_sizes_cover_their_ranges(scenes):
    augmentation = Augmentation([38, 30], [64, 45], keep_ratio=False)
    batches = TrainingBatches(load_dataset(scenes).splits["train"], augmentation, 1, seed=0)
    shapes = np.array([batches[step, 0].inputs[0]["image"].shape[1:] for step in range(150)])
    assert (shapes.min(0).tolist(), shapes.max(0).tolist()) == ([30, 38], [45, 64])


def test_an_epoch_holds_every_image_and_processes_share_a_batch(scenes):
    records, augmentation = load_dataset(scenes).splits["train"], Augmentation([64, 64], flip=0.5, mosaic=0.5)
    whole = TrainingBatches(records, augmentation, 4, seed=3)
    epochs = [np.concatenate([whole.members(step) for step in steps]).tolist() for steps in (range(3), range(3, 6))]
    assert set(epochs[0]) == set(epochs[1]) == set(range(10))
    assert epochs[0] != epochs[1]
    for rank in range(2):
        share = TrainingBatches(records, augmentation, 4, seed=3, rank=rank, world=2)[4, 0].inputs
        for ours, theirs in zip(share, whole[4, 0].inputs[rank::2], strict=True):
            assert torch.equal(ours["image"], theirs["image"])
