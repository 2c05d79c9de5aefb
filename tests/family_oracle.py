"""The relatives of LBP again, as slow loops over one (H, W) plane of 8-bit levels. Each gives a map of bins."""

import math

import numpy as np
from oracle import PADDING, bin_of, offsets, sample

TIE = 1e-9


def extended(plane, reach, border):
    return plane if border == "valid" else np.pad(plane, reach, PADDING[border])


def each_pixel(plane, reach, function):
    rows, columns = (range(reach, length - reach) for length in plane.shape)
    return np.array([[function(y, x) for x in columns] for y in rows])


def ring(plane, y, x, points, radius, shape="circle"):
    return np.array([sample(plane, y + dy, x + dx) for dy, dx in offsets(shape, points, radius)])


def binned(bits, mapping, shape="circle"):
    return bin_of([int(bit) for bit in bits], shape, mapping)


def ltp(plane, threshold=5, points=8, radius=1, shape="square", mapping="none", border="valid"):
    plane = extended(plane, reach := math.ceil(radius), border)
    rises = each_pixel(plane, reach, lambda y, x: ring(plane, y, x, points, radius, shape) - plane[y, x])
    return [np.apply_along_axis(binned, 2, side * rises >= threshold - TIE, mapping, shape) for side in (1, -1)]


def clbp(plane, points=8, radius=1, border="valid"):
    level, plane = plane.mean(), extended(plane, reach := math.ceil(radius), border)
    rises = each_pixel(plane, reach, lambda y, x: ring(plane, y, x, points, radius) - plane[y, x])
    signs = np.apply_along_axis(binned, 2, rises >= -TIE, "riu2")
    sizes = np.apply_along_axis(binned, 2, abs(rises) >= abs(rises).mean() - TIE, "riu2")
    return [(signs * (points + 2) + sizes) * 2 + (plane[reach:-reach, reach:-reach] >= level - TIE)]


def mrelbp(plane, border="valid"):
    def scale(plane, radius):
        reach = radius * 3 // 2
        plane = extended(plane, reach, border)

        def medians(side):
            half = side // 2
            found = each_pixel(
                plane, half, lambda y, x: np.median(plane[y - half : y + half + 1, x - half : x + half + 1])
            )
            return np.pad(found, half, constant_values=np.nan)

        centres, outer, inner = medians(3), medians(radius + 1), medians(max(radius - 1, 3))
        level = centres[reach:-reach, reach:-reach].mean()

        def joint(y, x):
            around, nearer = ring(outer, y, x, 8, radius), ring(inner, y, x, 8, radius - 2)
            both = binned(around >= around.mean() - TIE, "riu2") * 10 + binned(around >= nearer - TIE, "riu2")
            return both * 2 + (centres[y, x] >= level - TIE)

        return each_pixel(plane, reach, joint)

    return [scale(plane, radius) for radius in (2, 4, 6, 8)]


def cslbp(plane, threshold=2.55, points=8, radius=1, shape="square", border="valid"):
    plane = extended(plane, reach := math.ceil(radius), border)
    steps = offsets(shape, points, radius)
    order = sorted(range(points), key=lambda i: round(math.atan2(-steps[i][0], steps[i][1]), 9) % math.tau)

    def code(y, x):
        near, opposite = np.split(ring(plane, y, x, points, radius, shape)[order], 2)
        return binned(near - opposite > threshold + TIE, "none")

    return [each_pixel(plane, reach, code)]


def lbptop(volume, points=8, radius=1, shape="square", mapping="none"):
    """Of (T, H, W): the bins of the interior voxels in the XY, XT and YT planes."""
    reach, found = math.ceil(radius), []
    for order in ((0, 1, 2), (1, 0, 2), (2, 0, 1)):
        slices = volume.transpose(order)[reach:-reach]
        maps = np.array([ltp(one, 0, points, radius, shape, mapping)[0] for one in slices])
        found.append(maps.transpose(np.argsort(order)))
    return found
