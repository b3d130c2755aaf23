"""The frames of a video file or a camera, upright and with their times."""

import heapq
import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from ..data.images import MAX_PIXELS, to_bgr
from ..data.intensity import Intensity
from ..errors import InputError

_DEFAULT_RATE = Fraction(25)  # frames a second, for a source that states none
_MOST_FAILED_READS = 100  # in a row, before the rest of a file is given up


class Frame(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) BGR
    number: int  # from 0; unreadable frames are counted too
    time: Fraction  # seconds since the first frame
    duration: Fraction


class Video:
    """A source of frames. Iterate over it once."""

    is_live = False
    rate = _DEFAULT_RATE
    time_base = Fraction(1, 1000)  # every frame's time is a multiple of it
    pixel_aspect = Fraction(1)  # a pixel's width over its height
    length: int | None = None  # in frames, if the source states it
    unreadable = 0  # frames, so far

    def __iter__(self) -> Iterator[Frame]:
        raise NotImplementedError


class Camera(Video):
    """A frame's time is when it was read, so a recording plays at true speed however slow the model is."""

    is_live = True

    def __init__(self, capture: cv2.VideoCapture) -> None:
        self._capture = capture

    def __iter__(self) -> Iterator[Frame]:
        started = None
        for number in itertools.count():
            received, pixels = self._capture.read()
            if not received:
                raise InputError("the webcam stopped answering" if number else "no webcam answers")
            now = Fraction(time.monotonic_ns() // 1_000_000, 1000)
            started = now if started is None else started
            yield Frame(pixels, number, now - started, 1 / self.rate)


class VideoFile(Video):
    """Goes on past a frame that cannot be decoded, and counts it."""

    def __init__(self, path: Path, container: InputContainer, intensity: Intensity) -> None:
        self._path, self._container, self._intensity = path, container, intensity
        self._converter = VideoReformatter()
        stream = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise InputError(f"{path}: not a video, or one in a codec that cannot be decoded")
        self._stream = next(video for video in container.streams.video if video.index == stream.index)
        if self._stream.codec_context.width * self._stream.codec_context.height > MAX_PIXELS:
            raise InputError(f"{path}: its frames are larger than the limit of {MAX_PIXELS:,} pixels")
        rates = [rate for rate in map(_fraction, (self._stream.guessed_rate, self._stream.average_rate)) if rate]
        # At a variable rate, FFmpeg's guess may be the clock's rate, such as 90,000.
        self.rate = next((rate for rate in rates if rate <= 240), min(rates, default=_DEFAULT_RATE))
        self.time_base = _fraction(self._stream.time_base) or 1 / self.rate
        self.pixel_aspect = _fraction(self._stream.sample_aspect_ratio) or Fraction(1)
        self.length = self._stream.frames or None

    def __iter__(self) -> Iterator[Frame]:
        turn, shift, last = None, None, None
        for number, frame in self._decode():
            if turn is None:
                turn = _turn(frame)
                self.pixel_aspect **= -1 if turn.transposed else 1
            expected = last.time + last.duration * (number - last.number) if last else Fraction(0)
            stamp = frame.dts if self._container.format.name == "avi" else frame.pts  # AVI stores no display times
            when = expected  # a raw stream has no times at all
            if stamp is not None:
                # Times go far back where two recordings were joined.
                if shift is None or (last and stamp * self.time_base + shift < last.time - 3 * last.duration):
                    shift = expected - stamp * self.time_base
                when = max(stamp * self.time_base + shift, last.time if last else when)
            last = Frame(
                turn.apply(self._to_bgr(frame)), number, when, frame.duration * self.time_base or 1 / self.rate
            )
            yield last
        if last is None:
            raise InputError(f"{self._path}: not a video, or a damaged one: no frame could be read")

    def _to_bgr(self, frame: av.VideoFrame) -> np.ndarray:
        if frame.format.name.startswith("gray1"):  # 10 to 16 bits, as from a thermal camera
            return to_bgr(frame.to_ndarray(), self._intensity)
        # The caller may draw on the result, so it must not be the decoder's own frame, which later ones build on.
        return self._converter.reformat(frame, format="bgr24", threads=1).to_ndarray(
            copy=frame.format.name == "bgr24" or None
        )

    def _decode(self) -> Iterator[tuple[int, av.VideoFrame]]:
        """Each frame with its number. Frames are stored out of order, so the lost ones are placed by their times."""
        number, lost = 0, list[float]()
        for packet in itertools.chain(self._packets(), [None]):  # None asks for the frames that the decoder holds back
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                if packet is not None:
                    self.unreadable += 1
                    heapq.heappush(lost, -np.inf if packet.pts is None else packet.pts)
                continue
            for frame in frames:
                while lost and (frame.pts is None or lost[0] < frame.pts):
                    heapq.heappop(lost)
                    number += 1
                yield number, frame
                number += 1

    def _packets(self) -> Iterator[av.Packet]:
        count, failures, video_end, file_end = 0, 0, 0.0, 0.0
        while failures < _MOST_FAILED_READS:
            try:
                for packet in self._container.demux():
                    if not packet.size:
                        continue
                    failures = 0
                    stamp = packet.dts if packet.pts is None else packet.pts
                    end = ((stamp or 0) + (packet.duration or 0)) * float(_fraction(packet.time_base))
                    file_end = max(file_end, end)
                    if packet.stream_index == self._stream.index:
                        count, video_end = count + 1, max(video_end, end)
                        yield packet
                break
            except av.FFmpegError:
                failures += 1
        self.unreadable += max(self._missing_at_end(count, video_end, file_end), failures > 0)

    def _missing_at_end(self, count: int, video_end: float, file_end: float) -> int:
        """How many frames a file that was cut short lacks, by its header. The ends are in seconds."""
        stream, kind = self._stream, self._container.format.name
        if stream.frames:
            # Neither the count nor the time is enough alone: a trimmed or variable-rate file skips frames on purpose.
            stated_end = stream.frames if kind == "avi" else (stream.start_time or 0) + (stream.duration or 0)
            return min(stream.frames - count, int((stated_end * self.time_base - video_end) * self.rate + 0.01))
        seconds = (self._container.duration or 0) / 1e6 - file_end
        return round(seconds * self.rate) if "matroska" in kind and seconds > 0.5 else 0


@contextmanager
def open_video(source: Path | int, intensity: Intensity) -> Iterator[Video]:
    """`source` is a file or a camera's number."""
    if isinstance(source, int):
        capture = cv2.VideoCapture(source)
        try:
            yield Camera(capture)
        finally:
            capture.release()
        return
    if not source.is_file():
        raise InputError(f"{source}: no such video file")
    try:
        container = av.open(str(source.absolute()))  # FFmpeg would take the "12:" of "12:30.mp4" for a protocol
    except av.FFmpegError as error:
        raise InputError(f"{source}: not a video, or a damaged one ({error.strerror})") from error
    with container:
        yield VideoFile(source, container, intensity)


class _Turn(NamedTuple):
    """What a player does to show a frame upright."""

    transposed: bool = False
    mirrored: bool = False
    upside_down: bool = False

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        if self.transposed:
            pixels = cv2.transpose(pixels)
        if self.mirrored or self.upside_down:
            pixels = cv2.flip(pixels, self.mirrored - 2 * (self.mirrored and self.upside_down))  # 1, 0, or -1 for both
        return np.ascontiguousarray(pixels)


def _turn(frame: av.VideoFrame) -> _Turn:
    """The display matrix takes the pixel at x, y to a x + c y, b x + d y."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return _Turn()
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return _Turn(True, c < 0, b < 0) if abs(b) > abs(a) else _Turn(False, a < 0, d < 0)


def _fraction(value: object) -> Fraction:
    """PyAV's ratio, or 0 where it states none."""
    denominator = getattr(value, "denominator", 0)
    return Fraction(getattr(value, "numerator", 0), denominator) if denominator else Fraction(0)
