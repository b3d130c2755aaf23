"""Detections as a data set: copies of the images with labels, for a person to correct and then train on."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from detectron2.structures import Instances

from ..data.formats import WRITERS, ImageLabels
from ..errors import InputError
from ..files import make_folder, replacing
from ..ops.nms import soft_nms

_SAME_OBJECT = 0.7  # the IoU above which two boxes are taken for one object, whatever their classes


def one_class_a_box(found: Instances) -> Instances:
    """A model may give one object a box for each class that it could be. Keep the one with the highest score."""
    if len(found) < 2:
        return found
    kept, _ = soft_nms(found.pred_boxes.tensor, found.scores, None, _SAME_OBJECT, "hard", min_score=0)
    return found[kept]


class LabelledFolder:
    """A new data set in one of the formats of `WRITERS`. `finish` adds its class and image lists."""

    def __init__(self, folder: Path, label_format: str, class_names: Sequence[str]) -> None:
        if folder.is_dir() and any(folder.iterdir()):
            raise InputError(f"{folder}: not empty, and may hold corrected labels; give --output a new folder")
        make_folder(folder)
        self.folder, self._writer = folder, WRITERS[label_format](class_names)

    def add(self, source: Path, name: Path, found: Instances) -> None:
        """`name` is the copy's path within the data set's folder of images."""
        copy = self.folder / self._writer.image_folder / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        with replacing(copy, sync=False) as partial:
            shutil.copyfile(source, partial)
        found, (height, width) = one_class_a_box(found), found.image_size
        labels = ImageLabels(
            name.as_posix(), width, height, found.pred_boxes.tensor.numpy(), found.pred_classes.numpy()
        )
        try:
            self._save(self._writer.add(labels))
        except (InputError, OSError):
            copy.unlink()  # without its labels, it would be trained on as an image with no objects
            self._writer.file_names.pop()
            raise

    def finish(self) -> None:
        self._save(self._writer.finish())

    def _save(self, texts: Mapping[str, str]) -> None:
        for name, text in texts.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.folder / name, sync=False) as partial:
                partial.write_text(text, encoding="utf-8", errors="replace")  # a file's name need not be valid Unicode
