"""Soft counts and their gradients in Triton. The backward pass computes the bits again, and stores none.

A key's chance is the exponential of a sum of its bits' log-chances. Codes are split into two halves of 16,
whose outer product is one ``tl.dot``. Runs are walked one start at a time, with all lengths side by side.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lbptorch.kernels.cuda.blocks import Launch, block_count, block_pixels, corners, counted, locate
from lbptorch.patterns.layout import source_indices
from lbptorch.patterns.neighbourhood import WEIGHT_BITS
from lbptorch.patterns.pattern import Pattern

_UNIT = tl.constexpr(2.0**-WEIGHT_BITS)


def soft_counts(planes: Tensor, lean: Tensor, mask: Tensor | None, pattern: Pattern) -> Tensor:
    launch = Launch(planes, mask, pattern, block_pixels=32)
    by_band = planes.new_zeros(*launch.shape, launch.bands, len(pattern.table))
    launch.run(_forward, lean, by_band, **_constants(pattern))
    return by_band.sum(3)


def soft_gradients(
    gradient: Tensor, planes: Tensor, lean: Tensor, mask: Tensor | None, pattern: Pattern
) -> tuple[Tensor, Tensor]:
    launch = Launch(planes, mask, pattern, block_pixels=32)
    # Pixels collect their gradients in fixed point, so the order in which programs add does not matter.
    # A pixel's sum stays below pairs × points × 4 times the largest gradient.
    largest = gradient.abs().amax((1, 2, 3), keepdim=True).double().clamp(min=1e-200)
    unit = largest * (pattern.pair_count * pattern.points * 2.0**-50)
    fixed = torch.zeros_like(launch.padded, dtype=torch.int64)
    of_lean = planes.new_empty(len(planes), launch.grid[0] // len(planes))
    launch.run(_backward, lean, (gradient / unit).to(planes.dtype), fixed, of_lean, **_constants(pattern))
    of_planes = _unpad(fixed, pattern, *planes.shape[2:]) * unit
    return of_planes.to(planes.dtype), (of_lean.sum(1) * unit.flatten()).sum().to(planes.dtype)


def _constants(pattern: Pattern) -> dict[str, int]:
    lanes = triton.next_power_of_2(pattern.points) if pattern.keyed_by_run else 16
    return {
        "BY_RUN": pattern.keyed_by_run,
        "KEYS": len(pattern.table),
        "LANES": lanes,
        "maxnreg": 168,
    }  # ptxas would spill


def _unpad(padded: Tensor, pattern: Pattern, *size: int) -> Tensor:
    """The reverse of padding: each pixel collects what its copies got."""
    for axis, length in enumerate(size if pattern.padding else (), start=2):
        sources = source_indices(length, pattern.padding, pattern.border, padded.device)
        with_zeros = padded.new_zeros(*padded.shape[:axis], length + 1, *padded.shape[axis + 1 :])
        padded = with_zeros.index_add_(axis, sources + 1, padded).narrow(axis, 1, length)
    return padded


@triton.jit
def _forward(
    planes: tl.tensor,
    mask: tl.tensor,
    pairs: tl.tensor,
    sizes: tl.tuple,
    lean: tl.tensor,
    out: tl.tensor,
    PAIRS: tl.constexpr,
    MARGIN: tl.constexpr,
    SAMPLES: tl.constexpr,
    SKIP_ZERO: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BY_RUN: tl.constexpr,
    KEYS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    POINTS: tl.constexpr = len(SAMPLES)
    image, histogram, part, centres, neighbours, rectangle = locate(pairs, sizes, PAIRS, MARGIN)
    lane = tl.arange(0, LANES)
    totals = tl.zeros([LANES, LANES], planes.dtype.element_ty)
    all_zeros = tl.zeros([ROWS * COLUMNS], planes.dtype.element_ty)
    selected = tl.zeros([ROWS * COLUMNS], planes.dtype.element_ty)
    index, blocks = 0, block_count(rectangle, ROWS, COLUMNS)
    while index < blocks:
        y, x, inside = block_pixels(rectangle, index, ROWS, COLUMNS)
        centre = tl.load(planes + centres + y * sizes[2] + x)
        weight = counted(inside, centre, mask, sizes, image, y, x, SKIP_ZERO).to(centre.dtype)
        logits = _logits(centre, planes + neighbours + y * sizes[2] + x, sizes[2], lean, SAMPLES, LANES)
        if BY_RUN:
            selected += weight
            all_zeros += weight * tl.exp(tl.sum(tl.where(lane[None, :] < POINTS, _log_sigmoid(-logits), 0), 1))
            for start in range(POINTS):
                runs = tl.sum(weight[:, None] * _runs_from(start, logits, POINTS, LANES), 0)
                totals += tl.where(lane[None, :] == start, runs[:, None], 0)
        else:
            low, high = _halves(logits, POINTS)
            totals += tl.dot(tl.trans(high * weight[:, None]), low, input_precision="ieee")
        index += 1
    out += (histogram * sizes[9] + part) * KEYS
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
    sizes: tl.tuple,
    lean: tl.tensor,
    gradient: tl.tensor,
    out: tl.tensor,
    of_lean: tl.tensor,
    PAIRS: tl.constexpr,
    MARGIN: tl.constexpr,
    SAMPLES: tl.constexpr,
    SKIP_ZERO: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BY_RUN: tl.constexpr,
    KEYS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """A key's chance changes with a logit by the chance times (the key's bit - the bit's chance)."""
    POINTS: tl.constexpr = len(SAMPLES)
    image, histogram, _, centres, neighbours, rectangle = locate(pairs, sizes, PAIRS, MARGIN)
    gradient += histogram * KEYS
    lean_total = tl.zeros([ROWS * COLUMNS], planes.dtype.element_ty)
    index, blocks = 0, block_count(rectangle, ROWS, COLUMNS)
    while index < blocks:
        y, x, inside = block_pixels(rectangle, index, ROWS, COLUMNS)
        place = y * sizes[2] + x
        centre = tl.load(planes + centres + place)
        inside = counted(inside, centre, mask, sizes, image, y, x, SKIP_ZERO)
        logits = _logits(centre, planes + neighbours + place, sizes[2], lean, SAMPLES, LANES)
        if BY_RUN:
            with_bit, total = _run_sums(gradient, logits, POINTS, LANES)
        else:
            with_bit, total = _code_sums(gradient, logits, POINTS)
        slopes = with_bit - tl.exp(_log_sigmoid(logits)) * total[:, None]
        slopes = tl.where(inside[:, None] & (tl.arange(0, LANES)[None, :] < POINTS), slopes, 0)
        for bit in tl.static_range(POINTS):
            _spread(_column(slopes, bit), out + neighbours + place, sizes[2], inside, SAMPLES[bit])
        _add(out + centres + place, -tl.sum(slopes, 1), inside)
        lean_total += tl.sum(slopes, 1)
        index += 1
    tl.store(of_lean + tl.program_id(0), tl.sum(lean_total))


