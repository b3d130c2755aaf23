import io
import json
import sys

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from multiscaledet import Detector, InputError
from multiscaledet.data.drawing import class_colour
from multiscaledet.progress import progress_bar
from multiscaledet.weights import coco_detr

PATCHES = [(8, 30, 38, 80, 0), (48, 30, 90, 80, 2)]


def test_every_kind_of_image_gives_the_same_detections(patch_detector, paint, listed, tmp_path):
    bgr = paint(96, 128, PATCHES)
    picture, tensor = Image.fromarray(bgr[..., ::-1]), torch.from_numpy(bgr).flip(2).permute(2, 0, 1)
    exif = Image.Exif()
    exif[274] = 6
    picture.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    with Image.open(tmp_path / "turned.png") as turned:
        images = [bgr, bgr.astype(np.uint16) * 16, picture, picture.convert("RGBA"), picture.convert("P"), turned]
        found = patch_detector()([*images, tmp_path / "turned.png", tensor, tensor / 255])
    assert [listed(each) for each in found] == [PATCHES] * 9


@pytest.mark.parametrize(
    "image, message",
    [
        (torch.zeros(96, 128, 3), "3, height, width"),
        (torch.zeros(2, 3, 96, 128), r"list\(batch\)"),
        (torch.full((3, 96, 128), -2.1), "from 0 to 1"),
        (b"bytes", "not a bytes"),
    ],
)
def test_an_image_that_could_be_misread_is_refused(patch_detector, image, message):
    with pytest.raises(InputError, match=message):
        patch_detector()(image)


def test_draw_shows_the_confident_detections_on_a_copy(patch_detector, paint):
    detector, image = patch_detector(), paint(96, 128, PATCHES)
    detector.class_thresholds = {"red": 0.99}
    drawn = detector.draw(image, detector(image))
    assert drawn.getpixel((60, 80)) == class_colour(2)[::-1] and drawn.getpixel((20, 80)) == (0, 0, 0)
    assert drawn.getpixel((20, 60)) == (255, 0, 0) and np.array_equal(image, paint(96, 128, PATCHES))
    assert detector.draw(image, threshold=0.5).getpixel((20, 80)) == class_colour(0)[::-1]


def test_only_renumbers_the_classes(patch_detector, paint, listed):
    limited = patch_detector().only(["green", "blue"])
    assert (limited.class_names, limited.category_ids) == (["green", "blue"], [1, 2])
    assert listed(limited(paint(96, 128, PATCHES))) == [(48, 30, 90, 80, 1)]
    assert listed(limited.only("blue")(paint(96, 128, PATCHES))) == [(48, 30, 90, 80, 0)]


def test_evaluate_matches_classes_by_name(patch_detector, paint, tmp_path):
    for name in ("images", "labels"):
        (tmp_path / name / "val").mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "images/val/a.png"), paint(96, 128, [(32, 24, 96, 72, 2), (0, 0, 20, 20, 1)]))
    (tmp_path / "labels/val/a.txt").write_text("0 0.5 0.5 0.5 0.5")
    (tmp_path / "data.yaml").write_text(json.dumps({"val": "images/val", "names": ["blue", "red"]}))
    results = patch_detector().evaluate(tmp_path)
    assert results["split"] == "val" and results["AP"] == pytest.approx(100)
    with pytest.raises(InputError, match="no 'test' split"):
        patch_detector().evaluate(tmp_path, "test")
    with pytest.raises(InputError, match="none of"):
        patch_detector(names="abc").evaluate(tmp_path)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory")])
def test_running_out_of_memory_lowers_the_batch_or_says_what_to_change(patch_detector, paint, listed, error):
    detector, tried, room = patch_detector(), [], 3

    def allocate(_, arguments):
        tried.append(len(arguments[0]))
        if tried[-1] > room:
            raise error

    detector.model.register_forward_pre_hook(allocate)
    assert [listed(found) for found in detector([paint(96, 128, PATCHES)] * 8)] == [PATCHES] * 8
    assert tried == [8, 4, 2, 2, 2, 2]
    room = 0
    with pytest.raises(InputError, match=r"test\.sizes"):
        detector(paint(96, 128))


def test_a_progress_bar_shows_in_a_notebook_and_not_in_a_log(monkeypatch):
    for in_notebook in (False, True):
        monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
        if in_notebook:
            monkeypatch.setitem(sys.modules, "ipykernel", object())
        output = io.StringIO()
        list(progress_bar(range(3), "Counting", file=output))
        assert ("3/3" in output.getvalue()) == in_notebook


def test_the_pretrained_detector_finds_cocos_objects(shared):
    folder = shared / "data/coco100"
    labels = json.loads((folder / "annotations/instances_val2017.json").read_text())
    names = {category["id"]: category["name"] for category in labels["categories"]}
    largest = max(
        (box for box in labels["annotations"] if names[box["category_id"]] == "bicycle"), key=lambda box: box["area"]
    )
    detector = Detector.from_pretrained("coco", ["test.sizes=[[400,300]]"], classes=["toaster", "bicycle"])
    found = detector.confident(detector(folder / f"val2017/{largest['image_id']:012}.jpg"))
    x, y, width, height = largest["bbox"]
    assert {detector.category_ids[index] for index in found.pred_classes} == {largest["category_id"]}
    assert (found.pred_boxes.tensor - torch.tensor([x, y, x + width, y + height])).abs().amax(1).min() < 15


def test_a_failed_download_says_what_is_needed(monkeypatch):
    def fail(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail)
    with pytest.raises(InputError, match="needs the network"):
        coco_detr.load_coco_detr()
