import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from multiscaledet.export.onnx_graph import trace
from multiscaledet.export.onnx_nms import OnnxSuppression, collapse_suppressions, expand_suppressions
from multiscaledet.export.operators import TENSORRT_TOP_K
from multiscaledet.ops.nms import EMPTY, Suppression

SETTINGS = [
    dict(method=method, measure=measure, iou_threshold=threshold, top_k=top_k, min_score=floor, sigma=0.3)
    for method in ("hard", "linear", "gaussian")
    for measure, threshold, top_k, floor in (("iou", 0.5, 40, 0.0), ("diou", 0.3, 70, 0.05))
]


class EverySuppression(torch.nn.Module):
    def forward(self, boxes, scores, classes):
        return [result for settings in SETTINGS for result in OnnxSuppression(**settings)(boxes, scores, classes)]


def clustered(count, seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 4, (2, count, 2)) * 30 + rng.normal(0, 5, (2, count, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(20, 40, (2, count, 2))], axis=2)
    scores = np.where(rng.random((2, count)) < 0.3, EMPTY, rng.random((2, count)).round(2))  # with ties
    return boxes.astype(np.float32), scores.astype(np.float32), rng.integers(0, 3, (2, count))


def session_of(graph):
    onnx.checker.check_model(graph)
    return onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])


@pytest.fixture(scope="module")
def traced():
    inputs = dict(zip(("boxes", "scores", "classes"), map(torch.from_numpy, clustered(50, 0)), strict=True))
    outputs = [f"output{index}" for index in range(2 * len(SETTINGS))]
    return trace(EverySuppression(), inputs, [{1: torch.export.Dim.DYNAMIC}] * 3, outputs)


@pytest.fixture(scope="module", params=["loop", "unrolled"])
def session(traced, request):
    return session_of(expand_suppressions(traced, unroll=request.param == "unrolled"))


def cases():
    boxes, scores, classes = clustered(5, 0)
    yield boxes, np.full_like(scores, EMPTY), classes
    yield boxes, np.stack([np.full(5, EMPTY, np.float32), scores[1]]), classes
    copies = np.float32([[[0, 0, 4, 4], [0, 0, 4, 2], [0, 0, 4, 4], [0, 0, 4, 4]]] * 2)
    yield copies, np.float32([[0.9, 0.8, 0.9, EMPTY]] * 2), np.int64([[0, 0, 0, 0], [0, 1, 2, 0]])
    yield from (clustered(count, count) for count in (1, 2, 7, 60, 250, 900))


@pytest.mark.parametrize("arrays", list(cases()))
def test_it_keeps_what_the_plain_version_keeps(session, arrays):
    results = session.run(None, {given.name: array for given, array in zip(session.get_inputs(), arrays, strict=True)})
    for settings, indices, scores in zip(SETTINGS, results[0::2], results[1::2], strict=True):
        expected_indices, expected_scores = Suppression(**settings)(*map(torch.from_numpy, arrays))
        kept = expected_scores != EMPTY
        assert indices[scores != EMPTY].tolist() == expected_indices[kept].tolist(), settings
        assert scores[scores != EMPTY] == pytest.approx(expected_scores[kept].numpy(), abs=1e-5)


def test_collapsing_undoes_expanding(traced):
    assert collapse_suppressions(expand_suppressions(traced, unroll=False), traced).graph.node == traced.graph.node


def test_a_large_top_k_and_floor_division_give_pytorchs_values():
    class Pick(torch.nn.Module):
        def forward(self, x):
            values, indices = x.topk(8000)
            return values, (indices - 4000) // 7

    x = torch.randperm(18000, generator=torch.Generator().manual_seed(0)).view(2, -1).float()
    graph = trace(Pick(), {"x": x}, None, ["values", "groups"])
    for found, expected in zip(session_of(graph).run(None, {"x": x.numpy()}), Pick()(x), strict=True):
        assert (found == expected.numpy()).all()
    network = cv2.dnn.readNetFromONNX(np.frombuffer(graph.SerializeToString(), np.uint8))
    network.setInput(x.numpy())
    assert (network.forward("values") == Pick()(x)[0].numpy()).all()
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.graph.initializer}
    assert max(constants[node.input[1]].item() for node in graph.graph.node if node.op_type == "TopK") == TENSORRT_TOP_K
