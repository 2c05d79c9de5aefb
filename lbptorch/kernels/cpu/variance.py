"""The variance of each pixel's neighbours, on the CPU."""

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from lbptorch.kernels.cpu.runtime import Array, View, flat_view, helper, kernel
from lbptorch.kernels.cpu.threads import run_in_slices
from lbptorch.kernels.cpu.tiles import Tiling, centre_place, load_tile, paste_tile, tiling_for
from lbptorch.patterns.cells import Axis
from lbptorch.patterns.neighbourhood import WEIGHT_BITS
from lbptorch.patterns.pattern import Pattern

_BLOCK = 1024
_PIXELS_WORTH_A_THREAD = 2**18


def variances(planes: Tensor, pattern: Pattern) -> Tensor:
    images, (count, channels, *size) = flat_view(planes), planes.shape
    out = np.empty((count, channels, *pattern.map_size(*size)), np.promote_types(images[0].dtype, np.float32))
    tiling = tiling_for(pattern, *size, (Axis(0, 0, 1),) * 2, out.itemsize)
    grain = _PIXELS_WORTH_A_THREAD // (tiling.area * channels)
    run_in_slices(lambda *items: _measure(images, tiling, *items, out), count * len(tiling.tiles), grain)
    return torch.from_numpy(out)


@kernel
def _measure(images: View, tiling: Tiling, start: int, stop: int, out: Array) -> None:
    scratch, squares = np.zeros(out.shape[1] * tiling.area, out.dtype), np.empty(tiling.area, out.dtype)
    block, points = np.empty((3, _BLOCK), out.dtype), out.dtype.type(len(tiling.taps))
    first, values, sums = block[0], block[1], block[2]
    for item in range(start, stop):
        image, index = divmod(item, len(tiling.tiles))
        length = load_tile(*images, tiling, image, index, scratch)
        for slot in range(out.shape[1]):
            for at in range(0, length, _BLOCK):
                size, result = uint64(min(_BLOCK, length - at)), squares[at : at + _BLOCK]
                centre, plane = centre_place(tiling, slot) + at, slot * tiling.area + at
                result[:], sums[:] = 0, 0
                _differences(scratch, tiling, 0, centre, plane, size, first)
                for point in range(1, len(tiling.taps)):
                    _differences(scratch, tiling, point, centre, plane, size, values)
                    for i in range(size):
                        step = values[i] - first[i]
                        sums[i] += step
                        result[i] += step * step
                for i in range(size):
                    result[i] = (result[i] - sums[i] * sums[i] / points) / points
            paste_tile(squares, tiling, index, out[image, slot])


@helper(forceinline=True, fastmath={"contract"})
def _differences(scratch: Array, tiling: Tiling, point: int, centre: int, plane: int, size: int, out: Array) -> None:
    """One neighbour minus the centre."""
    (a, b, c, d), (_, whole_b, whole_c, whole_d) = tiling.taps[point], tiling.weights[point]
    at_a, at_b, at_c, at_d = uint64(plane + a), uint64(plane + b), uint64(plane + c), uint64(plane + d)
    at_centre, unit = uint64(centre), np.float32(2.0**-WEIGHT_BITS)
    weight_b, weight_c, weight_d = np.float32(whole_b) * unit, np.float32(whole_c) * unit, np.float32(whole_d) * unit
    if at_a == at_d:
        for i in range(size):
            out[i] = scratch[at_a + i] - scratch[at_centre + i]
    else:
        for i in range(size):
            first = scratch[at_a + i]
            rise = weight_b * (scratch[at_b + i] - first) + weight_c * (scratch[at_c + i] - first)
            out[i] = first - scratch[at_centre + i] + (rise + weight_d * (scratch[at_d + i] - first))
