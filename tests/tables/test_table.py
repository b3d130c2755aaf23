"""`multiscaledet table`, on a tiny model and generated scenes."""

import csv
import json
import shutil
import signal
import statistics

import pytest
from PIL import Image

from multiscaledet.config import shipped_configs
from multiscaledet.data.scenes import write_scenes
from multiscaledet.engine.trainer import Trainer
from multiscaledet.errors import InputError
from multiscaledet.files import RECORD, Outputs
from multiscaledet.tables.paper import Paper
from multiscaledet.tables.plot import plot_table
from multiscaledet.tables.report import Table
from multiscaledet.tables.table import run_table
from multiscaledet.weights.checkpoint import Checkpoint

TABLE = "configs/mfsmnet/table1"
TINY = [
    "trunk=test_resnet",
    "train.init_checkpoint=",
    "model.backbone.channels=8",
    "model.head.depth=1",
    "data.size=[64,64]",
    "train.batch_size=2",
    "train.max_iter=3",
]


@pytest.fixture(scope="module")
def overrides(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root, 4, 2)
    return [*TINY, f"data.root={root}"]


@pytest.fixture(scope="module")
def first_table(overrides, tmp_path_factory):
    output = tmp_path_factory.mktemp("table")
    run_table(TABLE, [*overrides, f"train.output_dir={output}"], 2, "ours", None)
    return output


@pytest.fixture
def output(first_table, tmp_path):
    return shutil.copytree(first_table, tmp_path / "table")


@pytest.fixture
def steps(monkeypatch):
    """(row, step) for each training step taken."""
    taken, run_step = [], Trainer.run_step

    def counted(trainer):
        taken.append((trainer.folder.path.parent.name, trainer.steps))
        run_step(trainer)

    monkeypatch.setattr(Trainer, "run_step", counted)
    return taken


def read_csv(folder):
    with (folder / "table.csv").open(encoding="utf-8-sig") as file:
        return {(line.pop("row"), line.pop("metric")): line for line in csv.DictReader(file)}


def test_the_figures_are_those_of_the_runs(output):
    runs, lines = [output / "ours" / f"seed{seed}" for seed in (0, 1)], read_csv(output)
    scores = [json.loads((run / "results.json").read_text())["AP50"] for run in runs]
    assert float(lines["ours", "AP50"]["measured_mean"]) == pytest.approx(statistics.fmean(scores), abs=1e-4)
    assert (lines["ours", "AP50"]["seeds"], lines["ours", "AP50"]["paper"]) == ("2", "57.1")
    assert {key: value for key, value in lines["baseline", "AP"].items() if value} == {"seeds": "0", "paper": "38.6"}
    assert float(lines["ours", "FPS"]["measured_mean"]) > 0 < float(lines["ours", "parameters"]["measured_mean"])
    assert [Checkpoint.load(run / "model_final.pth").training["settings"]["train"]["seed"] for run in runs] == [0, 1]
    assert Image.open(output / "table.png").width > 500


def test_finished_runs_are_not_run_again_even_if_the_data_moves(overrides, output, steps, tmp_path):
    record = json.loads((output / "ours/seed0/row.json").read_bytes())
    del record["settings"]["data"]["val_dataset"], record["settings"]["augmentation"]["mapper"]  # as in version 0.1
    (output / "ours/seed0/row.json").write_text(json.dumps(record))
    (output / "ours/seed0/resamples.npz").unlink(missing_ok=True)
    moved = shutil.copytree(overrides[-1].partition("=")[2], tmp_path / "moved")
    text = run_table(TABLE, [*TINY, f"data.root={moved}", "train.workers=0"], 2, "ours", output)
    assert "measured, n = 2" in text and not steps


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("train.max_iter=4", "train.max_iter was 3, now 4"),
        ("test.flip=true", "test.flip was False, now True"),
        ("model.nms.iou_threshold=0.5", "iou_threshold was 0.6, now 0.5"),
    ],
)
def test_other_settings_are_refused_before_any_training(overrides, output, steps, change, cause):
    before = (output / "table.md").read_bytes()
    with pytest.raises(InputError, match=cause):
        run_table(TABLE, [*overrides, change], 1, None, output)
    assert not steps and (output / "table.md").read_bytes() == before


def test_other_labels_are_refused(output, tmp_path):
    (tmp_path / "more").mkdir()
    write_scenes(tmp_path / "more", 5, 2)
    with pytest.raises(InputError, match=r"data\.labels was"):
        run_table(TABLE, [*TINY, f"data.root={tmp_path / 'more'}"], 1, "ours", output)


