"""Codes and histograms of planes."""

from __future__ import annotations  # torch 2.9 cannot trace "|" in a nested function's annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypedDict, Unpack, overload

from torch import Tensor

from lbptorch._utils.checks import per_axis
from lbptorch.color.convert import to_shares
from lbptorch.color.spaces import HALF_LEVEL
from lbptorch.engine import run
from lbptorch.engine.counts import Code, Count, every_cell, to_text
from lbptorch.engine.execution import KERNEL_DTYPES, widened
from lbptorch.engine.inputs import Images, channels_of, map_to_maps, map_to_rows, with_nan_passed
from lbptorch.engine.soft import fused
from lbptorch.engine.values import Value, plane, sampled
from lbptorch.functional.soft import Softness, check_softness, soft_histograms, soft_maps
from lbptorch.patterns.neighbourhood import ring_order
from lbptorch.patterns.pairs import Pairs
from lbptorch.patterns.pattern import Pattern, make_pattern


class _CodeOptions(TypedDict, total=False):
    pairs: Pairs
    points: int
    radius: float
    shape: str
    mapping: str
    border: str
    backend: str
    temperature: float | Tensor | None
    lean: float
    straight_through: bool
    check_values: bool


@overload
def lbp_codes(planes: Tensor, **options: Unpack[_CodeOptions]) -> Tensor: ...
@overload
def lbp_codes(planes: Sequence[Tensor], **options: Unpack[_CodeOptions]) -> list[Tensor]: ...
def lbp_codes(
    planes: Images,
    *,
    pairs: Pairs = "within",
    points: int = 8,
    radius: float = 1,
    shape: str = "square",
    mapping: str = "none",
    border: str = "valid",
    backend: str = "auto",
    temperature: float | Tensor | None = None,
    lean: float = HALF_LEVEL,
    straight_through: bool = False,
    check_values: bool = True,
) -> Tensor | list[Tensor]:
    """The LBP code of every pixel. A bit is 1 where the neighbour is at least the centre.

    Args:
        planes: (N, C, H, W), (C, H, W) or a list of (C, H, W), with any channels and any finite values.
        pairs: which planes give the centre and the neighbours: ``"within"``, ``"all"``, ``"opponent"``
            or a list of (centre, neighbour).
        points: how many neighbours; the square has 8.
        radius: their distance in pixels; a whole number on the square.
        shape: ``"square"`` (weights 1 2 4 / 8 . 16 / 32 64 128), or ``"circle"`` (bit 0 east, then
            counter-clockwise, bilinear).
        mapping: ``"none"``, ``"uniform"``, ``"riu2"`` or ``"ri"``.
        border: ``"valid"`` drops pixels without a full neighbourhood; ``"zeros"``, ``"reflect"``,
            ``"replicate"`` and ``"circular"`` keep the size.
        backend: ``"auto"``, ``"numba"``, ``"triton"`` or ``"reference"``. All give the same result.
        temperature: makes each bit ``sigmoid((neighbour - centre + lean) / temperature)`` and the result
            differentiable. It is a share of the full range for uint8 and uint16, and in the planes' own
            units otherwise.
        lean: tips a soft tie towards 1, as a hard one is; half the step between values.
        straight_through: return the hard result, with the gradient of the soft one.
        check_values: refuse NaN and infinity. Without the check nothing waits for a device, and an image that holds
            them gives NaN, unless the result is of integers.

    Returns:
        (N, pairs, H', W'), or a list for a list, as the smallest of uint8, int32 and int64 that fits. With a
        temperature, each pixel has its expected code, as a float.

    >>> import torch
    >>> lbp_codes(torch.tensor([[[150, 137, 137], [145, 144, 144], [149, 144, 144]]])).item()
    249
    """
    check_softness(temperature, straight_through)

    def encode(batch: Tensor, _: object) -> Tensor:
        pattern = make_pattern(channels_of(batch), pairs, shape, points, radius, mapping, border)
        text = run.untraced(_text, (1, 1), False, None, bool(check_values), *pattern)
        if temperature is None:
            return run.maps(text, batch, backend)
        found = soft_maps(text, _in_own_units(batch), Softness(temperature, lean, straight_through), backend)
        return found if check_values else with_nan_passed(found, batch)

    return map_to_maps(encode, planes)


