import pytest

from multiscaledet.errors import InputError

CAT, READ = ("cat", 11, 9, 30, 28), ("cat", 10, 8, 30, 28)


def devkit(files, lists, base="", ids="abcd"):
    content = {f"{base}Annotations/{name}.xml": files.xml(CAT) for name in ids}
    content |= {f"{base}JPEGImages/{name}.jpg": None for name in ids}
    return content | {f"{base}ImageSets/Main/{name}.txt": text for name, text in lists.items()}


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({}, {"train": "abcd"}),
        ({"train": ""}, {"train": "abcd"}),
        ({"trainval": "a\nb\nc", "val": "c", "test": "d"}, {"train": "ab", "val": "c", "test": "d"}),
        ({"train": "a\nb", "trainval": "a\nb\nc", "val": "c", "cat_val": "a 1"}, {"train": "ab", "val": "c"}),
        ({"train": "a\nb\nc\nd", "val": "c\nd", "test": "d"}, {"train": "ab", "val": "c", "test": "d"}),
        ({"train": "a\nb", "val": "a\nb"}, {"train": "ab"}),
        ({"train": "\ufeffa \r\n\r\nb\r\na\r\n"}, {"train": "ab"}),
        ({"train": "a.jpg\nC:\\set\\JPEGImages\\b.JPG\nc.xml"}, {"train": "abc"}),
        ({"Train": "a", "Validation": "b", "default": "c"}, {"train": "ac", "val": "b"}),
        ({"cat_train": "a.jpg 1\nb.jpg -1", "dog_train": "a.jpg -1", "cat_val": "c  1"}, {"train": "ab", "val": "c"}),
        ({"train": "a", "test": "x\ny"}, {"train": "a"}),
    ],
)
def test_lists(files, lists, expected):
    dataset = files.load(devkit(files, lists))
    assert {split: "".join(part.image_ids) for split, part in dataset.splits.items()} == expected


def test_what_is_left_out_is_told(files):
    assert files.load(devkit(files, {"train": "a\nb\nc"})).notes == [
        "XML files left out that no list in ImageSets names (1): Annotations/d.xml"
    ]
    with pytest.raises(InputError, match=r"x\.xml: listed in ImageSets/Main/val\.txt"):
        files.load(devkit(files, {"val": "d\nx"}))


def test_the_devkit_is_read_apart_from_other_data_sets(files):
    others = {"coco/a.jpg": None, "coco/train.json": files.coco("a.jpg"), "mine/b.jpg": None, "mine/b.xml": files.xml()}
    dataset = files.load(devkit(files, {"trainval": "a"}, "VOC2007/", "a") | others)
    assert files.paths(dataset) == {"train": ["VOC2007/JPEGImages/a.jpg"]}
    assert dataset.notes == ["left out, beside the VOC devkit (2): coco, mine"]


def test_two_years_with_the_same_ids(files):
    content = devkit(files, {"trainval": "a", "test": "b"}, "VOCdevkit/VOC2007/", "ab")
    dataset = files.load(content | devkit(files, {"trainval": "a"}, "VOCdevkit/VOC2012/", "a"))
    assert sorted(dataset.splits["train"].image_ids) == [f"VOCdevkit/VOC{y}/JPEGImages/a.jpg" for y in (2007, 2012)]
    assert dataset.splits["test"].image_ids == ["b"]


@pytest.mark.parametrize(
    ("pairs", "splits"),
    [
        ({"train/test1.xml": "train/test1.jpg", "valid/test1.xml": "valid/test1.jpg"}, ["train", "val"]),
        ({"labels/train/1.xml": "images/train/1.jpg", "labels/val/1.xml": "images/val/1.jpg"}, ["train", "val"]),
        ({"xml/1.xml": "photos/1.JPEG"}, ["train"]),
        ({"a.jpg.xml": "a.jpg", "v1.2.xml": "v1.2.jpg"}, ["train"]),
        ({"Annotations/é.xml": "JPEGImages/e\u0301.jpg"}, ["train"]),
        ({"annotations/x/1.xml": "images/x/1.jpg", "annotations/y/1.xml": "images/y/1.jpg"}, ["train"]),
        ({"a.xml": "a.jpg", "A.xml": "A.jpg"}, ["train"]),
        ({"renamed.xml": "stale.jpg"}, ["train"]),
    ],
)
def test_each_xml_finds_its_own_image(files, pairs, splits):
    dataset = files.load(
        {xml: files.xml((image, *CAT[1:])) for xml, image in pairs.items()} | dict.fromkeys(pairs.values())
    )
    assert list(dataset.splits) == splits
    for split, paths in files.paths(dataset).items():
        assert [box[0] for box in files.boxes(dataset, split)] == paths
    assert sum(map(len, dataset.splits.values())) == len(pairs)


def test_a_missing_image_is_not_taken_from_another_split(files):
    with pytest.raises(InputError, match=r"val/1\.xml: its image is not found"):
        files.load({name: files.xml(CAT) for name in ("train/1.xml", "val/1.xml")} | {"train/1.jpg": None})


