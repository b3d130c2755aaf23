import json

import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog, build_detection_test_loader
from detectron2.data.datasets import register_coco_instances
from detectron2.evaluation import COCOEvaluator, inference_on_dataset, print_csv_format
from detectron2.structures import Boxes, Instances

from multiscaledet import InputError, load_dataset, score_detections
from multiscaledet.evaluation import evaluator as evaluator_module
from multiscaledet.evaluation.evaluator import DetectionEvaluator

FOUND = [[(0, 0.9, 10.3, 10.1, 60.7, 58.2), (1, 0.7, 0, 0, 30, 30)], [(1, 0.6, 100, 100, 300, 290)], []]


@pytest.fixture
def evaluator(write_coco):
    root = write_coco([(4, 3, [10, 10, 50, 50]), (5, 7, [100, 100, 200, 200]), (6, 7, [5, 5, 9, 9])], [4, 5, 6])
    return DetectionEvaluator(load_dataset(root, require_images=False), "val")


def test_written_detections_have_the_users_ids_and_score_the_same(evaluator, evaluate, tmp_path):
    results = evaluate(evaluator, FOUND)
    assert results["per_class"]["cat"]["AP50"] == 100
    assert results["per_class"]["dog"]["recall"] == 50
    path = tmp_path / "detections.json"
    evaluator.write_detections(path)
    assert [(e["image_id"], e["category_id"]) for e in json.loads(path.read_text())] == [(4, 3), (4, 7), (5, 7)]
    assert score_detections(evaluator.dataset.root, path) == json.loads(json.dumps(results, allow_nan=False))


def test_an_evaluation_starts_afresh(evaluator, evaluate):
    evaluate(evaluator, FOUND)
    assert evaluate(evaluator, [[], [], []])["AP"] == 0


def test_an_image_cannot_be_dropped(evaluator, evaluate):
    with pytest.raises(RuntimeError, match="2 of the 3 images"):
        evaluate(evaluator, FOUND[:2])


def test_nan_from_a_diverged_model_is_left_out(evaluator, evaluate):
    assert evaluate(evaluator, [*FOUND[:2], [(0, float("nan"), 0, 0, 9, 9)]]) == evaluate(evaluator, FOUND)


def test_ranks_are_merged_in_any_order_and_repeats_count_once(evaluator, evaluate, monkeypatch):
    alone = evaluate(evaluator, FOUND)
    monkeypatch.setattr(evaluator_module.comm, "gather", lambda rows, dst: [{2: rows[2], 0: rows[0]}, rows])
    assert evaluate(evaluator, FOUND) == alone
    monkeypatch.setattr(evaluator_module.comm, "is_main_process", lambda: False)
    assert evaluate(evaluator, FOUND) == {}


def test_voc_detections_with_equal_scores_score_the_same_when_written(write_voc, evaluate, tmp_path):
    images = [f"{number:06d}" for number in range(40)]
    root = write_voc([(image, "cat", [11, 11, 60, 60], 0) for image in images], images)
    evaluator = DetectionEvaluator(load_dataset(root, require_images=False), "test")
    found = [[(0, (n * k) % 3 / 4, 10, 10, 60, 30 + (7 * n + 11 * k) % 50) for k in range(4)] for n in range(40)]
    results = evaluate(evaluator, found)
    evaluator.write_detections(tmp_path / "detections.json")
    assert score_detections(root, tmp_path / "detections.json") == results


def test_it_stands_in_for_the_stock_evaluator(write_coco, tmp_path, request):
    objects = [(4, 3, [10, 10, 50, 50]), (5, 7, [100, 100, 200, 200]), (6, 7, [5, 5, 90, 90])]
    folder = write_coco([(6, 3, [0, 0, 1, 1], 1), *objects], [6, 4, 5], with_images=True) / "val"
    register_coco_instances("stand_in", {}, str(folder / "_annotations.coco.json"), str(folder))
    request.addfinalizer(lambda: (DatasetCatalog.remove("stand_in"), MetadataCatalog.remove("stand_in")))
    cfg = get_cfg()
    cfg.DATALOADER.NUM_WORKERS = 0

    def model(inputs):
        rows = torch.tensor(FOUND[inputs[0]["image_id"] - 4]).reshape(-1, 6)
        fields = dict(pred_classes=rows[:, 0].long(), scores=rows[:, 1], pred_boxes=Boxes(rows[:, 2:]))
        return [{"instances": Instances((400, 400), **fields)}]

    evaluators = DetectionEvaluator("stand_in", output_dir=tmp_path / "out"), COCOEvaluator("stand_in")
    ours, stock = (inference_on_dataset(model, build_detection_test_loader(cfg, "stand_in"), e) for e in evaluators)
    print_csv_format(ours)
    assert {key: ours["bbox"][key] for key in stock["bbox"]} == pytest.approx(stock["bbox"], abs=1e-4, nan_ok=True)
    assert json.loads((tmp_path / "out/results.json").read_bytes())["AP"] == ours["bbox"]["AP"] > 0
    assert (tmp_path / "out/report.html").exists()


def test_images_and_classes_of_other_data_are_refused(evaluator, evaluate):
    with pytest.raises(InputError, match="detected class 2"):
        evaluate(evaluator, [[(2, 0.9, 0, 0, 9, 9)], [], []])
    with pytest.raises(InputError, match=r"other\.png"):
        evaluator.process([{"file_name": "other.png", "image_id": 99}], [{"instances": None}])
