"""`multiscaledet compare`, on run folders as version 0.1 writes them."""

import json

import pytest
import yaml

from multiscaledet import InputError, score_detections
from multiscaledet.cli import main
from multiscaledet.tables.compare import compare_runs

NAME, BOX, IMAGES = "<i>梨</i>", [10, 10, 50, 50], 40


def write_data(root, images=IMAGES):
    root.mkdir(exist_ok=True)
    labels = {
        "images": [dict(id=n, file_name=f"{n}.jpg", width=99, height=99) for n in range(images)],
        "categories": [dict(id=1, name=NAME)],
        "annotations": [dict(id=n, image_id=n, category_id=1, bbox=BOX) for n in range(images)],
    }
    (root / "val.json").write_text(json.dumps(labels))
    return root


@pytest.fixture
def write_run(tmp_path):
    """A run that finds the objects of the first `found` images, and has a weak false alarm on every image."""

    def write(name, found, data=None, **train):
        folder, data = tmp_path / name, data or write_data(tmp_path / "data")
        folder.mkdir(parents=True)
        entries = [(n, BOX, 0.9) for n in range(found)] + [(n, [70, 70, 9, 9], 0.1) for n in range(IMAGES)]
        entries = [dict(image_id=n, file_name=f"{n}.jpg", category_id=1, bbox=box, score=s) for n, box, s in entries]
        (folder / "detections.json").write_text(json.dumps(entries))
        (folder / "results.json").write_text(json.dumps(score_detections(data, folder / "detections.json")))
        (folder / "metrics.json").write_text('{"iteration": 9, "total_loss": 2, "val/AP": 30}\n')
        settings = {"data": {"root": str(data)}, "train": {"seed": 0, "output_dir": name, "epochs": 1} | train}
        (folder / "settings.yaml").write_text(yaml.safe_dump(settings))
        return folder

    return write


def test_two_runs_on_one_page(write_run, tmp_path, capsys):
    runs = write_run("short", 20), write_run("long", 30, epochs=5)
    assert main(["compare", *map(str, runs), "--output", str(tmp_path / "out")]) == 0
    change = json.loads((tmp_path / "out/compare.json").read_bytes())[1]["differences"]["AP50"]
    # Ten of forty images differ: a binomial share of 0.25, whose standard error is 0.068.
    assert change["mean"] == pytest.approx(25, abs=0.5)
    assert change["high"] - change["mean"] == pytest.approx(1.96 * 6.8, rel=0.1)
    page = (tmp_path / "out/compare.html").read_text("utf-8")
    assert "train.epochs" in page and "train.output_dir" not in page and "Validation AP" in page
    assert "&lt;i&gt;梨" in page and NAME not in page
    assert "+24.8 [" in capsys.readouterr().out


def test_seeds_of_one_setting_are_one_row(write_run, tmp_path):
    for seed, (short, long) in enumerate([(20, 22), (21, 35), (22, 20)]):
        write_run(f"short/seed{seed}", short, seed=seed), write_run(f"long/seed{seed}", long, seed=seed, epochs=5)
    _, long = compare_runs([tmp_path / "short", tmp_path / "long"], tmp_path / "out")
    assert len(long["runs"]) == 3 and long["differences"]["AP"]["covers_seeds"]
    assert long["differences"]["AP"]["low"] < 0 < long["differences"]["AP"]["mean"]


def test_images_that_were_added_since_do_not_count_as_missed(write_run, tmp_path):
    runs = write_run("a", IMAGES), write_run("b", IMAGES, epochs=2)
    write_data(tmp_path / "data", IMAGES + 20)
    assert [row["metrics"]["AP"] for row in compare_runs(runs, tmp_path / "out")] == [100, 100]


def test_refusals(write_run, tmp_path):
    first, other = write_run("a", 20), write_run("b", 20, data=write_data(tmp_path / "other", 41))
    for runs, cause in [
        ([first], "two runs"),
        ([first, tmp_path], "no results.json"),
        ([first, other], "different data"),
    ]:
        with pytest.raises(InputError, match=cause):
            compare_runs(runs, tmp_path / "out")
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="--data"):
        compare_runs([first, other], tmp_path / "out")
    assert compare_runs([first, other], tmp_path / "out", moved)[1]["differences"]["AP"]["mean"] == 0
    (tmp_path / "compare.html").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        compare_runs([first, other], tmp_path, moved)
