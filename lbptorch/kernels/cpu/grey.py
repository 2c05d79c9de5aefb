"""Finds the images whose channels are all the same."""

import numpy as np
from numba import uint64
from torch import Tensor

from lbptorch.kernels.cpu.runtime import Array, View, flat_view, kernel


def are_grey(pixels: Tensor, sizes: Array | None) -> Array:
    """Of uint8 images, as a :class:`Batch` holds them."""
    count, channels, height, width = pixels.shape
    if sizes is None:
        return _are_grey(flat_view(pixels), channels, count, np.array([(0, height, width)]), False)
    return _are_grey(flat_view(pixels), channels, len(sizes), sizes, True)


@kernel
def _are_grey(images: View, channels: int, count: int, sizes: Array, is_ragged: bool) -> Array:
    (pixels, (image_stride, plane_stride, row_stride, step)), found = images, np.ones(count, np.bool_)
    for image in range(count):
        first, height, width = sizes[image if is_ragged else 0]
        for y in range(height):
            row = pixels[(first + y * width) * step if is_ragged else image * image_stride + y * row_stride :]
            for channel in range(1, channels):
                other, differences = row[channel * plane_stride :], np.uint8(0)
                if step == 1:  # which vectorises
                    for x in range(uint64(width)):
                        differences = np.uint8(differences | row[x] ^ other[x])
                else:
                    for x in range(uint64(width)):
                        differences = np.uint8(differences | row[x * uint64(step)] ^ other[x * uint64(step)])
                found[image] &= differences == 0
            if not found[image]:
                break
    return found
