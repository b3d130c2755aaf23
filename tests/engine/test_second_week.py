"""Coming back to a run: with other labels, other images, an edited config, or another split to score."""

import json
import shutil
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

import multiscaledet.api
from multiscaledet import Detector, load_config, load_dataset
from multiscaledet.cli import main
from multiscaledet.config import find_config
from multiscaledet.data.scenes import write_scenes
from multiscaledet.engine import validation
from multiscaledet.engine.trainer import Trainer
from multiscaledet.inference.evaluate import EvaluationBatches
from multiscaledet.inference.views import Views
from multiscaledet.weights import checkpoint, files
from multiscaledet.weights.checkpoint import Checkpoint
from tests.helpers import TINY, tiny_config, train_arguments


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def edit_labels(file, change):
    labels = read(file)
    change(labels)
    file.write_text(json.dumps(labels), encoding="utf-8")


@pytest.fixture(scope="module")
def short_run(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("short")
    assert main(train_arguments("rcnn", scenes, folder, "train.max_iter=2", "model.nms.sigma=0.4")) == 0
    return folder


@pytest.fixture
def run(short_run, tmp_path):
    return shutil.copytree(short_run, tmp_path / "run")


def test_best_is_scored_again_when_the_labels_change(learnt, scenes, tmp_path, capsys):
    source, settings = learnt("mfsmnet")
    folder, data = shutil.copytree(source, tmp_path / "run"), shutil.copytree(scenes, tmp_path / "data")
    arguments = train_arguments("mfsmnet", data, folder, *settings, "--resume")
    old = Checkpoint.load(folder / "model_best.pth")
    useless = {name: tensor * ("classify" not in name) for name, tensor in old.model.items()}
    replace(old, model=useless, iteration=7, validation=old.validation | {"score": 99.0}).save(
        folder / "model_best.pth"
    )
    assert main(arguments) == 0  # the data has only moved, so the stored score stands
    assert str(folder) in (folder / "detectron2.yaml").read_text(encoding="utf-8")
    assert "labels or images" not in capsys.readouterr().err
    assert Checkpoint.load(folder / "model_best.pth").iteration == 7

    edit_labels(data / "annotations/instances_val.json", lambda labels: labels["annotations"].pop())
    assert main(arguments) == 0
    messages = capsys.readouterr().err
    assert "Changed since the checkpoint: the labels or images of the val data" in messages
    assert "of the train data" not in messages
    best, final = (Checkpoint.load(folder / name) for name in ("model_best.pth", "model_final.pth"))
    assert (best.iteration, best.validation) == (150, final.validation)
    assert len(best.class_thresholds) == 4


def test_a_val_without_objects_keeps_the_latest_and_ends_no_run(scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    edit_labels(data / "annotations/instances_val.json", lambda labels: labels["annotations"].clear())
    settings = ["train.max_iter=4", "train.eval_period=1", "train.patience=1"]
    assert main(train_arguments("mfsmnet", data, tmp_path / "run", *settings)) == 0
    assert Checkpoint.load(tmp_path / "run/model_best.pth").iteration == 4


def test_trained_images_are_never_scored_after_more_are_added(tmp_path):
    def grow(count):
        write_scenes(tmp_path / "data", count, 1)
        shutil.rmtree(tmp_path / "data/val")
        (tmp_path / "data/annotations/instances_val.json").unlink()

    def scored(name, *more):
        assert main(train_arguments("mfsmnet", tmp_path / "data", tmp_path / name, *more)) == 0
        return set(read(tmp_path / name / "scored_images.json")["images"])

    grow(20)
    trained = {f"train/{path.name}" for path in (tmp_path / "data/train").iterdir()} - scored("one", "train.max_iter=1")
    grow(40)
    start = f"train.init_checkpoint={tmp_path / 'one/model_best.pth'}"
    later = [scored("eval", start, "--eval-only"), scored("two", start, "train.max_iter=1")]
    for held_out in (*later, scored("one", "--resume", "train.max_iter=2")):
        assert held_out and not held_out & trained
    assert len(trained) >= 15


def test_an_edited_config_strands_no_run(scenes, run, tmp_path):
    configs = shutil.copytree(find_config("common").parent, tmp_path / "configs")
    with (configs / TINY["rcnn"][0]).open("a", encoding="utf-8") as file:
        file.write("model.proposal_generator.channels = 24\ntrain.seed = 5\noptimizer.name = 'adamw'\n")
    sizes = [word for word in TINY["rcnn"][1] if word.startswith(("augmentation.", "train.init", "train.device"))]
    arguments = ["train", "--config-file", str(configs / TINY["rcnn"][0]), f"data.root={scenes}", *sizes]
    arguments += [f"train.output_dir={run}", "train.max_iter=3"]
    before, detections = Checkpoint.load(run / "model_final.pth"), read(run / "detections.json")
    (run / "detections.json").unlink()
    assert main([*arguments, "--eval-only"]) == 0  # and none of the first command's model overrides is repeated
    assert read(run / "detections.json") == detections
    assert main([*arguments, "--resume"]) == 0
    after = Checkpoint.load(run / "model_final.pth")
    assert (after.iteration, after.config) == (3, before.config)
    assert (after.training["settings"]["train"]["seed"], after.training["settings"]["train"]["batch_size"]) == (0, 2)


@pytest.mark.parametrize(
    ("override", "status"),
    [
        ("model.roi_heads.ohem_pool=32", 2),
        ("model.proposal_generator.anchors_per_image=64", 2),  # the run left it at its default
        ("model.proposal_generator.anchors_per_image=256", 0),  # which is this
        ("trunk=resnet10t", 2),
        ("optimizer.name=adamw", 2),
        ("model.proposal_generator.test_nms.top_k=8", 0),
        ("model.roi_heads.score_threshold=0.1", 0),
        ("model.nms.sigma=0.3", 0),
    ],
)
def test_what_may_change_on_resume(override, status, scenes, run, capsys):
    assert main(train_arguments("rcnn", scenes, run, "train.max_iter=2", "--resume", override)) == status
    said = "cannot resume" if status else f"Changed since the checkpoint: {override.partition('=')[0]} was"
    assert (said in capsys.readouterr().err) == (not override.endswith("=256"))


@pytest.mark.parametrize("other", ["data.score_split=train", "test.flip=true", "model.nms.top_k=3"])
def test_another_scoring_leaves_the_runs_results(other, scenes, run):
    before = {path: path.read_bytes() for path in run.iterdir() if path.is_file()}
    assert main(train_arguments("rcnn", scenes, run, "--eval-only", other)) == 0
    assert {path: path.read_bytes() for path in before} == before
    assert read(run / "eval_model_final/detections.json") != read(run / "detections.json")


@pytest.mark.parametrize("name", ["settings.yaml", "results.json", "metrics.json", "scenes/train/scene_0001.jpg"])
def test_a_users_file_in_the_output_folder_is_not_replaced(name, tmp_path, capsys):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine", encoding="utf-8")
    assert main(train_arguments("mfsmnet", "", tmp_path, "data.generated_scenes=4", "train.max_iter=1")) == 2
    assert name.partition("/")[0] in capsys.readouterr().err.splitlines()[-1]
    assert (tmp_path / name).read_text(encoding="utf-8") == "mine"


def test_eval_only_does_not_replace_a_users_file(scenes, short_run, tmp_path):
    (tmp_path / "report.html").write_text("mine", encoding="utf-8")
    start = f"train.init_checkpoint={short_run / 'model_best.pth'}"
    assert main(train_arguments("rcnn", scenes, tmp_path, "--eval-only", start)) == 2
    assert [path.read_text(encoding="utf-8") for path in tmp_path.iterdir()] == ["mine"]


def test_large_images_are_held_a_few_at_a_time(scenes):
    records = load_dataset(scenes).splits["train"]
    records = replace(records, widths=np.full(len(records), 12_000), heights=np.full(len(records), 9_000))
    alive, counts = weakref.WeakValueDictionary(), []

    def decode(record):
        alive[record["file_name"]] = pixels = np.zeros(1)
        counts.append(len(alive))
        return pixels

    assert sorted(item["index"] for batch in EvaluationBatches(records, decode) for item in batch) == list(range(10))
    assert max(counts) <= 3


def test_the_estimate_of_a_validation_counts_the_tiles(scenes, monkeypatch):
    class OneSecondAPass:
        def __init__(self, tile):
            self.views = Views([[64, 64]], tile=tile)

        def __call__(self, images):
            for image in images:
                clock.append(clock[-1] + (np.prod(image.shape[:2]) / 32**2 if self.views.tile else 1))
            return [type("Found", (), {"scores": torch.zeros(1)})]

    clock, records = [0.0], load_dataset(scenes).splits["val"]
    monkeypatch.setattr(validation.time, "perf_counter", lambda: clock[-1])
    tiles = (records.widths * records.heights).sum() / 32**2
    estimates = [validation.estimated_seconds(OneSecondAPass(tile), records) for tile in (0, 32)]
    assert estimates == pytest.approx([5 + 5, tiles + 5])  # the loss takes one more pass an image


@pytest.mark.parametrize(("seconds", "validations"), [(1e-6, 3), (601, 1)])
def test_a_validation_that_would_overrun_the_minutes_is_left_out(seconds, validations, scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "estimated_seconds", lambda *_: seconds)
    settings = ["train.max_minutes=10", "train.max_iter=3", "train.eval_period=1"]
    assert main(train_arguments("mfsmnet", scenes, tmp_path, *settings)) == 0
    assert (tmp_path / "metrics.json").read_text(encoding="utf-8").count("val/loss") == validations


def test_a_checkpoint_is_read_once(scenes, run, tmp_path, monkeypatch):
    names, real = [], checkpoint.read_archive
    for module in (checkpoint, files):
        monkeypatch.setattr(module, "read_archive", lambda path: names.append(path.name) or real(path))
    start = f"train.init_checkpoint={run / 'model_best.pth'}"
    for settings in ([start, f"train.output_dir={tmp_path}"], [f"train.output_dir={run}"]):
        trainer = Trainer(tiny_config("rcnn", f"data.root={scenes}", *settings))
        trainer.resume_or_load(resume=True)
        trainer.folder.release()
    assert names == ["model_best.pth", "model_final.pth"]


def test_train_leaves_the_commands_folder_and_gives_its_best_detector(scenes, short_run, tmp_path):
    config, overrides = TINY["rcnn"]
    overrides = [*overrides, "train.max_iter=2", "model.nms.sigma=0.4"]
    detector = multiscaledet.api.train(scenes, output=tmp_path, config=config, overrides=overrides)
    ours, theirs = ({path.name[:15] for path in folder.iterdir()} for folder in (tmp_path, short_run))
    assert ours == theirs
    image = scenes / "val/scene_0000.jpg"
    assert torch.equal(detector(image).scores, Detector.from_checkpoint(short_run / "model_best.pth")(image).scores)
    cfg = load_config(config, [f"train.init_checkpoint={tmp_path / 'model_best.pth'}", "train.device=cpu"])
    assert torch.equal(Detector.from_config(cfg)(image).scores, detector(image).scores)
