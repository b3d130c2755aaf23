"""Writing frames as H.264 video that a browser plays."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import TracebackType

import av
import cv2
import numpy as np

from ..errors import InputError
from .video_input import Frame, Video

SUFFIXES = (".mp4", ".mkv", ".mov", ".avi")
_ENCODER = {"preset": "ultrafast", "crf": "23"}  # a slower preset would cost more time than a small model does
# An MP4 file is written in fragments of a second, so it plays even if it is never closed.
_MP4 = {"movflags": "hybrid_fragmented", "frag_duration": "1000000", "flush_packets": "1"}
_BT601, _LIMITED_RANGE = 6, 1  # FFmpeg's numbers for what OpenCV's conversion gives


class VideoWriter:
    """Writes frames at their own times. The video has the size of `first`, made even as H.264 needs."""

    def __init__(self, path: Path, source: Video, first: Frame) -> None:
        self.path, self._shape, self._last = path, first.pixels.shape[:2], -1
        self.count = 0  # of the frames written
        self._durations: dict[int, int] = {}  # of the frames in the encoder, by their time
        suffix = path.suffix.lower()
        self._time_base = 1 / source.rate if suffix == ".avi" else source.time_base  # AVI has a constant rate
        with self._naming_errors():
            options = _MP4 if suffix in (".mp4", ".mov") else {}
            self._container = av.open(str(path.absolute()), "w", container_options=options)
            self._stream = self._container.add_stream("libx264", source.rate, _ENCODER)
            self._stream.time_base = self._time_base
            codec = self._stream.codec_context
            codec.height, codec.width = (side + side % 2 for side in self._shape)
            codec.pix_fmt, codec.colorspace, codec.color_range = "yuv420p", _BT601, _LIMITED_RANGE
            codec.time_base, codec.sample_aspect_ratio, codec.thread_type = self._time_base, source.pixel_aspect, "AUTO"

    def write(self, frame: Frame) -> None:
        picture = av.VideoFrame.from_numpy_buffer(self._to_yuv(frame.pixels), "yuv420p")
        self._last = max(round(frame.time / self._time_base), self._last + 1)
        picture.pts, picture.time_base = self._last, self._time_base
        self._durations[self._last] = max(round(frame.duration / self._time_base), 1)
        with self._naming_errors():
            self._encode(picture)
        self.count += 1

    def _encode(self, picture: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(picture):
            packet.duration = self._durations.pop(packet.pts or 0)
            self._container.mux(packet)

    def _to_yuv(self, pixels: np.ndarray) -> np.ndarray:
        height, width = self._shape
        if pixels.shape[:2] != self._shape:  # a recorded call or stream may change its size
            pixels = cv2.resize(pixels, (width, height))
        if height % 2 or width % 2:
            pixels = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2YUV_I420)

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        first_error_wins = suppress(InputError) if isinstance(error, InputError) else nullcontext()
        with first_error_wins, self._naming_errors(), self._container:
            self._encode(None)

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            raise InputError(f"{self.path}: could not be written: {error.strerror}; it is incomplete") from error
