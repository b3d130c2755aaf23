import pytest

from multiscaledet.data.dataset import load_dataset
from multiscaledet.errors import InputError

ROW, READ = "0 0.3125 0.375 0.3125 0.416667", ("cat", 10, 8, 30, 28)
NAMES = "names: [cat, dog]\n"
BY_KIND = {
    f"{kind}/{s}/1.{end}": text
    for s in ("train", "val")
    for kind, end, text in (("images", "jpg", None), ("labels", "txt", ROW))
}
BY_SPLIT = {
    f"{s}/{kind}/1.{end}": text
    for s in ("train", "valid")
    for kind, end, text in (("images", "jpg", None), ("labels", "txt", ROW))
}
BESIDE = {f"obj/{n}.{end}": text for n in "12" for end, text in (("jpg", None), ("txt", ROW))}


@pytest.mark.parametrize(
    ("layout", "description"),
    [
        (BY_KIND, {"data.yaml": NAMES + "train: images/train\nval: [images/val/]\ntest:"}),
        (BY_KIND, {"cfg/pets.yml": NAMES + "path: ../datasets/pets\ntrain: images/train\nval: images\\val"}),
        (BY_KIND, {"data.yaml": NAMES + "train: C:\\me\\images\\train\nval: /content/x/images/val"}),
        (BY_KIND, {"data.yaml": NAMES + "train: old/training\nval: old/validation"}),
        (
            BY_KIND,
            {
                "data.yaml": NAMES,
                "runs/plot.jpg": None,
                "runs/train/plot.jpg": None,
                "runs/args.yaml": "data: data.yaml",
            },
        ),
        (BY_KIND, {"classes.txt": "\ufeffcat\r\ndog\r\n\r\n", "notes.json": "{}", "labels/train/notes.txt": "to do"}),
        (BY_SPLIT, {"data.yaml": NAMES + "train: ../train/images\nval: ../valid/images\ntest: ../test/images"}),
        ({name.replace("images/", "photos/"): text for name, text in BY_KIND.items()}, {"data.yaml": NAMES}),
        ({name.replace("labels/", "annotations/"): text for name, text in BY_SPLIT.items()}, {"data.yaml": NAMES}),
        (BY_SPLIT, {"data.yaml": NAMES + "train: train\nvalid: valid"}),
        (BESIDE, {"obj.names": "cat\ndog", "train.txt": "data/obj/1.jpg", "valid.txt": "D:\\data\\obj\\2.jpg"}),
        (BESIDE, {"data.yaml": NAMES + "train: a.txt\nval: b.txt", "a.txt": "./obj/1.jpg", "b.txt": "obj/2.jpg"}),
    ],
)
def test_layouts(files, layout, description):
    dataset = files.load(layout | description)
    train, val = (name for name in layout if name.endswith(".jpg"))
    assert files.paths(dataset) == {"train": [train], "val": [val]}
    assert files.boxes(dataset) == files.boxes(dataset, "val") == [READ]
    assert (dataset.class_names, dataset.category_ids) == (["cat", "dog"], [0, 1])


@pytest.mark.parametrize("written", ["{parent}/v2", "../v2", "v2", "{parent}\\v2\\"])
@pytest.mark.parametrize("entries", ["train: images/train\nval: images/val", ""])
def test_path_is_followed_past_an_older_copy_beside_the_yaml_file(files, written, entries):
    files.write({f"../v2/{name}": content for name, content in BY_KIND.items()})
    dataset = files.load(BY_KIND | {"data.yaml": f"{NAMES}path: {written.format(parent=files.root.parent)}\n{entries}"})
    assert files.paths(dataset) == {s: [f"{files.root.parent}/v2/images/{s}/1.jpg"] for s in ("train", "val")}


def test_images_outside_the_folder(files):
    files.write({f"../far/{name}": content for name, content in BY_KIND.items()})
    assert files.boxes(files.load({"data.yaml": f"{NAMES}path: ../far\ntrain: images/train"})) == [READ]


