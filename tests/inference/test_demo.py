import json
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from multiscaledet import Detector
from multiscaledet.cli import main
from multiscaledet.inference import demo
from multiscaledet.inference.drawing import draw

PATCH = (32, 16, 80, 64, 1)


@pytest.fixture
def detect(patch_detector, monkeypatch, tmp_path):
    """The command, in an empty folder and with no display."""
    detector = patch_detector(names=("red", r"$\green$ 100%", "blue"))
    monkeypatch.setattr(Detector, "from_checkpoint", lambda *_: detector)
    monkeypatch.setattr(demo, "has_screen", lambda: False)
    monkeypatch.chdir(tmp_path)
    return lambda *words: main(["detect", "--checkpoint", "model.pth", *words])


@pytest.fixture
def save(paint):
    def write(*names, shape=(96, 128), patch=PATCH):
        for name in names:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(paint(*shape, [patch])[..., ::-1]).save(name)

    return write


def entries(folder="output/detect"):
    return json.loads((Path(folder) / "detections.json").read_text())


def drawings(folder="output/detect"):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*.*") if path.suffix != ".json")


def test_an_image_gives_a_drawing_and_coco_results(detect, save, tmp_path):
    save("a.png")
    assert detect("--input", "a.png") == 0
    (entry,) = entries()
    assert entry.pop("score") == pytest.approx(0.8875, abs=1e-3)
    assert entry == {
        "image_id": "a",
        "file_name": str(tmp_path / "a.png"),
        "category_id": 1,
        "category_name": r"$\green$ 100%",
        "bbox": [32, 16, 48, 48],
    }
    drawn, original = cv2.imread("output/detect/a.png"), cv2.imread("a.png")
    assert drawn.shape == original.shape and (drawn != original).any() and not drawn[85:].any()


def test_marks_have_their_colour_and_leave_the_picture_alone(patch_detector, paint):
    image = paint(400, 600, [(100, 100, 300, 300, 1)]) | np.uint8([40, 0, 10])
    drawn = draw(image, patch_detector([[600, 400]])(image), ["a", "b", "c"])
    assert (drawn[150:290, 110:290] == image[150:290, 110:290]).all() and (drawn[310:] == image[310:]).all()
    blue, green, red = drawn[200, 99].tolist()  # the second class is pink
    assert red > blue > green


@pytest.mark.parametrize(
    "inputs, expected",
    [
        (["in"], ["a.png", "b.JPG", "sub/a.png"]),
        (["in/"], ["a.png", "b.JPG", "sub/a.png"]),
        (["in/*"], ["a.png", "b.JPG", "sub/a.png"]),
        (["in/*.png"], ["a.png"]),
        (["in/**/*.png"], ["a.png", "sub/a.png"]),
        (["in/a.png", "in/sub/a.png", "in/sub/../a.png"], ["a.png", "sub/a.png"]),
    ],
)
def test_files_folders_and_patterns(detect, save, inputs, expected):
    save("in/a.png", "in/b.JPG", "in/sub/a.png", "in/._a.png", "in/.thumbnails/a.png")
    Path("in/notes.txt").write_text("not an image")
    Path("in/loop").symlink_to("missing")
    assert detect("--input", *inputs) == 0
    assert drawings() == expected and len(entries()) == len(expected)


def test_odd_names_and_namesakes_all_get_a_drawing(detect, save):
    names = ["[1].png", "a b.png", "données 写真.png", "-x.png", "a.gif", "a.jpg", "a-2.png", os.fsdecode(b"\xff.png")]
    save(*(f"set [2]/{name}" for name in names))
    assert detect("--input", "set [2]") == 0
    assert len(drawings()) == len({entry["file_name"] for entry in entries()}) == len(names)


def test_an_unreadable_file_is_named_and_costs_nothing_else(detect, save, capsys):
    save("in/a.png", "in/c.png")
    Path("in/b.png").write_bytes(Path("in/a.png").read_bytes()[:60])
    Path("in/gone.jpg").write_bytes(b"")
    assert detect("--input", "in") == 2
    error = capsys.readouterr().err
    assert "2 of 4" in error.splitlines()[-1] and "b.png" in error and "gone.jpg" in error
    assert drawings() == ["a.png", "c.png"] and len(entries()) == 2


