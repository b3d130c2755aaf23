"""`Detector.evaluate`: scoring a detector on a labelled folder, whose classes need not be the model's."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detectron2.structures import Instances

from ..data.dataset import load_dataset
from ..data.format_1_split import format_1_seen
from ..data.memory import SeenImages
from ..data.records import Dataset
from ..data.splits import scoring_splits
from ..errors import InputError
from .evaluate import score_split

if TYPE_CHECKING:
    from .detector import Detector

logger = logging.getLogger(__name__)


def evaluate_folder(detector: "Detector", folder: Path, split: str | None) -> dict[str, Any]:
    dataset = load_dataset(folder).with_intensity(detector.intensity)
    shared = [name for name in dataset.class_names if name in detector.class_names]
    if not shared:
        raise InputError(
            f"{folder}: the detector has none of its classes, such as {dataset.class_names[0]!r}; "
            f"it knows {', '.join(detector.class_names[:100])}"
        )
    if unknown := [name for name in dataset.class_names if name not in shared]:
        logger.warning("The detector has no class %s, so those objects count as missed.", ", ".join(unknown))
    dataset = scoring_splits(dataset, None, seen_images(detector, dataset))
    split = split or next((name for name in ("val", "test") if name in dataset.splits), "val")
    if split not in dataset.splits:
        raise InputError(f"{folder}: has no {split!r} split, only {', '.join(dataset.splits)}")
    limited, indices = detector.only(shared), [dataset.class_names.index(name) for name in shared]

    def detect(images: list[Any]) -> list[Instances]:
        results = limited(images)
        for found in results:
            found.pred_classes = found.pred_classes.new_tensor(indices)[found.pred_classes]
        return results

    return score_split(detect, dataset, split).results


def seen_images(detector: "Detector", dataset: Dataset) -> SeenImages | None:
    """What the model was trained on. A format 1 checkpoint does not say, so that is worked out from its run."""
    if detector.seen_images is not None:
        return SeenImages.from_state(detector.seen_images)
    if isinstance(detector.source, Path) and detector.intensity.format_1:
        return format_1_seen(dataset, None, detector.source, same_run=True)
    return None