def test_two_images_of_one_name(files):
    content = {"a.jpg": None, "a.png": None}
    assert files.paths(files.load(content | {"a.xml": files.xml(CAT, filename="a.png")})) == {"train": ["a.png"]}
    with pytest.raises(InputError, match=r"could be a\.jpg or a\.png"):
        files.load({"a.xml": files.xml(CAT)})


@pytest.mark.parametrize(
    "change",
    [
        lambda xml: xml.replace(">11<", "> 11.0\n<").replace(">9<", ">9,0<").replace(">30<", ">3e1<"),
        lambda xml: xml.replace(">cat<", "><![CDATA[ cat ]]><"),
        lambda xml: xml.replace(">64<", "><").replace(">48<", ">Unspecified<"),
        lambda xml: xml.replace("<object>", "<object/><objects><object>").replace("</object>", "</object></objects>"),
        lambda xml: xml.replace("<bndbox>", "<part><name>ear</name><bndbox/></part><bndbox>"),
        lambda xml: xml.replace("<annotation>", '<annotation xmlns="urn:voc" verified="yes">'),
        lambda xml: f'\n<?xml version="1.0"?>\r\n{xml}',
        lambda xml: xml.encode("utf-16"),
        lambda xml: f'<?xml version="1.0" encoding="ISO-8859-1"?><!-- é -->{xml}'.encode("latin-1"),
    ],
)
def test_ways_to_write_the_same_box(files, change):
    assert files.boxes(files.load({"a.jpg": None, "a.xml": change(files.xml(CAT))})) == [READ]


@pytest.mark.parametrize(
    ("text", "flag"), [("", 0), ("0", 0), ("False", 0), ("Unspecified", 0), (" 1", 1), ("true", 1)]
)
def test_difficult(files, text, flag):
    dataset = files.load({"a.jpg": None, "a.xml": files.xml(CAT, extra=f"<difficult>{text}</difficult>")})
    assert dataset.splits["train"].difficult.tolist() == [flag]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda xml: "", "not well-formed"),
        (lambda xml: xml.replace("cat", ""), "no <name>"),
        (lambda xml: xml.replace("bndbox", "robndbox"), "no <bndbox>"),
        (lambda xml: xml.replace("<ymin>9</ymin>", ""), "ymin is missing"),
        (lambda xml: xml.replace(">30<", ">nan<"), "not a number"),
        (lambda xml: xml.replace("min>", "min>0.").replace("max>", "max>0."), "within one pixel"),
        (lambda xml: f'<!DOCTYPE annotation [<!ENTITY a "b">]>{xml}', "entities"),
        (lambda xml: f'<!DOCTYPE annotation [<!ENTITY a "b">]>{xml}'.encode("utf-16"), "entities"),
        (lambda xml: xml + " " * 2**20, "limit of 1 MiB"),
    ],
)
def test_refusals(files, monkeypatch, change, cause):
    monkeypatch.setattr("multiscaledet.data.labels.MAX_LABEL_BYTES", 2**20)
    with pytest.raises(InputError, match=rf"a\.xml: .*{cause}"):
        files.load({"a.jpg": None, "a.xml": change(files.xml(CAT))})


def attribute(name, value):
    return f"<attributes><attribute><name>{name}</name><value>{value}</value></attribute></attributes>"


@pytest.mark.parametrize(
    "shape",
    [
        "<bndbox><xmin>11</xmin><ymin>17</ymin><xmax>30</xmax><ymax>20</ymax></bndbox>" + attribute("rotation", 270.0),
        "<robndbox><cx>20</cx><cy>18</cy><w>20</w><h>4</h><angle>1.5707963</angle></robndbox>",
        "<polygon><x1>18</x1><y1>8</y1><x2>22</x2><y2>8</y2><x3>20</x3><y3>28</y3></polygon>",
        "<polygon><pt><x>18</x><y>8</y></pt><pt><x>22</x><y>8</y></pt><pt><x>20</x><y>28</y></pt></polygon>",
    ],
)
def test_turned_boxes_and_polygons(files, shape):
    xml = f"<annotation><object><name>cat</name>{shape}</object></annotation>"
    assert files.boxes(files.load({"a.jpg": None, "a.xml": xml})) == [("cat", 18, 8, 22, 28)]


@pytest.mark.parametrize(
    ("extra", "flags"),
    [
        ("<Difficult>1</Difficult>", [(False, True)]),
        (attribute("difficult", "True"), [(False, True)]),
        ("<ignore>1</ignore>", [(True, False)]),
        ("<deleted>1</deleted>", []),
    ],
)
def test_tags_that_change_a_boxs_meaning(files, extra, flags):
    records = files.load({"a.jpg": None, "a.xml": files.xml(CAT, extra=extra)}).splits["train"]
    assert list(zip(records.iscrowd, records.difficult, strict=True)) == flags


def test_a_lone_val_list_holds_out_only_what_it_names(files):
    dataset = files.load(devkit(files, {"default": "a\ngone"}) | {"val.txt": "b", "test_notes.txt": "to do"})
    assert {split: "".join(part.image_ids) for split, part in dataset.splits.items()} == {"train": "acd", "val": "b"}
