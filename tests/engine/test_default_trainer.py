"""`Trainer` with Detectron2's own hooks, loaders and evaluators."""

import json
import shutil
import signal
from xml.etree import ElementTree

import pytest
import torch
from detectron2.data import (
    DatasetCatalog,
    DatasetMapper,
    MetadataCatalog,
    build_detection_test_loader,
    build_detection_train_loader,
)
from detectron2.data import transforms as T
from detectron2.data.datasets import register_coco_instances, register_pascal_voc
from detectron2.engine import HookBase, hooks
from detectron2.evaluation import COCOEvaluator, PascalVOCDetectionEvaluator, inference_on_dataset
from detectron2.utils.events import CommonMetricPrinter, EventStorage, JSONWriter
from omegaconf import OmegaConf

from multiscaledet import Detector, load_dataset
from multiscaledet.engine.loaders import as_rgb
from multiscaledet.engine.trainer import Trainer
from multiscaledet.weights.checkpoint import Checkpoint
from tests.helpers import tiny_config


@pytest.fixture
def catalog():
    """Forgets the names that a test registers."""
    before = set(DatasetCatalog.list()), set(MetadataCatalog.list())
    yield
    for registry, names in zip((DatasetCatalog, MetadataCatalog), before, strict=True):
        for name in set(registry.list()) - names:
            registry.remove(name)


@pytest.fixture
def registered(scenes, catalog):
    for split in ("train", "val"):
        register_coco_instances(f"toy_{split}", {}, scenes / f"annotations/instances_{split}.json", scenes / split)
    return ["data.train_dataset=toy_train", "data.val_dataset=toy_val"]


def config(folder, *overrides, kind="mfsmnet"):
    return tiny_config(kind, f"train.output_dir={folder}", "train.precision=fp32", *overrides)


