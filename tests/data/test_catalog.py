"""Our folders in Detectron2's catalog, and its data sets as ours."""

import io
import json

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, DatasetMapper, MetadataCatalog
from detectron2.data.datasets import register_coco_instances, register_pascal_voc
from detectron2.evaluation import COCOEvaluator
from detectron2.structures import BitMasks, Boxes, BoxMode, Instances
from detectron2.utils.visualizer import Visualizer
from PIL import Image
from pycocotools import mask as coco_mask

from multiscaledet.data.catalog import dataset_from_catalog, register_dataset
from multiscaledet.data.dataset import load_dataset
from multiscaledet.data.images import read_image
from multiscaledet.data.splits import training_splits
from multiscaledet.errors import InputError

CAT, READ = ("cat", 11, 9, 30, 28), ("cat", 10, 8, 30, 28)


@pytest.fixture(autouse=True)
def _clean_catalogs(tmp_path, monkeypatch):
    monkeypatch.setenv("MULTISCALEDET_CACHE", str(tmp_path / "cache"))
    yield
    for catalog in (DatasetCatalog, MetadataCatalog):
        for name in [name for name in catalog if name.startswith("pets")]:
            catalog.remove(name)


def mapped(name, **options):
    mapper = DatasetMapper(is_train=True, augmentations=[], image_format="BGR", **options)
    return [mapper(record) for record in DatasetCatalog.get(name)]


def stock_scores(name, folder, find):
    """`find(record)` gives a list of x1, y1, x2, y2, class."""
    evaluator = COCOEvaluator(name, output_dir=str(folder), use_fast_impl=False)
    evaluator.reset()
    for record in DatasetCatalog.get(name):
        rows = torch.tensor(find(record)).reshape(-1, 5)
        found = Instances((48, 64), pred_boxes=Boxes(rows[:, :4]), pred_classes=rows[:, 4].long())
        found.scores = torch.ones(len(rows))
        evaluator.process([record], [{"instances": found}])
    return evaluator.evaluate()["bbox"]


def noise(seed):
    buffer = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 255, (6, 8, 3), np.uint8)).resize((64, 48)).save(
        buffer, "PNG"
    )
    return buffer.getvalue()


def test_the_splits_are_those_of_training(files):
    content = {f"{n}.xml": files.xml(("cat", 1 + n, 9, 40, 28)) for n in range(20)}
    root = files.write(content | {f"{n}.png": noise(n) for n in range(20)})
    assert register_dataset("pets", root) == ["pets_train", "pets_val"]
    expected = training_splits(load_dataset(root))
    again = dataset_from_catalog({"train": "pets_train", "val": "pets_val"})
    assert (again.format, again.splits) == ("voc", expected.splits)
    for split, part in expected.splits.items():
        assert [record["file_name"] for record in DatasetCatalog.get(f"pets_{split}")] == part.file_names
    record = DatasetCatalog.get("pets_val")[0]
    drawn = Visualizer(read_image(record), MetadataCatalog.get("pets_val")).draw_dataset_dict(record).get_image()
    assert (drawn != read_image(record)).any()


def test_the_stock_evaluator_sees_corrected_labels_and_every_annotation(files, tmp_path):
    """The annotation's id is 0, and val numbers its classes the other way round."""
    train = files.coco("a.png", categories=[{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}])
    for box, expected in (([10, 8, 20, 20], 100), ([40, 8, 20, 20], 0)):
        val = files.coco("b.png", box={"bbox": box}, categories=[{"id": 1, "name": "dog"}, {"id": 2, "name": "cat"}])
        register_dataset(
            "pets", files.write({"train.json": train, "val.json": val, "a.png": noise(0), "b.png": noise(1)})
        )
        scores = stock_scores("pets_val", tmp_path / "out", lambda record: [[10, 8, 30, 28, 1]])
        assert (scores["AP"], scores["AP-dog"]) == pytest.approx((expected, expected))


def test_difficult_objects_are_not_scored(files, tmp_path):
    content = {"test/a.xml": files.xml(CAT), "test/b.xml": files.xml(CAT, extra="<difficult>1</difficult>")}
    assert register_dataset("pets", files.write(content | {"test/a.jpg": None, "test/b.jpg": None})) == ["pets_test"]
    scores = stock_scores("pets_test", tmp_path, lambda record: [[10, 8, 30, 28, 0]] * (record["image_id"] == "a"))
    assert scores["AP"] == pytest.approx(100)


@pytest.mark.parametrize("kind", ["labelled as stored", "labelled upright", "12 bits"])
def test_the_stock_mapper_sees_our_picture(files, kind):
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(files.picture())[..., 0].astype(np.uint16) * 16).save(buffer, "PNG")
    image = {"test/a.png": buffer.getvalue()} if kind == "12 bits" else {"test/a.jpg": files.jpeg(orientation=6)}
    size = (48, 64) if kind == "labelled upright" else (64, 48)
    register_dataset("pets", files.write(image | {"test/a.xml": files.xml(CAT, size=size)}))
    (item,) = mapped("pets_test")
    ours = read_image(load_dataset(files.root).splits["test"][0])
    assert ours.shape[1::-1] == size and np.ptp(ours) > 100
    assert np.abs(item["image"].permute(1, 2, 0).numpy().astype(int) - ours).max() <= 2
    assert item["instances"].gt_boxes.tensor.tolist() == [[10, 8, 30, 28]]


