import re

import onnx
import pytest

from multiscaledet import Detector, load_dataset, read_image
from multiscaledet.export import exporting
from tests.export.helpers import STATIC, export, save

pytestmark = pytest.mark.usefixtures("reused_traces")


@pytest.mark.parametrize(("kind", "more"), [("mfsmnet", STATIC), ("rcnn", ())])
def test_only_convolutions_are_quantized_and_the_scores_stay_close(scenes, tmp_path, capsys, kind, more):
    dataset = load_dataset(scenes)
    checkpoint = save(kind, tmp_path / "model.pth", names=dataset.class_names)
    assert export(checkpoint, tmp_path / "int8.onnx", "--int8", scenes, *more) == 0
    assert export(checkpoint, tmp_path / "float.onnx", *more) == 0
    printed = dict(re.findall(r"val (before|after).*: AP ([\d.]+),", capsys.readouterr().out))
    int8, plain = (Detector.from_checkpoint(tmp_path / name) for name in ("int8.onnx", "float.onnx"))
    assert printed.keys() == {"before", "after"} and printed["after"] == f"{int8.evaluate(scenes, 'val')['AP']:.2f}"

    image = read_image(dataset.splits["val"][0])
    scores, expected = (detector(image).scores[:5].tolist() for detector in (int8, plain))
    assert scores != expected and scores == pytest.approx(expected, rel=0.1)

    graph = onnx.load(tmp_path / "int8.onnx").graph
    integers = {item.name: item for item in graph.initializer if item.data_type == onnx.TensorProto.INT8}
    restored = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    weights = [node.input[1] for node in graph.node if node.op_type == "Conv"]
    in_int8 = [onnx.numpy_helper.to_array(integers[restored[name]]) for name in weights if name in restored]
    assert 0.7 * len(weights) < len(in_int8) < len(weights)  # the heads' last layers stay in float
    # So that AVX2 cannot saturate. A depthwise convolution adds no pairs of products.
    assert max(abs(values.astype(int)).max() for values in in_int8 if values.shape[1] > 1) <= 64


def test_it_calibrates_on_training_images_only(scenes, tmp_path, monkeypatch):
    dataset, read = load_dataset(scenes), []
    detector = Detector.from_checkpoint(save("hybrid", tmp_path / "model.pth", names=dataset.class_names))
    monkeypatch.setattr(
        "multiscaledet.export.int8_data.read_image", lambda record: read.append(record) or read_image(record)
    )
    images = exporting.calibration_images(detector.tiled(64), scenes)
    assert sorted(record["file_name"] for record in read) == sorted(dataset.splits["train"].file_names)
    assert {image.shape for image in images} == {(64, 95, 3)}  # a tile of 64 x 43, at the model's size