def test_val_that_is_train_is_no_split(files):
    dataset = files.load(BESIDE | {"data.yaml": NAMES + "train: obj\nval: obj"})
    assert (list(dataset.splits), dataset.notes) == (["train"], [])


def test_each_folder_of_labels_has_its_own_class_list(files):
    dataset = files.load(BY_KIND | {"labels/train/classes.txt": "cat\ndog", "labels/val/classes.txt": "dog\ncat"})
    assert [files.boxes(dataset, split)[0][0] for split in ("train", "val")] == ["cat", "dog"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("names: [no, on, 007, null]", ["no", "on", "007", "null"]),
        ("names: {2: owl, '0': cat}", ["cat", "1", "owl"]),
        ("nc: 2", ["0", "1"]),
    ],
)
def test_class_names_stay_text(files, text, names):
    assert files.load(BESIDE | {"data.yaml": f"train: obj\n{text}"}).class_names == names


@pytest.mark.parametrize(
    "row",
    [
        f"\ufeff\r\n  {ROW}\t\r\n# a remark\r\n",
        ROW.replace(" ", "\t"),
        ROW.replace(" ", ","),
        ROW.replace(" ", ", "),
        ROW.replace(".", ","),
        "0.0 3.125e-1 .375 0.3125 0.416667",
        "cat" + ROW[1:],
        ROW + " 0.93",
        "0 0.15625 0.166667 0.46875 0.166667 0.46875 0.583333 0.15625 0.583333",
    ],
)
def test_ways_to_write_the_same_box(files, row):
    assert files.boxes(files.load({"classes.txt": "cat", "a.jpg": None, "a.txt": row})) == [READ]


def test_keypoints_are_no_polygon(files):
    content = {"data.yaml": NAMES + "kpt_shape: [2, 3]", "a.jpg": None, "a.txt": ROW + " 0.9 0.9 2 0.1 0.1 2"}
    assert files.boxes(files.load(content)) == [READ]


def test_background_images(files):
    dataset = files.load(BESIDE | {"classes.txt": "cat", "obj/2.txt": "", "obj/3.jpg": None})
    assert dataset.splits["train"].box_counts.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"labels/val/1.txt": f"{ROW}\n0 20 18 20 20"}, r"val/1\.txt: line 2: .*not pixels"),
        ({"labels/val/1.txt": "2" + ROW[1:]}, r"val/1\.txt: line 1: class 2 is not among"),
        ({"labels/val/1.txt": "-1" + ROW[1:]}, "class -1 is not among"),
        ({"labels/val/1.txt": "0 0.5 0.5"}, "a row is a class and"),
        ({"labels/val/1.txt": ROW.encode("utf-16")}, "save it as UTF-8"),
        ({"labels/val/2.txt": ROW}, r"val/2\.txt: its image is not found"),
        ({"data.yaml": "names: [cat"}, r"data\.yaml: not valid YAML"),
        ({"data.yaml": "names: cat"}, "names is not a list"),
        ({"data.yaml": NAMES + "train: [images/train, gone]"}, "the train path gone is not found"),
        ({"data.yaml": NAMES + "train: images/train\nval: x", "x/2.jpg": None}, "no image of the val split"),
        ({"data.yaml": NAMES + "train: x.txt", "x.txt": "images/train/1.jpg\n9.jpg"}, r"9\.jpg: listed in x\.txt"),
    ],
)
def test_refusals(files, change, cause):
    with pytest.raises(InputError, match=cause):
        files.load(BY_KIND | {"data.yaml": NAMES} | change)


DARKNET = {
    "cfg/coco.data": "classes= 80\ntrain  = /home/pjreddie/data/coco/train.txt\nnames = data/coco.names\n",
    "data/coco.names": "person\nbicycle",
    "data/obj.names": "cat\ndog",
    "data/dog.jpg": None,
    "data/train.txt": "data/obj/1.jpg",
    "data/test.txt": "data/obj/2.jpg",
    **{f"data/{name}": content for name, content in BESIDE.items()},
}