@pytest.mark.parametrize("mask_format", ["polygon", "bitmask"])
def test_run_length_masks_keep_their_holes_in_either_mask_format(files, mask_format):
    pixels = np.zeros((48, 64), np.uint8, order="F")
    pixels[8:28, 10:30], pixels[12:16, 14:20], pixels[20:22, 22:27], pixels[8:10, 10:15], pixels[40, 50] = 1, 0, 0, 0, 1
    runs = {"size": [48, 64], "counts": coco_mask.encode(pixels)["counts"].decode()}
    register_dataset("pets", files.write({"a.jpg": None, "test.json": files.coco("a.jpg", box={"segmentation": runs})}))
    masks = mapped("pets_test", use_instance_mask=True, instance_mask_format=mask_format)[0]["instances"].gt_masks
    if mask_format == "polygon":
        masks = BitMasks.from_polygon_masks(masks, 48, 64)
    assert np.array_equal(masks.tensor[0], pixels)


def test_another_data_set_is_not_replaced(files):
    DatasetCatalog.register("pets_val", list)
    with pytest.raises(InputError, match="pets_val is already"):
        register_dataset("pets", files.root)


def test_register_coco_instances(files):
    categories = [{"id": 7, "name": "cat"}, {"id": 3, "name": "dog"}]
    for name in ("train", "val"):
        box = {"category_id": 7, "area": 150, "segmentation": [[10, 8, 30, 8, 30, 28]]}
        files.write({f"{name}.json": files.coco("a.jpg", box=box, categories=categories), f"{name}/a.jpg": None})
        register_coco_instances(f"pets_{name}", {}, str(files.root / f"{name}.json"), str(files.root / name))
    dataset = dataset_from_catalog({"train": ["pets_train"], "val": "pets_val"}, masks=True)
    assert (dataset.root, dataset.class_names, dataset.category_ids) == (files.root, ["dog", "cat"], [3, 7])
    val = dataset.splits["val"]
    assert (files.boxes(dataset, "val"), val.areas.tolist(), val.masks.present.tolist()) == ([READ], [150], [True])
    assert val.label_files == [str(files.root / "val.json")]


def test_register_pascal_voc_keeps_the_difficult_flag(files):
    content = {"Annotations/a.xml": files.xml(CAT, extra="<difficult>1</difficult>"), "ImageSets/Main/val.txt": "a"}
    register_pascal_voc("pets", str(files.write(content | {"JPEGImages/a.jpg": None})), "val", 2007, ("dog", "cat"))
    dataset = dataset_from_catalog({"val": "pets"})
    assert (dataset.format, dataset.class_names, files.boxes(dataset, "val")) == ("voc", ["dog", "cat"], [READ])
    assert dataset.splits["val"].difficult.tolist() == [True]


def register_by_hand(files, annotation, classes=("dog", "cat"), **record):
    record = {"file_name": files.write({"a.jpg": None}) / "a.jpg", "annotations": [annotation], **record}
    DatasetCatalog.register("pets", lambda: [record])
    if classes:
        MetadataCatalog.get("pets").thing_classes = list(classes)


@pytest.mark.parametrize(
    ("bbox", "mode"),
    [
        ((10, 8, 30, 28), BoxMode.XYXY_ABS),
        (np.array([10, 8, 20, 20], np.float32), BoxMode.XYWH_ABS),
        ([np.float64(10 / 64), 8 / 48, 30 / 64, 28 / 48], BoxMode.XYXY_REL),
        (torch.tensor([10 / 64, 8 / 48, 20 / 64, 20 / 48]), 3),
        ([20, 18, 200**0.5, 200**0.5, 45], BoxMode.XYWHA_ABS),
    ],
)
def test_every_box_mode_without_sizes_or_ids(files, bbox, mode):
    register_by_hand(files, {"bbox": bbox, "bbox_mode": mode, "category_id": np.int64(1)})
    dataset = dataset_from_catalog({"train": "pets"})
    record = dataset.splits["train"][0]
    assert (files.boxes(dataset), record["width"], record["height"], record["image_id"]) == ([READ], 64, 48, 0)


def test_classes_without_names_are_numbered_and_that_is_said(files):
    register_by_hand(files, {"bbox": [1, 1, 9, 9], "bbox_mode": 0, "category_id": 1}, None, image_id=np.int64(5))
    dataset = dataset_from_catalog({"train": "pets"})
    assert (dataset.class_names, json.dumps(dataset.splits["train"].image_ids)) == (["0", "1"], "[5]")
    assert "without thing_classes" in dataset.notes[0]


@pytest.mark.parametrize(
    ("annotation", "record", "cause"),
    [
        ({"category_id": 2}, {}, "category_id 2 is not among the 2 thing_classes"),
        ({"bbox_mode": None}, {}, "no bbox_mode"),
        ({}, {"file_name": "gone.jpg"}, r"gone\.jpg\): its image is not found"),
        ({}, {"file_name": None}, "have a file_name"),
    ],
)
def test_refusals(files, annotation, record, cause):
    register_by_hand(files, {"bbox": [1, 1, 9, 9], "bbox_mode": 0, "category_id": 0} | annotation, **record)
    with pytest.raises(InputError, match=cause):
        dataset_from_catalog({"train": "pets"})
    with pytest.raises(InputError, match=r"pest is not in .* holds .*pets"):
        dataset_from_catalog({"train": "pest"})
