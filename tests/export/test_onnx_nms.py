import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from multiscaledet.export.onnx_nms import OPSET, TRANSLATIONS, OnnxSuppression
from multiscaledet.ops.nms import EMPTY, Suppression

SETTINGS = [
    dict(method=method, measure=measure, iou_threshold=threshold, top_k=top_k, min_score=floor, sigma=0.3)
    for method in ("hard", "linear", "gaussian")
    for measure, threshold, top_k, floor in (("iou", 0.5, 40, 0.0), ("diou", 0.3, 300, 0.05))
]


class EverySuppression(torch.nn.Module):
    def forward(self, *arrays):
        return [result for settings in SETTINGS for result in OnnxSuppression(**settings)(*arrays)]


def clustered(count, seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 4, (1, count, 2)) * 30 + rng.normal(0, 5, (1, count, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(20, 40, (1, count, 2))], axis=2)
    scores = np.where(rng.random((1, count)) < 0.3, EMPTY, rng.random((1, count)).round(2))  # with ties
    return boxes.astype(np.float32), scores.astype(np.float32), rng.integers(0, 3, (1, count))


@pytest.fixture(scope="module")
def session():
    program = torch.onnx.export(
        EverySuppression().eval(),
        tuple(map(torch.from_numpy, clustered(50, 0))),
        dynamic_shapes=[({1: torch.export.Dim.DYNAMIC},) * 3],
        opset_version=OPSET,
        custom_translation_table=TRANSLATIONS,
    )
    onnx.checker.check_model(program.model_proto)
    return onnxruntime.InferenceSession(program.model_proto.SerializeToString(), providers=["CPUExecutionProvider"])


def cases():
    boxes, scores, classes = clustered(5, 0)
    yield boxes, np.full_like(scores, EMPTY), classes
    yield np.float32([[[0, 0, 4, 4], [0, 0, 4, 2], [0, 0, 4, 4]]]), np.float32([[0.9, 0.8, 0.9]]), np.int64([[0, 0, 0]])
    yield from (clustered(count, count) for count in (1, 2, 7, 60, 250, 900))


@pytest.mark.parametrize("arrays", cases())
def test_it_keeps_what_the_plain_version_keeps(session, arrays):
    results = session.run(None, {given.name: array for given, array in zip(session.get_inputs(), arrays, strict=True)})
    for settings, indices, scores in zip(SETTINGS, results[0::2], results[1::2], strict=True):
        expected_indices, expected_scores = Suppression(**settings)(*map(torch.from_numpy, arrays))
        kept = expected_scores != EMPTY
        assert indices[scores != EMPTY].tolist() == expected_indices[kept].tolist(), settings
        assert scores[scores != EMPTY] == pytest.approx(expected_scores[kept].numpy(), abs=1e-5)
