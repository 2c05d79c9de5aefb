"""Rounds float32 images to 8 bits and checks them in the same pass, on the CPU."""

import numpy as np
import torch
from torch import Tensor

from lbptorch.kernels.cpu.runtime import Array, flat_view, kernel
from lbptorch.kernels.cpu.threads import run_in_slices

_EPSILON = float(np.finfo(np.float32).eps)


def quantize(images: Tensor) -> tuple[Tensor, bool, bool]:
    """The levels, rounded half up; whether all values were within half a level of [0, 1]; whether all were k/255."""
    dense = images if images.is_contiguous(memory_format=torch.channels_last) else images.contiguous()
    levels, found = torch.empty_like(dense, dtype=torch.uint8), []
    values, out = flat_view(dense)[0], flat_view(levels)[0]
    run_in_slices(lambda start, stop: found.append(_round(values[start:stop], out[start:stop])), len(values), 2**19)
    return levels, all(in_range for in_range, _ in found), all(is_exact for _, is_exact in found)


@kernel
def _round(values: Array, out: Array) -> tuple[bool, bool]:
    in_range = is_exact = True
    for i in range(len(values)):
        scaled = np.float64(values[i]) * 255
        level = np.floor(scaled + 0.5)
        in_range &= abs(level - 127.5) < 128
        is_exact &= abs(scaled - level) <= level * (1.2 * _EPSILON)
        out[i] = np.int32(level)
    return in_range, is_exact
