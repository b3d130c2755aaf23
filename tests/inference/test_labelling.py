import cv2
import numpy as np
import pytest
from PIL import Image

from multiscaledet import InputError, load_dataset, read_image
from multiscaledet.inference.demo import Thresholds, label_images

NAMES = ("no", "<b> & café", "007")


def boxes_by_file(folder):
    dataset = load_dataset(folder)
    assert all("share an id" in kind or "also in train" in kind for kind in dataset.mended), dataset.mended
    return {
        record["file_name"].removeprefix(f"{folder}/").partition("/")[2].removeprefix("default/"): sorted(
            (*np.round(box["bbox"]).tolist(), NAMES.index(dataset.class_names[box["category_id"]]))
            for box in record["annotations"]
        )
        for record in dataset.splits["train"]
    }


@pytest.mark.parametrize("label_format", ["voc", "yolo", "coco"])
def test_labels_read_back_as_the_detections(patch_detector, paint, tmp_path, label_format):
    photos, output = tmp_path / "photos", tmp_path / "out"
    patches = {
        "a.bmp": [(0, 0, 30, 20, 0), (100, 70, 128, 96, 1)],
        "a.png": [(7, 9, 8, 10, 2)],
        "day 2/a.png": [(40, 40, 60, 50, 1)],
        "empty.png": [],
    }
    for name, own in patches.items():
        (photos / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(photos / name), paint(96, 128, own))
    label_images(patch_detector(names=NAMES), [str(photos)], output, Thresholds(), label_format)
    patches["a-2.png"] = patches.pop("a.png")
    assert boxes_by_file(output) == patches
    assert next(output.rglob("a.bmp")).read_bytes() == (photos / "a.bmp").read_bytes()


@pytest.mark.parametrize("label_format", ["voc", "yolo", "coco"])
def test_a_turned_photos_labels_lie_on_its_objects(patch_detector, paint, tmp_path, label_format):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(paint(96, 128, [(16, 16, 48, 32, 1)])).save(tmp_path / "turned.jpg", exif=exif, subsampling=0)
    label_images(patch_detector(), [str(tmp_path / "turned.jpg")], tmp_path / "out", Thresholds(), label_format)
    (record,) = load_dataset(tmp_path / "out").splits["train"]
    x1, y1, x2, y2 = np.round(record["annotations"][0]["bbox"]).astype(int)
    assert (x2 - x1, y2 - y1) == (16, 32) and read_image(record)[y1:y2, x1:x2, 1].min() > 200


def test_weak_detections_are_no_labels_and_earlier_labels_are_kept(patch_detector, paint, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), paint(96, 128, [(0, 0, 2, 2, 0), (32, 24, 96, 72, 1)]))
    arguments = (patch_detector(), [str(tmp_path / "a.png")], tmp_path / "out", Thresholds(0.7), "yolo")
    label_images(*arguments)
    label = tmp_path / "out/labels/a.txt"
    assert label.read_text() == "1 0.500000 0.500000 0.500000 0.500000\n"
    label.write_text("corrected")
    with pytest.raises(InputError, match="not empty"):
        label_images(*arguments)
    assert label.read_text() == "corrected"


@pytest.mark.parametrize(
    "label_format, lists",
    [("yolo", ["classes.txt", "train.txt"]), ("voc", ["classes.txt", "ImageSets/Main/default.txt"]), ("coco", [])],
)
def test_a_box_gets_only_its_best_class(patch_detector, paint, tmp_path, label_format, lists):
    patches = [(10, 10, 50, 50, 0), (10, 10, 52, 52, 1), (40, 40, 90, 90, 2)]  # a larger patch scores higher
    cv2.imwrite(str(tmp_path / "a.png"), paint(96, 128, patches))
    label_images(patch_detector(names=NAMES), [str(tmp_path / "a.png")], tmp_path / "out", Thresholds(), label_format)
    assert boxes_by_file(tmp_path / "out") == {"a.png": patches[1:]}
    assert all((tmp_path / "out" / name).read_text(encoding="utf-8") for name in lists)
