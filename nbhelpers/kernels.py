"""Faster ways to compute the network's layers on a CPU.

Nothing here changes what is computed, and no method needs to know of it. docs/performance.md
gives what each trick gains.
"""

import ctypes
import math
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# Off by default, so that outside this package a model runs its ordinary layers and their hooks.
_ENABLED = ContextVar("fast_kernels", default=False)
_MIN_BATCH = 32  # below this, rearranging the weights costs more than it saves


@contextmanager
def enabled() -> Iterator[None]:
    _reuse_freed_memory()
    token = _ENABLED.set(True)
    try:
        yield
    finally:
        _ENABLED.reset(token)


def faster_conv_pool(x: Tensor) -> Callable[[Tensor, Tensor], Tensor] | None:
    """What beats `max_pool2d(conv2d(x, weight, padding=1), 2)` on `x`, if anything does."""
    if not (_ENABLED.get() and x.is_cpu and len(x) >= _MIN_BATCH):
        return None
    if x.shape[2:] == (2, 2):
        return dense_conv_pool
    # Winograd's transforms need float32's digits.
    if x.shape[2:] in ((4, 4), (8, 8)) and not torch.is_autocast_enabled("cpu"):
        return winograd_conv_pool
    if min(x.shape[2:]) >= 16 and x.shape[2] % 2 == x.shape[3] % 2 == 0:
        return halving_conv_pool
    return None


def halving_conv_pool(x: Tensor, weight: Tensor) -> Tensor:
    """Pool rows, then columns: torch's own pooling writes and scatters an index for each value."""
    maps = F.conv2d(x, weight, padding=1).permute(0, 2, 3, 1)
    for axis in (1, 2):
        pairs = maps.unflatten(axis, (-1, 2))
        maps = _LargerOfTwo.apply(pairs, axis + 1)
    return maps.permute(0, 3, 1, 2)


class _LargerOfTwo(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pairs: Tensor, axis: int) -> Tensor:
        first, second = pairs.unbind(axis)
        if ctx.needs_input_grad[0]:
            chosen = torch.empty_like(pairs)  # as floats: comparing into booleans is far slower
            torch.ge(first, second, out=chosen.select(axis, 0))
            torch.lt(first, second, out=chosen.select(axis, 1))
            ctx.save_for_backward(chosen)
            ctx.axis = axis
        return torch.maximum(first, second)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0] * gradient.unsqueeze(ctx.axis), None


def dense_conv_pool(x: Tensor, weight: Tensor) -> Tensor:
    """On a 2×2 map, five of a filter's nine taps see only padding: multiply by the other four."""
    taps = weight.permute(0, 2, 3, 1)
    seen = [taps[:, 1 - row : 3 - row, 1 - col : 3 - col] for row in (0, 1) for col in (0, 1)]
    outputs = F.linear(x.permute(0, 2, 3, 1).flatten(1), torch.cat(seen).flatten(1))
    return F.max_pool2d(outputs.view(len(x), 2, 2, -1).permute(0, 3, 1, 2), 2)


def winograd_conv_pool(x: Tensor, weight: Tensor) -> Tensor:
    """Winograd's convolution with the whole map as one tile: (n + 2)² products, not 9 n²."""
    batch, channels, size, _ = x.shape
    of_input, of_filter, of_output = _winograd_transforms(size, x.dtype)
    filters = of_filter @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    # Positions come first, so that every step is one large matrix product without copies.
    inputs = torch.bmm(of_input.expand(size, -1, -1), x.permute(2, 3, 0, 1).reshape(size, size, -1))
    inputs = of_input @ inputs.view(size, -1)
    products = inputs.view(-1, batch, channels) @ filters.view(-1, channels, len(weight))
    outputs = of_output @ products.view(size + 2, -1)
    outputs = torch.bmm(of_output.expand(size, -1, -1), outputs.view(size, size + 2, -1))
    pooled = F.max_pool2d(outputs.view(1, size, size, -1).permute(0, 3, 1, 2), 2)
    pooled = pooled.permute(0, 2, 3, 1).reshape(size // 2, size // 2, batch, -1)
    return pooled.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


@cache
@torch.inference_mode(False)  # the cached matrices also serve later training
def _winograd_transforms(size: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    # Polynomials are evaluated in evenly spread directions, which keeps rounding errors small.
    angles = torch.arange(size + 2, dtype=torch.float64)[:, None] * math.pi / (size + 2)

    def evaluate(terms: int) -> Tensor:
        powers = torch.arange(terms)
        return angles.sin() ** powers * angles.cos() ** powers.flip(0)

    of_input = torch.linalg.inv(evaluate(size + 2)).T[:, 1:-1]  # the padding's columns drop out
    matrices = of_input, torch.kron(evaluate(3), evaluate(3)), evaluate(size).T
    of_input, of_filter, of_output = (matrix.to(dtype).contiguous() for matrix in matrices)
    return of_input, of_filter, of_output


@cache
def _reuse_freed_memory() -> None:
    """glibc hands freed feature maps back to the system, to fault them in again a step later."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # mallopt's names for its settings
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 32 * 2**20)
        mallopt(trim_threshold, 512 * 2**20)
