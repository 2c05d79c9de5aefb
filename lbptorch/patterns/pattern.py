"""The LBP operator as plain data: which pairs of planes, which neighbours, which mapping and border."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lbptorch._utils.checks import check_choice
from lbptorch.patterns.borders import BORDERS, check_fits
from lbptorch.patterns.mapping import bin_count, bin_table, check_mapping, keyed_by_run
from lbptorch.patterns.neighbourhood import Sample, check_ring, ring_order, samples
from lbptorch.patterns.pairs import Pairs, channel_pairs


class Pattern(NamedTuple):
    """One operator. Build it with :func:`make_pattern`.

    The fields are plain values, so that a pattern passes through ``torch.library`` unpacked.
    """

    centres: tuple[int, ...]
    neighbours: tuple[int, ...]
    shape: str
    points: int
    radius: float
    mapping: str
    border: str
    skip_zero: bool

    @property
    def pair_count(self) -> int:
        return len(self.centres)

    @property
    def margin(self) -> int:
        """How far the neighbourhood reaches."""
        return math.ceil(self.radius)

    @property
    def padding(self) -> int:
        return 0 if self.border == "valid" else self.margin

    @property
    def samples(self) -> tuple[Sample, ...]:
        return samples(self.shape, self.points, self.radius)

    @property
    def interpolates(self) -> bool:
        return self.shape == "circle" and not all(sample.on_pixel for sample in self.samples)

    @property
    def bins(self) -> int:
        return bin_count(self.mapping, self.points)

    @property
    def keyed_by_run(self) -> bool:
        return keyed_by_run(self.mapping, self.points)

    @property
    def table(self) -> NDArray[np.int32]:
        """The bin of each key. It is empty where long codes are their own bins."""
        if self.mapping == "none" and self.points > 8:
            return np.empty(0, np.int32)
        return bin_table(self.mapping, ring_order(self.shape, self.points))

    def with_pairs(self, positions: Sequence[int]) -> "Pattern":
        centres, neighbours = [self.centres[p] for p in positions], [self.neighbours[p] for p in positions]
        return Pattern(tuple(centres), tuple(neighbours), *self[2:])

    def map_size(self, height: int, width: int) -> tuple[int, int]:
        """The size of the code map of an image."""
        lost = 2 * (self.margin - self.padding)
        return height - lost, width - lost

    def check_fits(self, height: int, width: int, cells: Sequence[int] = (1, 1)) -> None:
        check_fits((height, width), (self.margin,) * 4, self.border, cells)


def make_patterns(
    channels: int,
    pairs: Pairs,
    shape: str,
    points: int | tuple[int, ...],
    radius: float | tuple[float, ...],
    mapping: str | tuple[str, ...],
    border: str,
    skip_zero: bool = False,
) -> tuple[Pattern, ...]:
    """Check the user's options, and bring them into one form: a pattern for each radius and each mapping."""
    options = points, radius, mapping, channels, pairs, shape, border, skip_zero
    try:
        return (_variants if torch.compiler.is_compiling() else _remembered_variants)(*options)
    except TypeError:  # a list, which cannot be hashed
        return _variants(*options)


def make_pattern(*options: Any) -> Pattern:
    """As :func:`make_patterns`, where only one is allowed."""
    patterns = make_patterns(*options)
    if len(patterns) > 1:
        raise ValueError("this takes one radius and one mapping; LBPHistogram and LBPPool2d take several")
    return patterns[0]


def _variants(points: Any, radius: Any, mapping: Any, *shared: Any) -> tuple[Pattern, ...]:
    mappings = mapping if isinstance(mapping, tuple) and mapping else (mapping,)
    radii = radius if isinstance(radius, tuple) else (radius,)
    counts = points if isinstance(points, tuple) else (points,) * len(radii)
    if not radii or len(counts) != len(radii):
        raise ValueError(f"points must be one number, or one per radius; got {points} for {radius}")
    return tuple([_checked_pattern(counts[i], radii[i], one, *shared) for i in range(len(radii)) for one in mappings])


_remembered_variants: Callable[..., tuple[Pattern, ...]] = lru_cache(maxsize=256, typed=True)(_variants)


def _checked_pattern(
    points: int, radius: float, mapping: str, channels: int, pairs: Pairs, shape: str, border: str, skip_zero: bool
) -> Pattern:
    if torch.compiler.is_compiling():
        from torch.fx.experimental.symbolic_shapes import guard_scalar

        # Under dynamic=True a float is traced as a symbol, and torch 2.9 then loses a Pattern's properties.
        radius = guard_scalar(radius)
    check_ring(shape, points, radius)
    check_mapping(mapping, points)
    check_choice("border", border, BORDERS)
    listed = channel_pairs(pairs, channels)
    return Pattern(
        tuple([centre for centre, _ in listed]),
        tuple([neighbour for _, neighbour in listed]),
        shape,
        int(points),
        float(radius),
        mapping,
        border,
        bool(skip_zero),
    )