@triton.jit
def _logits(
    centre: tl.tensor, at: tl.tensor, pitch: tl.tensor, lean: tl.tensor, SAMPLES: tl.constexpr, LANES: tl.constexpr
) -> tl.tensor:
    """(pixels, lanes), a lane per bit. Up to 8 bits stand twice."""
    lane = tl.arange(0, LANES)[None, :] % (8 if len(SAMPLES) <= 8 else LANES)
    logits = tl.zeros([centre.shape[0], LANES], centre.dtype)
    for bit in tl.static_range(len(SAMPLES)):
        difference = _difference(centre, at, pitch, SAMPLES[bit])
        logits = tl.where(lane == bit, difference[:, None], logits)
    return logits + tl.load(lean)


@triton.jit
def _difference(centre: tl.tensor, at: tl.tensor, pitch: tl.tensor, SAMPLE: tl.constexpr) -> tl.tensor:
    at_a, at_b, at_c, at_d = corners(at, pitch, SAMPLE)
    a = tl.load(at_a)
    difference = a - centre
    if SAMPLE[0] != SAMPLE[2] or SAMPLE[1] != SAMPLE[3]:
        rise = SAMPLE[4] * (tl.load(at_b) - a) + SAMPLE[5] * (tl.load(at_c) - a) + SAMPLE[6] * (tl.load(at_d) - a)
        difference += rise * _UNIT
    return difference


@triton.jit
def _spread(slope: tl.tensor, at: tl.tensor, pitch: tl.tensor, inside: tl.tensor, SAMPLE: tl.constexpr) -> None:
    at_a, at_b, at_c, at_d = corners(at, pitch, SAMPLE)
    _add(at_a, slope * (1 - (SAMPLE[4] + SAMPLE[5] + SAMPLE[6]) * _UNIT), inside)
    if SAMPLE[0] != SAMPLE[2] or SAMPLE[1] != SAMPLE[3]:
        _add(at_b, slope * (SAMPLE[4] * _UNIT), inside)
        _add(at_c, slope * (SAMPLE[5] * _UNIT), inside)
        _add(at_d, slope * (SAMPLE[6] * _UNIT), inside)


