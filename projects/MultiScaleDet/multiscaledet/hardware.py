"""The device, precision and allocator to run with."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from torch.nn import functional as F

from .errors import InputError, require_choice

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h


def choose_device(name: str = "auto") -> torch.device:
    """The device of that name, with its index. "auto" takes a CUDA GPU, else Apple's GPU, else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if _can_use_mps() else "cpu"
    try:
        device = torch.device(name)
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"the device {name!r} cannot be used: {str(error).splitlines()[0]}") from error


@cache
def _can_use_mps() -> bool:
    return torch.backends.mps.is_available() and has_our_operators("mps")


@torch.inference_mode(False)
def has_our_operators(device: str) -> bool:
    """Whether the device runs the less common operators that we need. Apple's lacks some on older systems."""
    try:
        with torch.enable_grad():
            x = torch.ones(1, 2, 32, 32, device=device, requires_grad=True)
            y = F.interpolate(F.max_pool2d(F.group_norm(x, 1), 5, 1, 2), scale_factor=2.0)
            values, indices = F.scaled_dot_product_attention(y, y, y).flatten().topk(1000)
            values.new_zeros(y.numel()).scatter_reduce(0, indices, values, "amax")[indices].sum().backward()
            torch.optim.AdamW([x], fused=True).step()
        return bool(x.isfinite().all())
    except (RuntimeError, TypeError, AssertionError):
        return False


def using(device: torch.device) -> AbstractContextManager[object]:
    """Make `device` the current GPU. Triton, pinned memory and autocast's checks all use that one, by default 0."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """The precision "auto" is bf16 where the hardware computes in it, else fp16 with CUDA and fp32 elsewhere."""
    require_choice("the precision", precision, ("auto", *_DTYPES))
    if precision != "auto":
        return _DTYPES[precision]
    if device.type == "cuda":
        with using(device):
            return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    # With the cache, a weight first cast in OHEM's pass without gradients could get none in the second.
    enabled = dtype != torch.float32
    return torch.autocast(device.type, dtype=dtype if enabled else None, enabled=enabled, cache_enabled=False)


def place(model: torch.nn.Module, device: torch.device) -> None:
    if device.type == "cpu":
        keep_freed_memory()
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


@cache
def _glibc() -> ctypes.CDLL | None:
    """None also if the user has chosen the allocator's settings."""
    is_tuned = any(name.startswith("MALLOC_") for name in os.environ)
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" and not is_tuned else None


def release_freed_memory() -> None:
    """Give back the holes that images of ever-changing sizes leave in the heap."""
    if libc := _glibc():
        libc.malloc_trim(0)


def keep_freed_memory() -> None:
    """Make glibc reuse large blocks. It would return each feature map to the system and fault it in again.

    This holds for the whole process, so it gives way to any MALLOC_* setting in the environment.
    """
    if libc := _glibc():
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
