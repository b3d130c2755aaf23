import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from multiscaledet import Detector, InputError, load_config, load_dataset
from multiscaledet.cli import main
from multiscaledet.config import with_values
from multiscaledet.data.object_sizes import small_side
from multiscaledet.modeling.hybrid.detr import DETR
from multiscaledet.recipes import planning, probes
from multiscaledet.weights.checkpoint import Checkpoint
from multiscaledet.weights.initial import InitialWeights

SLOW_CPU, GPU = 0.8e6, 200e6  # pixels a second
LIGHT = "resnet18.a1_in1k"


@pytest.fixture
def planned(scenes, monkeypatch):
    """The config after planning for 1,000 images of one shape, whose objects all have one side."""

    def plan(*overrides, speed=SLOW_CPU, image=(640, 480), side=100, recall=0.9):
        monkeypatch.setattr(planning, "trunk_speed", lambda cfg, name: speed * (1 if name == DETR else 3))
        monkeypatch.setattr(planning, "detr_recall", lambda cfg, records: recall)
        records = load_dataset(scenes).splits["train"].select([0] * 1000)
        records = replace(
            records,
            widths=np.full(1000, image[0]),
            heights=np.full(1000, image[1]),
            boxes=np.tile([0.0, 0, side, side], (len(records.boxes), 1)),
        )
        cfg = load_config("custom.py", ["train.device=cpu", *overrides])
        plan = planning.make_plan(cfg, records, InitialWeights.read(cfg.train.init_checkpoint))
        return with_values(cfg, {"plan": plan})

    return plan


def test_more_time_buys_larger_images_and_then_a_trained_trunk(planned):
    short, long, fast = planned("train.max_minutes=2"), planned("train.max_minutes=32"), planned(speed=GPU)
    assert long.data.size[0] == pytest.approx(2 * short.data.size[0], abs=48)
    assert [(cfg.model.frozen, cfg.train.repeats) for cfg in (short, long, fast)] == [(True, 8), (True, 8), (False, 1)]
    assert (short.augmentation.mosaic, fast.augmentation.mosaic) == (0, 0.3)
    assert fast.data.size == [1024, 768]


@pytest.mark.parametrize(
    ("image", "side", "size", "tile", "stride"),
    [
        ((640, 480), 100, [640, 480], 0, 16),
        ((480, 640), 30, [640, 480], 0, 8),
        ((1280, 640), 24, [864, 416], 0, 4),  # 1280 x 16 / 24 = 853
        ((6000, 4000), 32, [640, 416], 1280, 4),
        ((200, 200), 50, [384, 384], 0, 16),
    ],
)
def test_the_size_follows_the_images_and_their_objects(planned, image, side, size, tile, stride):
    cfg = planned("train.epochs=12", image=image, side=side, speed=0)
    assert (cfg.data.size, cfg.data.tile, cfg.model.finest_stride) == (size, tile, stride)
    assert cfg.test.sizes == [size] and cfg.augmentation.tile == tile


def test_overrides_stay_and_steer_the_rest(planned, caplog):
    with caplog.at_level("INFO"):
        cfg = planned("data.size=[128,96]", "trunk=resnet18", "data.tile=0")
    assert (cfg.data.size, cfg.model.trunk, cfg.model.frozen) == ([128, 96], "resnet18", False)
    assert cfg.model.finest_stride == 8  # 100 px become 20
    assert "data.size=[128,96]: as given" in caplog.text
    with pytest.raises(InputError, match="unknown config key"):
        planned("plan.size=[128,96]")


@pytest.mark.parametrize(
    ("recall", "length", "speed", "trunk", "frozen"),
    [
        (0.9, "train.max_minutes=20", SLOW_CPU, DETR, True),
        (0.1, "train.max_minutes=20", SLOW_CPU, LIGHT, False),
        (0.1, "train.max_minutes=2", SLOW_CPU, DETR, True),  # one epoch's time
        (0.1, "train.max_minutes=20", GPU, DETR, False),
        (0.1, "train.epochs=12", 0, LIGHT, False),
    ],
)
def test_objects_unlike_cocos_get_a_light_trunk_if_there_is_time(planned, recall, length, speed, trunk, frozen):
    cfg = planned(length, recall=recall, speed=speed)
    assert (cfg.model.trunk, cfg.model.frozen) == (trunk, frozen)


def test_a_given_trunk_or_checkpoint_decides_the_trunk(planned, tmp_path):
    assert planned(f"trunk={DETR}", recall=0.1).model.trunk == DETR
    for name, recall in ((DETR, 0.1), (LIGHT, 0.9)):
        Checkpoint({}, {"model": {"trunk": name}}, ["cat"], [0]).save(tmp_path / "start.pth")
        assert planned(f"train.init_checkpoint={tmp_path / 'start.pth'}", recall=recall).model.trunk == name


@pytest.mark.parametrize(("folder", "least", "most"), [("voc2007", 0.7, 1), ("bccd", 0, 0.3)])
def test_detr_knows_everyday_objects_and_not_blood_cells(shared, folder, least, most):
    records = load_dataset(shared / "data" / folder).splits["train"][:4]
    assert least <= probes.detr_recall(load_config("custom.py", ["train.device=cpu"]), records) <= most


def test_random_weights_are_never_frozen(planned):
    assert not planned("train.init_checkpoint=").model.frozen


@pytest.mark.parametrize("epochs", [1, 3, 20])
def test_repeats_leave_time_for_every_image(planned, epochs):
    assert planned(f"train.epochs={epochs}").train.repeats == min(epochs, 8)


def test_the_plan_outlasts_a_change_of_hardware(scenes, tmp_path, monkeypatch, capsys):
    settings = [f"data.root={scenes}", f"train.output_dir={tmp_path}", "trunk=test_resnet", "train.init_checkpoint="]
    arguments, final = ["train", "--config-file", "custom.py", *settings], tmp_path / "model_final.pth"
    monkeypatch.setattr(planning, "trunk_speed", lambda cfg, name: 1e3)
    assert main([*arguments, "train.max_minutes=0.01"]) == 0
    first = Checkpoint.load(final)
    monkeypatch.setattr(planning, "trunk_speed", lambda cfg, name: 1e12)
    assert main([*arguments, "--resume", f"train.max_minutes={first.training['seconds'] / 60 + 0.01}"]) == 0
    second, results = Checkpoint.load(final), json.loads((tmp_path / "results.json").read_text())
    assert second.iteration > first.iteration and second.config == first.config
    assert first.config["test"]["sizes"] != [[640, 480]]

    assert main([*arguments, "--eval-only"]) == 0
    assert json.loads((tmp_path / "results.json").read_text()) == results
    assert "Not as it was trained" not in capsys.readouterr().err
    cfg = load_config("custom.py", ["trunk=test_resnet", f"train.init_checkpoint={final}"])
    image = scenes / "val/scene_0000.jpg"
    assert torch.equal(Detector.from_config(cfg)(image).scores, Detector.from_checkpoint(final)(image).scores)


def test_a_rare_class_of_small_objects_counts(scenes):
    records = replace(load_dataset(scenes).splits["train"], classes=np.repeat([0, 1], [970, 30]))
    assert small_side(records, np.repeat([100.0, 10.0], [970, 30])) == 10
