"""Loader workers, and users' transforms and mappers."""

import itertools
import os
import random
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.data import DatasetMapper
from detectron2.data import transforms as T

from multiscaledet import InputError, load_dataset
from multiscaledet.data.augmentation import Augmentation
from multiscaledet.data.loader import TrainingBatches, load_batches
from multiscaledet.data.sample import Sample

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # else its import asks the internet for its latest version


@pytest.fixture(scope="module")
def A():
    return pytest.importorskip("albumentations")


@pytest.fixture(scope="module")
def records(scenes):
    return load_dataset(scenes).splits["train"]


def stock_mapper(image_format="BGR", *augmentations):
    return DatasetMapper(is_train=True, augmentations=list(augmentations), image_format=image_format)


def load(records, workers, steps=range(6), device=None, **settings):
    batches = TrainingBatches(records, Augmentation([64, 64], **settings), 3, seed=1)
    with closing(load_batches(batches, ((step, 0.0) for step in steps), workers, device)) as loader:
        return [item for batch in loader for item in batch.inputs]


def same(first, second):
    return all(
        torch.equal(a["image"], b["image"])
        and torch.equal(a["instances"].gt_boxes.tensor, b["instances"].gt_boxes.tensor)
        for a, b in zip(first, second, strict=True)
    )


@pytest.mark.parametrize("kind", ["built in", "albumentations", "detectron2", "mapper", "lambda"])
def test_a_batch_depends_on_its_step_alone(records, request, kind):
    mapper = stock_mapper("BGR", T.ResizeShortestEdge((40, 60), 80), T.RandomFlip())
    settings = {
        "built in": dict(flip=0.5, mosaic=0.5, color=0.3),
        "detectron2": dict(transforms=[T.RandomBrightness(0.5, 1.5), T.RandomCrop("relative", (0.7, 0.7))]),
        "mapper": dict(mapper=mapper),
        "lambda": dict(mapper=lambda record: mapper(record) if random.random() + torch.rand(()) > 0.7 else None),
    }.get(kind)
    if settings is None:
        A = request.getfixturevalue("A")
        settings = dict(transforms=A.Compose([A.OneOf([A.GaussNoise(), A.Blur()]), A.RandomCrop(200, 200)], seed=7))
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    whole = load(records, 0, **settings)
    assert same(whole[9:], load(records, 2, range(3, 6), **settings))
    assert len({item["image"].numpy().tobytes() for item in whole}) > len(records)  # it is random
    assert before == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs Linux")
@pytest.mark.parametrize("settings", [{}, {"mapper": stock_mapper()}])
def test_kept_batches_hold_no_descriptor_or_shared_memory(records, settings):
    opened, threads = len(list(Path("/proc/self/fd").iterdir())), threading.active_count()
    kept = load(records, 2, range(15), **settings)
    assert not any(item["image"].is_shared() for item in kept)
    assert len(list(Path("/proc/self/fd").iterdir())) < opened + 15
    assert settings or threading.active_count() <= threads


def test_memory_is_pinned_on_the_chosen_gpu(records, monkeypatch):
    current, pinned_on = threading.local(), []

    @contextmanager
    def device(index):
        current.index = index
        yield
        current.index = 0

    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: pinned_on.append(current.index) or self)
    load(records, 2, range(2), torch.device("cuda:1"))
    assert pinned_on == [1] * 6


@pytest.mark.parametrize("kind", ["plain", "yolo", "list", "detectron2"])
def test_boxes_classes_and_masks_follow_the_transforms(A, kind):
    steps = [A.VerticalFlip(p=1), A.Crop(0, 0, 70, 60)]
    transforms = {
        "plain": A.Compose(steps),
        "yolo": A.Compose(steps, A.BboxParams("yolo", label_fields=["names"])),
        "list": steps,
        "detectron2": [T.RandomFlip(1, horizontal=False, vertical=True), T.CropTransform(0, 0, 70, 60)],
    }[kind]
    image = np.zeros((60, 100, 3), np.uint8)
    image[10:20, 80:90, 0] = image[5:25, 10:40, 2] = 255
    masks = [image[..., 0] // 255, image[..., 2] // 255]
    sample = Sample(image, np.array([[80.0, 10, 90, 20], [10, 5, 40, 25]]), np.array([7, 9]), masks)
    result = Augmentation([70, 60], transforms=transforms)([sample], [70, 60], np.random.default_rng(0))
    assert result.boxes == pytest.approx(np.array([[10, 35, 40, 55]]), abs=1e-3) and result.classes.tolist() == [9]
    assert np.array_equal(result.image, image[::-1, :70]) and np.array_equal(*result.masks, masks[1][::-1, :70])
    empty = Sample(image, np.empty((0, 4)), np.empty(0, int))
    assert not len(Augmentation([70, 60], transforms=transforms)([empty], [70, 60], np.random.default_rng(0)).boxes)


def test_two_steps_of_a_pipeline_draw_independently(A):
    sample = Sample(np.arange(768, dtype=np.uint8).reshape(16, 16, 3), np.empty((0, 4)), np.empty(0, int))
    augmentation = Augmentation([16, 16], transforms=[A.HorizontalFlip(), A.VerticalFlip()])
    assert len({augmentation([sample], [16, 16], np.random.default_rng(n)).image.tobytes() for n in range(40)}) == 4


@pytest.mark.parametrize("image_format", ["BGR", "RGB"])
def test_a_mappers_image_reaches_the_model_as_rgb(records, image_format):
    batches = [
        TrainingBatches(records, Augmentation([320, 256], mapper=mapper), 2, seed=0)[0, 0.0].inputs
        for mapper in (None, stock_mapper(image_format))
    ]
    for ours, theirs in zip(*batches, strict=True):
        assert (ours["image"].float() - theirs["image"]).abs().mean() < 1


@pytest.mark.parametrize("workers", [0, 1])
def test_bad_transforms_and_mappers_are_refused(records, A, workers):
    cases = [
        ({"transforms": [A.Normalize()]}, "leave out Normalize"),
        ({"transforms": "flip"}, "must be an Albumentations Compose"),
        ({"mapper": lambda record: record}, "must return a dict"),
        ({"mapper": lambda record: None}, "skipped it"),
        ({"mapper": stock_mapper(), "transforms": [A.Blur()]}, "replaces all other"),
    ]
    for settings, cause in cases:
        with pytest.raises(InputError, match=cause):
            load(records, workers, itertools.count(), **settings)
