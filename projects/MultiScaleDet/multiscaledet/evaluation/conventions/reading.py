"""Turns a detections file into rows on one split, in the convention that the labels show it to have."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...data.records import Dataset
from ...errors import InputError
from ..detection_files import DetectionFile
from ..tables import Detections, Objects
from .boxes import COCO_LAYOUT, DEVKIT_LAYOUT, OTHER_READINGS, BoxReading, resizings
from .classes import class_indices
from .evidence import Fit, Sample, nearest_pairs
from .images import ELSEWHERE, ImageLookup, Placement

logger = logging.getLogger(__name__)

_BOX_SAMPLE, _CLASS_SAMPLE = 300, 5000  # the best-scored detections, which a detector gets right most often
_MOST_INVERTED_SHARE = 0.1
_LEAST_TOP_PERCENT = 20  # scores that stay below this are more likely margins or logits
_LEAST_USUAL_SHARE = 0.05  # of the detections that lie on an object; fewer get a warning
_FEW = 5  # so few detections may all miss by chance


class _Reading(NamedTuple):
    placement: Placement
    boxes: BoxReading
    fit: Fit


def interpret(found: DetectionFile, dataset: Dataset, split: str | None, as_written: bool) -> tuple[str, np.ndarray]:
    """The split, and (N, 7) rows on it: position of the image, class, score, x1, y1, x2, y2."""
    lookup = ImageLookup(dataset, found.image_keys, found.path)
    boxes = BoxReading(DEVKIT_LAYOUT if found.is_devkit else COCO_LAYOUT)
    if as_written or not len(found.rows):
        placement = lookup.as_stated(split)
    else:
        placement, boxes, _ = _Search(found, dataset).best_reading(lookup, split, boxes)

    records, positions = dataset.splits[placement.split], placement.positions[found.rows[:, 0].astype(int)]
    rows, positions = found.rows[positions != ELSEWHERE], positions[positions != ELSEWHERE]
    rows[:, 0] = positions
    rows[:, 3:] = boxes.corners(rows[:, 3:], np.column_stack([records.widths, records.heights])[positions])
    _repair_inverted(found, rows[:, 3:])
    sightings = np.empty((0, 2), np.int64)
    if not as_written:
        rows[:, 2] /= _score_unit(found, rows[:, 2])
        objects, best = Objects.from_records(records), Detections.from_rows(rows).where(slice(_CLASS_SAMPLE))
        pairs = nearest_pairs(objects, best)
        sightings = np.column_stack([best.classes[pairs.detections], objects.classes[pairs.objects]])
        if len(rows) >= _FEW and len(sightings) < _LEAST_USUAL_SHARE * min(len(best.scores), len(objects.boxes)):
            logger.warning("%s: hardly any detection lies on an object. Are the boxes %s?", found.path, boxes)
    rows[:, 1] = class_indices(found, dataset, placement.split, sightings)[rows[:, 1].astype(int)]
    return placement.split, rows


class _Search:
    """Tries the ways to number images and to write boxes on the best-scored detections."""

    def __init__(self, found: DetectionFile, dataset: Dataset) -> None:
        self.found, self.dataset = found, dataset
        self.sample = found.rows[np.argsort(-found.rows[:, 2], kind="stable")[:_BOX_SAMPLE]]

    def best_reading(self, lookup: ImageLookup, split: str | None, stated_boxes: BoxReading) -> _Reading:
        ways = list(dict.fromkeys([stated_boxes, *OTHER_READINGS]))
        splits = [split] if split else lookup.splits
        try:
            placement = lookup.as_stated(split)
        except InputError:
            nothing = Fit(np.zeros(len(self.sample)), False)
            others = [other for name in splits for other in lookup.other_placements(name)]
            chosen = self._best(others, ways) if others else None
            if not (chosen and chosen.fit.is_convincing and chosen.fit.beats(nothing)):
                raise
        else:
            if (placement.positions == ELSEWHERE).any():
                rows = self.found.rows[placement.positions[self.found.rows[:, 0].astype(int)] != ELSEWHERE]
                self.sample = rows[np.argsort(-rows[:, 2], kind="stable")[:_BOX_SAMPLE]]
            stated = self._best([placement], [stated_boxes])
            splits = [placement.split] if stated.fit.is_convincing else splits
            others = [other for name in splits for other in lookup.other_placements(name)]
            chosen = self._choose(stated, self._best([placement, *others], ways))
        self._refuse_resized(chosen, ways)

        if numbering := chosen.placement.numbering:
            message = "%s: image_id is read as %s, which fits the labels of %s"
            logger.warning(message, self.found.path, numbering, chosen.placement.split)
        if chosen.boxes != stated_boxes:
            logger.warning("%s: boxes are read as %s, which fits the labels", self.found.path, chosen.boxes)
        elif self._is_in_fractions():
            raise InputError(
                f"{self.found.path}: the boxes seem to be fractions of the image, but too few fit the labels to tell "
                f"in which order. Write them as {stated_boxes}"
            )
        return chosen

    def _placed(self, placement: Placement) -> Sample:
        return Sample(self.dataset.splits[placement.split], placement.positions[self.sample[:, 0].astype(int)])

    def _best(self, placements: Sequence[Placement], ways: Sequence[BoxReading]) -> _Reading:
        """Of readings that fit equally well, the first."""
        readings = []
        for placement in placements:
            sample = self._placed(placement)
            for way in ways:
                readings.append(
                    _Reading(placement, way, sample.fit(way.corners(self.sample[:, 3:], sample.image_sizes)))
                )
        return max(readings, key=lambda reading: reading.fit.ious.sum())

    def _choose(self, stated: _Reading, best: _Reading) -> _Reading:
        if self._is_in_fractions() and best.fit.is_convincing:
            return best  # the stated reading cannot be true, so little evidence is needed
        if not best.fit.beats(stated.fit):
            return stated
        if best.fit.is_convincing:
            return best
        numbering = f" and image_id as {best.placement.numbering}" if best.placement.numbering else ""
        message = "%s: scored as written, but more detections would fit with boxes as %s%s"
        logger.warning(message, self.found.path, best.boxes, numbering)
        return stated

    def _is_in_fractions(self) -> bool:
        numbers = self.found.rows[:, 3:]
        return bool(np.abs(numbers).max() <= 1.5 and (numbers % 1).any())

    def _refuse_resized(self, chosen: _Reading, ways: list[BoxReading]) -> None:
        """A resizing is only estimated, and a slightly wrong one would cost AP, so it is never undone."""
        sample, best, description = self._placed(chosen.placement), chosen.fit, ""
        for way in [chosen.boxes] if chosen.fit.is_convincing else [way for way in ways if not way.is_fractions]:
            corners = way.corners(self.sample[:, 3:], sample.image_sizes)
            # Among so many resizings, one will loosely fit boxes that are merely off to one side.
            offsets = sample.fit(corners).bias * np.tile(corners[:, 2:] - corners[:, :2], 2)
            shifted_back = sample.fit(corners - offsets).ious.sum()
            for resizing, undo in resizings(sample.likely_scale(corners)):
                fit = sample.fit(undo(corners, sample.image_sizes))
                if fit.is_convincing and fit.ious.sum() > max(best.ious.sum(), shifted_back):
                    best, description = fit, resizing
        if best.beats(chosen.fit):
            raise InputError(
                f"{self.found.path}: the boxes seem to be on resized images, about as if {description}. "
                "Give them in the pixels of the original images, or score the file as it is with --as-written"
            )


def _repair_inverted(found: DetectionFile, corners: np.ndarray) -> None:
    """Clipping a box that lies outside its image turns it inside out. A few are normal; many mean another format."""
    top_left, bottom_right = corners[:, :2], corners[:, 2:]
    if inverted := np.count_nonzero((bottom_right < top_left).any(axis=1)):
        problem = f"{found.path}: {inverted:,} of {len(corners):,} boxes have a negative width or height"
        if inverted > _MOST_INVERTED_SHARE * len(corners):
            raise InputError(f"{problem}. Devkit files give xmin ymin xmax ymax, and JSON [x, y, width, height]")
        logger.warning("%s, and count as false alarms", problem)
        np.maximum(bottom_right, top_left, out=bottom_right)


def _score_unit(found: DetectionFile, scores: np.ndarray) -> int:
    """100 for percentages. AP depends only on the order of the scores, but F1 is taken at a score of 0.5."""
    low, high = scores.min(initial=0), scores.max(initial=0)
    if low >= 0 and _LEAST_TOP_PERCENT <= high <= 100:
        logger.warning("%s: scores reach %g, and are read as percentages", found.path, high)
        return 100
    if low < 0 or high > 1.001:
        message = "%s: scores are not all from 0 to 1, so precision, recall and F1 at 0.5 mean little; see best F1"
        logger.warning(message, found.path)
    return 1
