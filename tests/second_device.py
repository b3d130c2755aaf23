"""Runs the code that a GPU would, on meta tensors, and counts what decides its speed there.

Meta tensors have shapes and no values. A tensor left on the CPU is an error, as it would be on a GPU, and whatever
reads a value back is counted as a wait and given a made-up answer.
"""

from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
DEVICE = torch.device("meta")
_COPIES = (aten._to_copy, aten.copy_)
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


def reads_values(operator, arguments):
    """Whether the host must have a tensor's values to go on: for a number, or for the size of the result."""
    if operator.overloadpacket in _INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in arguments[1])
    sized_by_values = torch.Tag.dynamic_output_shape in operator.tags or "torchvision.nms" in str(operator)
    return sized_by_values or torch.Tag.data_dependent_output in operator.tags


class Calls(TorchDispatchMode):
    """Counts operator calls, views included, and those that wait for the values of a tensor."""

    def __init__(self):
        super().__init__()
        self.operators, self.waits = Counter(), []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        self.operators[operator] += 1
        return self.call(operator, arguments, options or {})

    def call(self, operator, arguments, options):
        if reads_values(operator, arguments):
            self.waits.append(str(operator))
        return operator(*arguments, **options)


def _made_up_answer(operator, x, *rest):
    """Checks pass, and masks and NMS keep everything."""
    if operator is aten._local_scalar_dense.default:
        return x.dtype == torch.bool or torch.zeros((), dtype=x.dtype).item()
    if operator is aten.nonzero.default:
        return x.new_empty(x.numel(), x.dim(), dtype=torch.long)
    if "torchvision.nms" in str(operator):
        return x.new_empty(len(x), dtype=torch.long)
    if operator is aten.index.Tensor:
        return operator(x, [i if i is None or i.dtype != torch.bool else i.long().flatten() for i in rest[0]])
    return None


class _OnDevice(Calls):
    def call(self, operator, arguments, options):
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
        on_device = any(tensor.is_meta for tensor in tensors)
        if operator.overloadpacket in _COPIES:
            return self.copy(operator, arguments, options)
        if operator.overloadpacket in _INDEXING and arguments[0].is_meta:
            tensors = [arguments[0], *arguments[2:3]]  # a GPU copies indices that are on the CPU, and waits for that
            self.waits += ["an index on the CPU" for index in arguments[1] if index is not None and index.is_cpu]
        if on_device and (left := [tensor for tensor in tensors if tensor.is_cpu and tensor.dim()]):
            raise AssertionError(f"{operator} got a tensor of shape {tuple(left[0].shape)} on the CPU")
        if on_device and reads_values(operator, arguments):
            self.waits.append(str(operator))
            if (answer := _made_up_answer(operator, *arguments)) is not None:
                return answer
        return operator(*arguments, **options)

    def copy(self, operator, arguments, options):
        if operator is aten.copy_.default:
            source, target, queued = arguments[1], arguments[0].device, arguments[2:] == (True,)
        else:
            source, target = arguments[0], options.get("device") or arguments[0].device
            queued = options.get("non_blocking")
        if source.is_meta and target != DEVICE:
            self.waits.append("a copy to the host")
            return torch.zeros(source.shape, dtype=options.get("dtype") or source.dtype)
        if target == DEVICE and not source.is_meta and source.dim() and not queued:
            self.waits.append("a blocking copy to the device")
        return operator(*arguments, **options)


@contextmanager
def second_device():
    """Gives the `Calls` that are made inside. Mixed precision is off, since meta tensors have none."""
    autocast, is_enabled, make = torch.autocast, torch.is_autocast_enabled, torch.tensor

    def tensor(data, *, device=None, **options):  # PyTorch would skip the copy, which on a GPU waits
        return make(data, **options).to(device or "cpu")

    with ExitStack() as stack:
        stack.enter_context(patch("torch.autocast", lambda *_, **__: autocast("cpu", enabled=False)))
        stack.enter_context(patch("torch.is_autocast_enabled", lambda *_: is_enabled("cpu")))
        stack.enter_context(patch("torch.tensor", tensor))
        # In place of the one launch of the Triton kernel
        stack.enter_context(patch("multiscaledet.ops.nms.device_kernel", lambda _: lambda boxes, *_: boxes.neg()))
        yield stack.enter_context(_OnDevice())
