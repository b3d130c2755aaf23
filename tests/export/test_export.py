import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from multiscaledet import Detector, InputError, load_dataset
from multiscaledet.data.intensity import Intensity
from multiscaledet.data.memory import SeenImages
from multiscaledet.data.preprocessing import resize
from multiscaledet.data.splits import remember, training_splits
from multiscaledet.export import compression, exporting, onnx_graph
from multiscaledet.export.checking import count_alike
from multiscaledet.inference.exported import ExportedModel
from multiscaledet.inference.runtimes import OpenVino
from multiscaledet.modeling.rcnn.detector import FasterRCNN
from tests.export.helpers import NAMES, STATIC, export, save
from tests.helpers import TINY

pytestmark = pytest.mark.usefixtures("reused_traces")

# What the static graphs may use. TensorRT 10's table (onnx-tensorrt, docs/operators.md) lists each as supported.
PLAIN_OPERATORS = set(
    """Abs Add And ArgMax AveragePool Cast Ceil Clip Concat Constant ConstantOfShape Conv Div Equal Exp Expand Gather
    GatherElements GatherND Gemm Greater Identity InstanceNormalization IsNaN LayerNormalization Less MatMul Max MaxPool
    Min Mod Mul Neg Not Pad ReduceMean ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ScatterElements Shape
    ReduceMax Sigmoid Slice Softmax Split Squeeze Sub Tile TopK Transpose Unsqueeze Where""".split()  # noqa: SIM905
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("données")
    for kind in TINY:
        save(kind, folder / f"{kind}.pth", class_thresholds=[0.1, 0.2, 0.3])
    return folder


@pytest.fixture
def exported(folder):
    """The path of a file such as "rcnn.xml" or "rcnn.static.onnx", which is written on first use."""

    def path_of(name):
        if not (folder / name).exists():
            assert export(folder / f"{name.partition('.')[0]}.pth", folder / name, *STATIC * ("static" in name)) == 0
        return folder / name

    return path_of


def picture(height, width):
    return cv2.resize(np.random.default_rng(height).integers(256, size=(9, 9, 3), dtype=np.uint8), (width, height))


def original_of(detector, checkpoint):
    return Detector.from_checkpoint(checkpoint, [f"test.sizes={detector.views.sizes}"], device="cpu", precision="fp32")


def assert_alike(found, expected):
    assert found.image_size == expected.image_size and len(found) == len(expected) > 0
    assert found.scores[:10].tolist() == pytest.approx(expected.scores[:10].tolist(), rel=3e-3)
    assert count_alike(expected, found) >= 0.8 * len(expected)


@pytest.mark.parametrize("kind", TINY)
@pytest.mark.parametrize("suffix", ["onnx", "xml"])
def test_any_size_gives_the_checkpoints_detections(folder, exported, kind, suffix):
    detector = Detector.from_checkpoint(exported(f"{kind}.{suffix}"))
    original = original_of(detector, folder / f"{kind}.pth")
    for shape in [(64, 96), (480, 640), (301, 97), (50, 50), (3, 900), (1, 1)]:
        assert_alike(detector(picture(*shape)), original(picture(*shape)))


@pytest.mark.parametrize("name", ["rcnn.xml", "rcnn.static.xml"])
def test_the_detectors_shortcut_gives_what_the_whole_openvino_graph_gives(exported, name):
    images = [picture(301, 97), picture(70, 100), picture(40, 200)]
    whole, short = ExportedModel(OpenVino(exported(name))), ExportedModel.load(exported(name))
    for found, expected in zip(short(images), whole(images), strict=True):
        assert_alike(found, expected)


@pytest.mark.parametrize("kind", TINY)
def test_a_static_graph_gives_the_same_in_each_runtime(folder, exported, kind):
    path, pixels = exported(f"{kind}.static.onnx"), np.stack([picture(70, 100), picture(70, 100)[::-1]])
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True, data_prop=True).graph
    assert {node.op_type for node in graph.node} <= PLAIN_OPERATORS
    shapes = [[axis.dim_value for axis in item.type.tensor_type.shape.dim] for item in (*graph.input, *graph.output)]
    assert shapes == [[2, 70, 100, 3], [2, 20, 4], [2, 20], [2, 20]]

    network = cv2.dnn.readNetFromONNX(np.fromfile(path, np.uint8))
    network.setInput(pixels)
    boxes, scores, classes = onnxruntime.InferenceSession(path).run(None, {"image": pixels})
    for other in (network.forward(["boxes", "scores", "classes"]), OpenVino(exported(f"{kind}.static.xml"))(pixels)):
        assert other[0] == pytest.approx(boxes, abs=0.01) and other[1] == pytest.approx(scores, abs=1e-5)
        assert (other[2] == classes).all()

    detector, images = Detector.from_checkpoint(path), [*pixels, picture(140, 200)]  # a batch and a half
    for found, expected in zip(detector(images), original_of(detector, folder / f"{kind}.pth")(images), strict=True):
        assert_alike(found, expected)


