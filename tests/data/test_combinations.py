"""Every format that docs/data.md names, in every layout, with every source of splits and of class names."""

import itertools
import json

import pytest

from multiscaledet.data.dataset import load_dataset
from multiscaledet.errors import InputError

SPLITS = ("train", "val", "test")
WORDS = [
    ("train", "val", "test"),
    ("Training", "valid", "testing"),
    ("trainval", "Validation", "TEST"),
    ("train2017", "dev", "test_set"),
    ("train", "eval", "test"),
]
# The folders of the images and of the labels. {} is a split's name.
PLACES = {
    "beside": ("{}", "{}"),
    "kind first": ("images/{}", "labels/{}"),
    "split first": ("{}/images", "{}/labels"),
    "devkit names": ("{}/JPEGImages", "{}/Annotations"),
    "nested": ("my set/Images/{}/day 1", "my set/Labels/{}/day 1"),
}


def label(files, label_format, name, x):
    """A cat from x to 32, in the image `name`."""
    if label_format == "yolo":
        return f"1 {(x + 32) / 128} 0.5 {(32 - x) / 64} 0.5\r\n"
    if label_format == "voc":
        return files.xml(("cat", x + 1, 13, 32, 36))
    if label_format == "labelme":
        shapes = [{"label": "cat", "shape_type": "rectangle", "points": [[x, 12], [32, 36]]}]
        return json.dumps({"shapes": shapes, "imagePath": name})
    if label_format == "coco":
        return files.coco(name, box={"bbox": [x, 12, 32 - x, 24]})
    box = f'<box label="cat" xtl="{x}" ytl="12" xbr="32" ybr="36"/>'
    return f'<annotations><image name="{name}">{box}</image></annotations>'


def each_combination(files, tmp_path, *choices):
    """Gives each combination a new folder."""
    for number, combination in enumerate(itertools.product(*choices)):
        files.root = tmp_path / str(number)
        yield combination


def assert_read(files, content, images, combination):
    dataset = files.load(content | dict.fromkeys(images))
    assert files.paths(dataset) == {split: [image] for split, image in zip(SPLITS, images, strict=True)}, combination
    assert [files.boxes(dataset, split) for split in SPLITS] == [[("cat", x, 12, 32, 36)] for x in range(3)], (
        combination
    )


def lists_of(words, images, style, folder=""):
    spell = {
        "relative": lambda path: f"./{path}",
        "darknet": lambda path: f"data/{path}",
        "windows": lambda path: f"D:/set/{path}".replace("/", "\\"),
    }[style]
    return {f"{folder}{word}.txt": f"\ufeff{spell(image)}\r\n" for word, image in zip(words, images, strict=True)}


@pytest.mark.parametrize("names", ["data.yaml", "classes.txt", "obj.names", "obj.data", "each folder"])
def test_yolo(files, tmp_path, names):
    sources = ["folders", "relative", "darknet", "windows"]
    if names in ("data.yaml", "obj.data"):
        sources += ["stated lists"] + ["stated folders"] * (names == "data.yaml")
    for combination in each_combination(files, tmp_path, PLACES.values(), WORDS, sources):
        (image_place, label_place), words, source = combination
        # Where lists or a description give the splits, the folders' names must not help.
        folders = words if source == "folders" else ("x", "y", "z")
        images = [f"{image_place.format(folder)}/1.jpg" for folder in folders]
        content = {f"{label_place.format(one)}/1.txt": label(files, "yolo", "", x) for x, one in enumerate(folders)}
        stated = {}
        if source == "stated lists":
            content |= lists_of("abc", images, "darknet", "lists/")
            stated = dict(zip(("train", "valid", "test"), (f"lists/{name}.txt" for name in "abc"), strict=True))
        elif source == "stated folders":
            stated = dict(zip(SPLITS, map(image_place.format, folders), strict=True))
        elif source != "folders":
            content |= lists_of(words, images, source)
        if names == "data.yaml":
            content[names] = json.dumps({"names": ["dog", "cat"], **stated})
        elif names == "obj.data":
            content[names] = "".join(
                f"{key} = {value}\n" for key, value in {"names": "data/pets.list", **stated}.items()
            )
            content |= {"pets.list": "dog\ncat", "coco.names": "person\nbicycle"}
        elif names == "each folder":
            content |= {f"{label_place.format(folder)}/classes.txt": "dog\ncat" for folder in folders}
        else:
            content[names] = "dog\ncat"
        assert_read(files, content, images, combination)


