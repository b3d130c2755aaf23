import json
from html.parser import HTMLParser

import numpy as np
import pytest

from multiscaledet import load_dataset
from multiscaledet.evaluation.diagnosis import Outcome, diagnose
from multiscaledet.evaluation.evaluator import DetectionEvaluator
from multiscaledet.evaluation.history import history_charts
from multiscaledet.evaluation.report import _threshold_charts
from multiscaledet.evaluation.scoring import Scoring

BOX = [0, 0, 50, 50]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, text):
        self.texts.append(text.strip())


@pytest.fixture
def report(evaluate, tmp_path):
    def write(root, found):
        evaluator = DetectionEvaluator(load_dataset(root), "val")
        evaluate(evaluator, found)
        evaluator.write_report(tmp_path / "report.html", tmp_path / "metrics.json")
        return Page(tmp_path / "report.html")

    return write


def test_names_stay_text_and_the_page_is_self_contained(write_coco, report, tmp_path):
    name, file_name = '<b>猫</b> & "$x$" {{ 1 }}', "<u>a&b.png"
    root = write_coco([(1, 1, BOX), (1, 1, [99, 99, 9, 9])], {1: file_name}, {1: name}, with_images=True)
    (tmp_path / "metrics.json").write_text('{"iteration": 0, "total_loss": 2, "val/AP": 0}\n')
    page = report(root, [[(0, 0.3, *BOX), (0, 0.4, 200, 200, 250, 250)]])
    assert {name, file_name, "Loss", "Score thresholds", f"{name}: missed", f"{name}: 0.40, background"} <= set(
        page.texts
    )
    assert not {"script", "link", "u"} & set(page.tags)
    assert page.tags.count("b") == 1  # the caption's own
    assert [link[:23] for link in page.links] == ["data:image/jpeg;base64,"]


@pytest.mark.parametrize(
    ("objects", "found", "pictures"), [([(1, 3, BOX)], [], 1), ([], [], 0), ([], [(0, 1, *BOX)], 1)]
)
def test_report_with_no_detections_or_no_objects(objects, found, pictures, write_coco, report):
    write_coco([(2, 3, BOX)], [2], split="train", with_images=True)
    page = report(write_coco(objects, with_images=True), [found])
    assert page.tags.count("img") == pictures
    assert "Training" not in page.texts


def test_many_classes_give_a_matrix_of_readable_size(write_coco, report):
    names = {index: f"class {index}" for index in range(100)}
    page = report(write_coco([(1, index, BOX) for index in names], categories=names, with_images=True), [[]])
    assert page.texts.count("other classes") == 2
    assert "70" in page.texts


def test_each_class_has_a_threshold_and_its_curves(write_coco):
    cats = [[20 * n, 0, 15, 15] for n in range(20)]
    dataset = load_dataset(write_coco([*((1, 3, box) for box in cats), (1, 7, [0, 99, 9, 9])]), require_images=False)
    rows = [(0, 0, 0.3, x, y, x + w, y + h) for x, y, w, h in cats] + [(0, 0, 0.2, 0, 200, 9, 209)] * 20
    rows += [(0, 1, 0.8, 0, 99, 9, 108)]
    scoring = Scoring(dataset, "val", np.array(rows))
    assert scoring.results["per_class"]["dog"]["best_threshold"] == 0.8
    assert scoring.results["thresholds"] == {"cat": 0.3, "dog": 0.3}  # one dog is too few to set its own
    cat = _threshold_charts(scoring)[0]
    at = {
        name: [dict(zip(xs.round(2), ys, strict=True)).get(x) for x in (0.1, 0.25, 0.5)]
        for name, (xs, ys) in cat.lines.items()
    }
    assert at == {"precision": [50, 100, None], "recall": [100, 100, 0], "F1": [pytest.approx(200 / 3), 100, 0]}


def test_kinds_of_error_and_confusions(write_coco):
    objects = [(1, 3, BOX), (1, 3, [100, 0, 50, 50]), (1, 7, [200, 0, 50, 50]), (1, 7, [0, 200, 99, 99], 1)]
    dataset = load_dataset(write_coco(objects), require_images=False)
    found = [
        (Outcome.CORRECT, 0, [0, 0, 50, 50]),
        (Outcome.DUPLICATE, 0, [1, 1, 50, 50]),
        (Outcome.WRONG_CLASS, 1, [100, 0, 150, 50]),
        (Outcome.WRONG_CLASS, 1, [101, 0, 150, 50]),
        (Outcome.POOR_BOX, 1, [200, 0, 220, 50]),
        (Outcome.WRONG_CLASS_AND_BOX, 0, [200, 0, 220, 50]),
        (Outcome.BACKGROUND, 0, [300, 300, 350, 350]),
        (Outcome.IGNORED, 1, [10, 210, 30, 230]),
    ]
    rows = [(0, index, 1 - rank / 100, *box) for rank, (_, index, box) in enumerate(found)]
    scoring = Scoring(dataset, "val", np.array([*rows, (0, 1, 0.1, 200, 0, 250, 50)]))
    diagnosis = diagnose(scoring.objects, scoring.detections, scoring.matching, 0.5, image_count=1)
    assert diagnosis.outcomes.tolist() == [outcome for outcome, _, _ in found]
    assert diagnosis.missed.tolist() == [False, True, True, False]
    assert sorted(diagnosis.confusions.tolist()) == [[-1, 0]] * 3 + [[-1, 1]] * 2 + [[0, 0], [0, 1], [1, -1]]
    assert (diagnosis.misses_by_image.tolist(), diagnosis.false_alarms_by_image.tolist()) == ([2], [6])


def test_history_of_a_run_that_was_killed_and_resumed(tmp_path):
    steps = [(19, 3), (39, 9), (39, 2), (59, float("nan"))]
    lines = [json.dumps({"iteration": iteration, "total_loss": loss, "lr": 0.1}) for iteration, loss in steps]
    (tmp_path / "metrics.json").write_text("\n".join([*lines[:2], '{"iteration": 5', *lines[2:]]))
    (chart,) = history_charts(tmp_path / "metrics.json")
    assert {name: np.transpose(line).tolist() for name, line in chart.lines.items()} == {
        "total_loss": [[19, 3], [39, 2]]
    }
