"""Smaller numbers for an ONNX graph: weights stored in half precision, and INT8 by NNCF."""

import copy
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..inference.runtimes import INPUT, require_packages
from .onnx_nms import collapse_suppressions, expand_suppressions
from .quiet import quietly

_WEIGHTED = ("Conv", "MatMul", "Gemm")  # their second input is the weight
_KEEP_RANGE = ("Relu", "MaxPool", "AveragePool", "Resize")


def with_half_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy whose layers' weights are stored as float16. Runtimes widen them on loading, and compute in float32."""
    model = copy.deepcopy(model)
    weights = {node.input[1] for node in model.graph.node if node.op_type in _WEIGHTED}
    casts = []
    for tensor in model.graph.initializer:
        if tensor.name not in weights or tensor.data_type != TensorProto.FLOAT:
            continue
        values, name = numpy_helper.to_array(tensor), tensor.name
        if np.abs(values).max() <= np.finfo(np.float16).max:
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}_half"))
            casts.append(helper.make_node("Cast", [tensor.name], [name], f"{name}_widen", to=TensorProto.FLOAT))
    nodes = [*casts, *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def _int8_nodes(graph: onnx.GraphProto) -> set[str]:
    """The names of the convolutions, and of the sums and pools between them.

    The heads' last convolutions are left out, as rounded scores tie, and so is all arithmetic on boxes and scores.
    They are known by their output, which is transposed into a list of locations.
    """
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node.op_type)
    chosen: set[str] = set()
    maps: set[str] = set()  # the chosen nodes' outputs
    for node in graph.node:  # in the order in which they run
        if (
            (node.op_type == "Conv" and readers[node.output[0]] != ["Transpose"])
            or (node.op_type == "Add" and maps.issuperset(node.input))
            or (node.op_type in _KEEP_RANGE and node.input[0] in maps)
        ):
            chosen.add(node.name)
            maps.add(node.output[0])
    return chosen


@quietly()
def quantized(traced: onnx.ModelProto, inputs: Sequence[np.ndarray]) -> onnx.ModelProto:
    """A copy of a traced graph with INT8 convolutions, whose ranges are measured on `inputs`."""
    require_packages("nncf")
    import nncf

    model = expand_suppressions(traced, unroll=False)  # NNCF is slow on the thousands of nodes of unrolled steps
    chosen = _int8_nodes(model.graph)
    others = [node.name for node in model.graph.node if node.name not in chosen]
    model = nncf.quantize(
        model,
        nncf.Dataset([{INPUT: pixels} for pixels in inputs]),
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(inputs),
        ignored_scope=nncf.IgnoredScope(names=others, validate=False),
        # Without VNNI, a CPU adds pairs of 8-bit products in 16 bits, where they can saturate. With weights of 7 bits
        # they cannot, so the file is as accurate on such a CPU as on any other.
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE),
    )
    return collapse_suppressions(model, traced)