@pytest.mark.parametrize(("label_format", "suffix"), [("voc", "xml"), ("labelme", "json")])
def test_a_file_for_each_image(files, tmp_path, label_format, suffix):
    sources = ["folders", "image folders", "ImageSets/Main/", "ImageSets/", "", "splits/"]
    for combination in each_combination(files, tmp_path, PLACES.values(), WORDS, sources):
        (image_place, label_place), words, source = combination
        folders = words if source.endswith("folders") else "xyz"
        stems = "111" if source == "folders" else "abc"
        images = [f"{image_place.format(folder)}/{stem}.jpg" for folder, stem in zip(folders, stems, strict=True)]
        content = {
            f"{label_place.format(folder if source == 'folders' else 'all')}/{stem}.{suffix}": label(
                files, label_format, f"{stem}.jpg", x
            )
            for x, (folder, stem) in enumerate(zip(folders, stems, strict=True))
        }
        if not source.endswith("folders"):
            content |= {
                f"{source}{word}.txt": line for word, line in zip(words, ("a", "b.jpg", images[2]), strict=True)
            }
        assert_read(files, content, images, combination)


@pytest.mark.parametrize(("label_format", "suffix"), [("coco", "json"), ("cvat", "xml")])
def test_a_file_for_each_split(files, tmp_path, label_format, suffix):
    names = ["{}", "annotations/instances_{}", "{}/annotations", "{}/labels/export"]
    for combination in each_combination(files, tmp_path, PLACES.values(), WORDS, names, ["name", "path", "windows"]):
        (image_place, _), words, name, spelling = combination
        images = [f"{image_place.format(word)}/1.jpg" for word in words]
        written = [
            {"name": "1.jpg", "path": path, "windows": f"C:/x/{path}".replace("/", "\\")}[spelling] for path in images
        ]
        content = {
            f"{name.format(word)}.{suffix}": label(files, label_format, written[x], x) for x, word in enumerate(words)
        }
        assert_read(files, content, images, combination)


@pytest.mark.parametrize(
    ("names", "said"),
    [
        (["train.json", "val.json"], None),
        (["pets_train.json", "pets_val.json"], None),
        (["labels.json"], None),
        (["train.json", "holdout.json"], "taken as train, because the name is not that of a split (1): holdout.json"),
        (["a.json", "b.json"], "taken as train, because the name is not that of a split (2): a.json, b.json"),
        (["train.json", "test_tubes.json"], "taken as test, by a word in the name (1): test_tubes.json"),
        (["train/val.json"], "taken as val, by a word in the name (1): train/val.json"),
    ],
)
def test_a_guess_at_a_split_is_said(files, names, said):
    content = {name: files.coco(f"{n}.jpg") for n, name in enumerate(names)} | {"0.jpg": None, "1.jpg": None}
    assert [note for note in files.load(content).notes if "share an id" not in note] == ([said] if said else [])


def test_a_folder_beside_the_splits_is_said(files):
    content = {
        f"{folder}/1.{end}": text for folder in ("val", "extra") for end, text in (("xml", files.xml()), ("jpg", None))
    }
    assert files.load(content).notes == ["taken as train, because the name is not that of a split (1): extra"]


def test_stray_labels_of_another_format_hide_nothing(files):
    images = dict.fromkeys(f"{name}.jpg" for name in "abc")
    content = {f"{name}.json": label(files, "labelme", f"{name}.jpg", 1) for name in "abc"}
    dataset = files.load(images | content | {"a.xml": label(files, "voc", "", 1)})
    assert (dataset.format, dataset.notes) == (
        "labelme",
        ["label files of another format than LABELME, not read (1): a.xml"],
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"1.txt": "0 .5 .5 .2 .2"}, "1.txt is a YOLO label file, but there is no class list"),
        ({"1.txt": "Car 0.00 0 -1.58 587 173 614 200 1.65 1.67 3.64 -0.65 1.71 46.7 -1.59"}, "KITTI"),
        ({"1.txt": "gsd:1\n1 1 9 1 9 9 1 9 ship 0", "classes.txt": "ship"}, "DOTA"),
        ({"1.txt": "684,8,273,116,0,0,0,0"}, "VisDrone"),
        ({"x.csv": "filename,width,height,class,xmin,ymin,xmax,ymax"}, "CSV"),
        ({"x.json": '[{"annotations": [{"result": [{"from_name": "label"}]}]}]'}, "Label Studio"),
        ({"x.json": '{"1.jpg": {"regions": [{"shape_attributes": {}}]}}'}, "VGG Image Annotator"),
        ({"x.json": '[{"image_id": 1, "bbox": [1, 1, 2, 2], "score": 1}]'}, "detections"),
        ({"labels.zip": ""}, "unpack"),
        ({}, "Missing: label files"),
        ({"cats/1.jpg": None, "dogs/1.jpg": None}, "classification"),
    ],
)
def test_a_refusal_says_what_was_seen(files, content, words):
    with pytest.raises(InputError, match=f"(?s)Seen: images .*1.jpg.*{words}"):
        files.load({"1.jpg": None} | content)


def test_a_refusal_points_to_the_right_folder(files):
    root = files.write({"images/1.jpg": None, "labels/1.xml": files.xml()})
    with pytest.raises(InputError, match=f"labels, which the folder above has: give {root} instead"):
        load_dataset(root / "images")
    with pytest.raises(InputError, match="it labels one image"):
        load_dataset(root / "labels/1.xml")