def test_a_static_graph_gets_another_shape_padded_and_not_stretched(exported):
    detector, image = Detector.from_checkpoint(exported("hybrid.static.onnx")), picture(140, 120)
    padded = np.full((140, 200, 3), detector.model.metadata.padding_color, np.uint8)
    padded[:, :120] = image
    expected = detector(padded)
    sizes = onnx_graph._sizes_within_padding(torch.from_numpy(padded[None]), torch.tensor(padded[0, -1]).float())
    assert sizes.tolist() == [[140, 120]] and expected.pred_boxes.tensor[:, 2].max() <= 120
    assert len(expected) and torch.allclose(detector(image).pred_boxes.tensor, expected.pred_boxes.tensor)


def test_detrs_transformer_is_exported_for_any_size(tmp_path):
    checkpoint = save("hybrid", tmp_path / "detr.pth", "trunk=detr_resnet50")
    assert export(checkpoint, tmp_path / "detr.xml") == 0
    detector = Detector.from_checkpoint(tmp_path / "detr.xml")
    original = original_of(detector, checkpoint)
    for image in (picture(301, 97), picture(50, 50)):
        assert detector(image).scores[:10].tolist() == pytest.approx(original(image).scores[:10].tolist(), rel=1e-2)


def test_the_graph_resizes_as_opencv_does():
    rng = np.random.default_rng(0)
    for _ in range(30):
        height, width, rows, columns = rng.integers(1, 200, 4).tolist()
        image = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
        resized = onnx_graph._resize(torch.from_numpy(image), rows, columns).permute(1, 2, 0)
        difference = resized.numpy() - resize(image, (rows, columns))
        assert abs(difference).max() <= 1 and difference.astype(bool).mean() < 0.01


def test_it_runs_with_onnx_runtime_alone(exported):
    program = """
import json, sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
boxes, scores, classes = session.run(None, {"image": numpy.zeros((70, 45, 3), numpy.uint8)})
assert boxes.shape == (len(scores), 4) and classes.dtype == numpy.int64 and numpy.isfinite(boxes).all()
assert "torch" not in sys.modules
print(session.get_modelmeta().custom_metadata_map["class_names"])
"""
    for path in (exported(f"{kind}.onnx") for kind in TINY):
        done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, check=True)
        assert json.loads(done.stdout) == NAMES and not done.stderr
        onnx.checker.check_model(path)
        assert b"multiscaledet/" not in path.read_bytes()  # no path of this computer


@pytest.mark.parametrize("suffix", ["onnx", "xml"])
def test_the_detector_keeps_names_and_thresholds_and_takes_tiles(exported, suffix):
    detector = Detector.from_checkpoint(exported(f"rcnn.{suffix}"), tile=96)
    assert (detector.class_names, detector.category_ids, detector.score_threshold) == (NAMES, [7, 8, 9], 0.25)
    assert detector.thresholds() == [0.1, 0.2, 0.3]
    assert len(detector(picture(192, 288))) > len(detector.tiled(0)(picture(192, 288)))


def test_a_file_with_only_the_first_releases_metadata_opens(exported, tmp_path):
    graph = onnx.load(exported("hybrid.onnx"))
    first = ("class_names", "category_ids", "score_threshold", "test")
    onnx.helper.set_model_props(graph, {item.key: item.value for item in graph.metadata_props if item.key in first})
    onnx.save(graph, tmp_path / "old.onnx")
    detector = Detector.from_checkpoint(tmp_path / "old.onnx")
    assert detector.thresholds() == [0.25] * 3
    assert_alike(detector(picture(50, 80)), Detector.from_checkpoint(exported("hybrid.onnx"))(picture(50, 80)))


def test_weights_are_halved_only_if_the_detections_stay(folder, exported, tmp_path, monkeypatch):
    halved = exported("hybrid.xml").with_suffix(".bin").stat().st_size
    halve = compression.with_half_weights

    def coarsely(graph):
        graph = halve(graph)
        for tensor in graph.graph.initializer:
            if tensor.data_type == onnx.TensorProto.FLOAT16:
                tensor.raw_data = (np.frombuffer(tensor.raw_data, np.uint16) & 0xFE00).tobytes()
        return graph

    monkeypatch.setattr(compression, "with_half_weights", coarsely)
    assert not exporting.export_model(folder / "hybrid.pth", tmp_path / "x.xml").half_weights
    assert halved < 0.55 * (tmp_path / "x.bin").stat().st_size


