import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances

from multiscaledet import Detector, InputError, load_dataset
from multiscaledet.data.intensity import Intensity
from multiscaledet.evaluation.review import ranking
from multiscaledet.evaluation.review.findings import find_errors
from multiscaledet.evaluation.review.labels import review_labels

NAMES = ["<b>猫</b> & co", "dog"]
SPOTS = [[20, 20, 60, 50], [200, 30, 50, 70], [40, 220, 80, 80], [230, 230, 60, 60]]  # on every image
ERRORS = {  # the image's id -> the kind, and the box that the entry gives
    1: ("missing", SPOTS[0]),
    2: ("wrong_class", SPOTS[1]),
    3: ("bad_box", [70, 240, 80, 80]),
    4: ("spurious", [130, 130, 60, 60]),
}


@pytest.fixture(autouse=True)
def few_simulations(monkeypatch):
    monkeypatch.setattr(ranking, "_SIMULATED", 500)


@pytest.fixture
def write_data(write_coco):
    def write(images, **options):
        labels = {(image, spot): (spot % 2, box) for image in range(images) for spot, box in enumerate(SPOTS)}
        del labels[1, 0]
        labels |= {(2, 1): (0, SPOTS[1]), (3, 2): (0, ERRORS[3][1]), (4, 4): (0, ERRORS[4][1])}
        objects = [(image, *label) for (image, _), label in labels.items()]
        files = {image: f"<u>图{image}.png" for image in range(images)}
        return write_coco(objects, files, dict(enumerate(NAMES)), **options)

    return write


def detections(rng, scale=1.0):
    """(N, 6) class, score and corners: the four objects, and weak false alarms."""
    boxes = np.vstack([SPOTS + rng.normal(0, 2, (4, 4)), rng.uniform(20, 200, (4, 4))])
    boxes[:, 2:] += boxes[:, :2]
    scores = np.r_[rng.uniform(0.6, 0.9, 4), rng.uniform(0.02, 0.2, 4)]
    return np.column_stack([np.arange(8) % 2, scale * scores, boxes])


class StandIn(Detector):
    """Its classes are in another order than the data's."""

    def __init__(self, names=(NAMES[1], NAMES[0])):
        self.class_names, self.category_ids, self._model_classes = list(names), list(range(len(names))), None
        self.intensity, self.source, self.seen_images, self.rng = Intensity(), None, None, np.random.default_rng(0)

    def __call__(self, images):
        tables = [torch.tensor(detections(self.rng), dtype=torch.float32) for _ in images]
        fields = [dict(pred_classes=1 - t[:, 0].long(), scores=t[:, 1], pred_boxes=Boxes(t[:, 2:])) for t in tables]
        return [self._renumbered(Instances((400, 400), **found)) for found in fields]


def assert_errors_come_first(entries):
    first = {int(entry["file_name"].rpartition("图")[2].removesuffix(".png")): entry for entry in entries[:4]}
    assert {image: (entry["kind"], entry["bbox"]) for image, entry in first.items()} == {
        image: (kind, pytest.approx(box, abs=6)) for image, (kind, box) in ERRORS.items()
    }


@pytest.mark.parametrize(("images", "scale"), [(6, 1), (40, 1), (40, 0.4)])
def test_each_kind_comes_first_however_sure_the_model_is(images, scale, write_data):
    records, rng = load_dataset(write_data(images), require_images=False).splits["val"], np.random.default_rng(0)
    rows = np.vstack([np.insert(detections(rng, scale), 0, image, axis=1) for image in range(images)])
    assert_errors_come_first([finding.as_entry() for finding in find_errors(records, rows, NAMES)])


def test_no_detections_and_no_labels(write_data):
    records = load_dataset(write_data(5), require_images=False).splits["val"]
    assert all(finding.score < 0.1 for finding in find_errors(records, np.empty((0, 7)), NAMES))
    ignored = replace(records, difficult=~records.difficult)
    (finding,) = find_errors(ignored, np.array([[0, 0, 0.9, 20, 20, 80, 70], [1, 0, 0.8, 20, 20, 80, 70]]), NAMES)
    assert (finding.kind, finding.image) == ("missing", 1)


def test_the_files_name_what_to_fix_and_no_label_changes(write_data, tmp_path):
    root = write_data(12, with_images=True)
    before = {path: path.read_bytes() for path in root.rglob("*.*")}
    entries = review_labels(root, StandIn(), tmp_path / "out", shown=4)
    assert_errors_come_first(entries)
    assert json.loads((tmp_path / "out/review.json").read_bytes()) == entries
    assert [entry["score"] for entry in entries] == sorted((entry["score"] for entry in entries), reverse=True)
    page = (tmp_path / "out/review.html").read_text("utf-8")
    assert page.count("<img") == page.count("val/_annotations.coco.json") == 4
    assert "&lt;b&gt;猫" in page and "<b>猫" not in page and "&lt;u&gt;图1.png" in page and "<u>" not in page
    assert before == {path: path.read_bytes() for path in root.rglob("*.*")}


def test_a_class_that_the_model_lacks_is_not_judged(write_data):
    entries = review_labels(write_data(12, split="train", with_images=True), StandIn(["bird", NAMES[0]]))
    assert entries and not [entry for entry in entries if entry["bbox"] == SPOTS[3]]


def test_refusals(write_data, tmp_path):
    root = write_data(5, with_images=True)
    (tmp_path / "review.json").write_text("mine")
    for detector, options, cause in [
        (StandIn(["bird"]), {}, "none of its classes"),
        (StandIn(), {"split": "test"}, "no split 'test'"),
        (StandIn(), {"output": tmp_path}, "did not write"),
    ]:
        with pytest.raises(InputError, match=cause):
            review_labels(root, detector, **options)
