"""Finds the images whose channels are all the same."""

import numpy as np
from numba import uint64
from torch import Tensor

from lbptorch.kernels.cpu.runtime import Array, Strides, flat_view, kernel


def are_grey(pixels: Tensor, sizes: Array | None) -> Array:
    """Of uint8 images, as a :class:`Batch` holds them."""
    count, channels, height, width = pixels.shape
    given, is_ragged = np.array([(0, height, width)]) if sizes is None else sizes, sizes is not None
    found = np.empty(len(given) if is_ragged else count, np.bool_)
    _compare(*flat_view(pixels), channels, given, is_ragged, found)
    return found


@kernel
def _compare(pixels: Array, strides: Strides, channels: int, sizes: Array, is_ragged: bool, found: Array) -> None:
    image_stride, plane_stride, row_stride, step = strides
    for image in range(len(found)):
        size = image * is_ragged
        width, differences, y = sizes[size, 2], np.uint8(0), 0
        while y < sizes[size, 1] and not differences:
            row = uint64((sizes[size, 0] + y * width) * step if is_ragged else image * image_stride + y * row_stride)
            for channel in range(1, channels):
                other = row + uint64(channel * plane_stride)
                for x in range(uint64(width)):  # LLVM adds a vector loop for the step 1
                    at = x * uint64(step)
                    differences = np.uint8(differences | pixels[row + at] ^ pixels[other + at])
            y += 1
        found[image] = not differences
