import itertools
import resource
import signal
from contextlib import contextmanager

import cv2
import numpy as np
import pytest
import torch
from torch import nn

from multiscaledet import Detector
from multiscaledet.cli import main
from multiscaledet.inference import demo
from multiscaledet.inference.views import Views
from multiscaledet.modeling.base import BaseDetector
from multiscaledet.modeling.batches import Detections, pad_stack
from multiscaledet.ops.nms import EMPTY, Suppression


class PatchFinder(BaseDetector):
    """A detector whose right answers are known: the bounds of each bright patch, with its colour as the class."""

    def __init__(self):
        backbone = nn.Module()
        backbone.pixel_mean, backbone.pixel_std, backbone.size_divisibility = [0.0] * 3, [1.0] * 3, 32
        super().__init__(backbone=backbone, num_classes=3, nms=Suppression("hard", 0.5))
        self.batches = []

    def candidates(self, images, sizes):
        self.batches.append(tuple(images.shape))
        rows = []
        for image in images:
            found = [
                [x, y, x + w, y + h, 0.6 + 0.3 * area / (area + 100), channel]
                for channel, plane in enumerate(image > 127)
                for x, y, w, h, area in cv2.connectedComponentsWithStats(plane.byte().numpy())[2][1:].tolist()
            ]
            rows.append(torch.tensor(found).view(-1, 6))
        table = pad_stack(rows, EMPTY)
        return Detections(table[..., :4], table[..., 4], table[..., 5].long())


@pytest.fixture
def patch_detector():
    def make(sizes=([128, 96],), names=("red", "green", "blue"), **settings):
        return Detector(PatchFinder(), Views(list(sizes), **settings), names, device="cpu", precision="fp32")

    return make


@pytest.fixture
def paint():
    """A black BGR image with (x1, y1, x2, y2, class) patches."""

    def make(height, width, patches=()):
        image = np.zeros((height, width, 3), np.uint8)
        for x1, y1, x2, y2, index in patches:
            image[y1:y2, x1:x2, 2 - index] = 255
        return image

    return make


@pytest.fixture
def listed():
    """Detections in the form that `paint` takes, sorted."""

    def make(found):
        boxes = found.pred_boxes.tensor.round().int().tolist()
        return sorted((*box, index) for box, index in zip(boxes, found.pred_classes.tolist(), strict=True))

    return make


@pytest.fixture
def detector(patch_detector):
    return patch_detector(names=("red", r"$\green$ 100%", "blue"))


@pytest.fixture
def detect(detector, monkeypatch, tmp_path):
    """The command's exit status, in an empty folder and with no display."""
    monkeypatch.setattr(Detector, "from_checkpoint", lambda *_: detector)
    monkeypatch.setattr(demo, "has_screen", lambda: False)
    monkeypatch.chdir(tmp_path)

    def run(*words):
        try:
            return main(["detect", "--checkpoint", "model.pth", *words])
        except SystemExit as stop:
            return stop.code

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    yield run
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def on_call(detector):
    """Do something at the start of the model's n-th pass."""

    def arrange(number, action):
        passes = itertools.count(1)

        def before_pass(*_):
            if next(passes) == number:
                action()

        detector.model.register_forward_pre_hook(before_pass)

    return arrange


@pytest.fixture
def file_size_limit():
    """Stands in for a full disk."""

    @contextmanager
    def limited(size):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited
