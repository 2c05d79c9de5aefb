"""Moves the last axis of floats forward, several times as fast as torch copies them."""

import numpy as np
import torch
from torch import Tensor

from lbptorch.kernels.cpu.codegen.transpose import SQUARE, transposing
from lbptorch.kernels.cpu.threads import run_in_slices

_VALUES_WORTH_A_THREAD = 2**18


def suits(planes: Tensor) -> bool:
    """Whether :func:`channels_first` is quick for these (N, H, W, C) values."""
    _, height, width, channels = planes.shape
    is_dense = planes.stride(3) == 1 and planes.stride(1) == width * planes.stride(2)
    return planes.dtype == torch.float32 and is_dense and min(height * width, channels) >= SQUARE


def channels_first(planes: Tensor) -> Tensor:
    """(N, H, W, C) to a contiguous (N, C, H, W)."""
    if not suits(planes):
        return planes.permute(0, 3, 1, 2).clone(memory_format=torch.contiguous_format)
    (count, height, width, channels), given = planes.shape, planes.numpy(force=True)
    out, loop = np.empty((count, channels, height, width), np.float32), transposing()

    def work(start: int, stop: int) -> None:
        loop(given[start:], out[start:], stop - start, height * width, channels, planes.stride(0), planes.stride(2))

    run_in_slices(work, count, _VALUES_WORTH_A_THREAD // (channels * height * width))
    return torch.from_numpy(out)
