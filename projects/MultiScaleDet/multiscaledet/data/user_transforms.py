"""Running a user's Albumentations pipeline, Detectron2 augmentations or Detectron2 mapper, from the loader's seed."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cv2
import numpy as np
import torch
from numpy.random import Generator

from ..errors import InputError
from .records import Record
from .sample import Sample

Mapper = Callable[[Record], dict[str, Any] | None]
Transform = Callable[[Sample, Generator], Sample]


@contextmanager
def _seeded(rng: Generator) -> Iterator[int]:
    """Seed the global generators that users' code draws from, and restore them afterwards. Not for threads."""
    seed = int(rng.integers(2**32))
    states = random.getstate(), np.random.get_state(), torch.default_generator.get_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    cv2.setRNGSeed(seed % 2**31)
    try:
        yield seed
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.default_generator.set_state(states[2])


def _is_albumentations(thing: object) -> bool:
    return hasattr(thing, "set_random_seed") and hasattr(thing, "available_keys")


def adapt_transforms(transforms: object) -> Transform:
    """`augmentation.transforms` as a function of a sample. The transforms see an RGB image, as the model does."""
    from detectron2.data import transforms as T

    steps = list(transforms) if isinstance(transforms, Sequence) else [transforms]
    if all(map(_is_albumentations, steps)):
        run = _albumentations(steps)
    elif all(isinstance(step, T.Augmentation | T.Transform) for step in steps):
        run = _detectron2(steps)
    else:
        raise InputError(
            "augmentation.transforms must be an Albumentations Compose, or a list of Albumentations transforms or of "
            f"Detectron2 augmentations, not {transforms!r:.200}"
        )

    def transform(sample: Sample, rng: Generator) -> Sample:
        masks = [mask for mask in sample.masks if mask is not None]
        with _seeded(rng) as seed:
            image, boxes, rows, masks = run(cv2.cvtColor(sample.image, cv2.COLOR_BGR2RGB), sample.boxes, masks, seed)
        if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,)):
            raise InputError(
                "augmentation.transforms must give an 8-bit RGB array; leave out Normalize, ToFloat and ToTensorV2, "
                "as the model normalises its input itself"
            )
        boxes = boxes.clip(0, image.shape[1::-1] * 2)
        visible = (boxes[:, 2:] > boxes[:, :2]).all(1)
        moved = iter(masks)
        every_mask = [None if mask is None else np.ascontiguousarray(next(moved)) for mask in sample.masks]
        kept_masks = [every_mask[row] for row in rows[visible]] if every_mask else []
        return Sample(cv2.cvtColor(image, cv2.COLOR_RGB2BGR), boxes[visible], sample.classes[rows[visible]], kept_masks)

    return transform


# (RGB image, boxes, masks, seed) -> the image, the boxes, the row of the input that each box came from, and the masks
_Run = Callable[[np.ndarray, np.ndarray, list[np.ndarray], int], tuple[Any, np.ndarray, np.ndarray, list[np.ndarray]]]


def _albumentations(steps: list[Any]) -> _Run:
    """The user's own BboxParams still decide which boxes are kept. Their format and label fields are replaced."""
    import albumentations as A

    options, chance = {}, 1.0
    if len(steps) == 1 and isinstance(steps[0], A.Compose):
        if processor := steps[0].processors.get("bboxes"):
            filters = (
                "min_area",
                "min_visibility",
                "min_width",
                "min_height",
                "max_accept_ratio",
                "check_each_transform",
            )
            options = {name: getattr(processor.params, name) for name in filters}
        steps, chance = steps[0].transforms, steps[0].p
    pipeline = A.Compose(steps, A.BboxParams("pascal_voc", label_fields=["rows"], clip=True, **options), p=chance)

    def run(image: np.ndarray, boxes: np.ndarray, masks: list[np.ndarray], seed: int) -> tuple:
        pipeline.set_random_state(np.random.default_rng(seed), random.Random(seed))  # one stream for all its steps
        stacked = {"masks": np.stack(masks)} if masks else {}
        result = pipeline(image=image, bboxes=boxes, rows=list(range(len(boxes))), **stacked)
        boxes, rows = np.reshape(result["bboxes"], (-1, 4)).astype(float), np.array(result["rows"], int)
        return result["image"], boxes, rows, list(result.get("masks", ()))

    return run


def _detectron2(steps: list[Any]) -> _Run:
    from detectron2.data import transforms as T

    augmentations = T.AugmentationList(steps)

    def run(image: np.ndarray, boxes: np.ndarray, masks: list[np.ndarray], seed: int) -> tuple:
        given = T.AugInput(image, boxes=boxes.copy())
        moves = augmentations(given)
        return given.image, given.boxes, np.arange(len(boxes)), [moves.apply_segmentation(mask) for mask in masks]

    return run


def run_mapper(mapper: Mapper, record: Record, rng: Generator) -> dict[str, Any] | None:
    """The model's input for a record, or None if the mapper skips it.

    The mapper's image is BGR, which is Detectron2's default, unless its `image_format` says "RGB" or "L".
    """
    with _seeded(rng):
        item = mapper(record)
    if item is None:
        return None
    image = item.get("image") if isinstance(item, dict) else None
    if not (isinstance(image, torch.Tensor) and image.dim() == 3 and len(image) in (1, 3) and "instances" in item):
        raise InputError(
            f'{record["file_name"]}: augmentation.mapper must return a dict with a (3, H, W) tensor as "image", '
            'and "instances" with gt_boxes and gt_classes'
        )
    if len(image) == 1:
        return item | {"image": image.repeat(3, 1, 1)}
    return item if getattr(mapper, "image_format", "BGR") == "RGB" else item | {"image": image.flip(0)}