def lines_of(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def mapper(is_train, order="RGB"):
    changes = [T.ResizeShortestEdge(64, 96), *([T.RandomFlip()] if is_train else [])]
    return DatasetMapper(is_train=is_train, augmentations=changes, image_format=order)


@pytest.mark.parametrize("length", ["train.max_iter=6", "train.max_minutes=10"])
def test_stock_hooks(length, registered, tmp_path):
    cfg = config(tmp_path, *registered, length, "train.checkpointer.period=1", "train.checkpointer.max_to_keep=2")
    OmegaConf.set_readonly(cfg, True)
    trainer, scored_at = Trainer(cfg), []

    def evaluate():
        scored_at.append(trainer.steps)
        results = Trainer.test(cfg, trainer.model, COCOEvaluator("toy_val", output_dir=str(tmp_path / "coco")))
        return {**results, "rank": {"AP": -abs(trainer.steps - 4)}}

    class TimeIsUp(HookBase):
        def before_step(self):
            assert self.trainer.model.training
            self.trainer.clock_zero -= 600 * (self.trainer.iter == 5)

    writers = [JSONWriter(str(tmp_path / "own.json")), CommonMetricPrinter(trainer.max_iter)]
    trainer.register_hooks(
        [
            TimeIsUp(),
            hooks.IterationTimer(),
            hooks.PeriodicCheckpointer(trainer.checkpointer, 2),
            hooks.EvalHook(2, evaluate),
            hooks.BestCheckpointer(2, trainer.checkpointer, "rank/AP"),
            hooks.PeriodicWriter(writers, period=1),
        ]
    )
    trainer.resume_or_load(resume=False)
    assert trainer.train()["steps"] == 6
    assert scored_at == [2, 4, 6]
    assert [line["iteration"] for line in lines_of(tmp_path / "own.json") if "total_loss" in line] == list(range(6))
    assert [line["rank/AP"] for line in lines_of(tmp_path / "metrics.json") if "bbox/AP" in line] == [-2, 0, -2]
    assert Checkpoint.load(tmp_path / "model_best.pth").iteration == 4
    assert {"model_0000001.pth", "model_0000003.pth"} <= {path.name for path in trainer.folder.periodic()}
    assert Detector.from_checkpoint(tmp_path / "model_0000001.pth").class_names == trainer.dataset.class_names
    assert {"settings.yaml", "log.txt", "detectron2.yaml"} <= {path.name for path in tmp_path.iterdir()}
    assert "4 classes" in (tmp_path / "log.txt").read_text(encoding="utf-8")  # said before the folder was claimed


def test_every_way_to_score_a_learnt_model_agrees(learnt, scenes, catalog, tmp_path):
    folder, settings = learnt("mfsmnet")
    expected = json.loads((folder / "results.json").read_text(encoding="utf-8"))
    register_coco_instances("seen", {}, scenes / "annotations/instances_train.json", scenes / "train")
    cfg = config(folder, f"data.root={scenes}", *settings)
    model = Trainer.build_model(cfg)
    model.load_state_dict(Checkpoint.load(folder / "model_final.pth").model)
    coco = COCOEvaluator("seen", output_dir=str(tmp_path))
    theirs = inference_on_dataset(model, Trainer.build_test_loader(cfg, "seen"), coco)["bbox"]
    ours = inference_on_dataset(model, Trainer.build_test_loader(cfg, "train"), Trainer.build_evaluator(cfg, "train"))
    assert expected["AP50"] > 10
    assert [theirs["AP50"], ours["bbox"]["AP50"]] == pytest.approx([expected["AP50"]] * 2, abs=0.1)
    best = Checkpoint.load(folder / "model_final.pth").validation["score"]
    assert Trainer.test(cfg, model)["bbox"]["AP"] == pytest.approx(best)


def write_voc(dataset, root):
    for folder in ("Annotations", "JPEGImages", "ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    for split, records in dataset.splits.items():
        for record in records:
            name = f"{record['image_id']:06d}"
            shutil.copy(record["file_name"], root / f"JPEGImages/{name}.jpg")
            size = "<size><width>{width}</width><height>{height}</height></size>".format_map(record)
            objects = "".join(
                f"<object><name>{dataset.class_names[each['category_id']]}</name><pose>-</pose><truncated>0</truncated>"
                "<difficult>0</difficult><bndbox><xmin>{:.0f}</xmin><ymin>{:.0f}</ymin><xmax>{:.0f}</xmax>"
                "<ymax>{:.0f}</ymax></bndbox></object>".format(
                    each["bbox"][0] + 1, each["bbox"][1] + 1, *each["bbox"][2:]
                )
                for each in record["annotations"]
            )
            tree = ElementTree.fromstring(f"<annotation>{size}{objects}</annotation>")
            ElementTree.ElementTree(tree).write(root / f"Annotations/{name}.xml")
        names = "".join(f"{number:06d}\n" for number in records.image_ids)
        (root / f"ImageSets/Main/{split}.txt").write_text(names, encoding="utf-8")


@pytest.mark.parametrize("evaluator", ["voc", "coco"])
def test_a_subclasss_evaluator_validates(evaluator, learnt, scenes, catalog, tmp_path):
    class Own(Trainer):
        @classmethod
        def build_evaluator(cls, cfg, dataset_name):
            if evaluator == "voc":
                return PascalVOCDetectionEvaluator(dataset_name)
            return COCOEvaluator(dataset_name, output_dir=str(tmp_path / "coco"))

    data = [f"data.root={scenes}"]
    if evaluator == "voc":
        dataset = load_dataset(scenes)
        write_voc(dataset, tmp_path / "voc")
        for split in ("train", "val"):
            register_pascal_voc(f"toy_{split}", str(tmp_path / "voc"), split, 2012, dataset.class_names)
        data = ["data.train_dataset=toy_train", "data.val_dataset=toy_val"]
    start = f"train.init_checkpoint={learnt('mfsmnet')[0] / 'model_final.pth'}"
    trainer = Own(
        config(tmp_path / "run", *data, start, "train.max_iter=1", "data.size=[160,128]", "optimizer.lr=1e-6")
    )
    trainer.resume_or_load(resume=False)
    results = trainer.train()
    assert results["AP50"] > 0
    assert results["evaluator"]["bbox"]["AP50"] == pytest.approx(results["AP50"], abs=3)
    assert "bbox/AP" in lines_of(tmp_path / "run/metrics.json")[-1]


def test_a_subclasss_loaders_and_scheduler_resume_exactly(registered, tmp_path):
    class Own(Trainer):
        @classmethod
        def build_train_loader(cls, cfg):
            records = DatasetCatalog.get(cfg.data.train_dataset)
            return build_detection_train_loader(records, mapper=mapper(True), total_batch_size=2)

        @classmethod
        def build_test_loader(cls, cfg, dataset_name):
            return build_detection_test_loader(DatasetCatalog.get(dataset_name), mapper=mapper(False))

        @classmethod
        def build_lr_scheduler(cls, cfg, optimizer):
            return torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)

    class Stop(HookBase):
        def before_step(self):
            if self.trainer.iter == 2:
                signal.raise_signal(signal.SIGTERM)

    def run(name, *more):
        trainer = Own(config(tmp_path / name, *registered, "train.max_iter=7"))
        trainer.register_hooks(list(more))
        trainer.resume_or_load(resume=True)
        assert trainer.train()["images"] == 5
        return Checkpoint.load(trainer.folder.final).model

    with pytest.raises(SystemExit):
        run("stopped", Stop())
    torch.testing.assert_close(run("stopped"), run("whole"), rtol=0, atol=0)


def test_a_mapper_that_reads_bgr_still_feeds_rgb(registered):
    loaders = [
        build_detection_test_loader(DatasetCatalog.get("toy_val"), mapper=mapper(False, x)) for x in ("RGB", "BGR")
    ]
    rgb, bgr = (as_rgb(loader)(next(iter(loader)))[0]["image"] for loader in loaders)
    assert torch.equal(rgb, bgr) and not torch.equal(rgb, rgb.flip(0))


def test_a_program_can_take_batches_and_steps_itself(scenes, tmp_path):
    cfg = config(tmp_path, f"data.root={scenes}", "train.max_iter=9")
    first = next(iter(Trainer.build_train_loader(cfg)))
    assert len(first) == 2 and first[0]["instances"].has("gt_boxes")
    trainer = Trainer(cfg)
    with EventStorage() as storage:
        trainer.run_step()
    assert storage.latest()["total_loss"][0] == pytest.approx(sum(trainer.losses.values()))
    assert trainer.state_dict()["hooks"]["Validation"]["stale"] == 0
    assert cfg.model.num_classes == 80 and trainer.cfg.model.num_classes == 4


def test_live_augmentation_objects_are_used_and_stored_by_name(scenes, tmp_path):
    cfg = config(tmp_path, f"data.root={scenes}", "train.max_iter=1", "augmentation.mosaic=0", "augmentation.color=0")
    cfg.augmentation.transforms = [T.RandomBrightness(0, 0)]
    trainer = Trainer(cfg)
    assert next(iter(trainer.data_loader))[0]["image"].float().median() in (0, 114)  # black, or the grey around it
    trainer.resume_or_load(resume=False)
    trainer.train()
    [name] = Checkpoint.load(trainer.folder.final).training["settings"]["augmentation"]["transforms"]
    assert name.endswith(".RandomBrightness")


def test_a_subclasss_loader_does_not_train_on_held_out_images(registered, tmp_path):
    class Own(Trainer):
        @classmethod
        def build_train_loader(cls, cfg):
            return build_detection_train_loader(
                DatasetCatalog.get("toy_train"), mapper=mapper(True), total_batch_size=2
            )

    trainer = Own(config(tmp_path, "data.train_dataset=toy_train", "train.max_iter=9"))
    trainer.feed.open(0)
    files = {item["file_name"] for step in range(10) for item in trainer.feed.batch(step).inputs}
    assert files == set(trainer.dataset.splits["train"].file_names) and len(files) < 10


def test_a_hooks_odd_state_does_not_spoil_the_checkpoint(scenes, tmp_path, caplog):
    class Odd(HookBase):
        def state_dict(self):
            return {"folder": tmp_path}

    trainer = Trainer(config(tmp_path, f"data.root={scenes}"))
    trainer.register_hooks([Odd()])
    trainer.checkpointer.save("mine", note="kept")
    state = Checkpoint.load(tmp_path / "mine.pth").training
    assert (list(state["hooks"]), state["extra"]) == (["Validation"], {"note": "kept"})
    assert "Odd holds more than tensors" in caplog.text
