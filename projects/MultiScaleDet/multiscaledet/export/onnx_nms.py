"""`Suppression` in ONNX operators, since ONNX's own NMS operator cannot do Soft-NMS or DIoU.

Tracing leaves one node for each suppression, and `expand_suppressions` replaces it. One step of suppression
keeps the best box and lowers the scores of those that overlap it. A dynamic graph repeats the step in a `Loop`, which
stops once no score is left. A static graph holds the step `top_k` times over, and so needs no control flow.

B: images, N: candidates an image, K: `top_k`.
"""

import copy
import json
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from ..inference.runtimes import CANDIDATES
from ..ops.nms import EMPTY, Suppression

OPSET = 18
_DOMAIN = "multiscaledet"
_TINY = 1e-9


class OnnxSuppression(Suppression):
    """Takes a `Suppression`'s place in a model that is being traced. It always gives `top_k` slots."""

    def __call__(self, boxes: Tensor, scores: Tensor, classes: Tensor | None = None) -> tuple[Tensor, Tensor]:
        # The class is a third axis, along which each box is 1 thick, so boxes of different classes share no volume.
        # With the lower edges negated, one `Min` of two boxes gives their intersection.
        labels = (torch.zeros_like(scores) if classes is None else classes.float())[None]
        x1y1, x2y2 = boxes.permute(2, 0, 1)[:2], boxes.permute(2, 0, 1)[2:]
        edges = torch.cat([x2y2, labels + 1, -x1y1, -labels])
        areas = ((x2y2[0] - x1y1[0]) * (x2y2[1] - x1y1[1])).clamp(min=_TINY)
        indices, kept = torch.onnx.ops.symbolic_multi_out(
            f"{_DOMAIN}::Suppress",
            [edges, areas, scores],
            {"settings": json.dumps(asdict(self)), "images": scores.shape[0]},
            dtypes=[torch.int64, torch.float32],
            shapes=[(scores.shape[0], self.top_k)] * 2,
            version=1,
        )
        return indices, kept


