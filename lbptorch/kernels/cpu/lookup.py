"""Looks 8-bit colours up in a table, on the CPU."""

import numpy as np
import torch
from numba import uint8, uint32, uint64
from torch import Tensor

from lbptorch.kernels.cpu.gather import Strides, copy_row
from lbptorch.kernels.cpu.intrinsics import prefetch
from lbptorch.kernels.cpu.runtime import Array, flat_view, kernel
from lbptorch.kernels.cpu.threads import run_in_slices

_RUN, _AHEAD = 2048, 64
_PIXELS_WORTH_A_THREAD = 2**17


def lookup(images: Tensor, table: Tensor, components: int, missing: Tensor) -> tuple[Tensor, bool]:
    """The planes of uint8 RGB images, and whether the table had all their colours.

    The entry at ``R << 16 | G << 8 | B`` holds one inverted byte per component, or 0 if it is not filled in.
    Such colours are flagged in ``missing``, a (32, 32, 32) grid over the colour cube.
    """
    count, _, height, width = images.shape
    planes = torch.empty(count, components, height * width, dtype=torch.uint8, device="cpu")
    arguments = *flat_view(images.flatten(2)), table.numpy().view(np.uint32), missing.numpy(), planes.numpy()
    runs, complete = -(-height * width // _RUN), []
    grain = _PIXELS_WORTH_A_THREAD // min(_RUN, height * width)
    run_in_slices(lambda start, stop: complete.append(_look_up(*arguments, runs, start, stop)), count * runs, grain)
    return planes.unflatten(2, (height, width)), all(complete)


@kernel
def _look_up(
    pixels: Array, strides: Strides, table: Array, missing: Array, out: Array, runs: int, start: int, stop: int
) -> bool:
    rgb, keys, entries = np.empty(3 * _RUN, np.uint8), np.zeros(_RUN + _AHEAD, np.uint32), np.empty(_RUN, np.uint32)
    complete = True
    for item in range(start, stop):
        image, first = item // runs, item % runs * _RUN
        length = uint64(min(_RUN, out.shape[2] - first))
        for channel in range(3):
            source = image * strides[0] + channel * strides[1] + first * strides[2]
            copy_row(pixels, source, strides[2], rgb, channel * _RUN, length)
        for i in range(length):
            keys[i] = uint32(rgb[i]) << 16 | uint32(rgb[uint64(_RUN) + i]) << 8 | rgb[uint64(2 * _RUN) + i]
        for i in range(length):
            prefetch(table, keys[i + uint64(_AHEAD)])
            entries[i] = table[keys[i]]
        least = uint32(1)
        for i in range(length):
            least = min(least, entries[i])
        if not least:
            complete = False
            for i in range(length):
                if not entries[i]:
                    missing[keys[i] >> 19, keys[i] >> 11 & 31, keys[i] >> 3 & 31] = True
        for component in range(out.shape[1]):
            plane, shift = out[image, component, first:], uint32(8 * component & 31)
            for i in range(length):
                plane[i] = ~uint8(entries[i] >> shift)
    return complete