@triton.jit
def _add(at: tl.tensor, value: tl.tensor, inside: tl.tensor) -> None:
    tl.atomic_add(at, value.to(tl.int64), mask=inside, sem="relaxed")


@triton.jit
def _halves(logits: tl.tensor, POINTS: tl.constexpr) -> tl.tuple:
    """(pixels, 16) twice: the chance of each code of the low four bits, and of the high four."""
    lane = tl.arange(0, 16)
    logits = tl.where(lane[None, :] % 8 < POINTS, logits, -1e4)  # bits past the last point are 0
    # Lanes 0-7 hold the log-chance that a bit is 1, and lanes 8-15 that it is 0.
    logs = _log_sigmoid(tl.where(lane[None, :] < 8, logits, -logits))
    agrees = (lane[None, :] >> lane[:, None] % 4 & 1) != lane[:, None] // 8
    low = tl.dot(logs, (agrees & (lane[:, None] % 8 < 4)).to(logs.dtype), input_precision="ieee")
    high = tl.dot(logs, (agrees & (lane[:, None] % 8 >= 4)).to(logs.dtype), input_precision="ieee")
    return tl.exp(low), tl.exp(high)


@triton.jit
def _code_sums(gradient: tl.tensor, logits: tl.tensor, POINTS: tl.constexpr) -> tl.tuple:
    """Gradient times chance, summed over the codes that have each bit, and over all codes."""
    lane = tl.arange(0, 16)
    code = lane[:, None] * 16 + lane[None, :]
    by_code = tl.load(gradient + code, mask=code < 2**POINTS, other=0)
    low, high = _halves(logits, POINTS)
    by_low = low * tl.dot(high, by_code, input_precision="ieee")
    by_high = high * tl.dot(low, tl.trans(by_code), input_precision="ieee")
    with_bit = tl.zeros(logits.shape, logits.dtype)
    for bit in tl.static_range(POINTS):
        having = tl.where(lane[None, :] >> bit % 4 & 1 == 1, by_low if bit < 4 else by_high, 0)
        with_bit = tl.where(lane[None, :] == bit, tl.sum(having, 1)[:, None], with_bit)
    return with_bit, tl.sum(by_low, 1)


@triton.jit
def _runs_from(start: tl.tensor, logits: tl.tensor, POINTS: tl.constexpr, LANES: tl.constexpr) -> tl.tensor:
    """Lane n: the chance that n + 1 ones begin at ``start`` and all other bits are 0."""
    lane = tl.arange(0, LANES)[None, :]
    turned = tl.gather(logits, tl.broadcast_to((lane + start) % POINTS, logits.shape), 1)
    ones = tl.cumsum(tl.where(lane < POINTS, _log_sigmoid(turned), 0), 1)
    later = tl.gather(logits, tl.broadcast_to((lane + start + 1) % POINTS, logits.shape), 1)
    zeros = tl.cumsum(tl.where(lane < POINTS - 1, _log_sigmoid(-later), 0), 1, reverse=True)
    # The code of all ones has no start of its own.
    return tl.where((lane < POINTS - 1) | (lane == POINTS - 1) & (start == 0), tl.exp(ones + zeros), 0)


@triton.jit
def _run_sums(gradient: tl.tensor, logits: tl.tensor, POINTS: tl.constexpr, LANES: tl.constexpr) -> tl.tuple:
    """As ``_code_sums``, over the run keys."""
    lane = tl.arange(0, LANES)[None, :]
    total = tl.load(gradient) * tl.exp(tl.sum(tl.where(lane < POINTS, _log_sigmoid(-logits), 0), 1))
    with_bit = tl.zeros(logits.shape, logits.dtype)
    for start in range(POINTS):
        by_length = tl.load(gradient + (lane + 1) * POINTS + start, mask=lane < POINTS, other=0)
        weighted = by_length * _runs_from(start, logits, POINTS, LANES)
        reaching = tl.cumsum(weighted, 1, reverse=True)  # a bit is in every run that reaches at least as far
        with_bit += tl.gather(reaching, tl.broadcast_to((lane + POINTS - start) % POINTS, logits.shape), 1)
        total += tl.sum(weighted, 1)
    return with_bit, total


@triton.jit
def _column(values: tl.tensor, LANE: tl.constexpr) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, values.shape[1])[None, :] == LANE, values, 0), 1)


@triton.jit
def _log_sigmoid(x: tl.tensor) -> tl.tensor:
    return tl.minimum(x, 0) - tl.log(1 + tl.exp(-tl.abs(x)))
