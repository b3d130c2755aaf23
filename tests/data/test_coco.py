import numpy as np
import pytest
from pycocotools import mask

from multiscaledet.data.dataset import load_dataset
from multiscaledet.errors import InputError

READ = ("cat", 10, 8, 30, 28)


@pytest.mark.parametrize(
    ("label_file", "written", "image", "split"),
    [
        ("annotations/instances_val2017.json", "a.jpg", "val2017/a.jpg", "val"),
        ("annotations/instances_default.json", "day/a.jpg", "images/default/day/a.jpg", "train"),
        ("annotations/instances_Validation.json", "a.jpg", "images/Validation/a.jpg", "val"),
        ("test/_annotations.coco.json", "a.jpg", "test/a.jpg", "test"),
        ("result.json", "../../label-studio/media/upload/3/9f-a.jpg", "images/9f-a.jpg", "train"),
        ("result.json", "images\\/a%20b.jpg", "images/a b.jpg", "train"),
        ("train.json", "https://example.org/a.jpg?size=1", "data/a.jpg", "train"),
        ("export/valid.json", "D:\\x\\A.JPG", "export/pictures/a.jpg", "val"),
        ("val.json", "train/a.jpg", "train/a.jpg", "val"),
        ("labels.json", "a.png", "a.jpg", "train"),
    ],
)
def test_layouts(files, label_file, written, image, split):
    dataset = files.load({label_file: files.coco(written), image: None})
    assert (files.paths(dataset), files.boxes(dataset, split)) == ({split: [image]}, [READ])


def test_the_official_folder(files):
    content = {f"annotations/instances_{s}2017.json": files.coco("a.jpg") for s in ("train", "val")}
    content |= {f"annotations/{task}_val2017.json": "{" for task in ("captions", "person_keypoints")}
    dataset = files.load(content | dict.fromkeys(f"{s}2017/a.jpg" for s in ("train", "val", "test")))
    assert files.paths(dataset) == {"train": ["train2017/a.jpg"], "val": ["val2017/a.jpg"]}
    assert files.paths(load_dataset(files.root / "annotations/instances_val2017.json")) == {"val": ["val2017/a.jpg"]}


def test_a_file_of_all_images_beside_its_parts(files):
    content = {
        "all.json": files.coco("a.jpg", "b.jpg"),
        "train.json": files.coco("a.jpg"),
        "val.json": files.coco("b.jpg"),
    }
    assert files.paths(files.load(content | {"a.jpg": None, "b.jpg": None})) == {"train": ["a.jpg"], "val": ["b.jpg"]}


def run_length_mask():
    pixels = np.zeros((48, 64), np.uint8, order="F")
    pixels[8:28, 10:30] = 1
    return {"size": [48, 64], "counts": mask.encode(pixels)["counts"].decode()}


@pytest.mark.parametrize(
    "box",
    [
        {"bbox": ["10", "8.0", "20", "20"], "image_id": "1", "category_id": 1.0, "area": "400", "iscrowd": "0"},
        {"bbox": [30, 28, -20, -20], "area": None, "iscrowd": False},
        {"bbox": [], "segmentation": [[10, 8, 30, 8, 20, 12], [20, 20, 25, 28, 22, 22]]},
        {"bbox": None, "segmentation": run_length_mask()},
        {"bbox": [10, 8, 30, 28], "bbox_mode": 0},
    ],
)
def test_ways_to_write_the_same_box(files, box):
    dataset = files.load({"a.jpg": None, "x.json": files.coco("a.jpg", box=box).encode("utf-8-sig")})
    records = dataset.splits["train"]
    assert (files.boxes(dataset), records.areas.tolist(), records.iscrowd.tolist()) == ([READ], [400], [False])


def test_the_stated_area_and_crowd_are_kept(files):
    records = files.load({"a.jpg": None, "x.json": files.coco("a.jpg", box={"area": 150, "iscrowd": 1})}).splits[
        "train"
    ]
    assert (records.areas.tolist(), records.iscrowd.tolist()) == ([150], [True])


