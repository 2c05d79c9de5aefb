"""Hard codes and counts in Triton. A histogram's codes live only in registers."""

from functools import lru_cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from lbptorch.kernels.constants import key_bins
from lbptorch.kernels.cuda.blocks import Block, Launch, block_strips, counted, locate, stacked, taps
from lbptorch.kernels.cuda.tally import tally
from lbptorch.kernels.reference.lbp import finished, grey_levels, mapped, normalized
from lbptorch.patterns.neighbourhood import WEIGHT_BITS
from lbptorch.patterns.pattern import Pattern

__all__ = ["codes", "histograms", "mapped", "normalized"]

_WEIGHT_BITS = tl.constexpr(WEIGHT_BITS)
_MOST_LOCAL_BINS = 1024
_MOST_PAIRS = 9
_MOST_WORK = 288  # comparisons in a strip, at 3 for an interpolation; more would spill, and be slow to compile


def codes(planes: Tensor, pattern: Pattern) -> Tensor:
    size = pattern.map_size(*planes.shape[2:])
    maps = planes.new_empty((len(planes), pattern.pair_count, *size), dtype=pattern.code_dtype)
    _run(planes, None, pattern, maps, bins=0)
    return maps


def histograms(planes: Tensor, mask: Tensor | None, normalize: bool, pattern: Pattern) -> Tensor:
    return finished(counts(planes, mask, pattern), normalize).flatten(1, 2)


def counts(planes: Tensor, mask: Tensor | None, pattern: Pattern) -> Tensor:
    rows, columns = pattern.cells(*planes.shape[2:])
    totals = planes.new_zeros((len(planes), pattern.pair_count, rows * columns, pattern.bins), dtype=torch.int32)
    _run(planes, mask, pattern, totals, pattern.bins)
    return totals


def _run(planes: Tensor, mask: Tensor | None, pattern: Pattern, out: Tensor, bins: int) -> None:
    if planes.is_floating_point() and pattern.interpolates:
        planes = grey_levels(planes)
    table = None if pattern.mapping == "none" else key_bins(pattern, planes.device)
    local_bins = max(1 << (bins - 1).bit_length(), 32) if 0 < bins <= _MOST_LOCAL_BINS else 0
    launch = Launch(planes, mask, pattern, _block(pattern, planes.dtype, local_bins))
    # A fused multiply-add would round differently from the other back ends.
    launch.run(_lbp, table, out, BY_RUN=pattern.keyed_by_run, BINS=bins, LOCAL_BINS=local_bins, enable_fp_fusion=False)


@lru_cache(maxsize=256)
def _block(pattern: Pattern, dtype: torch.dtype, local_bins: int) -> Block:
    """All pairs at once if they share planes and fit the registers; then as many rows as fit."""

    def strip_rows(pairs: int, neighbour_planes: int) -> int:
        work = pattern.points * (pairs + 3 * neighbour_planes * pattern.interpolates)
        return _MOST_WORK // work // (2 if dtype == torch.float64 else 1)

    together = strip_rows(pattern.pair_count, len(set(pattern.neighbours)))
    shares = len(set(pattern.neighbours)) < pattern.pair_count <= _MOST_PAIRS
    # Many counters take many registers, and so does a wide square, whose rows have few pixels in common.
    crowded = local_bins > 256 or (pattern.margin > 1 and not pattern.interpolates)
    all_pairs = shares and together > 0 and not crowded
    rows = together if all_pairs else strip_rows(1, 1)
    return Block(all_pairs, rows=next(count for count in (8, 4, 2, 1) if count <= max(rows, 1)), threads=128)