def lbp_histogram(
    planes: Images,
    mask: Images | None = None,
    *,
    pairs: Pairs = "within",
    points: int = 8,
    radius: float = 1,
    shape: str = "square",
    mapping: str = "none",
    border: str = "valid",
    backend: str = "auto",
    grid: int | Sequence[int] = (1, 1),
    skip_zero: bool = False,
    temperature: float | Tensor | None = None,
    lean: float = HALF_LEVEL,
    straight_through: bool = False,
    normalize: bool = True,
    check_values: bool = True,
) -> Tensor:
    """Histograms of the codes of :func:`lbp_codes`, which describes the arguments they share.

    Args:
        mask: (H, W), (N, H, W) or a list; it selects centres, and neighbours are still read.
        grid: rows and columns of cells, each with its own histogram.
        skip_zero: count only the centres that are not zero.
        normalize: scale each histogram to sum 1; an empty one stays zero. Otherwise hard counts are int64.

    Returns:
        (N, pairs × cells, bins), with the cells of a pair together; without N for one (C, H, W) image.

    >>> import torch
    >>> lbp_histogram(torch.rand(2, 3, 16, 16), pairs="all", mapping="uniform").shape
    torch.Size([2, 9, 59])
    """
    check_softness(temperature, straight_through)
    channels, cells = channels_of(planes), per_axis("grid", grid)
    pattern = make_pattern(channels, pairs, shape, points, radius, mapping, border, skip_zero)
    expected = channels if isinstance(pairs, str) else None
    text = run.untraced(_text, cells, bool(normalize), expected, bool(check_values), *pattern)
    if temperature is None:
        found = run.histograms(text, planes, mask, backend)
    else:
        softness = Softness(temperature, lean, straight_through)

        def by_kernels(batch: Tensor, selected: Tensor | None, _: object, gain: Tensor, tip: Tensor) -> Tensor:
            return fused.histograms(to_shares(batch, None), selected, gain, tip, pattern, cells, normalize, backend)

        def soft(batch: Tensor, selected: Tensor | None) -> Tensor:
            return soft_histograms(text, _in_own_units(batch), selected, None, softness, backend, by_kernels)

        found = map_to_rows(soft, planes, mask)
    return found if check_values else with_nan_passed(found, planes)


def neighbours(pattern: Pattern, around: Value) -> list[Value]:
    """From bit 0 upwards."""
    found = [sampled(around.at, sample) for sample in pattern.samples]
    is_shared = len(set(pattern.neighbours)) < pattern.pair_count
    return [one.kept() if is_shared and one.name == "mix" else one for one in found]


def pattern_count(pattern: Pattern, bits: Sequence[Value], centre: Value) -> Count:
    """Of one bit for each of its :func:`neighbours`."""
    code = Code.of_bits(bits, pattern.mapping, ring_order(pattern.shape, pattern.points))
    where = centre.is_nonzero() if pattern.skip_zero else None
    return Count([code], border=pattern.border, margin=pattern.margin, where=where)


def lbp_count(pattern: Pattern, centre: Value, around: Value) -> Count:
    return pattern_count(pattern, [neighbour >= centre for neighbour in neighbours(pattern, around)], centre)


def _in_own_units(batch: Tensor) -> Tensor:
    """Only uint8 and uint16 have a full range to take shares of."""
    return batch if batch.dtype in KERNEL_DTYPES else widened(batch)


def _text(*settings: Any) -> str:
    """A plain function, since a compiler cannot take a cached one as a constant."""
    return _remembered_text(*settings)


@lru_cache(maxsize=256)
def _remembered_text(grid: tuple[int, int], normalize: bool, channels: int | None, checks: bool, *fields: Any) -> str:
    pattern = Pattern(*fields)
    pairs = zip(pattern.centres, pattern.neighbours, strict=True)
    counts = [lbp_count(pattern, plane(None, c, channels), plane(None, k, channels)) for c, k in pairs]
    return to_text(every_cell(count._replace(grid=grid, normalize=normalize) for count in counts), 0, checks)
