"""Compiles the CPU kernels, and hands them memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from numpy.typing import NDArray
from torch import Tensor

from lbptorch._utils.once import interruptible, once
from lbptorch.kernels.cpu.disk_cache import jitted

Array = NDArray[Any]
Strides = tuple[int, ...]
View = tuple[Array, Strides]


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point: compiled on first use, and kept on disk if any cache folder is writable."""
    dispatcher = jitted(partial(numba.njit, nogil=True), function)
    dispatcher.compile = interruptible(dispatcher.compile)
    return dispatcher


def callable_at(function: Callable[[int, int], None]) -> int:
    """The address of a function of two integers, which is compiled now. Kernels that call it need not hold its code."""
    return _with_c_interface(function).address


@once
@interruptible
def _with_c_interface(function: Callable[[int, int], None]) -> Any:
    return jitted(partial(numba.cfunc, "void(int64, int64)", _nrt=False), function)


def helper(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """A part of a kernel. It cannot allocate, and so spends no time on counting references."""
    jit = numba.njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)
    return jit if function is None else jit(function)


def flat_view(tensor: Tensor) -> View:
    """The memory under ``tensor`` and its strides, so that one compiled kernel serves every layout."""
    strides = tensor.stride()
    if tensor.is_contiguous():
        return tensor.numpy(force=tensor.requires_grad).ravel(), strides
    extent = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, strides, strict=True))
    return tensor.as_strided((extent,), (1,)).numpy(force=True), strides
