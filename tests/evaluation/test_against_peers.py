"""Random crowded scenes, scored by us and by Detectron2's voc_eval or pycocotools."""

import json

import numpy as np
import pytest
from detectron2.evaluation import pascal_voc_evaluation
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from multiscaledet import load_dataset, score_detections
from multiscaledet.evaluation import matching
from multiscaledet.evaluation.scoring import Scoring

IMAGES, CLASSES = 6, 3


def random_scene(seed):
    """Rows of image, class, x, y, w, h. A coarse grid gives equal boxes, equal IoUs and IoUs right on a threshold."""
    rng = np.random.default_rng(seed)
    sides = rng.choice([2, 3, 6, 8, 12, 14], (60, 1)) + rng.integers(0, 2, (60, 2))
    boxes = 10 * np.hstack([rng.integers(1, 5, (60, 2)), sides])
    objects = np.column_stack([rng.integers(0, IMAGES - 1, 60), np.arange(60) % CLASSES, boxes])
    found = objects[rng.integers(0, 60, 150)]
    found[:, 2:] += rng.choice([-10, -2, 0, 0, 0, 0, 3, 10], (150, 4))
    found[:20, 0], found[20:40, 1] = rng.integers(0, IMAGES, 20), rng.integers(0, CLASSES, 20)
    ignored = (rng.random(60) < 0.15) & (np.arange(60) >= CLASSES)
    return rng, objects.tolist(), ignored.astype(int).tolist(), found.tolist()


@pytest.mark.parametrize("seed", range(8))
def test_voc_scores_equal_voc_eval(seed, write_voc, tmp_path, monkeypatch):
    monkeypatch.setattr(np, "bool", bool, raising=False)  # older Detectron2 uses this alias, which NumPy 1.24 lacks
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", 50)
    rng, objects, difficult, found = random_scene(seed)
    tied = seed % 2
    scores = np.round((rng.permutation(len(found)) + 1) / len(found), 1 if tied else 6)
    labels = [
        (f"i{i}", f"c{c}", [x + 1, y + 1, x + w, y + h], hard)
        for (i, c, x, y, w, h), hard in zip(objects, difficult, strict=True)
    ]
    root = write_voc(labels, [f"i{image}" for image in range(IMAGES)])
    folder = tmp_path / "found"
    folder.mkdir()
    for (image, index, x, y, w, h), score in zip(found, scores, strict=True):
        with (folder / f"c{index}.txt").open("a") as file:
            print(f"i{image}", score, x + 1, y + 1, x + w, y + h, file=file)

    results = score_detections(root, folder)

    files = (str(folder / "{}.txt"), str(root / "Annotations/{}.xml"), str(root / "ImageSets/Main/test.txt"))
    for index in range(CLASSES):
        name, expected = f"c{index}", {}
        for suffix, eleven_point in (("", True), ("_all_point", False)):
            runs = [pascal_voc_evaluation.voc_eval(*files, name, t / 100, eleven_point) for t in range(50, 100, 5)]
            ap = [run[2] for run in runs]
            expected |= {f"AP{suffix}": np.mean(ap), f"AP50{suffix}": ap[0], f"AP75{suffix}": ap[5]}
        recall, precision, _ = runs[0]
        ranked = np.sort(scores[np.array(found)[:, 1] == index])[::-1]
        f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
        last = np.count_nonzero(ranked >= 0.5) - 1
        best = max(f1[np.count_nonzero(ranked >= score) - 1] for score in ranked)
        expected |= {"precision": precision[last], "recall": recall[last], "F1": f1[last], "best_F1": best}
        ours = results["per_class"][name]
        assert {key: ours[key] / 100 for key in expected} == pytest.approx(expected, abs=1e-7)
        assert f1[np.count_nonzero(ranked >= ours["best_threshold"]) - 1] == pytest.approx(best)


@pytest.mark.parametrize("seed", range(8))
def test_coco_scores_and_matching_equal_pycocotools(seed, write_coco, write_results):
    rng, objects, crowd, found = random_scene(seed)
    ids = (rng.permutation(IMAGES) * 7).tolist()
    scores = (rng.integers(1, 30, len(found)) / 30).tolist()  # with ties
    labels = [(ids[i], c + 5, box, flag) for (i, c, *box), flag in zip(objects, crowd, strict=True)]
    root = write_coco(labels, ids, {index + 5: f"c{index}" for index in range(CLASSES + 1)})
    path = write_results([(ids[i], c + 5, box, score) for (i, c, *box), score in zip(found, scores, strict=True)])

    truth = COCO()
    truth.dataset = {"info": {}, **json.loads((root / "val/_annotations.coco.json").read_text())}
    for annotation in truth.dataset["annotations"]:
        annotation["id"] += 1  # pycocotools never matches id 0
    truth.createIndex()
    peer = COCOeval(truth, truth.loadRes(str(path)), "bbox")
    peer.evaluate(), peer.accumulate(), peer.summarize()

    results = score_detections(root, path)
    assert [results[key] / 100 for key in ("AP", "AP50", "AP75", "APs", "APm", "APl")] == pytest.approx(
        peer.stats[:6], abs=1e-7
    )

    dataset = load_dataset(root, require_images=False)
    order = dataset.splits["val"].image_ids
    rows = [
        (order.index(ids[i]), c, s, x, y, x + w, y + h) for (i, c, x, y, w, h), s in zip(found, scores, strict=True)
    ]
    scoring = Scoring(dataset, "val", np.array(rows))
    for cell in peer.evalImgs:
        if cell and cell["aRng"] == peer.params.areaRng[0]:
            here = scoring.detections.images == order.index(cell["image_id"])
            ours = scoring.matching[here & (scoring.detections.classes == cell["category_id"] - 5)]
            our_boxes = [scoring.objects.boxes[row].tolist() if row >= 0 else None for row in ours]
            peer_boxes = [truth.anns[number]["bbox"] if number else None for number in cell["dtMatches"][0]]
            assert our_boxes == [box and [*box[:2], box[0] + box[2], box[1] + box[3]] for box in peer_boxes]