@pytest.mark.parametrize("given", ["", "cfg/obj.data"])
def test_darknets_data_file_names_the_classes_and_lists(files, given):
    data = "classes = 2\r\ntrain = data/train.txt\r\nvalid = data/test.txt\r\n#names = x\r\nnames = data/obj.names\r\n"
    dataset = load_dataset(files.write(DARKNET | {"cfg/obj.data": data, "data/classes.txt": "old\nolder"}) / given)
    assert files.paths(dataset) == {"train": ["data/obj/1.jpg"], "val": ["data/obj/2.jpg"]}
    assert dataset.class_names == ["cat", "dog"]


def test_a_stock_class_list_is_passed_over_and_never_stands_in(files):
    dataset = files.load(DARKNET)
    assert (dataset.class_names, dataset.notes) == (
        ["cat", "dog"],
        ["class lists passed over for data/obj.names (1): data/coco.names"],
    )
    (files.root / "data/obj.names").unlink()
    with pytest.raises(InputError, match=r"obj\.data: its class list data/obj\.names is not found"):
        files.load({"obj.data": "train = data/train.txt\nnames = data/obj.names"})


@pytest.mark.parametrize(
    ("description", "index", "name", "said"),
    [
        ({"data.yaml": "names: x/pets.txt", "x/pets.txt": "cat\ndog"}, 1, "dog", None),
        ({"x.data": "classes=2\rnames = p.txt\r", "p.txt": "cat\ndog"}, 1, "dog", None),
        ({"classes.txt": "0: cat\n1: dog"}, 1, "dog", None),
        ({"data.yaml": "nc: 2\ntrain: obj"}, 1, "1", "called by their numbers"),
        ({"data.yaml": "nc: 2\ntrain: obj", "classes.txt": "cat\ndog"}, 1, "dog", "taken from this list"),
        ({"data.yaml": NAMES, "obj/classes.txt": "cat\ndog\nowl"}, 2, "owl", "taken from this list"),
        ({"data.yaml": NAMES, "obj/classes.txt": "dog\ncat"}, 1, "dog", "disagree with data.yaml"),
        ({"data.yaml": NAMES + "nc: 3"}, 1, "dog", "counts 3 classes but has 2 names"),
        ({"data.yaml": "names: [cat, cat]"}, 1, "cat", "share a name"),
        ({"classes.txt": "cat\n\ndog\nowl"}, 3, "owl", "blank lines in a class list counted"),
        ({"classes.txt": "cat\n\ndog\n\nowl"}, 1, "dog", "not counted"),
        ({"a/classes.txt": "cat\ndog", "b/classes.txt": "dog\ncat"}, 1, "dog", "read with a/classes.txt"),
        ({"a/data.yaml": "names: [dog, cat]", "obj/data.yaml": NAMES}, 1, "dog", None),
    ],
)
def test_class_names_follow_the_files_and_a_guess_is_said(files, description, index, name, said):
    dataset = files.load({"obj/1.jpg": None, "obj/1.txt": f"{index}{ROW[1:]}"} | description)
    assert files.boxes(dataset) == [(name, *READ[1:])]
    assert [said in note for note in dataset.notes] == [True] if said else not dataset.notes


def test_a_list_is_followed_past_an_older_copy(files):
    files.write({f"../v2/{name}": content for name, content in BESIDE.items()})
    dataset = files.load(BESIDE | {"classes.txt": "cat", "train.txt": f"{files.root.parent}/v2/obj/1.jpg"})
    assert files.paths(dataset) == {"train": [f"{files.root.parent}/v2/obj/1.jpg"]}


def test_roboflows_entries_do_not_lead_into_a_neighbour(files):
    files.write({f"../{name}": content for name, content in BY_SPLIT.items()})
    dataset = files.load(BY_SPLIT | {"data.yaml": NAMES + "path: /gone\ntrain: ../train/images"})
    assert files.paths(dataset) == {"train": ["train/images/1.jpg"]}
    assert dataset.notes[0].startswith("path /gone does not hold the data")