def test_a_second_run_does_not_read_the_first_runs_drawings(detect, save):
    save("a.png")
    for pattern in (".", ".", "**/*.png"):
        assert detect("--input", pattern) == 0
        assert drawings() == ["a.png"]


@pytest.mark.parametrize("output", ["in", "in/a.png"])
def test_an_input_is_never_drawn_over(detect, save, capsys, output):
    save("in/a.png")
    before = Path("in/a.png").read_bytes()
    assert detect("--input", "in", "--output", output) == 2
    assert "overwrite" in capsys.readouterr().err and Path("in/a.png").read_bytes() == before


@pytest.mark.parametrize(
    "words, message",
    [
        (["--input", "*.bmp"], "no images match"),
        (["--input", "a.png", "--output", "a.png/out"], "cannot write"),
        (["--input", "a.png", "--tile", "5"], "tile size"),
        (["--video-input", "missing.mp4"], "no such video"),
        (["--video-input", "notes.mp4"], "not a video"),
        (["--webcam", "--labels", "voc"], "needs images"),
    ],
)
def test_bad_input_exits_2(detect, save, capsys, words, message):
    save("a.png")
    Path("notes.mp4").write_text("text")
    assert detect(*words) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_the_threshold_one_output_file_and_tiles(detect, save):
    save("big.png", shape=(480, 640), patch=(301, 201, 303, 203, 0))
    assert detect("--input", "big.png", "--output", "drawn.jpg", "--tile", "128") == 0
    assert [entry["bbox"] for entry in entries(".")] == [[301, 201, 2, 2]] and cv2.imread("drawn.jpg").shape[0] == 480
    assert detect("--input", "big.png", "--tile", "128", "--confidence-threshold", "0.9") == 0
    assert entries() == []


def frame_count(path):
    return cv2.VideoCapture(path).get(cv2.CAP_PROP_FRAME_COUNT)


@pytest.mark.parametrize("output, written", [("out", "out/clip é.mp4"), ("out/x.avi", "out/x.avi")])
def test_video(detect, paint, output, written):
    writer = cv2.VideoWriter("clip é.avi", cv2.VideoWriter.fourcc(*"MJPG"), 12, (128, 96))
    for patches in ([PATCH], [], [PATCH]):
        writer.write(paint(96, 128, patches))
    writer.release()
    assert detect("--video-input", "clip é.avi", "--output", output) == 0
    assert [entry["image_id"] for entry in entries("out")] == [0, 2]
    assert frame_count(written) == 3 and cv2.VideoCapture(written).get(cv2.CAP_PROP_FPS) == 12


class Camera:
    """Gives its frames, and then the user presses Ctrl-C. Like many cameras it reports no frame rate."""

    def __init__(self, frames):
        self.frames, self.released = frames, False

    def read(self):
        if not self.frames:
            raise KeyboardInterrupt
        frame = self.frames.pop()
        return frame is not None, frame

    def get(self, _):
        return -1.0

    def release(self):
        self.released = True


@pytest.mark.parametrize("screen, frames", [(False, 3), (True, 2)])
def test_a_webcam_is_recorded_until_ctrl_c_or_esc(detect, paint, monkeypatch, screen, frames):
    camera, keys = Camera([paint(96, 128, [PATCH])] * 3), iter([-1, 27])
    with monkeypatch.context() as patch:
        patch.setattr(cv2, "VideoCapture", lambda _: camera)
        patch.setattr(cv2, "imshow", lambda *_: None)
        patch.setattr(cv2, "waitKey", lambda _: next(keys))
        patch.setattr(demo, "has_screen", lambda: screen)
        assert detect("--webcam") == 0
    assert camera.released and len(entries()) == frame_count("output/detect/webcam.mp4") == frames


def test_ctrl_c_in_a_video_keeps_what_was_done_and_exits_130(detect, paint, monkeypatch):
    Path("clip.mp4").touch()
    monkeypatch.setattr(cv2, "VideoCapture", lambda _: Camera([paint(96, 128, [PATCH])] * 2))
    assert detect("--video-input", "clip.mp4") == 130 and len(entries()) == 2


def test_no_webcam(detect, monkeypatch, capsys):
    monkeypatch.setattr(cv2, "VideoCapture", lambda _: Camera([None]))
    assert detect("--webcam") == 2
    assert "no webcam" in capsys.readouterr().err


def test_linux_without_a_display_has_no_screen(monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert not demo.has_screen()
