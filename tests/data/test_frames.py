import pytest

from multiscaledet.data.images import read_image
from multiscaledet.errors import InputError

ANYWHERE, WIDE, TALL = ("cat", 11, 9, 30, 28), ("cat", 33, 13, 60, 44), ("cat", 13, 33, 44, 60)


def shapes(dataset):
    records = list(dataset.splits["train"])
    assert all(read_image(record).shape[:2] == (record["height"], record["width"]) for record in records)
    return [(record["width"], record["height"]) for record in records]


@pytest.mark.parametrize(
    ("stated", "box", "size"),
    [
        ((48, 64), ANYWHERE, (48, 64)),
        ((64, 48), ANYWHERE, (64, 48)),
        ((0, 0), ANYWHERE, (48, 64)),
        ((0, 0), WIDE, (64, 48)),
        ((64, 48), TALL, (48, 64)),
    ],
)
def test_a_turned_photo_is_read_in_the_frame_of_its_labels(files, stated, box, size):
    dataset = files.load({"a.jpg": files.jpeg(orientation=6), "a.xml": files.xml(box, size=stated)})
    assert shapes(dataset) == [size]
    assert files.boxes(dataset) == [("cat", box[1] - 1, box[2] - 1, *box[3:])]


@pytest.mark.parametrize(("stated", "left"), [((64, 48), 60), ((48, 64), 190)])
def test_an_upside_down_photo_follows_the_others(files, stated, left):
    content = {"a.jpg": files.jpeg(orientation=3), "a.xml": files.xml(ANYWHERE)}
    dataset = files.load(content | {"b.jpg": files.jpeg(orientation=8), "b.xml": files.xml(ANYWHERE, size=stated)})
    assert read_image(dataset.splits["train"][0])[0, 0, 0] == pytest.approx(left, abs=3)


def test_yolo_photos_are_upright(files):
    dataset = files.load({"a.jpg": files.jpeg(orientation=6), "a.txt": "0 .5 .5 1 .5", "classes.txt": "cat"})
    assert (shapes(dataset), files.boxes(dataset)) == ([(48, 64)], [("cat", 0, 16, 48, 48)])


@pytest.mark.parametrize("require_images", [True, False])
def test_images_resized_after_labelling(files, require_images):
    labels = {
        "a.xml": files.xml(("cat", 65, 25, 120, 88), size=(128, 96)),
        "b.xml": files.xml(ANYWHERE, size=(128, 96)),
    }
    dataset = files.load(labels | {"a.jpg": None, "b.jpg": None}, require_images=require_images)
    assert files.boxes(dataset) == [("cat", 32, 12, 60, 44), ("cat", 5, 4, 15, 14)]


@pytest.mark.parametrize("stated", [(48, 64), (32, 32), (63, 48)])
def test_a_wrong_stated_size(files, stated):
    dataset = files.load({"a.jpg": None, "a.xml": files.xml(WIDE, size=stated)})
    assert (shapes(dataset), files.boxes(dataset)) == ([(64, 48)], [("cat", 32, 12, 60, 44)])


@pytest.mark.parametrize(("stated", "box"), [((128, 96), ANYWHERE), ((48, 64), TALL)])
def test_a_size_that_leaves_doubt_is_refused(files, stated, box):
    with pytest.raises(InputError, match=rf"a\.xml: labelled at {stated[0]} x {stated[1]}, but the image is 64 x 48"):
        files.load({"a.jpg": None, "a.xml": files.xml(box, size=stated)})
