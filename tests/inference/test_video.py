import json
import shutil
import signal
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from multiscaledet.inference import demo

PATCH = (32, 16, 80, 64, 1)


def encode(name, frames, times=None, codec="libx264", pixels="yuv420p", rate=12, options=None, prepare=None):
    """`times` are in milliseconds."""
    with av.open(str(Path(name).absolute()), "w", container_options=options or {}) as file:
        stream = file.add_stream(codec, rate)
        context = stream.codec_context
        context.height, context.width = frames[0].shape[:2]
        context.pix_fmt, context.time_base = pixels, Fraction(1, 1000 if times else rate)
        if prepare:
            prepare(stream)
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(image, "bgr24" if image.ndim == 3 else "gray16le")
            frame.pts, frame.time_base = times[index] if times else index, context.time_base
            file.mux(stream.encode(frame))
        file.mux(stream.encode())


def decode(name):
    with av.open(str(Path(name).absolute())) as file:
        return [(round(frame.time * 1000), frame.to_ndarray(format="bgr24")) for frame in file.decode(video=0)]


def entries(folder="out"):
    return json.loads(Path(folder, "detections.json").read_text())


def blank_packet(name, index):
    with av.open(name) as file:
        start, size = [(packet.pos, packet.size) for packet in file.demux(video=0)][index]
    content = bytearray(Path(name).read_bytes())
    content[start : start + size] = bytes(size)
    Path(name).write_bytes(content)


@pytest.fixture
def moving(paint):
    """Frames in which a patch's left edge is twice the frame's number."""
    return lambda count: [paint(96, 128, [(2 * index, 16, 2 * index + 40, 64, 1)]) for index in range(count)]


@pytest.mark.parametrize("output", ["out", "out/x.avi", "out/x.mkv", "out/x.MOV"])
def test_a_video_becomes_h264_with_its_rate_and_colours(detect, paint, output):
    frames = [paint(96, 128, patches) | np.uint8([30, 0, 90]) for patches in ([PATCH], [], [PATCH])]
    encode("12:30 é.avi", frames, codec="ffv1", pixels="bgr0")
    assert detect("--video-input", "12:30 é.avi", "--output", output) == 0
    assert [(entry["image_id"], round(entry["time"], 2)) for entry in entries()] == [(0, 0), (2, 0.17)]
    written = "out/12:30 é.mp4" if output == "out" else output
    with av.open(written) as file:
        context = file.streams.video[0].codec_context
        assert (context.name, context.pix_fmt, round(file.duration / 1000)) == ("h264", "yuv420p", 250)
    (_, first), (_, empty), _ = decode(written)
    assert np.abs(empty.astype(int) - frames[1]).max() < 6 < np.abs(first.astype(int) - frames[0])[10].mean()
    assert cv2.VideoCapture(written).get(cv2.CAP_PROP_FRAME_COUNT) == 3


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_variable_frame_rate_is_kept(detect, moving, name):
    times = [0, 30, 45, 500, 510, 2000, 2040]
    encode(name, moving(7), times)
    assert detect("--video-input", name, "--output", "out") == 0
    assert [time for time, _ in decode("out/a.mp4")] == [round(entry["time"] * 1000) for entry in entries()] == times


@pytest.mark.parametrize("name", ["raw.h264", "b_frames.avi", "joined.ts"])
def test_a_source_with_no_times_or_times_that_go_back_plays_evenly(detect, moving, name):
    encode(name, moving(10))
    if name == "joined.ts":
        encode(name, moving(5))
        Path(name).write_bytes(Path(name).read_bytes() * 2)
    assert detect("--video-input", name, "--output", "out/a.mp4") == 0
    assert np.diff([time for time, _ in decode("out/a.mp4")]) == pytest.approx([1000 / 12] * 9, abs=1)


