"""Soft counts and their gradients in Triton. The backward pass computes the bits again, and stores none.

The kernels count keys: all codes of up to 8 points, or the run keys of longer ones.
A thread holds the chances of all of one pixel's bits. Codes are split into two halves of 16, whose outer product
is one matrix product. Runs are walked one start at a time, by turning the ring of bits.
"""

from functools import lru_cache
from itertools import groupby

import torch
import triton
import triton.language as tl
from torch import Tensor

from lbptorch.kernels.constants import key_bins
from lbptorch.kernels.cuda.blocks import Launch, block_at, counted, locate, taps
from lbptorch.kernels.cuda.columns import stacked, unstacked
from lbptorch.kernels.cuda.pad import sources
from lbptorch.patterns.cells import Cells
from lbptorch.patterns.neighbourhood import WEIGHT_BITS, Sample
from lbptorch.patterns.pattern import Pattern

_UNIT = tl.constexpr(2.0**-WEIGHT_BITS)


def soft_counts(
    planes: Tensor, gain: Tensor, lean: Tensor, mask: Tensor | None, pattern: Pattern, cells: Cells
) -> Tensor:
    launch = Launch(planes * gain, mask, pattern, cells)
    by_part = planes.new_zeros(*launch.shape, len(pattern.table))
    launch.run(_forward, lean, by_part, **_constants(pattern))
    by_key = by_part.sum(3)
    if pattern.mapping == "none":
        return by_key
    bins = key_bins(pattern, planes.device).long().expand_as(by_key)
    return by_key.new_zeros(*by_key.shape[:-1], pattern.bins).scatter_add(-1, bins, by_key)