def test_classes_align_by_name_and_each_split_keeps_its_ids(files):
    train = files.coco("a.jpg", categories=[{"id": 2, "name": "dog"}, {"id": 1, "name": "cat"}])
    val = files.coco("b.jpg", categories=[{"id": 1, "name": "dog "}, {"id": 7, "name": "owl"}])
    dataset = files.load({"train.json": train, "val.json": val, "a.jpg": None, "b.jpg": None})
    assert dataset.class_names == ["cat", "dog", "owl"]
    assert files.boxes(dataset, "val") == [("dog", *READ[1:])]
    assert dataset.category_ids_of("train")[:2] == [1, 2]
    assert dataset.category_ids_of("val")[1:] == [1, 7]
    assert all(len(set(dataset.category_ids_of(split))) == 3 for split in dataset.splits)


@pytest.mark.parametrize("project", ["pets", "cat"])
def test_roboflows_project_category_is_no_class(files, project):
    categories = [
        {"id": 0, "name": project, "supercategory": "none"},
        {"id": 1, "name": "cat", "supercategory": project},
    ]
    dataset = files.load({"a.jpg": None, "x.json": files.coco("a.jpg", categories=categories)})
    assert (dataset.class_names, dataset.category_ids) == (["cat"], [1])


def test_batches_that_each_count_from_one(files):
    content = {f"{batch}/labels.json": files.coco("a.jpg") for batch in "xy"}
    assert files.load(content | {"x/a.jpg": None, "y/a.jpg": None}).splits["train"].image_ids == ["x/a.jpg", "y/a.jpg"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"box": {"category_id": 77}}, "category_id 77"),
        ({"box": {"image_id": 9}}, "image_id 9"),
        ({"box": {"bbox": [1, 2, 3]}}, "bbox is not"),
        ({"box": {"bbox": [1, 2, 3, None]}}, "bbox is missing"),
        ({"box": {"bbox": None}}, "neither a bbox"),
        ({"box": {"bbox": None, "segmentation": {}}}, "run-length"),
        ({"box": {"bbox": [0.1, 0.1, 0.5, 0.5]}}, "within one pixel"),
        ({"categories": None}, '"categories" is missing'),
        ({"categories": [{"id": 1, "name": "cat"}, {"id": 1, "name": "dog"}]}, "share the id 1"),
        ({"images": [{"id": 1, "file_name": "a.jpg"}, {"id": 1, "file_name": "b.jpg"}]}, "share the id 1"),
        ({"images": [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "a.jpg"}]}, "with other boxes"),
        ({"images": [{"id": 1, "file_name": "gone.jpg"}]}, r"gone\.jpg\): its image is not found"),
        ({"annotations": [{"image_id": 1, "category_id": 1, "bbox": [32, 12, 60, 44]}] * 5}, "x1, y1, x2, y2"),
    ],
)
def test_refusals(files, change, cause):
    with pytest.raises(InputError, match=rf"x\.json.*{cause}"):
        files.load({"a.jpg": None, "b.jpg": None, "x.json": files.coco("a.jpg", **change)})


def test_a_cut_off_split_is_not_passed_over(files):
    with pytest.raises(InputError, match=r"val\.json: not valid JSON"):
        files.load({"a.jpg": None, "train.json": files.coco("a.jpg"), "val.json": files.coco("a.jpg")[:5]})


def test_a_missing_val_folder_is_not_made_up_from_train(files):
    content = {"train.json": files.coco("1.jpg"), "val.json": files.coco("1.jpg", box={"bbox": [1, 2, 3, 4]})}
    assert list(files.load(content, require_images=False).splits) == ["train", "val"]
    with pytest.raises(InputError, match=r"val\.json .*the same image as train\.json"):
        files.load({"train/1.jpg": None})


