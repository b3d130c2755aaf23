import pytest

from multiscaledet.data.dataset import load_dataset
from multiscaledet.errors import InputError

READ = ("cat", 10, 8, 30, 28)
CORNERS = 'xtl="10.00" ytl="8.00" xbr="30.00" ybr="28.00"'
BOX = f'<box label="cat" source="manual" occluded="0" {CORNERS} z_order="0"></box>'
LABELS = (
    "<labels><label><name>dog</name><type>any</type></label><label><name>cat</name></label>"
    "<label><name>night</name><type>tag</type></label><label><name>1</name><parent>body</parent></label></labels>"
)
SIZE = "<original_size><width>64</width><height>48</height></original_size>"


def cvat(body, meta=f"<task><id>1</id>{LABELS}</task>"):
    root = f"<annotations><version>1.1</version><meta>{meta}</meta>{body}</annotations>"
    return f'<?xml version="1.0" encoding="utf-8"?>\n{root}'


def image(shapes=BOX, name="a.jpg", more=""):
    return f'<image id="0" name="{name}" {more} width="64" height="48">{shapes}</image>'


def video(start=0, stop=3, step=1):
    frames = (
        f"<start_frame>{start}</start_frame><stop_frame>{stop}</stop_frame><frame_filter>step={step}</frame_filter>"
    )
    return f"<task><id>1</id><mode>interpolation</mode>{frames}{LABELS}{SIZE}</task>"


def track(*frames, more=""):
    """Each frame is its number, outside, keyframe and xtl."""
    boxes = (
        f'<box frame="{n}" outside="{o}" keyframe="{k}" xtl="{x}" ytl="8" xbr="30" ybr="28"/>' for n, o, k, x in frames
    )
    return f'<track id="0" label="cat" {more}>{"".join(boxes)}</track>'


def left_edges(dataset, split="train"):
    return {one["image_id"]: [box["bbox"][0] for box in one["annotations"]] for one in dataset.splits[split]}


@pytest.mark.parametrize(
    ("shapes", "corners", "area"),
    [
        (
            BOX + '<tag label="night"/><points label="eye" points="1,2"/><polyline label="eye" points="1,2;3,4"/>',
            READ[1:],
            None,
        ),
        ('<box label="cat" xtl="10" ytl="16" xbr="30" ybr="20" rotation="90.00"/>', (18, 8, 22, 28), None),
        ('<box label="cat" xtl="10" ytl="16" xbr="30" ybr="20" rotation="30"/>', (10.34, 11.27, 29.66, 24.73), None),
        ('<polygon label="cat" points="10.00,8.00;30.00,8.00;10.00,28.00"/>', READ[1:], 200),
        ('<ellipse label="cat" cx="20" cy="18" rx="10" ry="5" rotation="90"/>', (15, 8, 25, 28), 157),
        ('<ellipse label="cat" cx="20" cy="18" rx="8" ry="6" rotation="45"/>', (12.93, 10.93, 27.07, 25.07), 151),
        ('<mask label="cat" rle="1, 2, 2, 3" left="10" top="8" width="4" height="2"/>', (11, 8, 14, 10), 5),
        ('<mask label="cat" rle="0, 400" left="10" top="8" width="20" height="20"/>', READ[1:], 400),
        (
            "".join(
                f'<polygon label="cat" group_id="3" points="{x},8;{x + 5},8;{x + 5},28;{x},28"/>' for x in (10, 25)
            ),
            READ[1:],
            200,
        ),
        (
            '<cuboid label="cat" xtl1="10" ytl1="12" xbl1="10" ybl1="28" xtr1="26" ytr1="12" xbr1="26" ybr1="28" '
            'xtl2="14" ytl2="8" xbl2="14" ybl2="24" xtr2="30" ytr2="8" xbr2="30" ybr2="24"/>',
            READ[1:],
            None,
        ),
    ],
)
def test_every_shape(files, shapes, corners, area):
    dataset = files.load({"annotations.xml": cvat(image(shapes)), "images/a.jpg": None}, masks=True)
    assert (dataset.format, dataset.class_names, files.boxes(dataset)) == ("cvat", ["dog", "cat"], [("cat", *corners)])
    (mask,) = dataset.splits["train"].masks.draw(48, 64)
    assert mask is None if area is None else int(mask.sum()) == pytest.approx(area, rel=0.06)


def test_attributes_that_change_a_boxs_meaning(files):
    shapes = "".join(
        BOX.replace("></", f'><attribute name="{name}">true</attribute></') for name in ("Ignore", "difficult", "red")
    )
    records = files.load({"annotations.xml": cvat(image(shapes)), "a.jpg": None}).splits["train"]
    assert (records.iscrowd.tolist(), records.difficult.tolist()) == ([True, False, False], [False, True, False])


