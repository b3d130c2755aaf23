"""Planting label errors of known kinds and places in a COCO file, for benchmarks/review.py."""

import copy
from collections import defaultdict

import numpy as np

KINDS = ("missing", "wrong_class", "bad_box", "spurious")
BAD_BOX_IOUS = (0.2, 0.55)  # of a moved box with the true one


def iou(first: list[float], second: list[float]) -> float:
    """Of two boxes given as x, y, width, height."""
    a, b = np.array(first), np.array(second)
    shared = (np.minimum(a[:2] + a[2:], b[:2] + b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return float(shared / max(a[2:].prod() + b[2:].prod() - shared, 1e-9))


def _inside(corner: np.ndarray, sides: np.ndarray, image: dict) -> list[float]:
    limits = [image["width"], image["height"]]
    low, high = corner.clip(0, limits), (corner + sides).clip(0, limits)
    return np.r_[low, high - low].round(1).tolist()


def _moved(box: list[float], image: dict, rng: np.random.Generator) -> list[float]:
    """The box, shifted and resized at random."""
    corner, sides = np.array(box[:2]), np.array(box[2:])
    while True:
        new_sides = sides * np.exp(rng.uniform(-0.6, 0.6, 2))
        moved = _inside(corner + (sides - new_sides) / 2 + sides * rng.uniform(-0.5, 0.5, 2), new_sides, image)
        if BAD_BOX_IOUS[0] <= iou(box, moved) <= BAD_BOX_IOUS[1]:
            return moved


def _on_background(models: list[dict], labels: list[dict], image: dict, rng: np.random.Generator) -> dict:
    """A label with the class and size of one of `models`, at a random place that overlaps none of `labels`."""
    while True:
        model = models[rng.integers(len(models))]
        sides = np.array(model["bbox"][2:])
        box = _inside(rng.uniform(size=2) * ([image["width"], image["height"]] - sides), sides, image)
        if all(iou(box, label["bbox"]) < 0.05 for label in labels):
            return {"image_id": image["id"], "category_id": model["category_id"], "bbox": box, "iscrowd": 0}


def plant(labels: dict, seed: int, share: float = 0.1) -> tuple[dict, list[dict]]:
    """A copy of a COCO file with one error in `share` of its images, and the errors. The kinds take turns.

    An error has `file_name`, `kind` and `boxes`: the true box, the planted one, or both.
    """
    rng = np.random.default_rng(seed)
    planted = copy.deepcopy(labels)
    classes = [category["id"] for category in labels["categories"]]
    kinds = [kind for kind in KINDS if kind != "wrong_class" or len(classes) > 1]
    by_image = defaultdict(list)
    for label in planted["annotations"]:
        by_image[label["image_id"]].append(label)
    labelled = [image for image in planted["images"] if by_image[image["id"]]]
    errors = []
    for turn, index in enumerate(rng.permutation(len(labelled))[: round(share * len(planted["images"]))]):
        image, kind = labelled[index], kinds[(turn + seed) % len(kinds)]
        own = by_image[image["id"]]
        label = own[rng.integers(len(own))]
        boxes = [label["bbox"]]
        if kind == "missing":
            own.remove(label)
        elif kind == "wrong_class":
            label["category_id"] = int(rng.choice([other for other in classes if other != label["category_id"]]))
        elif kind == "bad_box":
            label["bbox"] = _moved(label["bbox"], image, rng)
            boxes.append(label["bbox"])
        else:
            own.append(_on_background(labels["annotations"], own, image, rng))
            boxes = [own[-1]["bbox"]]
        errors.append({"file_name": image["file_name"], "kind": kind, "boxes": boxes})
    kept = [label for image in planted["images"] for label in by_image[image["id"]]]
    planted["annotations"] = [
        label | {"id": number, "area": label["bbox"][2] * label["bbox"][3]} for number, label in enumerate(kept, 1)
    ]
    return planted, errors
