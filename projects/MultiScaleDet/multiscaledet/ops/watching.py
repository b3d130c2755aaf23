"""When a fast path must give way: after its weights were written to, and while a user's hooks are on its layers."""

import threading
from collections.abc import Hashable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.modules import module as all_modules

_tokens: WeakKeyDictionary[torch.UntypedStorage, object] = WeakKeyDictionary()
_marking = threading.Lock()  # a server may call one model from several threads


def contents(tensor: Tensor) -> Hashable | None:
    """A value that stays equal until the tensor is written to, or None if writes to it cannot be seen.

    A tensor's version misses writes through `.data` and by fused optimizers, and a checksum would read every weight
    for every image. So the storage is marked copy-on-write, with no second owner: any write clears the mark, for free.
    """
    storage = tensor.untyped_storage()
    if not storage.resizable():  # NumPy has the address
        return None
    with _marking:
        if not torch._C._is_cow_tensor(tensor) or storage not in _tokens:  # type: ignore[attr-defined]
            try:
                torch._lazy_clone(tensor.detach())
            except RuntimeError:  # memory that is shared between processes, or mapped from a file
                return None
            _tokens[storage] = object()
        return _tokens[storage], tensor.storage_offset(), tensor.shape, tensor.stride()


def is_hooked(*layers: nn.Module | None) -> bool:
    """Whether calling one of these layers would run more than its class's `forward`."""
    return all_modules._has_any_global_hook() or any(
        layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or "forward" in vars(layer)
        for layer in layers
        if layer is not None
    )
