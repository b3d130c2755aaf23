import json

import pytest

from multiscaledet import InputError, load_dataset, score_detections
from multiscaledet.data.splits import training_splits

BOX = [10, 10, 50, 50]
GOOD = dict(image_id=1, category_id=3, bbox=BOX, score=0.9)


def named(file_name, category_name="cat"):
    """An entry as `detect` writes it, with ids that mean nothing to these labels."""
    return {**GOOD, "image_id": "stem", "file_name": file_name, "category_id": 7, "category_name": category_name}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not JSON"),
        (json.dumps([GOOD])[:-9], "cut off"),
        ({"annotations": [GOOD]}, "not a list"),
        ([GOOD, [1, 3, 0.9]], "detection 2 is not an object"),
        ([{"image_id": 1, "bbox": BOX, "score": 1}], "no category_id"),
        ([{"category_id": 3, "bbox": BOX, "score": 1}], "no image_id"),
        ([GOOD | {"image_id": 99}], "image 99"),
        ([GOOD | {"image_id": [1]}], "plain ids"),
        ([GOOD | {"category_id": 0}], "category_id 0"),
        ([GOOD, GOOD | {"score": float("nan")}], "detection 2 holds NaN"),
        ([GOOD | {"score": None}], "numbers"),
        ([GOOD | {"bbox": [0, 0, float("inf"), 5]}], "infinity"),
        ([GOOD | {"bbox": [0, 0, 5]}], "bbox"),
        ([GOOD | {"bbox": [20, 20, -5, 5]}], "negative"),
        ([named("other.png")], "other.png"),
        ([named("val1.png", "bird")], "category_name 'bird'"),
        ([named("val1.png"), named("val1.jpg")], "same labelled image"),
    ],
)
def test_bad_json_is_refused(content, cause, write_coco, tmp_path):
    path = tmp_path / "bad.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(InputError, match=f"bad.json.*{cause}"):
        score_detections(write_coco([(1, 3, BOX)]), path)


def test_a_missing_file_and_a_missing_split_are_refused(write_coco, write_results, tmp_path):
    root = write_coco([(1, 3, BOX)])
    with pytest.raises(InputError, match=r"absent\.json"):
        score_detections(root, tmp_path / "absent.json")
    with pytest.raises(InputError, match="no split 'test', only val"):
        score_detections(root, write_results([GOOD]), split="test")


@pytest.mark.parametrize(
    "entry",
    [
        dict(image_id="1", category_id="3", bbox=["10", "10", "50", "50"], score="0.9"),
        GOOD | {"image_id": 1.0, "category_id": 3.0},
        GOOD | {"image_id": "val1"},
        named("val1.png"),
        named("/elsewhere/val1.png"),
        named("C:\\photos\\val1.png"),
    ],
)
def test_other_spellings_score_the_same(entry, write_coco, write_results):
    assert score_detections(write_coco([(1, 3, BOX)]), write_results([entry]))["AP"] == 100


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_saved_on_windows(encoding, write_coco, tmp_path):
    (tmp_path / "found.json").write_text(json.dumps([GOOD], indent=1), encoding=encoding, newline="\r\n")
    assert score_detections(write_coco([(1, 3, BOX)]), tmp_path / "found.json")["AP"] == 100


def test_a_voc_id_may_be_a_number(write_voc, write_results):
    root = write_voc([("000001", "cat", [11, 11, 60, 60], 0)])
    assert score_detections(root, write_results([(1, 0, BOX, 0.9)]))["AP"] == 100


@pytest.mark.parametrize("name", ["comp4_det_test_hot_dog.txt", "comp3_5f2a_det_val_hot_dog.txt", "hot_dog.txt"])
def test_devkit_files_as_people_save_them(name, write_voc, tmp_path):
    root = write_voc([("a b", "hot_dog", [11, 11, 60, 60], 0), ("a b", "dog", [1, 1, 9, 9], 0)], ["a b"])
    (tmp_path / name).write_bytes(b"\xef\xbb\xbfa b\t0.9 11 11  60 60 \r\n\r\n")
    (tmp_path / f"._{name}").write_bytes(b"\x00\xff")
    per_class = score_detections(root, tmp_path)["per_class"]
    assert (per_class["hot_dog"]["AP"], per_class["dog"]["AP"]) == (100, 0)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "no VOC devkit files"),
        ({"bird.txt": ""}, "bird.txt.*no class 'bird'"),
        ({"cat.txt": "", "comp4_det_test_cat.txt": ""}, "both for the class 'cat'"),
        ({"cat.txt": "000001 0.9 1 1 9 9\n000001 0.8 1 1"}, "cat.txt: line 2"),
        ({"cat.txt": "\n000001 nan 1 1 9 9"}, "cat.txt: line 2 holds NaN"),
        ({"cat.txt": "000002 0.9 1 1 9 9"}, "image '000002'"),
    ],
)
def test_bad_devkit_folders_are_refused(files, cause, write_voc, tmp_path):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        score_detections(write_voc([("000001", "cat", [11, 11, 60, 60], 0)]), tmp_path)


def test_the_split_is_the_one_the_detections_are_on(write_coco, write_results):
    write_coco([(2, 3, BOX)], [2], split="test")
    root = write_coco([(1, 3, BOX)])
    path = write_results([(2, 3, BOX, 0.9)])
    assert score_detections(root, path)["split"] == "test"
    with pytest.raises(InputError, match="image 2 is in another split than val"):
        score_detections(root, path, split="val")


def test_splits_that_share_ids_are_not_guessed_between(write_coco, write_results):
    write_coco([(1, 1, BOX)], {1: "a.png"}, {0: "dog", 1: "cat"}, split="test", with_images=True)
    root = write_coco([(1, 3, BOX)], {1: "a.png"}, with_images=True)
    path = write_results([(1, 1, BOX, 0.9)])
    with pytest.raises(InputError, match="name the split"):
        score_detections(root, path)
    assert score_detections(root, path, split="test")["AP"] == 100  # with the test file's own category ids
    assert score_detections(root, write_results([named("test/a.png")]))["split"] == "test"


def test_a_folder_of_all_images_is_scored_on_one_split(write_coco, write_results):
    write_coco([(2, 3, BOX)], [2], split="train")
    results = score_detections(write_coco([(1, 3, BOX)]), write_results([named("train2.png"), named("val1.png")]))
    assert (results["split"], results["detections"], results["AP"]) == ("val", 1, 100)


def test_the_held_out_split_of_training_can_be_scored(write_coco, write_results):
    root = write_coco([(image, 3, BOX) for image in range(20)], range(20), split="train")
    held_out = training_splits(load_dataset(root, require_images=False)).splits["val"]
    results = score_detections(root, write_results([named(name) for name in held_out.file_names]))
    assert (results["split"], results["AP"]) == ("val", 100)
    path = write_results([(image, 3, BOX, 0.9) for image in held_out.image_ids])
    assert score_detections(root, path, split="val")["AP"] == 100
    assert score_detections(root, path)["images"] == 20


def test_a_few_inside_out_boxes_are_false_alarms(write_coco, write_results):
    entries = [(1, 3, [60, 60, -50, -50], 0.9), (1, 3, BOX, 0.8), *[(1, 3, BOX, 0.1)] * 20]
    results = score_detections(write_coco([(1, 3, BOX)]), write_results(entries))
    assert (results["AP"], results["precision"]) == (50, 50)
