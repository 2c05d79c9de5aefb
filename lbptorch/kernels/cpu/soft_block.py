"""Soft bits, key probabilities and their gradients for one block of pixels.

Every array here has a row per quantity and a column per pixel, so each loop vectorises along a row.
"""

from functools import partial
from typing import Any

import numpy as np
from numba import uint64

from lbptorch.kernels.cpu.gather import fill
from lbptorch.kernels.cpu.runtime import Array, helper
from lbptorch.kernels.cpu.tiles import Tiling
from lbptorch.patterns.neighbourhood import WEIGHT_BITS

Real = Any  # float32 or float64, as the planes are

vectorised = partial(helper, fastmath={"contract", "reassoc", "nsz"})

# Smaller probabilities become 0, before their products turn into slow denormal numbers.
_NEGLIGIBLE = np.float32(1e-18)
_0, _1 = np.float32(0), np.float32(1)


@helper(forceinline=True, fastmath={"contract"})
def differences(scratch: Array, tiling: Tiling, point: int, centre: int, plane: int, size: int, out: Array) -> None:
    """One neighbour minus the centre."""
    (at_a, at_b, at_c, at_d), (weight_b, weight_c, weight_d) = _taps(tiling, point, plane)
    at_centre = uint64(centre)
    if at_a == at_d:
        for i in range(size):
            out[i] = scratch[at_a + i] - scratch[at_centre + i]
    else:
        for i in range(size):
            a = scratch[at_a + i]
            rise = weight_b * (scratch[at_b + i] - a) + weight_c * (scratch[at_c + i] - a)
            out[i] = a - scratch[at_centre + i] + (rise + weight_d * (scratch[at_d + i] - a))


@helper(fastmath={"contract"})
def soft_bits(
    scratch: Array, tiling: Tiling, centre: int, plane: int, lean: float, size: int, one: Array, zero: Array
) -> None:
    """The chance that each bit is 1, and that it is 0."""
    for point in range(len(tiling.taps)):
        logits, complements = one[point], zero[point]
        differences(scratch, tiling, point, centre, plane, size, logits)
        for i in range(size):
            logit = logits[i] + lean
            odds = _exp_of_minus(abs(logit))
            likelier = _1 / (_1 + odds)
            logits[i] = likelier if logit >= 0 else odds * likelier
            complements[i] = odds * likelier if logit >= 0 else likelier


@vectorised
def spread(tiling: Tiling, centre: int, plane: int, size: int, slopes: Array, out: Array) -> float:
    """Add the gradients of the logits to the pixels that they came from; return their sum."""
    total = slopes[0, 0] * _0
    for point in range(len(tiling.taps)):
        places, (weight_b, weight_c, weight_d) = _taps(tiling, point, plane)
        weights, row = (_1 - weight_b - weight_c - weight_d, weight_b, weight_c, weight_d), slopes[point]
        for corner in range(1 if places[0] == places[3] else 4):
            for i in range(size):
                out[places[corner] + i] += weights[corner] * row[i]
        for i in range(size):
            out[uint64(centre) + i] -= row[i]
            total += row[i]
    return total


@vectorised
def half_codes(one: Array, zero: Array, size: int, out: Array) -> None:
    """The chance of each of the 16 codes of the first four bits."""
    for upper in range(4):
        third, fourth = (one if upper & 1 else zero)[2], (one if upper & 2 else zero)[3]
        for lower in range(4):
            first, second = (one if lower & 1 else zero)[0], (one if lower & 2 else zero)[1]
            row = out[4 * upper + lower]
            for i in range(size):
                row[i] = _flushed(first[i] * second[i] * (third[i] * fourth[i]))


