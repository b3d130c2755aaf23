import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from multiscaledet import InputError, load_dataset, score_detections
from multiscaledet.evaluation.curves import Curve
from multiscaledet.evaluation.scoring import Scoring
from multiscaledet.evaluation.summary import format_results

BOX = [10, 10, 50, 50]
CROWDED = [[20 * (n % 20), 20 * (n // 20), 15, 15] for n in range(300)]


def pick(results, *keys):
    return [results[key] for key in keys]


def test_no_detections_score_zero(write_coco, write_results):
    results = score_detections(write_coco([(1, 3, BOX)]), write_results([]))
    assert pick(results, "AP", "AP50", "APm", "APs", "F1", "LAMR", "best_threshold") == [0, 0, 0, None, 0, 100, None]
    assert "100.00" in format_results(results)


def test_a_split_with_no_objects_has_no_scores(write_coco, write_results):
    write_coco([(2, 3, BOX)], [2], split="train")
    results = score_detections(write_coco([]), write_results([(1, 3, BOX, 0.9)]))
    assert pick(results, "AP", "F1", "LAMR", "best_F1", "detections") == [None, None, None, None, 1]
    json.dumps(results, allow_nan=False)


def test_perfect_detections_on_a_crowded_coco_image_with_annotation_id_0(write_coco, write_results):
    root = write_coco([(0, 3, box) for box in CROWDED], [0])
    results = score_detections(root, write_results([(0, 3, box, 0.9) for box in CROWDED]))
    assert pick(results, "AP", "AP50", "APs", "F1", "LAMR") == [100, 100, 100, 100, 0]


def test_perfect_detections_on_a_crowded_voc_image(write_voc, write_results):
    root = write_voc([("000001", "cat", [x + 1, y + 1, x + w, y + h], 0) for x, y, w, h in CROWDED])
    results = score_detections(root, write_results([("000001", 0, box, 0.9) for box in CROWDED]))
    assert pick(results, "AP", "AP_all_point", "APs", "F1", "LAMR") == [100, 100, 100, 100, 0]


def test_an_overcrowded_image_is_refused(write_coco):
    dataset = load_dataset(write_coco([(1, 3, box) for box in CROWDED]), require_images=False)
    with pytest.raises(InputError, match=r"val1\.png: 300 objects x 400,000 detections"):
        Scoring(dataset, "val", np.zeros((400_000, 7)))


def test_official_coco_keeps_its_cap(write_coco):
    dataset = load_dataset(write_coco([(1, 3, box) for box in CROWDED]), require_images=False)
    rows = np.array([(0, 0, 0.9, *box) for box in dataset.splits["val"].boxes])
    results = Scoring(replace(dataset, is_official_coco=True), "val", rows).results
    assert results["AP"] == pytest.approx(100 * 34 / 101)  # recall 1/3 reaches 34 of the 101 points
    assert "100 detections" in results["protocol"]


def test_a_class_with_no_objects_stays_out_of_the_means(write_coco, write_results):
    results = score_detections(write_coco([(1, 3, BOX)]), write_results([(1, 3, BOX, 0.8), (1, 7, BOX, 0.9)]))
    assert pick(results, "AP", "F1", "LAMR") == [100, 100, 0]
    assert pick(results["per_class"]["dog"], "AP", "LAMR", "objects", "detections") == [None, None, 0, 1]


def test_difficult_objects_count_neither_way(write_voc, write_results):
    boxes = [([11, 11, 60, 60], 0), ([101, 101, 150, 150], 1), ([201, 201, 220, 220], 1)]
    root = write_voc([("000001", "cat", box, difficult) for box, difficult in boxes])
    results = score_detections(root, write_results([("000001", 0, [100, 100, 50, 50], 0.9), ("000001", 0, BOX, 0.8)]))
    assert pick(results, "AP", "APm", "APs", "precision", "objects") == [100, 100, None, 100, 1]


def test_curve_by_hand():
    hit = np.array([1, 0, 1, 0, 1, 0], dtype=bool)
    curve = Curve.from_outcomes(np.array([0.9, 0.8, 0.7, 0.5, 0.4, 0.4]), hit, ~hit, object_count=4, image_count=10)
    assert curve.ap_all_point() == pytest.approx((1 + 2 / 3 + 3 / 5) / 4)
    assert curve.ap_11_point() == pytest.approx((3 + 3 * 2 / 3 + 2 * 3 / 5) / 11)
    assert curve.at_score(0.5) == pytest.approx((0.5, 0.5, 0.5))
    assert curve.best_f1() == pytest.approx((0.6, 0.4))  # not 2/3, which would part the two scores of 0.4
    # Four of the nine rates allow no false alarm, 0.1 and 0.18 allow one, and the last three at least three.
    assert curve.log_average_miss_rate() == pytest.approx((0.75**4 * 0.5**2 * 0.25**3) ** (1 / 9))


def test_voc2007_test(shared):
    results = score_detections(shared / "data/scoring/voc2007-test", shared / "data/scoring/voc2007-test-yolov3")
    keys = ("AP50", "AP50_all_point", "AP", "precision", "recall", "F1", "LAMR")
    assert pick(results, *keys) == pytest.approx([67.748, 69.676, 33.868, 78.90, 59.91, 67.49, 23.65], abs=0.02)
    # NumPy's order of equal scores depends on the CPU: it gives 28.040 with AVX-512 and 28.090 with AVX2.
    assert results["AP75"] == pytest.approx(28.040, abs=0.06)
    assert "11-point" in format_results(results)


def test_coco100(shared):
    results = score_detections(shared / "data/scoring/coco100", shared / "data/scoring/coco100/detections.json")
    expected = [50.46, 69.70, 57.30, 58.56, 51.94, 50.14]
    assert pick(results, "AP", "AP50", "AP75", "APs", "APm", "APl") == pytest.approx(expected, abs=0.02)


def test_scoring_does_not_import_torch(write_coco, write_results):
    code = "import sys, multiscaledet; multiscaledet.score_detections(*sys.argv[1:]); print('torch' in sys.modules)"
    command = [sys.executable, "-c", code, write_coco([(1, 3, BOX)]), write_results([(1, 3, BOX, 0.9)])]
    assert subprocess.check_output(command, text=True) == "False\n"
