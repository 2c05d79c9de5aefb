"""Where each neighbour of a pixel is read."""

import math
from functools import cache
from typing import NamedTuple

from lbptorch._utils.checks import check_choice, check_count, check_positive

SHAPES = ("square", "circle")

# The most precision with which a weighted sum of uint8 values still fits 32 bits.
WEIGHT_BITS = 23

_SQUARE = ((-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1))
_SQUARE_RING = (4, 2, 1, 0, 3, 5, 6, 7)


class Sample(NamedTuple):
    """One neighbour: a bilinear mix of the four pixels at ``offsets``, each a (row, column) step.

    ``weights`` are rounded down to units of ``2 ** -WEIGHT_BITS``, and the ``spare`` units that this
    frees go to the brightest of the four. The mix is then never below the true value, so an exact tie
    with the centre always gives 1, and it is above by less than 0.0001 of an 8-bit grey level.
    """

    offsets: tuple[tuple[int, int], ...]
    weights: tuple[int, ...]
    spare: int

    @property
    def on_pixel(self) -> bool:
        return len(set(self.offsets)) == 1


def check_ring(shape: str, points: int, radius: float) -> None:
    check_choice("shape", shape, SHAPES)
    check_count("points", points)
    check_positive("radius", radius)
    if shape == "square" and (points != 8 or radius != int(radius)):
        raise ValueError(
            f"the square has 8 points and a whole radius; use shape='circle' for points={points}, radius={radius}"
        )


@cache
def samples(shape: str, points: int, radius: float) -> tuple[Sample, ...]:
    """The neighbours, from bit 0 upwards."""
    if shape == "square":
        return tuple(sample_at(row * radius, column * radius) for row, column in _SQUARE)
    angles = (2 * math.pi * bit / points for bit in range(points))
    return tuple(sample_at(-radius * math.sin(angle), radius * math.cos(angle)) for angle in angles)


def ring_order(shape: str, points: int) -> tuple[int, ...]:
    """The bits as they are met from the east, counter-clockwise."""
    return _SQUARE_RING if shape == "square" else tuple(range(points))


def sample_at(row: float, column: float) -> Sample:
    offsets, weights = [], []
    for row_step, row_share in _pixels_around(row):
        for column_step, column_share in _pixels_around(column):
            offsets.append((row_step, column_step))
            # A weight such as 1/2 comes out of sin and cos a hair too low; do not floor that away.
            weights.append(math.floor(row_share * column_share * 2**WEIGHT_BITS + 1e-6))
    return Sample(tuple(offsets), tuple(weights), 2**WEIGHT_BITS - sum(weights))


def _pixels_around(position: float) -> tuple[tuple[int, float], tuple[int, float]]:
    if abs(position - round(position)) < 1e-12:
        return (round(position), 1.0), (round(position), 0.0)
    before = math.floor(position)
    return (before, before + 1 - position), (before + 1, position - before)
