import json
import subprocess
import sys

import cv2
import numpy as np
import onnx
import pytest
import torch

from multiscaledet import Detector, InputError
from multiscaledet.cli import main
from multiscaledet.config import plain
from multiscaledet.data.preprocessing import resize
from multiscaledet.export import onnx_graph
from multiscaledet.modeling.parts import describe
from multiscaledet.modeling.rcnn.detector import FasterRCNN
from multiscaledet.weights.checkpoint import Checkpoint
from tests.helpers import TINY, model_of, randomize, tiny_config

NAMES = ["cat", 'a "dog"', "猫"]


def save(kind, path, *overrides):
    cfg = tiny_config(kind, "model.num_classes=3", "model.nms.method=linear", *overrides)
    config = {"model": describe(cfg.model), "test": plain(cfg.test)}
    weights = randomize(model_of(cfg)).state_dict()
    Checkpoint(weights, config, NAMES, [7, 8, 9], validation={"score": 1.0, "threshold": 0.25}).save(path)
    return path


def export(checkpoint, output, *overrides):
    return main(["export", "--checkpoint", str(checkpoint), "--output", str(output), *overrides])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("données")
    for kind in TINY:
        assert export(save(kind, folder / f"{kind}.pth"), folder / f"{kind}.onnx") == 0
    return folder


def picture(height, width):
    return cv2.resize(np.random.default_rng(height).integers(256, size=(9, 9, 3), dtype=np.uint8), (width, height))


@pytest.mark.parametrize("kind", TINY)
@pytest.mark.parametrize("shape", [(64, 96), (480, 640), (301, 97), (50, 50), (3, 900), (1, 1)])
def test_any_size_gives_the_checkpoints_detections(files, kind, shape):
    exported = Detector.from_checkpoint(files / f"{kind}.onnx")
    original = Detector.from_checkpoint(files / f"{kind}.pth", [f"test.sizes={exported.views.sizes}"], precision="fp32")
    found, expected = exported(picture(*shape)), original(picture(*shape))
    assert found.image_size == shape and len(found) == pytest.approx(len(expected), abs=3) and len(found) > 0
    assert found.scores[:10].tolist() == pytest.approx(expected.scores[:10].tolist(), rel=1e-3)
    distances = torch.cdist(expected.pred_boxes.tensor, found.pred_boxes.tensor, p=torch.inf).amin(1)
    assert distances.median() <= 0.01


def test_detrs_transformer_is_exported_for_any_size(tmp_path):
    assert export(save("hybrid", tmp_path / "detr.pth", "trunk=detr_resnet50"), tmp_path / "detr.onnx") == 0
    exported, original = (
        Detector.from_checkpoint(tmp_path / name, precision="fp32") for name in ("detr.onnx", "detr.pth")
    )
    for image in (picture(301, 97), picture(50, 50)):
        assert exported(image).scores[:10].tolist() == pytest.approx(original(image).scores[:10].tolist(), rel=1e-2)


def test_the_graph_resizes_as_opencv_does():
    rng = np.random.default_rng(0)
    for _ in range(30):
        height, width, rows, columns = rng.integers(1, 200, 4).tolist()
        image = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
        resized = onnx_graph._resize(torch.from_numpy(image), rows, columns).permute(1, 2, 0)
        difference = resized.numpy() - resize(image, (rows, columns))
        assert abs(difference).max() <= 1 and difference.astype(bool).mean() < 0.01


def test_it_runs_with_onnx_runtime_alone(files):
    program = """
import json, sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
boxes, scores, classes = session.run(None, {"image": numpy.zeros((70, 45, 3), numpy.uint8)})
assert boxes.shape == (len(scores), 4) and classes.dtype == numpy.int64 and numpy.isfinite(boxes).all()
assert "torch" not in sys.modules
print(session.get_modelmeta().custom_metadata_map["class_names"])
"""
    for kind in TINY:
        done = subprocess.run([sys.executable, "-c", program, files / f"{kind}.onnx"], capture_output=True, check=True)
        assert json.loads(done.stdout) == NAMES and not done.stderr
        onnx.checker.check_model(files / f"{kind}.onnx")
        assert b"multiscaledet/" not in (files / f"{kind}.onnx").read_bytes()  # no path of this computer


def test_the_detector_keeps_names_and_threshold_and_takes_tiles(files):
    detector = Detector.from_checkpoint(files / "mfsmnet.onnx", tile=96)
    assert (detector.class_names, detector.category_ids, detector.score_threshold) == (NAMES, [7, 8, 9], 0.25)
    assert len(detector(picture(128, 192))) > len(detector.tiled(0)(picture(128, 192)))


def test_bad_files_and_settings_are_refused(files, tmp_path):
    good = files / "mfsmnet.onnx"
    (tmp_path / "cut.onnx").write_bytes(good.read_bytes()[:5000])
    foreign = onnx.load(good)
    del foreign.metadata_props[:]
    onnx.save(foreign, tmp_path / "foreign.onnx")
    for name, message in {"none.onnx": "no such", "cut.onnx": "cut short", "foreign.onnx": "not written by"}.items():
        with pytest.raises(InputError, match=f"{name}: .*{message}"):
            Detector.from_checkpoint(tmp_path / name)
    with pytest.raises(InputError, match="cannot change an exported model"):
        Detector.from_checkpoint(good, ["test.flip=true"])
    with pytest.raises(InputError, match="precision"):
        Detector.from_checkpoint(good, precision="bf16")


def test_the_checkpoint_is_never_the_output(files, capsys):
    assert export(files / "rcnn.pth", files / "rcnn.pth") == 2
    assert "must end in .onnx" in capsys.readouterr().err


def test_a_model_that_cannot_be_traced_is_refused(files, tmp_path, monkeypatch, capsys):
    candidates = FasterRCNN.candidates
    monkeypatch.setattr(FasterRCNN, "candidates", lambda self, x, sizes: candidates(self, x * x.numpy().any(), sizes))
    assert export(files / "rcnn.pth", tmp_path / "x.onnx") == 2
    assert "cannot be exported to ONNX" in capsys.readouterr().err.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_a_graph_that_differs_is_not_written(files, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(onnx_graph, "build_graph", lambda *_: onnx.load(files / "rcnn.onnx"))
    (tmp_path / "x.onnx").write_text("earlier")
    assert export(files / "rcnn.pth", tmp_path / "x.onnx", "model.nms.method=gaussian") == 2
    assert "no file was written" in capsys.readouterr().err and (tmp_path / "x.onnx").read_text() == "earlier"


def test_a_model_that_finds_nothing_gives_empty_arrays_and_is_still_checked(files, tmp_path, capsys):
    assert export(files / "rcnn.pth", tmp_path / "x.onnx", "model.roi_heads.score_threshold=0.99") == 0
    assert "without its score thresholds" in (log := capsys.readouterr().err) and " 0 detections" not in log
    assert len(Detector.from_checkpoint(tmp_path / "x.onnx")(picture(30, 40))) == 0
