import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from multiscaledet.data.dataset import load_dataset
from multiscaledet.data.images import read_image
from multiscaledet.errors import InputError

CAT = ("cat", 11, 9, 30, 28)


def test_awkward_label_sets(shared):
    cases = sorted((shared / "cases").iterdir())
    assert cases
    for case in cases:
        expected = json.loads((case / "expected.json").read_text(encoding="utf-8"))
        if "error_names" in expected:
            with pytest.raises(InputError) as error:
                load_dataset(case / "data")
            assert all(word in str(error.value) for word in expected["error_names"]), case.name
            continue
        dataset, found = load_dataset(case / "data"), {}
        for record in (record for split in dataset.splits.values() for record in split):
            found[Path(record["file_name"]).stem] = [
                [dataset.class_names[box["category_id"]], *np.round(box["bbox"], 2)] for box in record["annotations"]
            ]
            pixels = read_image(record)
            assert pixels.shape == (record["height"], record["width"], 3) == (48, 64, 3), case.name
            assert pixels[:, :28].max() < 100 < 150 < pixels[:, 36:].min(), case.name
        assert found == expected["boxes"], case.name


@pytest.mark.parametrize(
    ("name", "classes", "sizes"),
    [
        ("voc2007", 20, {"train": 2500, "val": 800}),
        ("bccd", 3, {"train": 205, "val": 87, "test": 72}),
        ("coco100", 80, {"train": 50, "val": 50}),
        ("yolo24", 80, {"train": 12, "val": 12}),
    ],
)
def test_real_sets(shared, name, classes, sizes):
    dataset = load_dataset(shared / "data" / name)
    assert len(dataset.class_names) == classes
    assert {split: len(records) for split, records in dataset.splits.items()} == sizes
    assert dataset.is_official_coco == (name == "coco100")


def test_coco_is_read_as_detectron2_reads_it(shared):
    from detectron2.data.datasets import load_coco_json

    root = shared / "data" / "coco100"
    dataset = load_dataset(root)
    ours = {record["image_id"]: record for record in dataset.splits["val"]}
    for theirs in load_coco_json(root / "annotations/instances_val2017.json", str(root / "val2017")):
        record = ours.pop(theirs["image_id"])
        assert all(record[key] == theirs[key] for key in ("file_name", "width", "height"))
        for box, other in zip(record["annotations"], theirs["annotations"], strict=True):
            x, y, width, height = other["bbox"]
            assert box["bbox"] == pytest.approx([x, y, x + width, y + height], abs=0.02)
            assert (dataset.category_ids[box["category_id"]], box["iscrowd"]) == (
                other["category_id"],
                other["iscrowd"],
            )
    assert not ours


def test_nothing_to_read(files):
    with pytest.raises(InputError, match="no labelled images"):
        files.load({"a.jpg": None, "metrics.json": '{"a": 1}\n{"a": 2}', "data.zip": ""})
    with pytest.raises(InputError, match="nowhere: No such file"):
        load_dataset(files.root / "nowhere")
    with pytest.raises(InputError, match="Unpack"):
        load_dataset(files.root / "data.zip")


def test_every_bad_file_is_named_at_once_and_nothing_is_changed(files):
    good = files.xml(CAT)
    content = {"a.xml": good[:50], "b.xml": good, "c.xml": files.xml(("cat", "left", 1, 2, 2)), "d.xml": good}
    content |= {"e.xml": good, "f.xml": good, "a.jpg": None, "c.jpg": None, "f.jpg": None}
    files.write(content | {"d.jpg": files.jpeg()[:-20], "e.jpg": "<html>"})
    before = {path: path.read_bytes() for path in files.root.iterdir()}
    with pytest.raises(InputError) as error:
        load_dataset(files.root)
    for words in ("a.xml: not well", "b.xml: its image", "c.xml: xmin is 'left'", "d.jpg: damaged", "e.jpg: not an"):
        assert words in str(error.value)
    assert before == {path: path.read_bytes() for path in files.root.iterdir()}


def test_litter_is_ignored(files):
    litter = ["._a.xml", "._a.jpg", ".DS_Store", "__MACOSX/a.xml", ".ipynb_checkpoints/a.xml", "Thumbs.db"]
    files.write(dict.fromkeys(litter, b"\0\5\x16\7"))
    (files.root / "loop").symlink_to(files.root)
    dataset = files.load({"a.jpg": None, "a.xml": files.xml(CAT)})
    assert (files.paths(dataset), dataset.notes) == ({"train": ["a.jpg"]}, [])


def test_a_leftover_yaml_file_does_not_hide_voc_labels(files):
    dataset = files.load({"a.jpg": None, "a.xml": files.xml(CAT), "old.yaml": "names: [cat]\ntrain: gone"})
    assert dataset.format == "voc"
    assert dataset.notes[0].endswith("the train path gone is not found (1): old.yaml")


def test_a_stray_xml_file_does_not_hide_coco_labels(files):
    images = dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"])
    assert files.load(images | {"a.xml": files.xml(CAT), "x.json": files.coco(*images)}).format == "coco"


def test_mending_is_counted_and_listed(files, caplog):
    xml = files.xml(("cat", -5, 9, 70, 28), ("cat", 30, 28, 11, 9), ("cat", 80, 9, 90, 28), ("cat", 11, 60, 30, 70))
    dataset = files.load({"a.jpg": None, "a.xml": xml})
    assert files.boxes(dataset) == [("cat", 0, 8, 64, 28), ("cat", 10, 8, 30, 28)]
    assert dataset.notes == [
        "boxes with swapped corners put in order (1): a.xml",
        "boxes clipped to the image (1): a.xml",
        "boxes dropped that are empty or outside the image (2): a.xml",
    ]
    assert all(note in caplog.text for note in dataset.notes)


def test_too_many_boxes(files, monkeypatch):
    monkeypatch.setattr("multiscaledet.data.assemble.MAX_BOXES_PER_IMAGE", 2)
    with pytest.raises(InputError, match=r"a\.xml: more than the limit of 2 boxes"):
        files.load({"a.jpg": None, "a.xml": files.xml(CAT, CAT, CAT)})


def test_labels_alone_load_without_torch(files):
    root = files.write({"Annotations/a.xml": files.xml(CAT, size=(0, 0))})
    code = (
        "import sys; from multiscaledet.data.dataset import load_dataset as load;"
        "print(load(sys.argv[1], require_images=False).splits['train'].boxes.tolist(), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, root], text=True) == "[[10.0, 8.0, 30.0, 28.0]] False\n"


def test_records_behave_like_a_list(files):
    content = {f"{n}.xml": files.xml(*[("cat", k + 1, 1, 20 + n, 20) for k in range(n % 3)]) for n in range(7)}
    records = files.load(content, require_images=False).splits["train"]
    plain = list(records)
    assert [len(record["annotations"]) for record in plain] == [0, 1, 2, 0, 1, 2, 0]
    assert records[-2] == plain[-2]
    assert list(records[5:1:-2]) == plain[5:1:-2]
    assert list(records.select([2, -2, 2]) + records[:0] + records[:2]) == [plain[i] for i in (2, -2, 2, 0, 1)]
    assert pickle.loads(pickle.dumps(records)) == plain
    with pytest.raises(IndexError):
        records[7]