def test_a_row_with_other_settings_is_left_out_when_another_is_trained(overrides, output):
    run_table(TABLE, [*overrides, "train.max_iter=1"], 1, "asm", output)
    assert [read_csv(output)[row, "AP"]["seeds"] for row in ("asm", "ours")] == ["1", "0"]


def test_it_goes_on_after_an_interruption(overrides, output, steps, monkeypatch):
    counted = Trainer.run_step

    def interrupted(trainer):
        if len(steps) == 1:
            signal.raise_signal(signal.SIGINT)
        counted(trainer)

    monkeypatch.setattr(Trainer, "run_step", interrupted)
    with pytest.raises(SystemExit):
        run_table(TABLE, overrides, 1, "baseline,ours", output)
    assert len(steps) < 3
    run_table(TABLE, overrides, 1, "baseline,ours", output)
    assert steps == [("baseline", 0), ("baseline", 1), ("baseline", 2)]
    assert [read_csv(output)[row, "AP"]["seeds"] for row in ("baseline", "ours")] == ["1", "1"]
    ours, baseline = (read_csv(output)[row, "AP50"] for row in ("ours", "baseline"))
    gap = float(ours["measured_mean"]) - float(baseline["measured_mean"])
    assert float(ours["difference_low"]) <= float(ours["difference"]) == pytest.approx(gap, abs=1e-3)
    assert ours["baseline"] == "baseline" and "images only" in (output / "table.md").read_text("utf-8")


def test_a_file_that_the_command_did_not_write_is_never_lost(overrides, output, tmp_path):
    (tmp_path / "table.md").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        run_table(TABLE, overrides, 1, "ours", tmp_path)
    (output / RECORD).unlink()  # as in a table of version 0.1
    (output / "table.md").write_text("edited")
    run_table(TABLE, overrides, 1, "ours", output)
    assert [path.read_text() for path in (tmp_path / "table.md", output / "table.earlier-0.md")] == ["mine", "edited"]


def test_a_failed_row_does_not_stop_the_others(overrides, output, monkeypatch):
    run_step = Trainer.run_step

    def diverging(trainer):
        if trainer.folder.path.parent.name == "baseline":
            raise InputError("training diverged")
        run_step(trainer)

    monkeypatch.setattr(Trainer, "run_step", diverging)
    with pytest.raises(InputError, match=r"1 of 2 runs failed.*baseline.*diverged"):
        run_table(TABLE, overrides, 1, "baseline,msem", output)
    assert [read_csv(output)[row, "AP"]["seeds"] for row in ("baseline", "msem")] == ["0", "1"]


@pytest.mark.parametrize(
    ("folder", "seeds", "rows", "cause"),
    [(TABLE, 0, None, "--seeds"), (TABLE, 1, "our", "baseline, msem"), ("custom.py", 1, None, "not a folder")],
)
def test_bad_arguments(folder, seeds, rows, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        run_table(folder, [], seeds, rows, tmp_path)


def test_mean_and_spread_beside_the_papers_and_names_stay_text(tmp_path):
    outcomes = [{"figures": {"AP": ap, "APs": None}, "scored_on": "x", "timed_on": "y"} for ap in (30, 32, 37)]
    name = "=a|<b>$\\c$"
    table = Table(Paper("T", "COCO", ["AP", "APs"], {name: {"AP": 39.9}}), {name: outcomes}, [], "$梨$")
    table.write(tmp_path, Outputs("table", ""))
    paper_label, own_label = sorted(
        (text.get_text() for text in plot_table(table).legends[0].get_texts()), reverse=True
    )
    assert paper_label.endswith("on COCO") and own_label.endswith("on $梨$: x")
    measured, paper = (" ".join(line.split()) for line in (tmp_path / "table.md").read_text("utf-8").split("\n")[4:6])
    assert measured == r"| =a\|\<b\>\$\\c\$ | measured, n = 3 | 33.0 ± 3.6 | - | - | - |"
    assert paper == "| | *paper* | *39.9* | | | |"
    expected = {"seeds": "3", "measured_mean": "33.0", "measured_std": "3.6056", "paper": "39.9"}
    assert read_csv(tmp_path)[f"'{name}", "AP"].items() >= expected.items()


@pytest.mark.parametrize("folder", sorted(shipped_configs().glob("*/table*")), ids=lambda path: path.parent.name)
def test_every_shipped_row_has_a_config_and_its_place_in_the_paper(folder):
    assert set(Paper.read(folder).rows) == {path.stem for path in folder.glob("*.py")}


def test_a_damaged_paper_file_is_named(tmp_path):
    (tmp_path / "paper.yaml").write_text("title: T\nsetting: S\ncolumns: [AP, F1]\nrows: {a: [1]}")
    with pytest.raises(InputError, match=r"paper\.yaml.*each column"):
        Paper.read(tmp_path)
