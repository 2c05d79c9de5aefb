"""Everything that a kernel needs to know besides the pixels."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lbptorch._utils.checks import check_choice, check_count, check_positive
from lbptorch.patterns.layout import BORDERS, cell_edge
from lbptorch.patterns.mapping import MAX_POINTS, bin_count, bin_table, keyed_by_run
from lbptorch.patterns.neighbourhood import SHAPES, Sample, ring_order, samples
from lbptorch.patterns.pairs import Pairs, channel_pairs

MAX_BINS = 2**20


class Pattern(NamedTuple):
    """One operator and the cells that it is counted in. Build it with :func:`make_pattern`.

    The fields are plain values, so that a pattern passes through ``torch.library`` unpacked.
    """

    centres: tuple[int, ...]
    neighbours: tuple[int, ...]
    shape: str
    points: int
    radius: float
    mapping: str
    border: str
    grid: tuple[int, ...]
    cell_size: tuple[int, ...]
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

    @property
    def code_dtype(self) -> torch.dtype:
        return torch.uint8 if self.bins <= 2**8 else torch.int32 if self.bins <= 2**31 else torch.int64

    def with_pairs(self, positions: Sequence[int]) -> "Pattern":
        centres, neighbours = [self.centres[p] for p in positions], [self.neighbours[p] for p in positions]
        return Pattern(tuple(centres), tuple(neighbours), *self[2:])

    def unmapped(self) -> "Pattern":
        return Pattern(*self[:5], "none", *self[6:])

    def map_size(self, height: int, width: int) -> tuple[int, int]:
        """The size of the code map of an image."""
        lost = 2 * (self.margin - self.padding)
        return height - lost, width - lost

    def cells(self, height: int, width: int) -> tuple[int, int]:
        """The rows and columns of cells in an image."""
        if not self.cell_size[0]:
            return self.grid[0], self.grid[1]
        rows, columns = self.map_size(height, width)
        return rows // self.cell_size[0], columns // self.cell_size[1]

    def edges(self, height: int, width: int) -> list[list[int]]:
        """The row edges and the column edges of the cells, on the code map."""
        axes = zip(self.map_size(height, width), self.cells(height, width), self.cell_size, strict=True)
        return [[cell_edge(cell, length, cells, size) for cell in range(cells + 1)] for length, cells, size in axes]

    def check_countable(self) -> None:
        if self.points > 8 and self.bins > MAX_BINS:
            raise ValueError(
                f"{self.points} points with mapping={self.mapping!r} need {self.bins} bins, and a histogram "
                f"holds at most {MAX_BINS}; use mapping='uniform' or 'riu2', or fewer points"
            )

    def check_fits(self, height: int, width: int) -> None:
        margin, border = self.margin, self.border
        for axis, length in ((0, height), (1, width)):
            smallest = 2 * margin * (border == "valid") + (self.cell_size[axis] or self.grid[axis])
            if border in ("reflect", "circular"):
                smallest = max(smallest, margin + (border == "reflect"))
            if length < smallest:
                raise ValueError(
                    f"an image of {height}×{width} is too small: radius {self.radius:g} with "
                    f"border={self.border!r} and these cells needs {smallest} {('rows', 'columns')[axis]}"
                )


def make_patterns(
    channels: int,
    pairs: Pairs,
    shape: str,
    points: int | tuple[int, ...],
    radius: float | tuple[float, ...],
    mapping: str | tuple[str, ...],
    border: str,
    grid: int | Sequence[int] = 1,
    cell_size: int | Sequence[int] | None = None,
    skip_zero: bool = False,
) -> tuple[Pattern, ...]:
    """Check the user's options, and bring them into one form: a pattern for each radius and each mapping."""
    options = points, radius, mapping, channels, pairs, shape, border, grid, cell_size, skip_zero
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
    points: int,
    radius: float,
    mapping: str,
    channels: int,
    pairs: Pairs,
    shape: str,
    border: str,
    grid: int | Sequence[int],
    cell_size: int | Sequence[int] | None,
    skip_zero: bool,
) -> Pattern:
    if torch.compiler.is_compiling():
        from torch.fx.experimental.symbolic_shapes import guard_scalar

        # Under dynamic=True a float is traced as a symbol, and torch 2.9 then loses a Pattern's properties.
        radius = guard_scalar(radius)
    check_choice("shape", shape, SHAPES)
    check_choice("mapping", mapping, MAX_POINTS)
    check_choice("border", border, BORDERS)
    check_count("points", points)
    check_positive("radius", radius)
    if shape == "square" and (points != 8 or radius != int(radius)):
        raise ValueError(
            f"the square has 8 points and a whole radius; use shape='circle' for points={points}, radius={radius}"
        )
    if points > MAX_POINTS[mapping]:
        raise ValueError(f"mapping={mapping!r} takes at most {MAX_POINTS[mapping]} points, got {points}")
    listed = channel_pairs(pairs, channels)
    return Pattern(
        tuple([centre for centre, _ in listed]),
        tuple([neighbour for _, neighbour in listed]),
        shape,
        int(points),
        float(radius),
        mapping,
        border,
        _per_axis("grid", grid),
        (0, 0) if cell_size is None else _per_axis("cell_size", cell_size),
        bool(skip_zero),
    )


def _per_axis(name: str, value: int | Sequence[int]) -> tuple[int, int]:
    sizes = value if isinstance(value, Sequence) else (value, value)
    if len(sizes) != 2:
        raise ValueError(f"{name} must be one number or (rows, columns), got {value!r}")
    for size in sizes:
        check_count(name, size)
    return int(sizes[0]), int(sizes[1])
