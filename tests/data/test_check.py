import io
import re

import numpy as np
import pytest
from PIL import Image

from multiscaledet.data.check import check_dataset
from multiscaledet.data.drawing import class_colour
from multiscaledet.data.sheet import draw_sheet
from multiscaledet.errors import InputError

CAT = ("cat", 11, 9, 30, 28)


def test_the_summary_and_the_sheet(files, tmp_path):
    content = {"train/a.xml": files.xml(CAT, CAT, ("Cats", 1, 1, 2, 2)), "train/b.xml": files.xml(size=(80, 60))}
    content |= {"val/c.xml": files.xml(("007", 11, 9, 99, 28)), "train/b.jpg": files.jpeg((80, 60))}
    text = check_dataset(files.write(content | {"train/a.jpg": None, "val/c.jpg": None}), tmp_path / "out")
    for pattern in (
        r"train +2 +3 +1 +3 +0",
        r"007 +0 +1",
        "75% small",
        # At 400 / 48, the sizes are 167, 167, 17 and 274; only the 17 fits no anchor.
        r"Improved Faster R-CNN, 640 x 400 +64-512 +39 / 167 / 258 +75% +25%",
        r"identical images shared between train and val \(1\): train/a.jpg = val/c.jpg",
        r"boxes clipped to the image \(1\): val/c.xml",
        r"classes with no training boxes \(1\): 007",
        "Cats / cat",
        r"boxes labelled twice \(1\): train/a.jpg",
    ):
        assert re.search(pattern, text), pattern
    assert "  val/c.xml\n" in (tmp_path / "out/problems.txt").read_text()
    with Image.open(tmp_path / "out/samples.jpg") as sheet:
        assert np.asarray(sheet).max() > 150


@pytest.mark.parametrize("side, advice", [(4, ["320"]), (16, ["640"]), (32, ["1280"]), (48, [])])
def test_tiles_are_advised_for_objects_that_would_shrink_away(files, tmp_path, side, advice):
    size = (1920, 1440)  # three times custom.py's
    content = {"a.xml": files.xml(("cat", 1, 1, side, side), size=size), "a.jpg": files.jpeg(size)}
    assert re.findall(r"data\.tile=(\d+)", check_dataset(files.write(content), tmp_path / "out")) == advice


def test_data_that_cannot_be_trained_on(files, tmp_path):
    assert "no boxes to learn from" in check_dataset(files.write({"a.xml": files.xml(), "a.jpg": None}), tmp_path)


def test_a_file_that_check_did_not_write_is_kept(files, tmp_path):
    root, output = files.write({"a.xml": files.xml(CAT), "a.jpg": None}), tmp_path / "out"
    for _ in range(2):
        check_dataset(root, output)
    (output / "problems.txt").write_text("my notes")
    with pytest.raises(InputError, match=r"problems\.txt"):
        check_dataset(root, output)
    assert (output / "problems.txt").read_text() == "my notes"


def test_damage_inside_a_file_is_found(files, tmp_path):
    buffer = io.BytesIO()
    files.picture().save(buffer, "PNG")
    damaged = buffer.getvalue()[:50] + bytes(30) + buffer.getvalue()[80:]
    with pytest.raises(InputError, match=r"a\.png: damaged"):
        check_dataset(files.write({"a.xml": files.xml(CAT), "a.png": damaged}), tmp_path)


def test_boxes_are_drawn_where_they_belong():
    blue = np.full((100, 100, 3), (255, 0, 0), np.uint8)
    sheet = draw_sheet([(blue, np.array([[25, 25, 75, 50]]), np.array([0]))], [""])
    rows, columns = np.nonzero((np.asarray(sheet) == class_colour(0)[::-1]).all(2))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == pytest.approx((106, 106, 306, 206), abs=3)
    assert sheet.getpixel((10, 10)) == (0, 0, 255)
