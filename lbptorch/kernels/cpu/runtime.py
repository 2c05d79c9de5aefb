"""Compiles kernels and runs them on threads.

Numba's own ``parallel=True`` kills forked DataLoader workers and changes torch's thread count, so kernels
release the GIL and run on a plain thread pool instead.
"""

import os
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]

# Numba's cache misses an edit to a helper in another file, so its entries are named after all of them.
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))

_SLICES_PER_THREAD = 6


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point: compiled on first use, and kept on disk if any cache folder is writable."""
    function.__qualname__ += f"_{_SOURCES:x}"
    jit = partial(numba.njit, function, nogil=True, error_model="numpy")
    try:
        return jit(cache=True)
    except RuntimeError:
        return jit()


def helper(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """A part of a kernel. It cannot allocate, and so spends no time on counting references."""
    jit = numba.njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)
    return jit if function is None else jit(function)


def flat_view(tensor: Tensor) -> tuple[Array, tuple[int, ...]]:
    """The memory under ``tensor`` and its strides, so that one compiled kernel serves every layout."""
    strides = tensor.stride()
    extent = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, strides, strict=True))
    return tensor.detach().as_strided((extent if tensor.numel() else 0,), (1,)).numpy(), strides


def run_in_slices(work: Callable[[int, int], None], items: int, grain: int) -> None:
    """Call ``work(start, stop)`` over ``range(items)``, on as many threads as torch uses.

    Slices begin at multiples of ``grain``, the least work that is worth a thread; one slice runs inline.
    Threads take the next slice when they are free, so that a busy core holds nobody up.
    """
    threads, grain = torch.get_num_threads(), max(grain, 1)
    step = max(items, 1) if threads == 1 else grain * max(items // (grain * threads * _SLICES_PER_THREAD), 1)
    starts = range(0, items, step)
    waiting = iter(starts)

    def drain() -> None:
        for start in waiting:
            work(start, min(start + step, items))

    others = [_pool().submit(drain) for _ in range(min(threads, len(starts)) - 1)]
    drain()
    for other in others:
        if not other.cancel():
            other.result()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="lbptorch")


if hasattr(os, "register_at_fork"):  # a forked child has none of the pool's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
