"""Masks, from the label files to the training batch."""

import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from multiscaledet.data.augmentation import Augmentation
from multiscaledet.data.dataset import load_dataset
from multiscaledet.data.loader import TrainingBatches
from multiscaledet.errors import InputError

SQUARE = np.zeros((48, 64), np.uint8)
SQUARE[8:28, 10:30] = 1
OUTLINE = [10, 8, 30, 8, 30, 28, 10, 28]


def first_batch(records):
    return TrainingBatches(records, Augmentation(size=[64, 48]), batch_size=len(records), seed=0)[0, 0.0]


def coco(files, segmentation, image=None, **box):
    labels = files.coco("a.jpg", box={"segmentation": segmentation, **box})
    return files.load({"a.jpg": image, "labels.json": labels}, masks=True).splits["train"]


def palette_png(numbers):
    image, buffer = Image.fromarray(numbers), io.BytesIO()
    image.putpalette([value for index in range(256) for value in (255 - index, 0, 0)])
    image.save(buffer, "PNG")
    return buffer.getvalue()


def voc(files, regions):
    labels = files.xml(("cat", 200, 200, 210, 210), ("cat", 11, 9, 30, 28), ("dog", 41, 1, 64, 48))
    content = {f"JPEGImages/{name}.jpg": None for name in "ab"} | {f"Annotations/{name}.xml": labels for name in "ab"}
    return files.load(content | {"SegmentationObject/a.png": regions}, masks=True).splits["train"]


@pytest.mark.parametrize(
    "segmentation",
    [
        [OUTLINE],
        OUTLINE,
        [[10, 8, 20, 8, 20, 28, 10, 28], [20, 8, 30, 8, 30, 28, 20, 28], [1, 1, 2, 2]],
        {"size": [48, 64], "counts": [488, *[20, 28] * 19, 20, 20 + 34 * 48]},
        {"size": [48, 64], "counts": coco_mask.encode(np.asfortranarray(SQUARE))["counts"].decode()},
    ],
)
def test_each_coco_form(files, segmentation):
    (item,) = first_batch(coco(files, segmentation)).inputs
    assert np.array_equal(item["instances"].gt_masks.tensor, [SQUARE])


@pytest.mark.parametrize("segmentation", [None, [], [[]], [[1, 2]]])
def test_no_outline_is_no_mask(files, segmentation):
    instances = first_batch(coco(files, segmentation)).inputs[0]["instances"]
    assert len(instances) == 1 and not instances.has("gt_masks")


@pytest.mark.parametrize("segmentation", ["square", [["x"] * 6], [[1] * 7], {"size": [48, 64], "counts": [5]}, 7])
def test_a_broken_outline_is_refused_only_when_masks_are_wanted(files, segmentation):
    with pytest.raises(InputError, match=r"labels\.json \(annotation 0\): its segmentation"):
        coco(files, segmentation)
    assert load_dataset(files.root).splits["train"].masks is None


def test_outlines_follow_an_image_that_was_resized_after_labelling(files):
    records = coco(files, [[40, 8, 60, 8, 60, 28, 40, 28]], files.jpeg((32, 24)), bbox=[40, 8, 20, 20])
    (mask,) = records.masks.draw(24, 32)
    assert records.boxes.tolist() == [[20, 4, 30, 14]]
    assert mask.sum() == mask[4:14, 20:30].sum() == 100


def test_voc_numbers_survive_dropped_boxes_selection_and_joining(files):
    numbers = 2 * SQUARE
    numbers[:, 40:], numbers[:, 39] = 3, 255
    records = voc(files, palette_png(numbers))
    assert records.masks.present.tolist() == [True, True, False, False]
    again = load_dataset(files.root, masks=True).splits["train"]
    for joined in (records[1:] + records[:1], again[1:] + records[:1]):
        found = {item["files"][0][-5:]: item["instances"] for item in first_batch(joined).inputs}
        assert np.array_equal(found["a.jpg"].gt_masks.tensor, [numbers == 2, numbers == 3])
        assert not found["b.jpg"].has("gt_masks")


@pytest.mark.parametrize(("turned", "cause"), [(False, "a.png: not an image"), (True, "a mask is 48 x 64")])
def test_an_image_whose_masks_cannot_be_drawn_is_named_and_skipped(files, turned, cause):
    batch = first_batch(voc(files, palette_png(SQUARE.T.copy()) if turned else b"cut"))
    (reason,) = batch.damaged.values()
    assert "a.jpg" in reason and cause in reason


def test_real_masks_are_pycocotools(shared):
    labels = next((shared / "data/coco100/annotations").glob("instances_val*.json"))
    reference, records = COCO(labels), load_dataset(labels, masks=True).splits["val"]
    assert records.masks.present.sum() == len(json.loads(labels.read_text())["annotations"])
    for index, image_id in enumerate(records.image_ids):
        masks = records[index : index + 1].masks.draw(records.heights[index], records.widths[index])
        assert np.array_equal(masks, [reference.annToMask(entry) for entry in reference.imgToAnns[image_id]])
