"""COCO's AP, overall and by object size, computed by hotcoco."""

from collections.abc import Sequence

import numpy as np
from hotcoco import COCO, COCOeval

from .tables import Detections, Objects, to_xywh

SIZE_EDGES = (0, 32**2, 96**2, 1e10)  # small, medium and large, in square pixels
OFFICIAL_MAX_DETECTIONS = 100


def coco_ap(
    objects: Objects, detections: Detections, image_ids: Sequence[int | str], class_count: int, *, capped: bool
) -> np.ndarray:
    """(classes, 4, 10) AP for all, small, medium and large objects at IoU 0.5 to 0.95; NaN where there are none."""
    # pycocotools ranks equal scores by image id, so the images are numbered in that order.
    by_id = sorted(range(len(image_ids)), key=lambda image: (isinstance(image_ids[image], str), image_ids[image]))
    numbers = np.argsort(by_id) + 1
    labels = COCO.from_arrays(
        [{"id": number + 1, "width": 1, "height": 1} for number in range(len(image_ids))],
        [{"id": index + 1, "name": str(index)} for index in range(class_count)],
        numbers[objects.images],
        objects.classes + 1,
        to_xywh(objects.boxes),
        area=np.where(objects.ignored, 2 * SIZE_EDGES[-1], objects.areas),  # COCO ignores what fits no size range
        iscrowd=objects.crowd,
    )
    rows = [numbers[detections.images], to_xywh(detections.boxes), detections.scores, detections.classes + 1]
    evaluation = COCOeval(labels, labels.load_res(np.column_stack(rows)), "bbox")
    most_on_an_image = int(np.bincount(detections.images, minlength=1).max())
    evaluation.params.max_dets = [OFFICIAL_MAX_DETECTIONS if capped else max(most_on_an_image, 1)]
    evaluation.evaluate()
    evaluation.accumulate()
    assert evaluation.eval is not None
    precision = np.asarray(evaluation.eval["precision"])[..., 0]  # (IoU, recall, class, size); -1 with no objects
    ap = precision.mean(axis=1).transpose(1, 2, 0)
    return np.where(ap < 0, np.nan, ap)
