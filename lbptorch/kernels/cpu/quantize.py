"""Rounds float32 images to 8 bits and checks them in the same pass, on the CPU."""

import numpy as np
import torch
from numba import float32, uint64
from torch import Tensor

from lbptorch.kernels.cpu.intrinsics import multiply_add
from lbptorch.kernels.cpu.runtime import Array, flat_view, kernel
from lbptorch.kernels.cpu.threads import run_in_slices

_TOLERANCE = float32(1.2 * np.finfo(np.float32).eps)
_UNITS = float32(2**23 + 256)  # adding this rounds to a whole number, which is then the lowest byte
_VALUES_AT_ONCE = 2**14


def quantize(images: Tensor, only_exact: bool) -> Tensor | None:
    """The nearest levels; None if a value is outside [0, 1] or, with ``only_exact``, is not k/255."""
    dense = images if images.is_contiguous(memory_format=torch.channels_last) else images.contiguous()
    (values, strides), fits = flat_view(dense), []
    out = np.empty(len(values), np.uint8)
    run_in_slices(lambda start, stop: fits.append(_round(values, only_exact, start, stop, out)), len(out), 2**19)
    return torch.from_numpy(np.ndarray(dense.shape, np.uint8, out, 0, strides)) if all(fits) else None


@kernel
def _round(values: Array, only_exact: bool, start: int, stop: int, out: Array) -> bool:
    for first in range(start, stop, _VALUES_AT_ONCE):
        in_range = is_exact = True
        for i in range(uint64(first), uint64(min(first + _VALUES_AT_ONCE, stop))):
            shifted = multiply_add(values[i], float32(255), _UNITS)
            level = shifted - _UNITS
            in_range &= abs(level - float32(127.5)) < float32(128)
            is_exact &= abs(multiply_add(values[i], float32(255), -level)) <= level * _TOLERANCE
            out[i] = np.float32(shifted).view(np.int32)
        if not in_range or (only_exact and not is_exact):
            return False
    return True
