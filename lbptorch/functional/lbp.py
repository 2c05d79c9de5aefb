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
    """Compute the Local Binary Pattern (LBP) code of every pixel.

    A code describes the texture around a pixel. It has one bit for each neighbour, which is 1 where that neighbour is
    at least as large as the pixel at the centre. The planes are taken as they are; :class:`LBP` converts colours first.

    Args:
        planes: A batch (N, C, H, W), one image (C, H, W), or a list of (C, H, W) of any sizes. There may be any number
            of channels, with any finite values.
        pairs: Which planes give the centre and the neighbours. ``"within"`` pairs each plane with itself. ``"all"``
            takes every pair, in the order (0, 0), (0, 1), … (1, 0), …. ``"opponent"`` takes those whose centre plane is
            not the later one. A list of (centre, neighbour) plane numbers takes just those.
        points: The number of neighbours, P. The square has 8.
        radius: The distance of the neighbours in pixels. On the square it is a whole number.
        shape: ``"square"``, whose bits weigh ``1 2 4 / 8 . 16 / 32 64 128`` row by row; or ``"circle"``, whose bit 0
            lies to the east, with the others counter-clockwise and interpolated bilinearly.
        mapping: How codes are numbered. ``"none"`` keeps all 2^P. ``"uniform"`` numbers those whose ones form a single
            run, and gives all others one number, which makes P(P − 1) + 3. ``"riu2"`` also ignores where the run
            begins, which makes P + 2. ``"ri"`` gives one number to all the rotations of a code: 36 for P = 8.
        border: ``"valid"`` leaves out the pixels that lack a neighbour. ``"zeros"``, ``"reflect"``, ``"replicate"`` and
            ``"circular"`` pad the planes, and so keep their size.
        backend: The kernels that do the work: ``"auto"``, ``"numba"`` (CPU), ``"triton"`` (CUDA) or ``"reference"``
            (plain torch). Hard results are the same on all.
        temperature: If given, each bit is ``sigmoid((neighbour - centre + lean) / temperature)``, and the result is
            differentiable. It is a share of the full range for uint8 and uint16, and otherwise in the planes' own
            units.
        lean: Tips a soft tie towards 1, where a hard tie lies. It should be half the step between two values; the
            default is half an 8-bit level.
        straight_through: With a temperature, whether to give the hard result, with the gradient of the soft one.
        check_values: Whether NaN and infinity are refused. Without the check nothing waits for a GPU, and an image that
            holds them gives NaN, unless the result is of integers.

    Returns:
        The codes as (N, pairs, H', W'), without N for one image, and as a list for a list. H' and W' are H and W, less
        ``2 * ceil(radius)`` if the border is ``"valid"``. The dtype is the smallest of uint8, int32 and int64 that
        fits. With a temperature, each pixel has its expected code, as a float.

    See Also:
        :func:`lbp_histogram` counts the codes without storing them, and :func:`lbp_variance` measures their contrast.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> patch = torch.tensor([[[150, 137, 137], [145, 144, 144], [149, 144, 144]]])
        >>> lbptorch.lbp_codes(patch).item()  # 1 + 8 + 16 + 32 + 64 + 128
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
    """Count how often each Local Binary Pattern occurs in each image.

    The codes are those of :func:`lbp_codes`, which explains the pairs, shapes and mappings. They are counted as they
    are computed, so no code map is stored.

    Args:
        planes: A batch (N, C, H, W), one image (C, H, W), or a list of (C, H, W) of any sizes. There may be any number
            of channels, with any finite values.
        mask: True at the pixels that are counted, as (H, W), (N, H, W) or a list. Their neighbours are read even where
            the mask is false.
        pairs: Which planes give the centre and the neighbours: ``"within"``, ``"all"``, ``"opponent"``, or a list of
            (centre, neighbour) plane numbers.
        points: The number of neighbours, P. The square has 8.
        radius: The distance of the neighbours in pixels. On the square it is a whole number.
        shape: Whether the neighbours lie on a ``"square"`` or on a ``"circle"``.
        mapping: How codes become bins: ``"none"``, ``"uniform"``, ``"riu2"`` or ``"ri"``.
        border: ``"valid"`` leaves out the pixels that lack a neighbour. ``"zeros"``, ``"reflect"``, ``"replicate"`` and
            ``"circular"`` pad the planes, and so keep their size.
        backend: The kernels that do the work: ``"auto"``, ``"numba"`` (CPU), ``"triton"`` (CUDA) or ``"reference"``
            (plain torch). Hard results are the same on all.
        grid: The (rows, columns) of cells into which the image is cut, or one number for both. Each cell gets its own
            histograms.
        skip_zero: Whether to count only the pixels whose centre value is not zero.
        temperature: If given, each bit is ``sigmoid((neighbour - centre + lean) / temperature)``, and the result is
            differentiable. It is a share of the full range for uint8 and uint16, and otherwise in the planes' own
            units.
        lean: Tips a soft tie towards 1, where a hard tie lies. It should be half the step between two values; the
            default is half an 8-bit level.
        straight_through: With a temperature, whether to give the hard result, with the gradient of the soft one.
        normalize: Whether each histogram is scaled to sum 1; an empty one stays zero. Otherwise hard counts are int64.
        check_values: Whether NaN and infinity are refused. Without the check nothing waits for a GPU, and an image that
            holds them gives NaN, unless the result is of integers.

    Returns:
        The histograms as (N, pairs × cells, bins), with the cells of a pair together. There is no N for one image.

    See Also:
        :class:`LBPHistogram` is the layer, which also converts colours and takes several radii.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> found = lbptorch.lbp_histogram(torch.rand(2, 3, 16, 16), pairs="all", mapping="uniform")
        >>> found.shape, round(found[0, 0].sum().item(), 4)
        (torch.Size([2, 9, 59]), 1.0)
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
    """The pattern's neighbours in the plane ``around``, from bit 0 upwards."""
    found = [sampled(around.at, sample) for sample in pattern.samples]
    is_shared = len(set(pattern.neighbours)) < pattern.pair_count
    return [one.kept() if is_shared and one.name == "mix" else one for one in found]


def pattern_count(pattern: Pattern, bits: Sequence[Value], centre: Value) -> Count:
    """The count of the code that ``bits`` spell, given one bit for each of the pattern's :func:`neighbours`."""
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
