import json
import shutil

import pytest
import timm
import torch
from detectron2.engine import DefaultTrainer
from safetensors.torch import save_file

from multiscaledet import score_detections
from multiscaledet.cli import main
from multiscaledet.config import read_settings
from multiscaledet.engine.optimization import Schedule, build_optimizer
from multiscaledet.engine.trainer import Trainer
from multiscaledet.settings import ScheduleSettings
from multiscaledet.weights.checkpoint import Checkpoint
from multiscaledet.weights.initial import load_initial_weights
from tests.helpers import TINY, TINY_TRUNK, model_of, randomize, tiny_config, train_arguments

METRICS = ("AP", "AP50", "AP75", "APs", "APm", "APl", "F1", "LAMR")


def results_of(folder):
    return json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize("kind", TINY)
def test_it_learns(kind, learnt):
    assert results_of(learnt(kind)[0])["AP50"] > 10


def test_every_way_of_scoring_agrees(learnt, scenes, tmp_path):
    folder, settings = learnt("mfsmnet")
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    arguments = train_arguments("mfsmnet", scenes, tmp_path, *settings)
    trained = results_of(tmp_path)
    (tmp_path / "results.json").unlink()
    assert main([*arguments, "--eval-only"]) == 0
    assert results_of(tmp_path) == trained
    scored = score_detections(scenes, tmp_path / "detections.json", "train")
    assert [scored[key] for key in METRICS] == pytest.approx([trained[key] for key in METRICS])
    assert (
        main(
            [*arguments, "--eval-only", f"train.init_checkpoint={tmp_path / 'model_best.pth'}", "data.score_split=val"]
        )
        == 0
    )
    assert (results_of(tmp_path)["split"], results_of(tmp_path / "eval_model_best")["split"]) == ("train", "val")


@pytest.mark.parametrize("name", ["voc2007", "bccd", "coco100", "yolo24"])
def test_real_data_needs_only_its_root(name, shared, tmp_path):
    kind = "rcnn" if name == "coco100" else "mfsmnet"
    assert main(train_arguments(kind, shared / "data" / name, tmp_path, "train.max_iter=2")) == 0
    assert set(METRICS) <= set(results_of(tmp_path))


@pytest.mark.parametrize(("kind", "factor"), [("rcnn", 4), ("mfsmnet", 2)])
def test_the_rate_follows_the_batch_size(kind, factor):
    cfg = tiny_config(kind)
    optimizer = build_optimizer(read_settings(cfg).optimizer, model_of(cfg), 4 * cfg.optimizer.reference_batch_size)
    assert optimizer.param_groups[0]["initial_lr"] == pytest.approx(factor * cfg.optimizer.lr)


def test_schedules_by_hand():
    optimizer = torch.optim.SGD([torch.zeros(1)])
    steps = Schedule(optimizer, ScheduleSettings(shape="steps", milestones=[0.2, 0.4], warmup_iters=10))
    cosine = Schedule(optimizer, ScheduleSettings(shape="cosine", milestones=[], warmup_iters=0))
    assert [steps.factor(step, step / 1000) for step in (0, 4, 199, 200, 400)] == pytest.approx(
        [0.1, 0.5, 1, 0.1, 0.01]
    )
    assert [cosine.factor(0, progress) for progress in (0, 0.5, 1)] == pytest.approx([1, 0.505, 0.01])


def test_early_stopping(scenes, tmp_path):
    settings = ["train.max_iter=50", "train.eval_period=2", "train.patience=2", "model.score_threshold=1"]
    trainer = Trainer(tiny_config("mfsmnet", f"data.root={scenes}", f"train.output_dir={tmp_path}", *settings))
    assert isinstance(trainer, DefaultTrainer)
    trainer.resume_or_load(False)
    assert trainer.train()["steps"] == 6
    assert Checkpoint.load(tmp_path / "model_best.pth").iteration == 6  # of equal scores, the latest


def test_images_damaged_in_mid_training_are_named_skipped_and_counted(scenes, tmp_path, caplog):
    data = shutil.copytree(scenes, tmp_path / "data")
    trainer = Trainer(
        tiny_config("mfsmnet", f"data.root={data}", f"train.output_dir={tmp_path / 'run'}", "train.epochs=1")
    )
    trainer.resume_or_load(False)
    in_train, in_val = (next((data / split).iterdir()) for split in ("train", "val"))
    for path in (in_train, in_val):
        path.write_bytes(path.read_bytes()[:900])
    results = trainer.train()
    assert results["skipped_training_images"] == [str(in_train)]
    assert [in_val.name in error for error in results["unreadable_images"]] == [True]
    assert in_train.name in caplog.text


@pytest.mark.parametrize("kind", TINY)
def test_fine_tuning_keeps_the_rows_of_classes_with_the_same_name(kind, tmp_path, caplog):
    old, new = (model_of(tiny_config(kind, f"model.num_classes={count}")) for count in (3, 2))
    Checkpoint(randomize(old).state_dict(), {}, ["cat", "dog", "owl"], [0, 1, 2]).save(tmp_path / "old.pth")
    layers = ["head.classify"] if kind != "rcnn" else ["roi_heads.cls_score", "roi_heads.bbox_pred"]
    untrained = new.get_submodule(layers[0]).weight.clone()
    with caplog.at_level("INFO"):
        load_initial_weights(new, str(tmp_path / "old.pth"), ["owl", "fox"])
    assert "Reset classes: fox" in caplog.text
    ours, theirs = ([model.get_submodule(layer).weight for layer in layers] for model in (new, old))
    assert torch.equal(ours[0][0], theirs[0][2])
    assert torch.equal(ours[0][1], untrained[1])
    if kind == "rcnn":
        assert torch.equal(ours[0][2], theirs[0][3])  # the background
        assert torch.equal(ours[1][:4], theirs[1][8:])
    torch.testing.assert_close(new.backbone.state_dict(), old.backbone.state_dict())


@pytest.mark.parametrize(("name", "save"), [("trunk.safetensors", save_file), ("trunk.pth", torch.save)])
def test_a_timm_state_dict_fills_the_trunk_and_res5(name, save, tmp_path):
    source = randomize(timm.create_model(TINY_TRUNK))
    save(source.state_dict(), tmp_path / name)
    model = model_of(tiny_config("rcnn"))
    load_initial_weights(model, str(tmp_path / name), [])
    torch.testing.assert_close(model.backbone.body.layer3.state_dict(), source.layer3.state_dict())
    torch.testing.assert_close(model.roi_heads.features.body.state_dict(), source.layer4.state_dict())
