"""Saliency maps on the CPU. Each value is rounded where the reference rounds it, so that both select the same pixels.

The transforms, roots, logarithms and means are therefore torch's.
"""

from functools import cache

import numpy as np
import torch
from numba import float32, uint64
from torch import Tensor

from lbptorch._utils.devices import CPU
from lbptorch.kernels.cpu.intrinsics import multiply_add
from lbptorch.kernels.cpu.resize import Terms, along, resized
from lbptorch.kernels.cpu.runtime import Array, helper, kernel
from lbptorch.kernels.reference.saliency import HALF, SIDE, blur_matrix

_NEAR_HALF = HALF + 2  # with its neighbours on both sides, of which the left one comes last
_CACHED_PIXELS = 2**20  # for each thread


def saliency(grey: Tensor, threshold: float | None) -> Tensor:
    """As the reference."""
    out: Array = np.empty(grey.shape, np.float32 if threshold is None else np.bool_)
    count = (_CACHED_PIXELS // (out[0].size + 4 * SIDE**2) + 1) * torch.get_num_threads()
    for first in range(0, len(out), count):
        levels, own = grey[first : first + count].contiguous(), out[first : first + count]
        maps = resized(_energy(resized(levels, (SIDE, SIDE), True)), grey.shape[2:], False)
        maps = torch.div(maps, maps.mean((2, 3), True), out=torch.from_numpy(own) if threshold is None else maps)
        maps.numpy()[np.ptp(levels.numpy().reshape(len(own), -1), 1) == 0] = 1
        if threshold is not None:
            np.greater_equal(maps.numpy(), np.float32(threshold), own)
    return torch.from_numpy(out)


def _energy(small: Tensor) -> Tensor:
    spectrum = torch.fft.fft2(small).contiguous().numpy().view(np.float32).reshape(-1, 2 * SIDE)
    sizes, gains = np.empty((len(spectrum), _NEAR_HALF), np.float32), np.empty((len(spectrum), HALF), np.float32)
    residual = np.empty((len(small), 1, SIDE, HALF), np.complex64)
    _square(spectrum, sizes)
    amplitudes = torch.from_numpy(sizes).sqrt_().add(1).log_().numpy()
    _subtract_box(amplitudes, np.empty(_NEAR_HALF, np.float32), gains)
    torch.from_numpy(gains).exp_()
    _rescale(spectrum, sizes, gains, residual.view(np.float32).reshape(len(spectrum), -1))
    squares = torch.fft.irfft2(torch.from_numpy(residual)).square_().contiguous().numpy()
    return torch.from_numpy(along(along(squares, _blur(), False), _blur(), True))


@cache
def _blur() -> Terms:
    matrix = blur_matrix(CPU).numpy()
    width = np.count_nonzero(matrix, 1).max()
    sources = (np.arange(SIDE)[:, None] - width // 2).clip(0, SIDE - width) + np.arange(width)
    return Terms(sources, np.take_along_axis(matrix, sources, 1), 1)


@kernel
def _square(spectrum: Array, out: Array) -> None:
    for y in range(uint64(len(out))):
        for x in range(HALF + 1):
            out[y, x] = _squared(spectrum[y, 2 * x], spectrum[y, 2 * x + 1])
        out[y, -1] = _squared(spectrum[y, -2], spectrum[y, -1])


@helper(forceinline=True)
def _squared(real: float, imaginary: float) -> float:
    return real * real + imaginary * imaginary


@kernel
def _subtract_box(amplitudes: Array, means: Array, out: Array) -> None:
    """The box wraps around."""
    for y in range(len(out)):
        top, row = y - y % SIDE, y % SIDE
        first, second = (0, 1) if row == 0 else (0 if row == SIDE - 1 else row - 1, min(row, SIDE - 2))
        a, b, c = uint64(top + first), uint64(top + second), uint64(top + min((row - 1) % SIDE + 2, SIDE - 1))
        for x in range(_NEAR_HALF):
            means[x] = _mean(amplitudes[a, x], amplitudes[b, x], amplitudes[c, x])
        out[y, 0] = amplitudes[y, 0] - _mean(means[0], means[1], means[-1])
        for x in range(1, HALF):
            out[y, x] = amplitudes[y, x] - _mean(means[x - 1], means[x], means[x + 1])


@helper(forceinline=True)
def _mean(a: float, b: float, c: float) -> float:
    third = float32(1 / 3)
    return multiply_add(c, third, multiply_add(b, third, a * third))


@kernel
def _rescale(spectrum: Array, sizes: Array, gains: Array, out: Array) -> None:
    for y in range(uint64(len(out))):
        for x in range(HALF):
            is_zero = float32(sizes[y, x] == 0)
            factor = gains[y, x] / (sizes[y, x] + is_zero)
            out[y, 2 * x], out[y, 2 * x + 1] = (spectrum[y, 2 * x] + is_zero) * factor, spectrum[y, 2 * x + 1] * factor
