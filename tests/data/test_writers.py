import numpy as np
import pytest

from multiscaledet.data.formats import WRITERS, ImageLabels, coco_results
from multiscaledet.data.paths import PathIndex

NAMES = ["no", "猫 & <dog>"]


def write(files, label_format, names=("a.jpg", "day 1/b.jpg")):
    writer = WRITERS[label_format](NAMES)
    content = {f"{writer.image_folder}/{name}": None for name in names}
    content |= writer.add(ImageLabels(names[0], 64, 48, np.array([[10, 8, 30, 28], [0, 0, 64, 48]]), np.array([1, 0])))
    content |= writer.add(ImageLabels(names[1], 64, 48, np.empty((0, 4)), np.empty(0, int)))
    return content | writer.finish()


@pytest.mark.parametrize("label_format", WRITERS)
@pytest.mark.parametrize("names", [("a.jpg", "day 1/b.jpg"), ("classes.jpg", "b.jpg")])
def test_what_is_written_is_read_back(files, label_format, names):
    dataset = files.load(write(files, label_format, names))
    assert (dataset.format, dataset.class_names, list(dataset.splits)) == (label_format, NAMES, ["train"])
    assert files.boxes(dataset) == [(NAMES[1], 10, 8, 30, 28), ("no", 0, 0, 64, 48)]
    assert len(dataset.splits["train"]) == 2


@pytest.mark.parametrize(
    ("label_format", "paths"),
    [
        ("voc", ["JPEGImages", "Annotations"]),
        ("yolo", ["images", "labels", "data.yaml"]),
        ("coco", ["images/default", "annotations/instances_default.json"]),
    ],
)
def test_supervision_reads_the_same_boxes(files, label_format, paths):
    datasets = pytest.importorskip("supervision").DetectionDataset
    root = files.write(write(files, label_format, ("a.jpg", "b.jpg")))
    read = getattr(datasets, f"from_{label_format.replace('voc', 'pascal_voc')}")(*(str(root / path) for path in paths))
    found = next(boxes for path, boxes in read.annotations.items() if path.endswith("a.jpg"))
    assert [read.classes[index] for index in found.class_id] == NAMES[::-1]
    assert found.xyxy[0] == pytest.approx([10, 8, 30, 28], abs=1.001 if label_format == "voc" else 0.001)


def test_the_lists_that_labelling_tools_need(files):
    voc, yolo = write(files, "voc"), write(files, "yolo")
    assert voc["ImageSets/Main/default.txt"] == "a\nday 1/b\n"
    assert voc["labelmap.txt"].splitlines()[1] == "no:255,51,51::"
    assert yolo["labels/classes.txt"] == yolo["labels/day 1/classes.txt"] == f"no\n{NAMES[1]}\n"
    assert yolo["train.txt"] == "./images/a.jpg\n./images/day 1/b.jpg\n"


def test_coco_results():
    found = np.array([[10, 8, 30, 20]]), np.array([1]), np.array([0.5])
    assert coco_results({"image_id": 7}, *found, [3, 9], ["cat", "dog"]) == [
        {"image_id": 7, "category_id": 9, "category_name": "dog", "bbox": [10, 8, 20, 12], "score": 0.5}
    ]


@pytest.mark.parametrize(
    ("written", "expected"),
    [("C:\\old\\VAL\\1.JPG", [1]), ("1.jpg", [0, 1]), ("val/1.png", [2]), ("http://x/a%20b.jpg?s=1", [3]), ("2", [])],
)
def test_paths_are_matched_by_their_longest_ending(written, expected):
    index = PathIndex([f"/set/{name}" for name in ("train/1.jpg", "val/1.jpg", "val/1.png", "a b.jpg")], "/set")
    assert index.find(written) == expected
