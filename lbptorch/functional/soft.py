"""Soft histograms, which have a gradient."""

import torch
from torch import Tensor

from lbptorch._utils.checks import check_positive
from lbptorch.engine.checks import check_channels, check_pixels
from lbptorch.engine.windows import Windows
from lbptorch.kernels.reference.program import normalized
from lbptorch.kernels.soft_ops import soft_counts
from lbptorch.patterns.cells import Axis
from lbptorch.patterns.pattern import Pattern

# The lean never exceeds this many temperatures. That is enough to make a tie 1 in float32, and lets the
# lean vanish with the temperature, so that soft tends to hard for differences of any size.
_LONGEST_LEAN = 16.0


def check_softness(temperature: float | Tensor | None, straight_through: bool) -> None:
    if temperature is None and straight_through:
        raise ValueError("straight_through needs a temperature")
    if isinstance(temperature, Tensor):
        if temperature.numel() != 1:
            raise ValueError(f"temperature must be a single number, got the shape {tuple(temperature.shape)}")
        torch._assert_async((temperature > 0).all(), "temperature must be a positive number")
    elif temperature is not None:
        check_positive("temperature", temperature)


def soft_histograms(
    planes: Tensor,
    mask: Tensor | None,
    pattern: Pattern,
    where: Windows | tuple[int, int],
    backend: str,
    normalize: bool,
    temperature: float | Tensor,
    lean: float,
) -> Tensor:
    """(N, pairs × cells, bins) in the cells of a grid, or (N, pairs, rows, columns, bins) in windows."""
    _, channels, height, width = planes.shape
    check_channels((channels, height, width), max(*pattern.centres, *pattern.neighbours) + 1)
    check_pixels(height, width)
    if isinstance(where, Windows):
        pattern.check_fits(height, width)
        where.check_fit(height, width)
        lost = pattern.margin - pattern.padding
        down, across = [Axis(axis.before - lost, 0, *axis[2:]) for axis in where.cells(height, width)]
    else:
        pattern.check_fits(height, width, where)
        down, across = Axis(0, 0, where[0]), Axis(0, 0, where[1])
    scale = temperature.reshape(()).to(planes) if isinstance(temperature, Tensor) else planes.new_full((), temperature)
    counts = soft_counts(
        planes / scale, (lean / scale).clamp(max=_LONGEST_LEAN), mask, backend, pattern, (down, across)
    )
    if isinstance(where, Windows):
        counts = where.summed(counts.unflatten(2, (down.cells, across.cells)))
    else:
        counts = counts.flatten(1, 2)
    return normalized(counts) if normalize else counts


def straight_through_to(soft: Tensor, hard: Tensor) -> Tensor:
    """The hard values, with the gradient of the soft ones."""
    return hard + (soft - soft.detach())
