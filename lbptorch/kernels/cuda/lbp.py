"""Hard codes and counts in Triton. A histogram's codes live only in registers."""

from functools import lru_cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from lbptorch.kernels.constants import key_bins
from lbptorch.kernels.cuda.blocks import Block, Launch, block_strips, counted, locate, stacked, taps
from lbptorch.kernels.reference.lbp import finished, grey_levels, mapped, normalized
from lbptorch.patterns.neighbourhood import WEIGHT_BITS
from lbptorch.patterns.pattern import Pattern

__all__ = ["codes", "histograms", "mapped", "normalized"]

_WEIGHT_BITS = tl.constexpr(WEIGHT_BITS)
_INFINITY = tl.constexpr(torch.inf)
_MOST_LOCAL_BINS = 1024
_MOST_PAIRS = 9
# Older releases count by one warp ballot per bit, and newer ones by an atomic in shared memory.
_COUNTS_BY_BALLOTS = tl.constexpr(tuple(map(int, triton.__version__.split(".")[:2])) < (3, 8))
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
    crowded = planes.dtype != torch.uint8 or launch.constants["THREADS"] == 32
    launch.run(
        _lbp, table, out, BY_RUN=pattern.keyed_by_run, BINS=bins, LOCAL_BINS=local_bins,
        enable_fp_fusion=False,  # a fused multiply-add would round differently from the other back ends
        maxnreg=255 if crowded else None,  # or ptxas spills to reach a round number
    )  # fmt: skip


@lru_cache(maxsize=256)
def _block(pattern: Pattern, dtype: torch.dtype, local_bins: int) -> Block:
    """All pairs at once if they share planes and fit the registers; then as many rows as fit."""

    def strip_rows(pairs: int, neighbour_planes: int) -> int:
        work = pattern.points * (pairs + 3 * neighbour_planes * pattern.interpolates)
        return _MOST_WORK // work // (2 if dtype == torch.float64 else 1)

    together = strip_rows(pattern.pair_count, len(set(pattern.neighbours)))
    shares = len(set(pattern.neighbours)) < pattern.pair_count <= _MOST_PAIRS
    # Ballots take many registers, and so does a wide square, whose rows have few pixels in common.
    crowded = local_bins > 256 or (_COUNTS_BY_BALLOTS.value and pattern.margin > 1 and not pattern.interpolates)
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
    # Ballots take their bits straight from plain comparisons, and the code is then never put together.
    PLAIN: tl.constexpr = _COUNTS_BY_BALLOTS and LOCAL_BINS > 0 and table is None
    MASKED: tl.constexpr = PLAIN and planes.dtype.element_ty == tl.uint8  # a replaced centre would undo that
    tallies: tl.tuple = ()
    for _pair in tl.static_range(PAIRS):
        tallies += ((tl.zeros([LOCAL_BINS if LOCAL_BINS else 1], tl.int32), tl.zeros([THREADS], tl.int32)),)
    while first < end:
        y, x, inside = block_strips(first, end, rectangle, ROWS, THREADS)
        at = planes + (y * pitch + x * STEP)
        # All loads come before any write, past which they could not be merged.
        found: tl.tuple = ()
        for pair in tl.static_range(PAIRS):
            centres: tl.tuple = ()
            votes: tl.tuple = ()
            for row in tl.static_range(ROWS):
                centre = at + pairs[pair][2] + row * pitch
                votes += (counted(inside[row], centre, mask, frame, y + row, x, SKIP_ZERO),)
                centres += (_centre(centre, votes[row] if LOCAL_BINS and not MASKED else None),)
            strip = _strip_codes(centres, at + pairs[pair][3], pitch, STEP, SAMPLES, PLAIN)
            bins: tl.tuple = ()
            for row in tl.static_range(ROWS):
                key = _run_key(strip[row], len(SAMPLES)) if BY_RUN else strip[row]
                bins += (key if table is None else tl.load(table + key),)
            found += ((bins, votes),)
        updated: tl.tuple = ()
        for pair in tl.static_range(PAIRS):
            histogram = pairs[pair][0]
            bins, votes = found[pair]
            if LOCAL_BINS:
                updated += (_tally(tallies[pair], bins, votes, MASKED),)
            else:
                for row in tl.static_range(ROWS):
                    if BINS:
                        tl.atomic_add(out + histogram * BINS + bins[row], 1, mask=votes[row], sem="relaxed")
                    else:  # a pixel that two strips hold gets the same code from both
                        top = out + (y * map_width + x) + histogram * map_height * map_width
                        tl.store(top + row * map_width.to(tl.int64), bins[row])
        if LOCAL_BINS:
            tallies = updated
        first += THREADS
    if LOCAL_BINS:
        slot = tl.arange(0, LOCAL_BINS)
        for pair in tl.static_range(PAIRS):
            local = tallies[pair][0] - tl.where(slot == 0, tl.sum(tallies[pair][1]), 0)
            tl.atomic_add(out + pairs[pair][0] * BINS + slot, local, mask=(slot < BINS) & (local > 0), sem="relaxed")


