import json
import os
import re
import signal
from pathlib import Path

import cv2
import pytest
from PIL import Image

from multiscaledet import Detector, load_dataset
from multiscaledet.cli import main
from multiscaledet.inference import demo, pipeline

PATCH = (32, 16, 80, 64, 1)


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
    return sorted(
        path.relative_to(folder).as_posix() for path in Path(folder).rglob("*.*") if path.suffix not in (".json", "")
    )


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
        (["--input", "a.png", "--classes", "Blue"], "did you mean 'blue'"),
        (["--input", "a.png", "--class-thresholds", "cat=0.5"], "no class 'cat'"),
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


def test_a_users_photos_under_the_output_are_neither_replaced_nor_left_out(detect, save, capsys):
    save("photos/a.png", "photos/day2/a.png", "mine/detections.png")
    before = Path("photos/day2/a.png").read_bytes()
    assert detect("--input", "photos", "--output", "photos/day2") == 2
    assert detect("--input", "photos/a.png", "--output", "photos/day2") == 2
    assert "will not overwrite" in capsys.readouterr().err and Path("photos/day2/a.png").read_bytes() == before
    assert [path.name for path in Path("photos/day2").iterdir()] == ["a.png"]
    Path("mine/detections.json").write_text("[]")
    assert detect("--input", "photos/a.png", "--output", "mine") == 2
    Path("photos/day2/a.png").rename("photos/day2/b.png")
    assert detect("--input", "photos", "--output", "photos/day2") == 0
    assert sorted(entry["image_id"] for entry in entries("photos/day2")) == ["a", "b"]


def test_other_images_into_the_same_folder_keep_the_earlier_results(detect, save):
    save("monday/a.png")
    save("tuesday/a.png", patch=(0, 0, 20, 20, 0))
    for day in ("monday", "tuesday", "tuesday"):
        assert detect("--input", day) == 0
    (earlier,) = json.loads(Path("output/detect/detections.earlier-1.json").read_text())
    assert [earlier["category_id"], entries()[0]["category_id"]] == [1, 0]
    assert drawings() == ["a.earlier-1.png", "a.png"]


@pytest.mark.parametrize(
    "words, recorded, drawn",
    [
        ([], [0, 1, 2], [1, 2]),
        (["--class-thresholds", "blue=0.95", "red=0.1"], [0, 1], [0, 1]),
        (["--confidence-threshold", "0.95", "--class-thresholds", "blue=0.1"], [2], [2]),
        (["--classes", "blue", "red"], [0, 2], [2]),
    ],
)
def test_each_class_has_its_threshold(detect, detector, paint, words, recorded, drawn):
    detector.class_thresholds = {"red": 0.99}
    image = paint(96, 128, [(8 + 40 * index, 30, 38 + 40 * index, 80, index) for index in range(3)])
    cv2.imwrite("a.png", image)
    assert detect("--input", "a.png", *words) == 0
    assert sorted(entry["category_id"] for entry in entries()) == recorded
    marked = (cv2.imread("output/detect/a.png") != image)[80].any(1)
    assert [index for index in range(3) if marked[20 + 40 * index]] == drawn


@pytest.mark.parametrize("labels", [[], ["--labels", "coco"]])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_images_that_were_done(detect, save, on_call, number, labels):
    save(*(f"in/{index:02}.png" for index in range(40)))
    on_call(3, lambda: signal.raise_signal(number))
    assert detect("--input", "in", "--output", "out", *labels) == 128 + number
    assert len(entries("out")) == len(list(Path("out").rglob("*.png"))) == 32
    assert not labels or len(load_dataset("out").splits["train"]) == 32


def test_a_full_disk_is_named_and_leaves_a_readable_list(detect, save, file_size_limit, capsys):
    save(*(f"in/{'long name ' * 20}{index}.png" for index in range(40)))
    with file_size_limit(12_000):
        assert detect("--input", "in") == 2
    assert "detections.json: could not be written" in capsys.readouterr().err and 5 < len(entries()) < 40


def test_large_images_are_held_a_few_at_a_time(detect, detector, save, monkeypatch):
    save(*(f"in/{index}.png" for index in range(6)))
    monkeypatch.setattr(pipeline, "_MOST_PIXELS", 20_000)
    assert detect("--input", "in") == 0
    assert [shape[0] for shape in detector.model.batches] == [2, 2, 2] and len(entries()) == 6


def test_an_image_with_too_many_tiles_costs_none_of_its_batch(detect, save, monkeypatch, capsys):
    monkeypatch.setattr("multiscaledet.inference.tiles.MAX_TILES", 2)
    save("in/a.png", "in/c.png")
    save("in/b.png", shape=(400, 400))
    assert detect("--input", "in", "--tile", "128") == 2
    assert "b.png" in capsys.readouterr().err and drawings() == ["a.png", "c.png"]


def test_without_a_checkpoint_the_chosen_one_is_named(detect, detector, save, monkeypatch, capsys):
    save("a.png")
    words = ["detect", "--config-file", "quickstart.py", "--input", "a.png"]
    assert main(words) == 2 and "--checkpoint" in capsys.readouterr().err
    Path("output/quickstart").mkdir(parents=True)
    for name in ("final", "best"):
        Path(f"output/quickstart/model_{name}.pth").touch()
    monkeypatch.setattr("multiscaledet.weights.loading.checkpoint_for", lambda *_: None)
    monkeypatch.setattr(Detector, "with_weights", lambda *_: detector)
    assert main(words) == 0
    assert re.search(r"uses \S+model_final.pth.*--checkpoint \S+model_best.pth", capsys.readouterr().err)


def test_linux_without_a_display_has_no_screen(monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert not demo.has_screen()