@pytest.mark.parametrize(
    "box",
    [
        {"bbox": [10, 8, 30, 28], "bbox_mode": "BoxMode.XYXY_ABS"},
        {"bbox": [10 / 64, 8 / 48, 20 / 64, 20 / 48], "bbox_mode": 3},
        {"bbox": [20, 18, 200**0.5, 200**0.5, -45], "bbox_mode": 4},
        {"bbox": [0, 0, 0, 0], "segmentation": [[10, 8, 30, 8, 20, 28]]},
        {
            "bbox": [20 - 50**0.5, 18 - 50**0.5, 200**0.5, 200**0.5],
            "attributes": {"rotation": 45.0},
            "segmentation": [],
        },
        {"attributes": {"rotation": 45.0}, "segmentation": run_length_mask()},  # the box already fits the turned mask
        {"attributes": {"occluded": False}, "segmentation": run_length_mask(), "iscrowd": 1},  # any mask from CVAT
        {"area": 64 * 48},
        {"area": 1},
        {"area": 0.13},
        {"area": "NaN", "ignore": 0},
    ],
)
def test_fields_are_honoured_unless_they_cannot_be_true(files, box):
    dataset = files.load({"a.jpg": None, "x.json": files.coco("a.jpg", box=box)})
    records = dataset.splits["train"]
    assert (files.boxes(dataset), records.areas.round().tolist(), records.iscrowd.tolist()) == ([READ], [400], [False])


@pytest.mark.parametrize(
    ("box", "flags"),
    [
        ({"ignore": 1, "iscrowd": 0}, (True, False)),
        ({"attributes": {"is_crowd": True}}, (True, False)),
        ({"difficult": "1"}, (False, True)),
        ({"attributes": {"Difficult": True, "ignore": "false"}}, (False, True)),
    ],
)
def test_flags(files, box, flags):
    records = files.load({"a.jpg": None, "x.json": files.coco("a.jpg", box=box)}).splits["train"]
    assert (records.iscrowd[0], records.difficult[0]) == flags


def test_one_value_on_every_box_is_a_placeholder(files):
    boxes = [
        {"image_id": 1, "category_id": 1, "bbox": [1, 1, 20 + n, 20], "area": 100, "iscrowd": 1} for n in range(10)
    ]
    dataset = files.load({"a.jpg": None, "x.json": files.coco("a.jpg", annotations=boxes)})
    records = dataset.splits["train"]
    assert (records.areas.tolist(), records.iscrowd.any(), len(dataset.notes)) == (list(range(400, 600, 20)), False, 2)


def test_fractions_in_one_split_only(files):
    content = {"train.json": files.coco("a.jpg"), "val.json": files.coco("b.jpg", box={"bbox": [0.1, 0.1, 0.5, 0.5]})}
    with pytest.raises(InputError, match=r"val\.json.*within one pixel"):
        files.load(content | {"a.jpg": None, "b.jpg": None})


@pytest.mark.parametrize("key", ["split", "file_name"])
def test_one_file_with_the_splits_in_its_images(files, key):
    images = [
        {"id": n, "file_name": f"{n}.jpg", key: name + "/1.jpg" * (key != "split")}
        for n, name in ((1, "train"), (2, "val"))
    ]
    paths = [image["file_name"] for image in images]
    dataset = files.load({"all.json": files.coco(*paths, images=images)} | dict.fromkeys(paths))
    assert files.paths(dataset) == {"train": paths[:1], "val": paths[1:]}


def test_a_path_that_exists_is_followed_past_an_older_copy(files):
    dataset = files.load({"x.json": files.coco("../v2/a.jpg"), "../v2/a.jpg": None, "a.jpg": None})
    assert files.paths(dataset) == {"train": [f"{files.root.parent}/v2/a.jpg"]}
    assert "outside the folder" in dataset.notes[0]
