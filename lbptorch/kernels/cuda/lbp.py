"""Hard codes and counts in Triton. A histogram's codes live only in registers."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from lbptorch.kernels.constants import key_bins
from lbptorch.kernels.cuda.blocks import Launch, block_count, block_pixels, corners, counted, locate
from lbptorch.kernels.reference.lbp import finished, grey_levels, mapped, normalized
from lbptorch.patterns.neighbourhood import WEIGHT_BITS
from lbptorch.patterns.pattern import Pattern

__all__ = ["codes", "histograms", "mapped", "normalized"]

_WEIGHT_BITS = tl.constexpr(WEIGHT_BITS)
_MOST_LOCAL_BINS = 1024


def codes(planes: Tensor, pattern: Pattern) -> Tensor:
    size = pattern.map_size(*planes.shape[2:])
    maps = planes.new_empty((len(planes), pattern.pair_count, *size), dtype=pattern.code_dtype)
    _run(planes, None, pattern, maps, BINS=0, LOCAL_BINS=0)
    return maps


def histograms(planes: Tensor, mask: Tensor | None, normalize: bool, pattern: Pattern) -> Tensor:
    return finished(counts(planes, mask, pattern), normalize).flatten(1, 2)


def counts(planes: Tensor, mask: Tensor | None, pattern: Pattern) -> Tensor:
    rows, columns = pattern.cells(*planes.shape[2:])
    totals = planes.new_zeros((len(planes), pattern.pair_count, rows * columns, pattern.bins), dtype=torch.int32)
    local_bins = max(triton.next_power_of_2(pattern.bins), 32) if pattern.bins <= _MOST_LOCAL_BINS else 0
    _run(planes, mask, pattern, totals, BINS=pattern.bins, LOCAL_BINS=local_bins)
    return totals


def _run(planes: Tensor, mask: Tensor | None, pattern: Pattern, out: Tensor, **constants: Any) -> None:
    if planes.is_floating_point() and pattern.interpolates:
        planes = grey_levels(planes)
    table = None if pattern.mapping == "none" else key_bins(pattern, planes.device)
    launch = Launch(planes, mask, pattern, block_pixels=128 if pattern.interpolates else 1024)
    # A fused multiply-add would round differently from the other back ends.
    launch.run(_lbp, table, out, BY_RUN=pattern.keyed_by_run, **constants, enable_fp_fusion=False)


@triton.jit
def _lbp(
    planes: tl.tensor,
    mask: tl.tensor,
    pairs: tl.tensor,
    sizes: tl.tuple,
    table: tl.tensor,
    out: tl.tensor,
    PAIRS: tl.constexpr,
    MARGIN: tl.constexpr,
    SAMPLES: tl.constexpr,
    SKIP_ZERO: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BY_RUN: tl.constexpr,
    BINS: tl.constexpr,
    LOCAL_BINS: tl.constexpr,
) -> None:
    """Write the codes if ``BINS`` is 0; else count them, in ``LOCAL_BINS`` counters first if there are any."""
    image, histogram, _, centres, neighbours, rectangle = locate(pairs, sizes, PAIRS, MARGIN)
    pitch = sizes[2]
    local = tl.zeros([LOCAL_BINS if LOCAL_BINS else 1], tl.int32)
    index, blocks = 0, block_count(rectangle, ROWS, COLUMNS)
    while index < blocks:
        y, x, inside = block_pixels(rectangle, index, ROWS, COLUMNS)
        place = y * pitch + x
        centre = tl.load(planes + centres + place)
        if BY_RUN:
            code = _run_key(centre, planes + neighbours + place, pitch, SAMPLES)
        else:
            code = _code(centre, planes + neighbours + place, pitch, SAMPLES)
        if table is not None:
            code = tl.load(table + code)
        inside = counted(inside, centre, mask, sizes, image, y, x, SKIP_ZERO)
        if LOCAL_BINS:
            local += tl.histogram(code, LOCAL_BINS, mask=inside)
        elif BINS:
            tl.atomic_add(out + histogram * BINS + code, 1, mask=inside, sem="relaxed")
        else:
            tl.store(out + (histogram * sizes[3] + y) * sizes[4] + x, code, mask=inside)
        index += 1
    if LOCAL_BINS:
        bins = tl.arange(0, LOCAL_BINS)
        tl.atomic_add(out + histogram * BINS + bins, local, mask=(bins < BINS) & (local > 0), sem="relaxed")


@triton.jit
def _code(centre: tl.tensor, at: tl.tensor, pitch: tl.tensor, SAMPLES: tl.constexpr) -> tl.tensor:
    code = tl.zeros(centre.shape, tl.int32 if len(SAMPLES) < 32 else tl.int64)
    for bit in tl.static_range(len(SAMPLES)):
        code |= _bit(centre, at, pitch, SAMPLES[bit]).to(code.dtype) << bit
    return code


@triton.jit
def _run_key(centre: tl.tensor, at: tl.tensor, pitch: tl.tensor, SAMPLES: tl.constexpr) -> tl.tensor:
    POINTS: tl.constexpr = len(SAMPLES)
    first = _bit(centre, at, pitch, SAMPLES[0]).to(tl.int32)
    ones, previous, rises, start = first, first, first * 0, first * 0
    for bit in tl.static_range(1, POINTS):
        current = _bit(centre, at, pitch, SAMPLES[bit]).to(tl.int32)
        rise = current & ~previous
        ones, previous, rises, start = ones + current, current, rises + rise, start + rise * bit
    return tl.where(rises + (first & ~previous) <= 1, ones * POINTS + start, (POINTS + 1) * POINTS)


@triton.jit
def _bit(centre: tl.tensor, at: tl.tensor, pitch: tl.tensor, SAMPLE: tl.constexpr) -> tl.tensor:
    at_a, at_b, at_c, at_d = corners(at, pitch, SAMPLE)
    a = tl.load(at_a)
    if SAMPLE[0] != SAMPLE[2] or SAMPLE[1] != SAMPLE[3]:
        WIDE: tl.constexpr = tl.int32 if a.dtype == tl.uint8 else tl.int64 if a.dtype == tl.uint16 else a.dtype
        a, b, c, d = a.to(WIDE), tl.load(at_b).to(WIDE), tl.load(at_c).to(WIDE), tl.load(at_d).to(WIDE)
        brightest = tl.maximum(tl.maximum(a, b), tl.maximum(c, d))
        rise = SAMPLE[7] * (brightest - a) + SAMPLE[4] * (b - a) + SAMPLE[5] * (c - a) + SAMPLE[6] * (d - a)
        a += rise * 0.5**_WEIGHT_BITS if tl.float64 == WIDE else rise >> _WEIGHT_BITS
    return a >= centre.to(a.dtype)
