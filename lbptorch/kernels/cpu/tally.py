"""Counts of the values themselves, on the CPU."""

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from lbptorch.kernels.cpu.gather import mask_view
from lbptorch.kernels.cpu.runtime import Array, Strides, flat_view, kernel
from lbptorch.kernels.cpu.threads import run_in_slices

_VALUES_WORTH_A_THREAD = 2**20


def value_counts(planes: Tensor, mask: Tensor | None, bins: int, layout: Array | None = None) -> Tensor:
    """Of a batch, or of the images of a strip."""
    count, channels, height, width = planes.shape
    if layout is None:
        parts = -(-channels * height * width // _VALUES_WORTH_A_THREAD)
        edges = np.arange(parts + 1) * (height * width) // parts
    else:
        edges = np.append(layout[:, 0], width)
    out = np.zeros((count * (len(edges) - 1), channels, bins), np.int32)
    arguments = *flat_view(planes.flatten(2)), *mask_view(None if mask is None else mask.flatten(1)[:, None]), edges
    grain = _VALUES_WORTH_A_THREAD * len(out) // max(planes.numel(), 1)
    run_in_slices(lambda start, stop: _count(*arguments, start, stop, out), len(out), grain)
    return torch.from_numpy(out.reshape(count, -1, channels, bins).sum(1, np.int32) if layout is None else out)


@kernel
def _count(
    pixels: Array, strides: Strides, mask: Array, mask_strides: Strides, edges: Array, start: int, stop: int, out: Array
) -> None:
    """``out`` has a row for each image and each span of its pixels between two ``edges``."""
    # Equal values in a row would wait on one counter, so they go to copies in turn.
    copies, step = np.empty((8, 256 + 16), np.int32), uint64(strides[2])
    for item in range(start, stop):
        image, span = divmod(item, len(edges) - 1)
        first, area = edges[span], edges[span + 1] - edges[span]
        octets, votes = 0 if len(mask) else area // 8, mask[image * mask_strides[0] + first * mask_strides[2] :]
        for channel in range(out.shape[1]):
            plane = pixels[image * strides[0] + channel * strides[1] + first * strides[2] :]
            copies[:] = 0
            for octet in range(octets):
                for copy in range(8):
                    copies[copy, plane[uint64(8 * octet + copy) * step]] += 1
            for i in range(8 * octets, area):
                copies[i & 7, plane[uint64(i) * step]] += votes[uint64(i * mask_strides[2])] if len(mask) else True
            for copy in range(1, 8):
                for value in range(256):
                    copies[0, value] += copies[copy, value]
            for value in range(256):
                out[item, channel, value * out.shape[2] >> 8] += copies[0, value]