class _Nodes:
    """Collects ONNX nodes: `op.Mul(x, 2.0)` adds one and returns its output's name. Numbers become constants."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, str] = {}

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return partial(self._add, operator)

    def _add(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        given = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        names = [f"{self.prefix}{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(operator, given, names, f"{names[0]}_{operator}", **attributes))
        return names[0] if outputs == 1 else names

    def rename(self, value: str, name: str) -> str:
        self.Identity(value)
        self.nodes[-1].output[0] = name
        return name

    def constant(self, value: Any) -> str:
        if repr(value) not in self.constants:
            array = np.array(value)
            tensor = numpy_helper.from_array(array.astype(np.float32 if array.dtype.kind == "f" else array.dtype))
            self.constants[repr(value)] = self.Constant(value=tensor)
        return self.constants[repr(value)]


class _Candidates(NamedTuple):
    """The names of the tensors that every step reads."""

    edges: str  # (6, B, N): x2, y2, class + 1, -x1, -y1, -class
    areas: str  # (B, N)
    all_edges: str  # (6, B * N)
    all_areas: str  # (B * N,)
    starts: str | None  # (B, 1): where each image begins in those two; None for one image
    empty: str  # (B, 1), all EMPTY

    @classmethod
    def of(cls, op: _Nodes, edges: str, areas: str, images: int) -> "_Candidates":
        starts = op.Mul([[row] for row in range(images)], op.Shape(areas, start=1)) if images > 1 else None
        flat = op.Reshape(edges, [6, -1]), op.Reshape(areas, [-1])
        return cls(edges, areas, *flat, starts, op.constant([[EMPTY]] * images))


def _overlaps(op: _Nodes, boxes: _Candidates, best: str, measure: str) -> str:
    """(B, N): each candidate's IoU or DIoU with its image's `best`, and 0 if their classes differ."""
    place = best if boxes.starts is None else op.Add(best, boxes.starts)
    best_edges = op.Gather(boxes.all_edges, place, axis=1)
    inner = op.Add(*op.Split(op.Min(boxes.edges, best_edges), [3, 3], outputs=2, axis=0))
    shared = op.ReduceProd(op.Relu(inner), [0], keepdims=0)
    union = op.Sub(op.Add(boxes.areas, op.Gather(boxes.all_areas, place, axis=0)), shared)
    if measure == "iou":
        return op.Div(shared, union)

    def squared_length(edges: str, join: Callable[..., str]) -> str:
        upper, lower = op.Gather(edges, [0, 1], axis=0), op.Gather(edges, [3, 4], axis=0)
        return op.ReduceSumSquare(join(upper, lower), [0], keepdims=0)

    distance = op.Mul(squared_length(op.Sub(boxes.edges, best_edges), op.Sub), 0.25)  # between the centres
    diagonal = op.Max(squared_length(op.Max(boxes.edges, best_edges), op.Add), _TINY)
    return op.Relu(op.Sub(op.Div(shared, union), op.Div(distance, diagonal)))


def _step(op: _Nodes, nms: Suppression, boxes: _Candidates, scores: str) -> tuple[str, str, str]:
    """The (B, 1) index and score of the best box, and the (B, N) scores that are left."""
    best = op.ArgMax(scores, axis=1)
    overlaps, threshold = _overlaps(op, boxes, best, nms.measure), float(nms.iou_threshold)
    if nms.method == "hard":
        left = op.Where(op.Greater(overlaps, threshold), EMPTY, scores)
    else:
        if nms.method == "gaussian":
            factors = op.Exp(op.Mul(op.Mul(overlaps, overlaps), -1 / nms.sigma))
        else:
            factors = op.Where(op.Less(overlaps, threshold), 1.0, op.Sub(1.0, overlaps))
        left = op.Min(op.Mul(scores, factors), scores)  # EMPTY is negative, so it stays as it is
    return best, op.GatherElements(scores, best, axis=1), op.ScatterElements(left, best, boxes.empty, axis=1)


def _unrolled(op: _Nodes, nms: Suppression, images: int, edges: str, areas: str, scores: str) -> tuple[str, str]:
    boxes, indices, kept = _Candidates.of(op, edges, areas, images), [], []
    for _ in range(nms.top_k):
        best, score, scores = _step(op, nms, boxes, scores)
        indices.append(best)
        kept.append(score)
    return op.Concat(*indices, axis=1), op.Concat(*kept, axis=1)


def _looped(op: _Nodes, nms: Suppression, images: int, edges: str, areas: str, scores: str) -> tuple[str, str]:
    # Most candidates are empty and stay out of the loop. The first always enters, so that at least one does.
    highest, min_score = op.ReduceMax(scores, [0], keepdims=0), float(nms.min_score)
    is_first = op.Equal(op.Range(0, op.Size(highest), 1), 0)
    entering = op.Reshape(op.NonZero(op.Or(op.GreaterOrEqual(highest, min_score), is_first)), [-1])
    edges, areas, scores = (op.Gather(name, entering, axis=-1) for name in (edges, areas, scores))
    boxes, slots = _Candidates.of(op, edges, areas, images), [images, nms.top_k]

    body = _Nodes(f"{op.prefix}step/")
    slot, running, current, indices, kept = (body.prefix + name for name in ("slot", "on", "left", "indices", "kept"))
    best, score, left = _step(body, nms, boxes, current)
    here = body.Equal([list(range(nms.top_k))], slot)
    # Each value that the loop carries: its name going in and coming out, its type and its shape.
    carried: list[tuple[str, str, int, list[Any]]] = [
        (running, body.GreaterOrEqual(body.ReduceMax(score, keepdims=0), min_score), TensorProto.BOOL, []),
        (current, left, TensorProto.FLOAT, [images, None]),
        (indices, body.Where(here, best, indices), TensorProto.INT64, slots),
        (kept, body.Where(here, score, kept), TensorProto.FLOAT, slots),
    ]
    inputs = [helper.make_tensor_value_info(slot, TensorProto.INT64, [])]
    inputs += [helper.make_tensor_value_info(name, kind, shape) for name, _, kind, shape in carried]
    outputs = [helper.make_tensor_value_info(name, kind, shape) for _, name, kind, shape in carried]
    graph = helper.make_graph(body.nodes, "suppression_step", inputs, outputs)
    at_first = scores, op.Expand(0, slots), op.Expand(EMPTY, slots)
    _, indices, kept = op.Loop(nms.top_k, True, *at_first, outputs=3, body=graph)
    return op.Gather(entering, indices, axis=0), kept


def _suppressions(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for node in model.graph.node if node.domain == _DOMAIN]


def _expansion(node: onnx.NodeProto, *, unroll: bool, is_last: bool) -> list[onnx.NodeProto]:
    attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    nms, op = Suppression(**json.loads(attributes["settings"])), _Nodes(f"{node.name}/")
    edges, areas, scores = node.input
    if is_last:  # `Detector` looks for these names
        edges, scores = (op.rename(*pair) for pair in zip((edges, scores), CANDIDATES, strict=True))
    indices, kept = (_unrolled if unroll else _looped)(op, nms, attributes["images"], edges, areas, scores)
    op.rename(indices, node.output[0])
    op.rename(op.Where(op.Less(kept, float(nms.min_score)), EMPTY, kept), node.output[1])
    return op.nodes


def _with_nodes(model: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> onnx.ModelProto:
    model = copy.deepcopy(model)
    del model.graph.node[:], model.graph.value_info[:], model.opset_import[:]
    model.graph.node.extend(nodes)
    model.opset_import.append(helper.make_opsetid("", OPSET))
    return model


def expand_suppressions(model: onnx.ModelProto, *, unroll: bool) -> onnx.ModelProto:
    """A copy of a traced graph that holds standard operators only."""
    last = _suppressions(model)[-1].name
    nodes: list[onnx.NodeProto] = []
    for node in model.graph.node:
        nodes += _expansion(node, unroll=unroll, is_last=node.name == last) if node.domain == _DOMAIN else [node]
    return _with_nodes(model, nodes)


def collapse_suppressions(model: onnx.ModelProto, traced: onnx.ModelProto) -> onnx.ModelProto:
    """Undo `expand_suppressions(traced)` in a graph that was made from its result."""
    originals = {node.name: node for node in _suppressions(traced)}
    nodes = []
    for node in model.graph.node:
        original = originals.get(node.name.rpartition("/")[0])
        if original is None:
            nodes.append(node)
        elif node.output[0] == original.output[0]:
            nodes.append(original)
    return _with_nodes(model, nodes)
