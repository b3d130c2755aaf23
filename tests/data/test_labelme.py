import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

from multiscaledet.data.images import read_image
from multiscaledet.errors import InputError

READ = ("cat", 10, 8, 30, 28)


def shape(kind="rectangle", points=((10, 8), (30, 28)), label="cat", **more):
    return {"label": label, "points": points, "group_id": None, "shape_type": kind, "flags": {}, **more}


def labelme(*shapes, path="a.jpg", data=None):
    content = {"version": "5.5.0", "flags": {}, "shapes": shapes, "imagePath": path, "imageData": data}
    return json.dumps(content | {"imageHeight": 48, "imageWidth": 64}, indent=2, ensure_ascii=False)


def png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


@pytest.mark.parametrize(
    ("shapes", "area"),
    [
        ([shape(points=[[30, 8], [10, 28]])], None),
        ([shape(points=[[10, 8], [30, 8], [30, 28], [10, 28]], label=" cat")], None),
        ([shape("polygon", [[10, 8], [30, 8], [10, 28]])], 200),
        ([{"label": "cat", "points": [[10, 8], [30, 8], [10, 28]]}], 200),
        ([shape("circle", [[20, 18], [26, 26]])], 314),
        ([shape("rotation", [[20, 8], [30, 18], [20, 28], [10, 18]], direction=0.785)], 200),
        ([shape("oriented_rectangle", [[20, 8], [30, 18], [20, 28], [10, 18]])], 200),
        ([shape("mask", [[9, 7], [30, 28]], mask=png(np.pad(np.ones((20, 20), bool), 1)))], 400),
        ([shape("mask", [[10, 8], [29, 27]], mask=png(np.eye(20, dtype=np.uint8)))], 20),
        ([shape("polygon", [[x, 8], [x + 5, 8], [x + 5, 28], [x, 28]], group_id=0) for x in (10, 25)], 200),
        ([shape(group_id=1), shape("point", [[12, 12]], "nose", group_id=1), shape("linestrip"), shape("line")], None),
        ([shape(), shape("polygon", [[1, 1], [9, 1], [9, 9]], "__ignore__")], None),
    ],
)
def test_every_shape(files, shapes, area):
    dataset = files.load({"a.jpg": None, "a.json": labelme(*shapes)}, masks=True)
    assert (dataset.format, dataset.class_names, files.boxes(dataset)) == ("labelme", ["cat"], [READ])
    (mask,) = dataset.splits["train"].masks.draw(48, 64)
    assert mask is None if area is None else mask.sum() == int(mask[8:28, 10:30].sum()) == pytest.approx(area, rel=0.06)
    assert bool(dataset.notes) == any(one["label"] != "cat" and one["label"] != " cat" for one in shapes)


def test_rectangles_of_one_group_stay_apart_and_flags_count(files):
    shapes = shape(group_id=1, difficult=True), shape(points=[[40, 8], [50, 9]], group_id=1, flags={"ignore": True})
    records = files.load({"a.jpg": None, "a.json": labelme(*shapes)}).splits["train"]
    assert (records.difficult.tolist(), records.iscrowd.tolist()) == ([True, False], [False, True])


@pytest.mark.parametrize(
    ("label_file", "written", "image"),
    [
        ("labels/a.json", "..\\photos\\a.jpg", "photos/a.jpg"),
        ("a.json", "C:\\Users\\me\\a.JPG", "a.jpg"),
        ("renamed.json", "a.jpg", "renamed.jpg"),
        ("renamed.json", "a.jpg", "a.jpg"),
        ("a.json", "../far/a.jpg", "../far/a.jpg"),
    ],
)
def test_each_file_finds_its_image(files, label_file, written, image):
    dataset = files.load({label_file: labelme(shape(), path=written), image: None, "z/y/a.jpg": None})
    assert dataset.splits["train"].file_names == [str((files.root / image).resolve())]


def test_an_embedded_image_is_read_and_the_folder_is_not_changed(files, tmp_path, monkeypatch):
    monkeypatch.setenv("MULTISCALEDET_CACHE", str(tmp_path / "cache"))
    data = png(np.full((48, 64, 3), 7, np.uint8))
    dataset = files.load({"day1/a.json": labelme(shape(label="猫"), data=data), "day2/a.jpg": None})
    assert (dataset.class_names, read_image(dataset.splits["train"][0]).max()) == (["猫"], 7)
    assert sorted(path.name for path in files.root.rglob("*.*")) == ["a.jpg", "a.json"]
    assert files.paths(files.load({"day1/a.jpg": None})) == {"train": ["day1/a.jpg"]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (labelme(shape())[:20], "not valid JSON"),
        (labelme(shape(label="")), "no label"),
        (labelme(shape(points=[1, 2, 3, 4])), r"not a list of \[x, y\]"),
        (labelme(shape("star")), "'star'"),
        (labelme(shape("mask", mask="AAAA")), "a mask is not an image"),
        (labelme(shape(label="é")).encode("latin-1"), "save it as UTF-8"),
    ],
)
def test_refusals(files, text, cause):
    with pytest.raises(InputError, match=rf"b\.json: .*{cause}"):
        files.load({"a.jpg": None, "b.jpg": None, "a.json": labelme(shape()), "b.json": text})