@triton.jit
def _lbp(
    planes: tl.tensor,
    mask: tl.tensor,
    groups: tl.tensor,
    sizes: tl.tuple,
    table: tl.tensor,
    out: tl.tensor,
    GROUP: tl.constexpr,
    MARGIN: tl.constexpr,
    STEP: tl.constexpr,
    SAMPLES: tl.constexpr,
    SKIP_ZERO: tl.constexpr,
    ROWS: tl.constexpr,
    THREADS: tl.constexpr,
    BY_RUN: tl.constexpr,
    BINS: tl.constexpr,
    LOCAL_BINS: tl.constexpr,
) -> None:
    """Write the codes if ``BINS`` is 0; else count them, in ``LOCAL_BINS`` counters first if there are any."""
    PAIRS: tl.constexpr = len(GROUP)
    first, end, rectangle, frame, pairs = locate(groups, sizes, GROUP, MARGIN, STEP, ROWS)
    _, map_height, map_width, pitch = frame
    tallies: tl.tuple = ()
    for _pair in tl.static_range(PAIRS):
        tallies += (tl.zeros([LOCAL_BINS if LOCAL_BINS else 1], tl.int32),)
    while first < end:
        y, x, inside = block_strips(first, end, rectangle, ROWS, THREADS)
        at = planes + (y * pitch + x * STEP)
        # All loads come before any write, past which they could not be merged.
        rings: tl.tuple = ()
        found: tl.tuple = ()
        for pair in tl.static_range(PAIRS):
            if GROUP[pair][2] == pair:
                rings += (_rings(at + pairs[pair][3], pitch, ROWS, STEP, SAMPLES),)
            else:
                rings += (rings[GROUP[pair][2]],)
            bins: tl.tuple = ()
            votes: tl.tuple = ()
            for row in tl.static_range(ROWS):
                centre = at + pairs[pair][2] + row * pitch
                code = _code(tl.load(centre), rings[pair][row])
                key = _run_key(code, len(SAMPLES)) if BY_RUN else code
                bins += (key if table is None else tl.load(table + key),)
                votes += (counted(inside[row], centre, mask, frame, y + row, x, SKIP_ZERO),)
            found += ((bins, votes),)
        updated: tl.tuple = ()
        for pair in tl.static_range(PAIRS):
            histogram = pairs[pair][0]
            bins, votes = found[pair]
            if LOCAL_BINS:
                updated += (tallies[pair] + tally(stacked(bins, ROWS), stacked(votes, ROWS), LOCAL_BINS),)
            else:
                for row in tl.static_range(ROWS):
                    if BINS:
                        tl.atomic_add(out + histogram * BINS + bins[row], votes[row].to(tl.int32), sem="relaxed")
                    else:  # a pixel that two strips hold gets the same code from both
                        top = out + (y * map_width + x) + histogram * map_height * map_width
                        tl.store(top + row * map_width.to(tl.int64), bins[row])
        if LOCAL_BINS:
            tallies = updated
        first += THREADS
    if LOCAL_BINS:
        slot = tl.arange(0, LOCAL_BINS)
        for pair in tl.static_range(PAIRS):
            local = tallies[pair]
            tl.atomic_add(out + pairs[pair][0] * BINS + slot, local, mask=(slot < BINS) & (local > 0), sem="relaxed")


@triton.jit
def _code(centre: tl.tensor, ring: tl.tuple) -> tl.tensor:
    CODE: tl.constexpr = tl.uint32 if len(ring) <= 32 else tl.uint64
    code = tl.full(centre.shape, 0, CODE)
    for bit in tl.static_range(len(ring)):
        code |= (ring[bit] >= centre).to(CODE) << bit
    return code


@triton.jit
def _rings(at: tl.tensor, pitch: tl.tensor, ROWS: tl.constexpr, STEP: tl.constexpr, SAMPLES: tl.constexpr) -> tl.tuple:
    """The neighbours of each row of a strip."""
    rings: tl.tuple = ()
    for row in tl.static_range(ROWS):
        pixels = taps(at, pitch, row, STEP, SAMPLES)
        ring: tl.tuple = ()
        for bit in tl.static_range(len(SAMPLES)):
            ring += (pixels[bit][0] if len(pixels[bit]) == 1 else _interpolated(pixels[bit], SAMPLES[bit]),)
        rings += (ring,)
    return rings


@triton.jit
def _interpolated(pixels: tl.tuple, SAMPLE: tl.constexpr) -> tl.tensor:
    a, b, c, d = pixels
    if a.dtype == tl.float64:
        brightest = tl.maximum(tl.maximum(a, b), tl.maximum(c, d))
        rise = SAMPLE[8] * (brightest - a) + SAMPLE[5] * (b - a) + SAMPLE[6] * (c - a) + SAMPLE[7] * (d - a)
        value = a + rise * 0.5**_WEIGHT_BITS
    else:  # whole numbers do not round, so they need no differences
        SUM: tl.constexpr = tl.uint32 if a.dtype == tl.uint8 else tl.uint64
        a, b, c, d = a.to(tl.uint32), b.to(tl.uint32), c.to(tl.uint32), d.to(tl.uint32)
        mix = SAMPLE[8] * tl.maximum(tl.maximum(a, b), tl.maximum(c, d)).to(SUM)
        mix += SAMPLE[4] * a.to(SUM) + SAMPLE[5] * b.to(SUM) + SAMPLE[6] * c.to(SUM) + SAMPLE[7] * d.to(SUM)
        value = (mix >> _WEIGHT_BITS).to(tl.uint32)
    return value


@triton.jit
def _run_key(code: tl.tensor, POINTS: tl.constexpr) -> tl.tensor:
    rises = code ^ code & (code << 1 | code >> POINTS - 1)
    start = tl.where(rises == 0, 0, _ones(rises - 1))
    return tl.where(rises & rises - 1 == 0, _ones(code) * POINTS + start, (POINTS + 1) * POINTS)


@triton.jit
def _ones(word: tl.tensor) -> tl.tensor:
    """The number of set bits. The compiler knows this form, and makes it one instruction."""
    BITS: tl.constexpr = word.dtype.primitive_bitwidth
    EACH_BYTE: tl.constexpr = 0x0101010101010101 >> 64 - BITS
    word -= word >> 1 & 0x55 * EACH_BYTE
    word = (word & 0x33 * EACH_BYTE) + (word >> 2 & 0x33 * EACH_BYTE)
    return ((word + (word >> 4) & 0x0F * EACH_BYTE) * EACH_BYTE >> BITS - 8).to(tl.int32)