@triton.jit
def _centre(at: tl.tensor, vote: tl.tensor) -> tl.tensor:
    """Where there is no vote, a value above every neighbour, which gives code 0 and so bin 0."""
    centre = tl.load(at)
    ABOVE: tl.constexpr = _INFINITY if centre.dtype.is_floating() else 1 << centre.dtype.primitive_bitwidth
    if centre.dtype.is_int():
        centre = centre.to(tl.uint32)
    if vote is not None:
        centre = tl.where(vote, centre, ABOVE)
    return centre


@triton.jit
def _tally(tally: tl.tuple, bins: tl.tuple, votes: tl.tuple, MASKED: tl.constexpr) -> tl.tuple:
    """Add a strip to the counters.

    Atomics pay a branch per code for a mask, so unless ``MASKED`` all codes count, and bin 0 is corrected later.
    """
    local, left_out = tally
    LOCAL_BINS: tl.constexpr = local.shape[0]
    values = tl.ravel(stacked(bins, len(bins))).to(tl.int32) & LOCAL_BINS - 1  # & spares a range check
    if MASKED:
        local += tl.histogram(values, LOCAL_BINS, mask=tl.ravel(stacked(votes, len(votes))))
    else:
        local += tl.histogram(values, LOCAL_BINS)
        for row in tl.static_range(len(votes)):
            left_out += (~votes[row]).to(tl.int32)
    return local, left_out


@triton.jit
def _strip_codes(
    centres: tl.tuple, at: tl.tensor, pitch: tl.tensor, STEP: tl.constexpr, SAMPLES: tl.constexpr, PLAIN: tl.constexpr
) -> tl.tuple:
    """The code of each row. Bytes are compared two at a time: a row of the upper half with one of the lower."""
    CODE: tl.constexpr = tl.uint32 if len(SAMPLES) <= 32 else tl.uint64
    BELOW: tl.constexpr = len(centres) // 2 if at.dtype.element_ty == tl.uint8 and not PLAIN else 0
    upper: tl.tuple = ()
    lower: tl.tuple = ()
    for row in tl.static_range(len(centres) - BELOW):
        around = _neighbours(at, pitch, row, STEP, SAMPLES)
        if BELOW:
            other_around = _neighbours(at, pitch, row + BELOW, STEP, SAMPLES)
            code, other = _two_codes(centres[row], around, centres[row + BELOW], other_around, CODE)
            lower += (other,)
        else:
            code = _code(centres[row], around, CODE, PLAIN or at.dtype.element_ty == tl.float64)
        upper += (code,)
    return upper + lower


@triton.jit
def _code(centre: tl.tensor, around: tl.tuple, CODE: tl.constexpr, PLAIN: tl.constexpr) -> tl.tensor:
    POINTS: tl.constexpr = len(around)
    code = tl.full(centre.shape, 0, CODE)
    if PLAIN:
        for bit in tl.static_range(POINTS):
            code |= (around[bit] >= centre).to(CODE) << bit
    else:  # shifting in the sign of a difference takes two instructions a bit, and a comparison three
        opposite = 0 - centre.to(tl.float32)  # never -0, so neither is the sum
        for bit in tl.static_range(POINTS - 1, -1, -1):
            code = code << 1 | ((around[bit].to(tl.float32) + opposite).to(tl.uint32, bitcast=True) >> 31).to(CODE)
        code ^= (1 << POINTS) - 1
    return code


@triton.jit
def _two_codes(
    centre: tl.tensor, around: tl.tuple, other_centre: tl.tensor, other_around: tl.tuple, CODE: tl.constexpr
) -> tl.tuple:
    """In 0x7FFF + centre - neighbour, bits 8 to 14 say "neighbour >= centre", and bit 15 the opposite.

    That never borrows, so one subtraction serves both halves of a word, and a code's bit needs no shift into place.
    """
    POINTS: tl.constexpr = len(around)
    centres = centre + (other_centre << 16) + 0x7FFF7FFF
    code, other = tl.full(centre.shape, 0, CODE), tl.full(centre.shape, 0, CODE)
    for byte in tl.static_range(0, POINTS, 8):
        bits = tl.full(centre.shape, 0, tl.uint32)
        for bit in tl.static_range(8 if byte + 8 < POINTS else POINTS - byte):
            signs = centres - (around[byte + bit].to(tl.uint32) + (other_around[byte + bit].to(tl.uint32) << 16))
            bits |= (signs ^ 0xFFFFFFFF if bit == 7 else signs) & 0x01000100 << bit
        code |= (bits >> 8 & 255).to(CODE) << byte
        other |= (bits >> 24).to(CODE) << byte
    return code, other


@triton.jit
def _neighbours(
    at: tl.tensor, pitch: tl.tensor, ROW: tl.constexpr, STEP: tl.constexpr, SAMPLES: tl.constexpr
) -> tl.tuple:
    pixels = taps(at, pitch, ROW, STEP, SAMPLES)
    around: tl.tuple = ()
    for bit in tl.static_range(len(SAMPLES)):
        around += (pixels[bit][0] if len(pixels[bit]) == 1 else _interpolated(pixels[bit], SAMPLES[bit]),)
    return around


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