def soft_gradients(
    gradient: Tensor, planes: Tensor, gain: Tensor, lean: Tensor, mask: Tensor | None, pattern: Pattern, cells: Cells
) -> tuple[Tensor, Tensor]:
    launch = Launch((planes * gain).contiguous(), mask, pattern, cells)
    gradient = gradient if pattern.mapping == "none" else gradient[..., key_bins(pattern, planes.device)]
    # Pixels collect their gradients in fixed point, so the order in which programs add does not matter.
    # A pixel's sum stays below pairs × points × 4 times the largest gradient.
    largest = gradient.abs().amax((1, 2, 3), keepdim=True).clamp(min=torch.finfo(gradient.dtype).tiny)
    unit = pattern.pair_count * pattern.points * 2.0**-50  # as a share of the largest
    fixed = torch.zeros_like(launch.padded, dtype=torch.int64)
    of_lean = planes.new_empty(len(planes), launch.programs // len(planes))
    scaled = (gradient / largest / unit).to(planes.dtype).contiguous()
    launch.run(_backward, lean, scaled, fixed, of_lean, SHARES=_shares(pattern.samples), **_constants(pattern))
    of_planes = _unpad(fixed, pattern, *planes.shape[2:]).to(planes.dtype) * unit * (largest * gain)
    return of_planes, (of_lean.sum(1) * unit * largest.flatten()).sum()


def _constants(pattern: Pattern) -> dict[str, int]:
    lanes = triton.next_power_of_2(pattern.points) if pattern.keyed_by_run else 16
    return {"BY_RUN": pattern.keyed_by_run, "KEYS": len(pattern.table), "LANES": lanes}


@lru_cache(maxsize=256)
def _shares(samples: tuple[Sample, ...]) -> tuple[tl.constexpr, ...]:
    """What each bit takes from each pixel, pixel by pixel: row, column, bit, share, and whether it is the last."""
    taken = []
    for bit, sample in enumerate(samples):
        weights = 2**WEIGHT_BITS - sum(sample.weights[1:]), *sample.weights[1:]
        taken += [(*at, bit, w / 2**WEIGHT_BITS) for at, w in zip(sample.offsets, weights, strict=True) if w]
    by_pixel = [list(shares) for _, shares in groupby(sorted(taken), lambda share: share[:2])]
    return tuple(tl.constexpr((*share, share is shares[-1])) for shares in by_pixel for share in shares)


def _unpad(padded: Tensor, pattern: Pattern, *size: int) -> Tensor:
    """The reverse of padding: each pixel collects what its copies got."""
    for axis, length in enumerate(size if pattern.padding else (), start=2):
        copied = sources(length, pattern.padding, pattern.border, padded.device)
        with_zeros = padded.new_zeros(*padded.shape[:axis], length + 1, *padded.shape[axis + 1 :])
        padded = with_zeros.index_add_(axis, copied + 1, padded).narrow(axis, 1, length)
    return padded


@triton.jit
def _forward(
    planes: tl.tensor,
    mask: tl.tensor,
    pairs: tl.tensor,
    sizes: tl.tensor,
    lean: tl.tensor,
    out: tl.tensor,
    MARGIN: tl.constexpr,
    STEP: tl.constexpr,
    SAMPLES: tl.constexpr,
    SKIP_ZERO: tl.constexpr,
    THREADS: tl.constexpr,
    BY_RUN: tl.constexpr,
    KEYS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    POINTS: tl.constexpr = len(SAMPLES)
    share, shares, rectangle, frame, pair = locate(pairs, sizes, MARGIN, STEP)
    top, left, rows, columns = rectangle
    _, part, centres, neighbours = pair
    pitch, lane, shift = frame[3], tl.arange(0, LANES), tl.load(lean)
    totals = tl.zeros([LANES, LANES], shift.dtype)
    all_zeros, selected = tl.zeros([THREADS], shift.dtype), tl.zeros([THREADS], shift.dtype)
    first = share * THREADS
    while first < rows * columns:
        y, x, inside = block_at(first, rows, columns, THREADS)
        y, x = y + top, x + left
        at = planes + (y * pitch + x * STEP)
        weight = counted(inside, at + centres, mask, frame, y, x, SKIP_ZERO).to(shift.dtype)
        ones, zeros = _chances(at + centres, at + neighbours, shift, pitch, STEP, SAMPLES)
        if BY_RUN:
            selected += weight
            all_zeros += _product(weight, zeros)
            for start in range(POINTS):
                runs = tl.sum(stacked(_runs(weight, ones, zeros, start), LANES), 0)
                totals += tl.where(lane[None, :] == start, runs[:, None], 0)
                ones, zeros = _turned(ones), _turned(zeros)
        else:
            low, high = _half(1.0, ones, zeros, 0), _half(weight, ones, zeros, 4)
            totals += _matrix_product(tl.trans(stacked(high, 16)), stacked(low, 16))
        first += shares * THREADS
    out += part * KEYS
    if BY_RUN:
        is_key = (lane[:, None] < POINTS) & (lane[None, :] < POINTS)
        tl.store(out + (lane[:, None] + 1) * POINTS + lane[None, :], totals, mask=is_key)
        tl.store(out, tl.sum(all_zeros))
        tl.store(out + KEYS - 1, tl.sum(selected - all_zeros) - tl.sum(totals))
    else:
        code = lane[:, None] * 16 + lane[None, :]
        tl.store(out + code, totals, mask=code < KEYS)


@triton.jit
def _backward(
    planes: tl.tensor,
    mask: tl.tensor,
    pairs: tl.tensor,
    sizes: tl.tensor,
    lean: tl.tensor,
    gradient: tl.tensor,
    out: tl.tensor,
    of_lean: tl.tensor,
    MARGIN: tl.constexpr,
    STEP: tl.constexpr,
    SAMPLES: tl.constexpr,
    SKIP_ZERO: tl.constexpr,
    THREADS: tl.constexpr,
    BY_RUN: tl.constexpr,
    KEYS: tl.constexpr,
    LANES: tl.constexpr,
    SHARES: tl.constexpr,
) -> None:
    """A key's chance changes with a logit by the chance times (the key's bit - the bit's chance)."""
    share, shares, rectangle, frame, pair = locate(pairs, sizes, MARGIN, STEP)
    top, left, rows, columns = rectangle
    histogram, _, centres, neighbours = pair
    pitch, shift = frame[3], tl.load(lean)
    gradient += histogram * KEYS
    lean_total = tl.zeros([THREADS], shift.dtype)
    first = share * THREADS
    while first < rows * columns:
        y, x, inside = block_at(first, rows, columns, THREADS)
        y, x = y + top, x + left
        place = y * pitch + x * STEP
        at = planes + place
        weight = counted(inside, at + centres, mask, frame, y, x, SKIP_ZERO).to(shift.dtype)
        ones, zeros = _chances(at + centres, at + neighbours, shift, pitch, STEP, SAMPLES)
        if BY_RUN:
            with_bit, total = _run_sums(gradient, ones, zeros)
        else:
            with_bit, total = _code_sums(gradient, ones, zeros)
        slopes: tl.tuple = ()
        all_slopes = tl.zeros_like(total)
        for bit in tl.static_range(len(SAMPLES)):
            slopes += (weight * (with_bit[bit] - ones[bit] * total),)
            all_slopes += slopes[bit]
        _spread(slopes, out + place + neighbours, pitch, STEP, SHARES)
        _add(out + place + centres, -all_slopes)
        lean_total += all_slopes
        first += shares * THREADS
    tl.store(of_lean + tl.program_id(0), tl.sum(lean_total))


@triton.jit
def _chances(
    centres: tl.tensor,
    neighbours: tl.tensor,
    lean: tl.tensor,
    pitch: tl.tensor,
    STEP: tl.constexpr,
    SAMPLES: tl.constexpr,
) -> tl.tuple:
    """For each bit the chance that it is 1, and for each that it is 0."""
    centre, pixels = tl.load(centres), taps(neighbours, pitch, STEP, SAMPLES)
    ones: tl.tuple = ()
    zeros: tl.tuple = ()
    for bit in tl.static_range(len(SAMPLES)):
        logit = pixels[bit][0] - centre
        if len(pixels[bit]) > 1:
            a, b, c, d = pixels[bit]
            logit += (SAMPLES[bit][5] * (b - a) + SAMPLES[bit][6] * (c - a) + SAMPLES[bit][7] * (d - a)) * _UNIT
        logit += lean
        odds = tl.exp(-tl.abs(logit))
        likelier = 1 / (1 + odds)
        ones += (tl.where(logit >= 0, likelier, odds * likelier),)
        zeros += (tl.where(logit >= 0, odds * likelier, likelier),)
    return ones, zeros


@triton.jit
def _matrix_product(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    if left.dtype == tl.float64:  # tl.dot wants tensor cores for these, and then fails on a masked operand
        product = tl.sum(left[:, :, None] * right[None, :, :], 1)
    else:
        product = tl.dot(left, right, input_precision="ieee")
    return product


@triton.jit
def _spread(slopes: tl.tuple, at: tl.tensor, pitch: tl.tensor, STEP: tl.constexpr, SHARES: tl.constexpr) -> None:
    """Hand the bits' slopes to the pixels that they came from, with one atomic for each pixel."""
    collected = tl.zeros_like(slopes[0])
    for index in tl.static_range(len(SHARES)):
        collected += slopes[SHARES[index][2]] * SHARES[index][3]
        if SHARES[index][4]:
            _add(at + SHARES[index][0] * pitch + SHARES[index][1] * STEP, collected)
            collected = tl.full(at.shape, 0, collected.dtype)


@triton.jit
def _add(at: tl.tensor, value: tl.tensor) -> None:
    tl.atomic_add(at, value.to(tl.int64), sem="relaxed")


@triton.jit
def _half(weight: tl.tensor, ones: tl.tuple, zeros: tl.tuple, FIRST: tl.constexpr) -> tl.tuple:
    """``weight`` times the chance of each code of the four bits from ``FIRST``, or of as many as there are."""
    chances: tl.tuple = (weight,)
    for bit in tl.static_range(FIRST, FIRST + 4):
        if bit < len(ones):
            without: tl.tuple = ()
            having: tl.tuple = ()
            for code in tl.static_range(len(chances)):
                without += (chances[code] * zeros[bit],)
                having += (chances[code] * ones[bit],)
            chances = without + having
    return chances


@triton.jit
def _code_sums(gradient: tl.tensor, ones: tl.tuple, zeros: tl.tuple) -> tl.tuple:
    """Gradient times chance, summed over the codes that have each bit, and over all codes."""
    code = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    by_code = tl.load(gradient + code, mask=code < 2 ** len(ones), other=0)
    whole = tl.full(ones[0].shape, 1, ones[0].dtype)
    low, high = _half(whole, ones, zeros, 0), _half(whole, ones, zeros, 4)
    low_bits, total = _half_sums(low, _matrix_product(stacked(high, 16), by_code))
    high_bits, _ = _half_sums(high, _matrix_product(stacked(low, 16), tl.trans(by_code)))
    return low_bits + high_bits, total


@triton.jit
def _half_sums(chances: tl.tuple, gradients: tl.tensor) -> tl.tuple:
    """As ``_code_sums`` for one half, given each of its codes' gradient averaged over the other half."""
    by_code = unstacked(gradients)
    weighted: tl.tuple = ()
    with_bit: tl.tuple = ()
    for code in tl.static_range(len(chances)):
        weighted += (chances[code] * by_code[code],)
    for _ in tl.static_range(4):
        if len(weighted) > 1:  # sum the lowest bit away
            having = weighted[1]
            merged: tl.tuple = (weighted[0] + weighted[1],)
            for code in tl.static_range(2, len(weighted), 2):
                having += weighted[code + 1]
                merged += (weighted[code] + weighted[code + 1],)
            with_bit += (having,)
            weighted = merged
    return with_bit, weighted[0]


@triton.jit
def _runs(weight: tl.tensor, ones: tl.tuple, zeros: tl.tuple, start: tl.tensor) -> tl.tuple:
    """Entry n: ``weight`` times the chance that only the first n + 1 bits are 1, in a ring turned to ``start``."""
    POINTS: tl.constexpr = len(ones)
    tails: tl.tuple = (weight,)
    for bit in tl.static_range(POINTS - 1):
        tails += (tails[bit] * zeros[POINTS - 1 - bit],)
    head = ones[0]
    runs: tl.tuple = ()
    for bit in tl.static_range(1, POINTS):
        runs += (head * tails[POINTS - bit],)
        head *= ones[bit]
    runs += (tl.where(start == 0, head * weight, 0),)  # the code of all ones has no start of its own
    return runs


@triton.jit
def _run_sums(gradient: tl.tensor, ones: tl.tuple, zeros: tl.tuple) -> tl.tuple:
    """As ``_code_sums``, over the run keys."""
    POINTS: tl.constexpr = len(ones)
    total = _product(tl.load(gradient), zeros)
    with_bit: tl.tuple = ()
    for _ in tl.static_range(POINTS):
        with_bit += (tl.zeros_like(total),)
    for start in range(POINTS):
        runs = _runs(tl.full(total.shape, 1, total.dtype), ones, zeros, start)
        reaching = tl.zeros_like(total)
        sums: tl.tuple = ()
        for length in tl.static_range(POINTS, 0, -1):  # a bit is in every run that reaches at least as far
            reaching += runs[length - 1] * tl.load(gradient + start + length * POINTS)
            sums = (with_bit[length - 1] + reaching,) + sums  # noqa: RUF005 (Triton cannot unpack)
        total += reaching
        ones, zeros, with_bit = _turned(ones), _turned(zeros), _turned(sums)
    return with_bit, total


@triton.jit
def _turned(ring: tl.tuple) -> tl.tuple:
    # A pure cycle of copies compiles slowly, and spills under Triton 3.6; adding 0 breaks the cycle.
    return ring[1:] + (ring[0] + 0.0,)  # noqa: RUF005 (Triton cannot unpack)


@triton.jit
def _product(first: tl.tensor, others: tl.tuple) -> tl.tensor:
    for index in tl.static_range(len(others)):
        first = first * others[index]
    return first
