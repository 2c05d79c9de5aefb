"""Compiles the CPU kernels, and hands them memory."""

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
from numpy.typing import NDArray
from torch import Tensor

from lbptorch._utils.once import once
from lbptorch.patterns import borders, cells

Array = NDArray[Any]
Strides = tuple[int, ...]
View = tuple[Array, Strides]

# Numba's cache misses an edit to a helper in another file, so its entries are named after all of them.
_FILES = [*sorted(Path(__file__).parent.rglob("*.py")), Path(borders.__file__), Path(cells.__file__)]
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in _FILES))


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point: compiled on first use, and kept on disk if any cache folder is writable."""
    return _cached(partial(numba.njit, nogil=True), function)


def callable_at(function: Callable[[int, int], None]) -> int:
    """The address of a function of two integers, which is compiled now. Kernels that call it need not hold its code."""
    return _with_c_interface(function).address


@once
def _with_c_interface(function: Callable[[int, int], None]) -> Any:
    return _cached(partial(numba.cfunc, "void(int64, int64)", _nrt=False), function)


def _cached(compiler: Callable[..., Any], function: Callable[..., Any]) -> Any:
    function.__qualname__ += f"_{_SOURCES:x}"
    try:
        return compiler(error_model="numpy", cache=True)(function)
    except RuntimeError:
        return compiler(error_model="numpy")(function)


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
