"""Codes and histograms of planes."""

from __future__ import annotations  # torch 2.9 cannot trace "|" in a nested function's annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lbptorch._utils.checks import check_positive
from lbptorch._utils.devices import with_float64
from lbptorch.color.spaces import HALF_LEVEL
from lbptorch.functional.batching import Images, map_to_maps, map_to_rows
from lbptorch.functional.color import CHANNELS_LAST_HINT, soft_planes
from lbptorch.kernels import ops, soft_ops
from lbptorch.kernels.dispatch import choose_backend, is_unobserved
from lbptorch.kernels.ops import StripLayout
from lbptorch.patterns.pairs import Pairs
from lbptorch.patterns.pattern import Pattern, make_pattern

MAX_PIXELS = 2**31 - 1  # counts are 32-bit
KERNEL_DTYPES = (torch.uint8, torch.uint16, torch.float32, torch.float64)
_SIGNED = (torch.int8, torch.int16, torch.int32, torch.int64)

# The lean never exceeds this many temperatures. That is enough to make a tie 1 in float32, and lets the
# lean vanish with the temperature, so that soft tends to hard for differences of any size.
_LONGEST_LEAN = 16.0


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
) -> Any:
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

    Returns:
        (N, pairs, H', W'), or a list for a list, as the smallest of uint8, int32 and int64 that fits.

    >>> lbp_codes(torch.tensor([[[150, 137, 137], [145, 144, 144], [149, 144, 144]]])).item()
    249
    """

    def encode(batch: Tensor, _: object) -> Tensor:
        pattern = make_pattern(batch.shape[1], pairs, shape, points, radius, mapping, border)
        return batch_codes(batch, pattern, backend)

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
) -> Tensor:
    """Histograms of the codes of :func:`lbp_codes`, which describes the arguments they share.

    Args:
        mask: (H, W), (N, H, W) or a list; it selects centres, and neighbours are still read.
        grid: rows and columns of cells, each with its own histogram.
        skip_zero: count only the centres that are not zero.
        temperature: makes each bit ``sigmoid((neighbour - centre + lean) / temperature)`` and the result
            differentiable. It is a share of the full range for uint8 and uint16, and in the planes' own
            units otherwise.
        lean: tips a soft tie towards 1, as a hard one is; half the step between values.
        straight_through: return the hard histogram, with the gradient of the soft one.
        normalize: scale each histogram to sum 1; an empty one stays zero. Otherwise hard counts are int64.

    Returns:
        (N, pairs × cells, bins), with the cells of a pair together; without N for one (C, H, W) image.

    >>> lbp_histogram(torch.rand(2, 3, 16, 16), pairs="all", mapping="uniform").shape
    torch.Size([2, 9, 59])
    """
    check_softness(temperature, straight_through)

    def describe(batch: Tensor, selected: Tensor | None, layout: StripLayout | None = None) -> Tensor:
        pattern = make_pattern(batch.shape[1], pairs, shape, points, radius, mapping, border, grid, None, skip_zero)
        if temperature is None:
            return hard_histograms(batch, selected, layout, pattern, backend, normalize)
        soft = soft_planes(batch if batch.dtype in KERNEL_DTYPES else _widened(batch), None)
        hard = batch if straight_through else None
        return soft_histograms(soft, selected, pattern, backend, normalize, temperature, lean, hard)

    return map_to_rows(describe, planes, mask, takes_strips(temperature, backend))


def check_softness(temperature: float | Tensor | None, straight_through: bool) -> None:
    if temperature is None and straight_through:
        raise ValueError("straight_through needs a temperature")
    if isinstance(temperature, Tensor):
        if temperature.numel() != 1:
            raise ValueError(f"temperature must be a single number, got the shape {tuple(temperature.shape)}")
        torch._assert_async((temperature > 0).all(), "temperature must be a positive number")
    elif temperature is not None:
        check_positive("temperature", temperature)


def batch_codes(planes: Tensor, pattern: Pattern, backend: str) -> Tensor:
    check_planes(planes, pattern)
    if _lacks_float64(planes, pattern):
        return batch_codes(planes.cpu(), pattern, _for_the_cpu(backend, planes)).to(planes.device)
    return ops.codes(comparable(planes), backend, pattern)


def takes_strips(temperature: object, backend: str) -> bool:
    return temperature is None and backend in ("auto", "numba")


def hard_histograms(
    planes: Tensor, mask: Tensor | None, layout: StripLayout | None, pattern: Pattern, backend: str, normalize: bool
) -> Tensor:
    """(N, pairs × cells, bins) of a batch, or of the images of a strip."""
    pattern.check_countable()
    if _lacks_float64(planes, pattern):
        on_cpu = planes.cpu(), None if mask is None else mask.cpu()
        return hard_histograms(*on_cpu, layout, pattern, _for_the_cpu(backend, planes), normalize).to(planes.device)
    if layout is None:
        check_planes(planes, pattern)
        return ops.histograms(comparable(planes), mask, normalize, backend, pattern)
    for lowest_or_narrowest in layout[:, 1:].argmin(0):
        pattern.check_fits(*layout[lowest_or_narrowest, 1:])
    return ops.strip_histograms(comparable(planes), mask, layout, normalize, pattern)


def soft_histograms(
    planes: Tensor,
    mask: Tensor | None,
    pattern: Pattern,
    backend: str,
    normalize: bool,
    temperature: float | Tensor,
    lean: float,
    hard: Tensor | None,
) -> Tensor:
    """As :func:`hard_histograms`. Given ``hard`` planes, they give the values, and ``planes`` only the gradient."""
    pattern.check_countable()
    check_planes(planes, pattern)
    scale = temperature.reshape(()).to(planes) if isinstance(temperature, Tensor) else planes.new_full((), temperature)
    offset = (lean / scale).clamp(max=_LONGEST_LEAN)
    soft = soft_ops.soft_histograms(planes / scale, offset, mask, normalize, backend, pattern).flatten(1, 2)
    if hard is None:
        return soft
    return hard_histograms(hard, mask, None, pattern, backend, normalize) + (soft - soft.detach())


def check_planes(planes: Tensor, pattern: Pattern) -> None:
    _, channels, height, width = planes.shape
    if width == 3 and channels >= 8 and height >= 8:
        raise ValueError(f"planes of shape {tuple(planes.shape[1:])} are 3 pixels wide; {CHANNELS_LAST_HINT}")
    pattern.check_fits(height, width)
    if not torch.compiler.is_compiling() and height * width > MAX_PIXELS:
        raise ValueError(f"an image may have at most {MAX_PIXELS} pixels, got {height}×{width}")


def comparable(planes: Tensor) -> Tensor:
    """The same values, without a gradient, in one of the four dtypes that the kernels take."""
    planes = planes.detach() if planes.is_floating_point() else planes
    if planes.dtype in KERNEL_DTYPES:
        return planes
    if planes.dtype in _SIGNED and planes.is_cpu and is_unobserved(planes) and planes.numel():
        low, high = torch.aminmax(planes)
        if low.item() >= 0 and high.item() < 2**16:  # narrow planes are several times as fast
            return planes.to(torch.uint8 if high.item() < 2**8 else torch.uint16)
    return _widened(planes)


def _lacks_float64(planes: Tensor, pattern: Pattern) -> bool:
    """Exact codes of wide integers, and of floats on the circle, are worked out in float64."""
    if planes.is_cpu:
        return False
    is_wide_integer = planes.itemsize > 2 and not planes.is_floating_point()
    needs_it = is_wide_integer or (pattern.interpolates and planes.dtype not in (torch.uint8, torch.uint16))
    return needs_it and with_float64(planes.device) != planes.device


def _for_the_cpu(backend: str, planes: Tensor) -> str:
    choose_backend(backend, planes.device)
    return "reference" if backend == "reference" else "auto"


def _widened(planes: Tensor) -> Tensor:
    if planes.is_complex():
        raise TypeError(f"planes must hold real numbers, got {planes.dtype}")
    is_wide = planes.itemsize > 2 and with_float64(planes.device) == planes.device
    return planes.double() if is_wide else planes.float()