def test_bad_files_and_settings_are_refused(exported, tmp_path):
    good, xml = exported("rcnn.onnx"), exported("rcnn.xml")
    foreign = onnx.load(good)
    del foreign.metadata_props[:]
    onnx.save(foreign, tmp_path / "foreign.onnx")
    (tmp_path / "cut.onnx").write_bytes(good.read_bytes()[:5000])
    (tmp_path / "cut.bin").write_bytes(xml.with_suffix(".bin").read_bytes()[:5000])
    for name in ("cut.xml", "alone.xml", "mixed.xml"):
        shutil.copy(xml, tmp_path / name)
    (tmp_path / "mixed.bin").write_bytes(xml.with_suffix(".bin").read_bytes() + b"more")
    messages = {"none.onnx": "no such", "cut.onnx": "cut short", "foreign.onnx": "not written by"}
    messages |= {"cut.xml": "cut short", "alone.xml": "alone.bin", "mixed.xml": "another export"}
    for name, message in messages.items():
        with pytest.raises(InputError, match=f"{name}: .*{message}"):
            Detector.from_checkpoint(tmp_path / name)
    with pytest.raises(InputError, match="cannot change an exported model"):
        Detector.from_checkpoint(good, ["test.flip=true"])
    with pytest.raises(InputError, match="precision"):
        Detector.from_checkpoint(good, precision="bf16")


@pytest.mark.parametrize(
    ("output", "more", "message"),
    [
        ("rcnn.pth", [], "must end in .onnx"),
        ("x.onnx", ["--size", 0, 64], "--size must be"),
        ("x.onnx", ["--batch", 0], "--batch must be"),
        ("x.xml", ["--int8", "nowhere"], "nowhere"),
    ],
)
def test_a_bad_request_is_refused(folder, capsys, output, more, message):
    assert export(folder / "rcnn.pth", folder / output, *more) == 2
    assert message in capsys.readouterr().err


def test_no_file_of_another_job_is_lost(folder, tmp_path, capsys):
    (tmp_path / "mine.bin").write_text("my own")
    assert export(folder / "hybrid.pth", tmp_path / "mine.xml") == 2 and "mine.bin" in capsys.readouterr().err
    assert (tmp_path / "mine.bin").read_text() == "my own"
    for kind in ("hybrid", "hybrid", "rcnn"):
        assert export(folder / f"{kind}.pth", tmp_path / "x.xml") == 0
    assert sorted(path.name for path in tmp_path.glob("x*")) == ["x.bin", "x.earlier-1.bin", "x.earlier-1.xml", "x.xml"]
    kept = Detector.from_checkpoint(tmp_path / "x.earlier-1.xml")
    assert_alike(kept(picture(50, 80)), original_of(kept, folder / "hybrid.pth")(picture(50, 80)))


def test_a_model_that_cannot_be_traced_is_refused(folder, tmp_path, monkeypatch, capsys):
    candidates = FasterRCNN.candidates
    monkeypatch.setattr(FasterRCNN, "candidates", lambda self, x, sizes: candidates(self, x * x.numpy().any(), sizes))
    assert export(folder / "rcnn.pth", tmp_path / "x.onnx", "--batch", 1) == 2
    assert "cannot be exported" in capsys.readouterr().err.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_a_graph_that_differs_is_not_written(folder, tmp_path, monkeypatch, capsys):
    other, traced = Detector.from_checkpoint(folder / "hybrid.pth", device="cpu").model, exporting._traced
    monkeypatch.setattr(exporting, "_traced", lambda _, metadata: traced(other, metadata))
    assert export(folder / "rcnn.pth", tmp_path / "x.onnx", *STATIC) == 2
    assert "no file was written" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_a_model_that_finds_nothing_gives_padding_and_is_still_checked(folder, tmp_path, capsys):
    assert export(folder / "rcnn.pth", tmp_path / "x.onnx", "model.roi_heads.score_threshold=0.99", *STATIC) == 0
    assert "without its score thresholds" in (log := capsys.readouterr().err) and " 0 detections" not in log
    detector = Detector.from_checkpoint(tmp_path / "x.onnx")
    boxes, scores, classes = detector.model.runtime(np.zeros((2, 70, 100, 3), np.uint8))
    assert not boxes.any() and (scores == -1).all() and (classes == -1).all()
    assert len(detector(picture(30, 40))) == 0


def test_the_file_reads_images_as_the_checkpoint_does_and_remembers_them_without_pixels(scenes, tmp_path):
    intensity, seen = Intensity((("uint16x1", 7000.0, 9000.0),)), remember(training_splits(load_dataset(scenes)))
    checkpoint = save("hybrid", tmp_path / "model.pth", intensity=intensity.state(), trained_images=seen.state())
    cv2.imwrite(str(tmp_path / "deep.png"), picture(60, 90)[..., 0].astype(np.uint16) * 4 + 7500)
    assert export(checkpoint, tmp_path / "x.xml") == 0
    detector = Detector.from_checkpoint(tmp_path / "x.xml")
    assert detector.intensity == intensity
    assert_alike(detector(tmp_path / "deep.png"), original_of(detector, checkpoint)(tmp_path / "deep.png"))
    stored = SeenImages.from_state(detector.seen_images).trained
    assert len(stored) == 10 and (stored["digest"] == seen.trained["digest"]).all() and not stored["thumbnail"].any()