@vectorised
def add_outer_products(high: Array, low: Array, size: int, out: Array) -> None:
    """``out[16 h + l] += sum(high[h] * low[l])``: a code's chance is the product of its halves'."""
    for h in range(0, 16, 2):
        a, b = high[h], high[h + 1]
        for first in range(0, 16, 4):
            p, q, r, s = low[first], low[first + 1], low[first + 2], low[first + 3]
            ap = aq = ar = as_ = bp = bq = br = bs = a[0] * _0
            for i in range(size):
                ap, aq, ar, as_ = ap + a[i] * p[i], aq + a[i] * q[i], ar + a[i] * r[i], as_ + a[i] * s[i]
                bp, bq, br, bs = bp + b[i] * p[i], bq + b[i] * q[i], br + b[i] * r[i], bs + b[i] * s[i]
            for index, total in enumerate((ap, aq, ar, as_, bp, bq, br, bs)):
                out[16 * (h + index // 4) + first + index % 4] += total


@vectorised
def half_slopes(
    gradient: Array, own: Array, other: Array, one: Array, keep: Array, size: int, work: Array, out: Array
) -> None:
    """The gradients of four logits. ``gradient`` is (own half, other half).

    A code's chance changes with a logit by the chance times (the code's bit - the bit's chance).
    """
    for code in range(16):
        row, chance, weights = work[code], own[code], gradient[code]
        for first in range(0, 16, 8):
            w0, w1, w2, w3, w4, w5, w6, w7 = weights[first : first + 8]
            rows = other[first:]
            for i in range(size):
                total = w0 * rows[0, i] + w1 * rows[1, i] + w2 * rows[2, i] + w3 * rows[3, i]
                total += w4 * rows[4, i] + w5 * rows[5, i] + w6 * rows[6, i] + w7 * rows[7, i]
                row[i] = (row[i] + total) * chance[i] if first else total
    for bit in range(3, -1, -1):  # fold the upper half of the codes onto the lower, one bit at a time
        with_bit = out[bit]
        fill(with_bit, 0, size, 0)
        for code in range(2**bit):
            lower, upper = work[code], work[code + 2**bit]
            for i in range(size):
                with_bit[i] += upper[i]
                lower[i] += upper[i]
    _finish_slopes(work[0], one, keep, 4, size, out)


@vectorised
def runs_from(start: int, one: Array, zero: Array, keep: Array, size: int, run: Array, out: Array) -> None:
    """Row n: the chance that n ones begin at ``start`` and all other bits are 0. Bits are listed twice."""
    points = len(out) - 1
    fill(out[points], 0, size, 1)
    for length in range(points - 1, -1, -1):
        row, fewer_zeros, bit = out[length], out[length + 1], zero[start + length]
        for i in range(size):
            row[i] = _flushed(fewer_zeros[i] * bit[i])
    for i in range(size):
        run[i] = keep[i] & 1
    for length in range(points + 1):
        row, bit = out[length], one[start + length]
        for i in range(size):
            row[i] *= run[i]
            run[i] = _flushed(run[i] * bit[i])


@vectorised
def row_sum(row: Array, size: int) -> float:
    total = row[0] * _0
    for i in range(size):
        total += row[i]
    return total


@vectorised
def run_slopes(gradient: Array, one: Array, zero: Array, keep: Array, size: int, work: Array, out: Array) -> None:
    """The gradients of all logits, from those of the run keys."""
    points = len(one) // 2
    chances, run, total = work[: points + 1], work[points + 1], work[points + 2]
    for point in range(points):
        fill(out[point], 0, size, 0)
    fill(total, 0, size, 0)
    for start in range(points):
        runs_from(start, one, zero, keep, size, run, chances)
        fill(run, 0, size, 0)
        for length in range(points, -1, -1):  # a bit is in every run that reaches at least as far
            weight = gradient[length * points + start] if start == 0 or 0 < length < points else _0
            row, target = chances[length], out[(start + length - 1) % points] if length else total
            for i in range(size):
                run[i] += weight * row[i]
                target[i] += run[i]
    _finish_slopes(total, one, keep, points, size, out)


@vectorised
def _finish_slopes(total: Array, one: Array, keep: Array, bits: int, size: int, out: Array) -> None:
    for bit in range(bits):
        with_bit, chance = out[bit], one[bit]
        for i in range(size):
            with_bit[i] = (with_bit[i] - chance[i] * total[i]) * np.float32(keep[i] & 1)


@helper(forceinline=True)
def _taps(tiling: Tiling, point: int, plane: int) -> tuple[tuple[int, ...], tuple[Real, ...]]:
    a, b, c, d = tiling.taps[point]
    _, weight_b, weight_c, weight_d = tiling.weights[point]
    unit = np.float32(2.0**-WEIGHT_BITS)
    places = uint64(plane + a), uint64(plane + b), uint64(plane + c), uint64(plane + d)
    return places, (np.float32(weight_b) * unit, np.float32(weight_c) * unit, np.float32(weight_d) * unit)


@helper(forceinline=True)
def _flushed(chance: Real) -> Real:
    return chance if chance > _NEGLIGIBLE else _0


@helper(forceinline=True, fastmath={"contract"})
def _exp_of_minus(x: Real) -> Real:
    """Numba has no vector ``exp``. For float32: a Taylor series of exp(-x / 32), squared five times."""
    if isinstance(x, np.float64):
        return np.exp(-x)
    small, value = np.minimum(x, np.float32(18)) * np.float32(-1 / 32), _1
    for term in range(7, 0, -1):
        value = _1 + value * (small * np.float32(1 / term))
    for _ in range(5):
        value *= value
    return value if x < np.float32(18) else _0
