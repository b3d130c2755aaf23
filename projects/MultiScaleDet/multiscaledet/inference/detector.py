"""The Python interface for detection: images in, Detectron2 `Instances` out."""

import copy
import difflib
import logging
import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import cv2
import numpy as np
import torch
from detectron2.structures import Instances
from omegaconf import DictConfig
from PIL import Image

from .. import hardware
from ..data.drawing import draw_detections
from ..data.intensity import Intensity
from ..errors import InputError
from ..modeling.base import BaseDetector
from ..progress import progress_bar
from ..weights.checkpoint import Checkpoint
from ..weights.files import local_file
from ..weights.initial import PRETRAINED
from ..weights.loading import checkpoint_for
from ..weights.stored_model import detection_config
from . import loading
from .exported import ExportedModel, is_exported
from .inputs import ImageLike, as_bgr
from .pipeline import batches, read_ahead
from .views import Views

if TYPE_CHECKING:
    from .video_input import Frame, Video

logger = logging.getLogger(__name__)


Threshold = float | Mapping[str, float] | None  # one least score for all classes, or one for each class that it names


class Detector:
    """A trained model that finds objects in images and video.

        detector = Detector.from_checkpoint("output/custom/model_best.pth")
        found = detector.confident(detector("photo.jpg"))
        print([detector.class_names[index] for index in found.pred_classes])

    An image is a path, a BGR array, a Pillow image or a (3, H, W) RGB tensor, and a list of images gives a list.
    The result has `pred_boxes` in the image's own pixels, `scores` (highest first) and `pred_classes`, which index
    `class_names`. It includes weak detections; `confident` drops them.
    """

    def __init__(
        self,
        model: BaseDetector | ExportedModel,
        views: Views,
        class_names: Sequence[str],
        *,
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        self.model: Any = model
        self.views = views
        self.class_names = list(class_names)
        self.category_ids: list[int | str] = list(range(len(class_names)))  # the training data's own
        self.score_threshold = 0.5  # the score with the best F1 in validation
        self.class_thresholds: dict[str, float] = {}  # the same for each class, by name
        self.intensity = Intensity()  # how images of more than 8 bits were read in training
        self.seen_images: dict[str, Any] | None = None  # the checkpoint's memory of its training images
        self.source: Path | str | None = None  # the model's file, or the pretrained model's name
        self.device = hardware.choose_device(device)
        self.dtype = hardware.choose_dtype(precision, self.device)
        self._model_classes: list[int] | None = None  # after `only`: the model's index of each of `class_names`
        if isinstance(model, BaseDetector):
            hardware.place(model.eval(), self.device)

    @classmethod
    def from_checkpoint(
        cls,
        path: str | os.PathLike[str],
        overrides: Iterable[str] = (),
        *,
        tile: int | None = None,
        device: str = "auto",
        precision: str = "auto",
    ) -> "Detector":
        """Load a .pth checkpoint, or an exported .onnx or .xml file.

        `overrides` change the stored `model` and `test` settings. For `tile`, see `tiled`.

            detector = Detector.from_checkpoint("model_best.pth", ["test.flip=true"], device="cuda:1")
        """
        load = loading.load_exported if is_exported(path) else loading.load_checkpoint
        return cls._from_loaded(load(Path(path).expanduser(), overrides, device, precision)).tiled(tile)

    @classmethod
    def from_pretrained(
        cls,
        name: str = "coco",
        overrides: Iterable[str] = (),
        *,
        classes: Sequence[str] | None = None,
        tile: int | None = None,
        device: str = "auto",
        precision: str = "auto",
    ) -> "Detector":
        """Load a detector that needs no training. "coco" is DETR with COCO's 80 classes, downloaded on first use.

        `overrides` change the `test` settings. For `classes` and `tile`, see `only` and `tiled`.

            detector = Detector.from_pretrained("coco", classes=["person", "bicycle"])
        """
        return cls._from_loaded(loading.load_pretrained(name, overrides, device, precision)).only(classes).tiled(tile)

    @classmethod
    def from_config(cls, cfg: DictConfig, *, tile: int | None = None) -> "Detector":
        """Build the config's model, with the checkpoint that `train.init_checkpoint` names, or else untrained.

        detector = Detector.from_config(load_config("custom.py", ["train.init_checkpoint=model_best.pth"]))
        """
        if cfg.train.init_checkpoint in ("", PRETRAINED):
            return cls.with_weights(cfg, None, "").tiled(tile)
        path = local_file(cfg.train.init_checkpoint)
        return cls.with_weights(cfg, checkpoint_for(cfg, path), path).tiled(tile)

    @classmethod
    def with_weights(cls, cfg: DictConfig, checkpoint: Checkpoint | None, path: str | os.PathLike[str]) -> "Detector":
        """The config's model, with the weights and classes of the checkpoint that was read from `path`."""
        train = {"device": cfg.train.device, "precision": cfg.train.precision}
        settings = {**detection_config(cfg, checkpoint), "train": train}
        return cls._from_loaded(loading.load_described(settings, checkpoint, path))

    @classmethod
    def _from_loaded(cls, loaded: loading.Loaded) -> "Detector":
        detector = cls(loaded.model, loaded.views, loaded.class_names, device=loaded.device, precision=loaded.precision)
        vars(detector).update(loaded.attributes)
        return detector

    def tiled(self, tile: int | None) -> "Detector":
        """The same model, searching larger images in tiles of `tile` pixels. 0 turns tiles off; None changes nothing.

        found = detector.tiled(640)("aerial.jpg")
        """
        detector = copy.copy(self)
        detector.views = self.views if tile is None else replace(self.views, tile=tile)
        return detector

    def only(self, classes: Sequence[str] | None) -> "Detector":
        """The same model, limited to these classes, which become its `class_names`. None changes nothing.

        found = detector.only(["cat", "dog"])("photo.jpg")
        """
        detector = copy.copy(self)
        if classes is not None:
            names = list(dict.fromkeys([classes] if isinstance(classes, str) else classes))
            if not (indices := self._class_indices(names)):
                raise InputError("name at least one class")
            detector.class_names, detector.category_ids = names, [self.category_ids[index] for index in indices]
            detector._model_classes = [
                self._model_classes[index] if self._model_classes else index for index in indices
            ]
        return detector

    def _class_indices(self, names: Iterable[str]) -> list[int]:
        if unknown := [name for name in names if name not in self.class_names]:
            near = difflib.get_close_matches(str(unknown[0]).lower(), self.class_names, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"it has {', '.join(self.class_names[:100])}"
            raise InputError(f"the detector has no class {unknown[0]!r}; {hint}")
        return [self.class_names.index(name) for name in names]

    @overload
    def __call__(self, images: ImageLike) -> Instances: ...
    @overload
    def __call__(self, images: list[Any] | tuple[Any, ...]) -> list[Instances]: ...
    def __call__(self, images: ImageLike | list[Any] | tuple[Any, ...]) -> Instances | list[Instances]:
        if not isinstance(images, list | tuple):
            return self([images])[0]
        found: list[Instances] = []
        arrays = (as_bgr(image, self.intensity) for image in images)
        for batch in batches(arrays, lambda pixels: pixels.size // 3):
            with torch.no_grad(), hardware.using(self.device), hardware.autocast(self.device, self.dtype):
                found += map(self._renumbered, self.views.detect(self.model, batch))
        return found

    def _renumbered(self, found: Instances) -> Instances:
        if self._model_classes is None:
            return found
        matches = found.pred_classes[:, None] == found.pred_classes.new_tensor(self._model_classes)
        kept, classes = matches.nonzero(as_tuple=True)
        found = found[kept]
        found.pred_classes = classes
        return found

    def thresholds(self, threshold: Threshold = None) -> list[float]:
        """The least score for each of `class_names`: the given one, or else the one that did best in validation."""
        if threshold is not None and not isinstance(threshold, Mapping):
            return [float(threshold)] * len(self.class_names)
        self._class_indices(list(threshold or {}))
        by_name = {**self.class_thresholds, **(threshold or {})}
        return [by_name.get(name, self.score_threshold) for name in self.class_names]

    def confident(self, found: Instances, threshold: Threshold = None) -> Instances:
        """The detections that reach their class's threshold. By default that is the one that did best in validation.

        detector.confident(found, 0.8)
        detector.confident(found, {"cat": 0.3})  # the other classes keep their own
        """
        return found[found.scores >= found.scores.new_tensor(self.thresholds(threshold))[found.pred_classes]]

    def draw(self, image: ImageLike, found: Instances | None = None, threshold: Threshold = None) -> Image.Image:
        """A Pillow copy of the image with the `confident` detections on it. Without `found`, it detects first.

        detector.draw("photo.jpg", found).save("drawn.jpg")
        """
        pixels = as_bgr(image, self.intensity)
        found = self.confident(self(pixels) if found is None else found, threshold).to("cpu")
        if tuple(found.image_size) != pixels.shape[:2]:
            raise InputError(f"the detections are for an image of {found.image_size}, not {pixels.shape[:2]}")
        drawn = draw_detections(pixels, found.pred_boxes.tensor, found.pred_classes, self.class_names, found.scores)
        return Image.fromarray(cv2.cvtColor(drawn, cv2.COLOR_BGR2RGB))

    def evaluate(self, folder: str | os.PathLike[str], split: str | None = None) -> dict[str, Any]:
        """Score the detector on a labelled folder, and return the keys of results.json. Nothing is written.

        `split` is val by default, or else test. Classes are matched by name. Images that the model was trained on
        are not scored as val or test.

            print(detector.evaluate("my_folder", split="val")["AP"])
        """
        from .evaluate_folder import evaluate_folder  # loads the scoring libraries

        return evaluate_folder(self, Path(folder).expanduser(), split)

    def stream(
        self, source: str | os.PathLike[str] | int, *, progress: bool = False
    ) -> Iterator[tuple[np.ndarray, Instances]]:
        """Each upright BGR frame of a video file, or of the camera with that number, and its detections, in order.

        Frames that cannot be decoded are left out, and a warning counts them.

            for frame, found in detector.stream("video.mp4"):
                print(len(detector.confident(found)))
        """
        from .video_input import open_video

        with (
            open_video(source if isinstance(source, int) else Path(source).expanduser(), self.intensity) as video,
            progress_bar(None, "Detecting", total=video.length, disable=None if progress else True) as bar,
            closing(self.detect_frames(video)) as detected,
        ):
            for frames, found in detected:
                yield from zip((frame.pixels for frame in frames), found, strict=True)
                bar.update(len(frames))
        if video.unreadable:
            logger.warning("%s: %d frames could not be read, and were left out.", source, video.unreadable)

    def detect_frames(self, video: "Video") -> Generator[tuple[list["Frame"], list[Instances]], None, None]:
        """Batches of frames with their detections. A file is read ahead; a camera is not, as that would add delay."""
        if video.is_live:
            yield from (([frame], self([frame.pixels])) for frame in video)
            return
        lists = batches(video, lambda frame: frame.pixels.size // 3, self.views.batch_size(self.model))
        with closing(read_ahead(lists)) as ready:
            for frames in ready:
                yield frames, self([frame.pixels for frame in frames])