@pytest.mark.parametrize("degrees, mirrored", [(90, False), (180, False), (270, False), (0, True), (90, True)])
def test_a_turned_video_is_read_and_written_upright(detect, detector, paint, degrees, mirrored):
    image = paint(96, 128, [PATCH])
    encode("a.mp4", [image], prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored))
    upright = np.rot90(image, degrees // 90)[:, :: -1 if mirrored else 1]
    ((frame, _),) = detector.stream("a.mp4")
    assert np.abs(frame.astype(int) - upright).mean() < 3
    assert detect("--video-input", "a.mp4", "--output", "out") == 0
    assert decode("out/a.mp4")[0][1].shape == upright.shape


def test_odd_sizes_and_wide_pixels(detect, paint):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    encode("a.mp4", [paint(95, 127, [PATCH])] * 2, pixels="yuv444p", prepare=widen)
    assert detect("--video-input", "a.mp4", "--output", "out") == 0
    with av.open("out/a.mp4") as file:
        assert float(file.streams.video[0].sample_aspect_ratio) == 4 / 3
    assert decode("out/a.mp4")[0][1].shape == (96, 128, 3)
    assert entries()[0]["bbox"] == pytest.approx([32, 16, 48, 48], abs=1)


def test_a_16_bit_video_keeps_its_contrast(detector, tmp_path):
    image = np.full((96, 128), 7000, np.uint16)
    image[16:64, 32:80] = 7100
    encode(tmp_path / "thermal.mkv", [image], codec="ffv1", pixels="gray16le")
    ((_, found),) = detector.stream(tmp_path / "thermal.mkv")
    assert found.pred_boxes.tensor[0].tolist() == [32, 16, 80, 64]


@pytest.mark.parametrize("name, codec, pixels", [("a.avi", "mjpeg", "yuvj420p"), ("a.mp4", "libx264", "yuv420p")])
def test_a_damaged_frame_is_counted_and_the_others_keep_their_numbers(detect, moving, capsys, name, codec, pixels):
    encode(name, moving(30), codec=codec, pixels=pixels)
    blank_packet(name, 12)
    assert detect("--video-input", name, "--output", "out") == 2
    assert "1 of 30 frames could not be read" in capsys.readouterr().err and len(decode("out/a.mp4")) == 29
    assert all(round(entry["time"] * 12) == entry["image_id"] for entry in entries())
    assert entries()[-1]["image_id"] == 29


@pytest.mark.parametrize("name", ["a.avi", "a.mov", "a.mkv"])
def test_a_file_that_was_cut_short_is_not_taken_for_whole(detect, moving, capsys, name):
    encode(
        name, moving(40), codec="mjpeg", pixels="yuvj420p", options={"movflags": "faststart"} if "mov" in name else {}
    )
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size // 2])
    assert detect("--video-input", name, "--output", "out") == 2
    assert f"{40 - len(decode('out/a.mp4'))} of 40 frames could not be read" in capsys.readouterr().err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_keeps_what_was_done(detect, moving, on_call, number, request):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, before))
    encode("a.mp4", moving(40))
    on_call(3, lambda: signal.raise_signal(number))
    assert detect("--video-input", "a.mp4", "--output", "out") == 128 + number
    assert len(decode("out/a.mp4")) == len(entries()) == 32


def test_the_files_can_be_read_while_they_grow(detect, moving, on_call):
    """So they also outlive a process that is killed."""
    encode("a.mp4", moving(40) * 5)
    on_call(12, lambda: shutil.copytree("out", "copy"))
    assert detect("--video-input", "a.mp4", "--output", "out") == 0
    assert 100 < len(decode("copy/a.mp4")) < 200 and 100 < len(entries("copy")) < 200


@pytest.mark.parametrize("output", ["a.mp4", "a.mkv", "a.avi"])
def test_a_full_disk_is_named(detect, file_size_limit, capsys, output):
    encode("in.mp4", list(np.random.default_rng(0).integers(0, 100, (20, 96, 128, 3), np.uint8)))
    with file_size_limit(20_000):
        assert detect("--video-input", "in.mp4", "--output", output) == 2
    assert f"{output}: could not be written" in capsys.readouterr().err


def test_a_second_video_keeps_the_first_ones_detections_and_no_source_is_replaced(detect, moving):
    encode("a.mp4", moving(5))
    encode("b.mp4", moving(3))
    for name in ("a", "b", "b"):
        assert detect("--video-input", f"{name}.mp4", "--output", "out") == 0
    assert [len(json.loads(path.read_text())) for path in sorted(Path("out").glob("*.json"))] == [5, 3]
    assert (
        detect("--video-input", "a.mp4", "--output", ".") == detect("--video-input", "a.mp4", "--output", "b.mp4") == 2
    )
    assert [len(decode(name)) for name in ("a.mp4", "b.mp4")] == [5, 3]


def test_stream_gives_each_frame_with_its_detections_and_may_be_left_early(detector, moving, tmp_path):
    encode(tmp_path / "a.mp4", moving(40))
    lefts = [found.pred_boxes.tensor[0, 0].item() for _, found in detector.stream(str(tmp_path / "a.mp4"))]
    assert lefts == pytest.approx(range(0, 80, 2), abs=1)
    frame, found = next(detector.stream(tmp_path / "a.mp4"))
    assert frame.shape == (96, 128, 3) and (found.scores == detector(frame).scores).all()


class Camera:
    """Gives its frames, and then the user presses Ctrl-C."""

    def __init__(self, frames):
        self.frames, self.released = frames, False

    def read(self):
        if not self.frames:
            raise KeyboardInterrupt
        frame = self.frames.pop()
        return frame is not None, frame

    def release(self):
        self.released = True


@pytest.mark.parametrize("screen, frames", [(False, 3), (True, 2)])
def test_a_webcam_is_recorded_until_ctrl_c_or_esc(detect, moving, monkeypatch, screen, frames):
    camera, keys = Camera(moving(3)), iter([-1, 27])
    monkeypatch.setattr(cv2, "VideoCapture", lambda _: camera)
    monkeypatch.setattr(cv2, "imshow", lambda *_: None)
    monkeypatch.setattr(cv2, "waitKey", lambda _: next(keys))
    monkeypatch.setattr(demo, "has_screen", lambda: screen)
    assert detect("--webcam") == 0
    assert camera.released and len(entries("output/detect")) == len(decode("output/detect/webcam.mp4")) == frames


def test_no_webcam(detect, monkeypatch, capsys):
    monkeypatch.setattr(cv2, "VideoCapture", lambda _: Camera([None]))
    assert detect("--webcam") == 2
    assert "no webcam" in capsys.readouterr().err