def test_a_projects_subsets_share_file_names(files):
    subsets = {"Train": BOX, "Validation": BOX.replace("10.00", "11"), "Test": "", "night": BOX}
    body = "".join(image(shapes, more=f'subset="{name}" task_id="1"') for name, shapes in subsets.items())
    dataset = files.load({"annotations.xml": cvat(body)} | {f"images/{name}/a.jpg": None for name in subsets})
    assert files.paths(dataset) == {
        "train": ["images/Train/a.jpg", "images/night/a.jpg"],
        "val": ["images/Validation/a.jpg"],
    }
    assert files.boxes(dataset, "val") == [("cat", 11, 8, 30, 28)]
    assert "taken as train, because the name is not that of a split (1): night" in dataset.notes
    (files.root / "images/Validation/a.jpg").unlink()
    with pytest.raises(InputError, match=r"Validation/a\.jpg\): its image is not found"):
        load_dataset(files.root)


def test_a_tasks_subset_and_one_chosen_file(files):
    content = {
        f"{name}/annotations.xml": cvat(image(), f"<task><subset>{subset}</subset></task>")
        for name, subset in (("x", "default"), ("y", "Validation"))
    }
    dataset = files.load(content | {"x/images/a.jpg": None, "y/images/a.jpg": None})
    assert files.paths(dataset) == {"train": ["x/images/a.jpg"], "val": ["y/images/a.jpg"]}
    assert files.paths(load_dataset(files.root / "y/annotations.xml")) == {"val": ["y/images/a.jpg"]}


def test_tracks_with_a_frame_step_end_where_they_are_outside(files):
    xml = cvat(track((10, 0, 1, 1), (13, 0, 0, 2), (16, 1, 1, 3)), video(10, 19, 3))
    expected = {"frame_000010": [1], "frame_000013": [2], "frame_000016": [], "frame_000019": []}
    assert left_edges(files.load({"annotations.xml": xml}, require_images=False)) == expected
    with pytest.raises(InputError, match="Save images"):
        load_dataset(files.root)
    assert left_edges(files.load({f"images/frame_{n:06d}.PNG": None for n in range(25)})) == expected


@pytest.mark.parametrize(
    "names", [[f"frame_{n:06d}" for n in range(first, first + 4)] for first in (0, 1)] + [["8", "9", "10", "11"]]
)
def test_key_frames_are_interpolated_and_frames_matched(files, names):
    content = {"annotations.xml": cvat(track((0, 0, 1, 3), (3, 0, 1, 9)), video())}
    dataset = files.load(content | {f"images/{name}.jpg": None for name in names})
    assert left_edges(dataset) == dict(zip(names, ([3], [5], [7], [9]), strict=True))
    assert bool(dataset.notes) == (names[0] != "frame_000000")


def test_a_deleted_frame_is_not_missed_but_a_labelled_one_is(files):
    content = {"annotations.xml": cvat(track((0, 0, 1, 3), (2, 0, 1, 9), (3, 1, 1, 9)), video())}
    dataset = files.load(content | {f"images/frame_00000{n}.PNG": None for n in (0, 2)})
    assert left_edges(dataset) == {"frame_000000": [3], "frame_000002": [9]}
    (files.root / "images/frame_000002.PNG").unlink()
    with pytest.raises(InputError, match=r"frame_000002\): its image is not found"):
        load_dataset(files.root)


def test_a_project_of_videos(files):
    tasks = "".join(
        f"<task><id>{n}</id><subset>{name}</subset><stop_frame>1</stop_frame>{SIZE}</task>"
        for n, name in enumerate(("Train", "Validation"))
    )
    body = track((0, 0, 1, 1), more='task_id="0" subset="Train"') + track(
        (3, 0, 1, 2), more='task_id="1" subset="Validation"'
    )
    frames = {f"images/{'Train' if n < 2 else 'Validation'}/frame_{n:06d}.PNG": None for n in range(4)}
    dataset = files.load({"annotations.xml": cvat(body, f"<project><tasks>{tasks}</tasks>{LABELS}</project>")} | frames)
    assert left_edges(dataset) == {"frame_000000": [1], "frame_000001": []}
    assert left_edges(dataset, "val") == {"frame_000002": [], "frame_000003": [2]}


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        (cvat(image())[:-30], "not well-formed"),
        (cvat(image(BOX.replace('label="cat"', ""))), "has no label"),
        (cvat(image(BOX.replace("30.00", "wide"))), "xbr is 'wide'"),
        (cvat(image('<mask label="cat" rle="1, 2" left="0" top="0" width="4" height="2"/>')), "does not fill"),
        (cvat(image(name="gone.jpg")), "its image is not found"),
        (cvat(image()).replace("\n", '<!DOCTYPE a [<!ENTITY a "b">]>'), "entities"),
    ],
)
def test_refusals(files, xml, cause):
    with pytest.raises(InputError, match=rf"annotations\.xml.*{cause}"):
        files.load({"annotations.xml": xml, "a.jpg": None})
