"""The definitions again, as slow loops that share no code with the library."""

import math
from functools import cache

import numpy as np
import torch

SQUARE = [(-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1)]
PADDING = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def offsets(shape, points, radius):
    if shape == "square":
        return [(radius * y, radius * x) for y, x in SQUARE]
    angles = [2 * math.pi * p / points for p in range(points)]
    return [(-radius * math.sin(angle), radius * math.cos(angle)) for angle in angles]


def sample(plane, y, x):
    y, x = (round(v) if abs(v - round(v)) < 1e-9 else v for v in (y, x))
    down, across = y - math.floor(y), x - math.floor(x)
    upper, lower = plane[math.floor(y)], plane[math.ceil(y)]
    left, right = math.floor(x), math.ceil(x)
    top, bottom = (row[left] + across * (row[right] - row[left]) for row in (upper, lower))
    return top + down * (bottom - top)


def smallest_turn(ring):
    return min(sum(bit << place for place, bit in enumerate(ring[turn:] + ring[:turn])) for turn in range(len(ring)))


@cache
def necklaces(points):
    return sorted({smallest_turn([code >> p & 1 for p in range(points)]) for code in range(2**points)})


def bin_of(bits, shape, mapping):
    points = len(bits)
    if mapping == "none":
        return sum(bit << place for place, bit in enumerate(bits))
    ring = bits
    if shape == "square":
        ring = [bits[i] for i in sorted(range(8), key=lambda i: math.atan2(-SQUARE[i][0], SQUARE[i][1]) % math.tau)]
    if mapping == "ri":
        return necklaces(points).index(smallest_turn(ring))
    is_uniform, ones = sum(ring[i] != ring[i - 1] for i in range(points)) <= 2, sum(ring)
    if mapping == "riu2":
        return ones if is_uniform else points + 1
    if not is_uniform or ones in (0, points):
        return points * (points - 1) + 2 if not is_uniform else ones and points * (points - 1) + 1
    start = next(i for i in range(points) if ring[i] and not ring[i - 1])
    return 1 + (ones - 1) * points + (points - start) % points


def differences(planes, pairs, points=8, radius=1, shape="square", border="valid"):
    """(N, pairs, H', W', points): each neighbour less the centre."""
    values, reach = planes.double().cpu().numpy(), math.ceil(radius)
    if border != "valid":
        values = np.pad(values, [(0, 0), (0, 0), (reach, reach), (reach, reach)], PADDING[border])
    result = np.zeros((len(values), len(pairs), values.shape[2] - 2 * reach, values.shape[3] - 2 * reach, points))
    around = offsets(shape, points, radius)
    for n, pair, y, x in np.ndindex(result.shape[:4]):
        centre, plane = values[n, pairs[pair][0], y + reach, x + reach], values[n, pairs[pair][1]]
        result[n, pair, y, x] = [sample(plane, y + reach + dy, x + reach + dx) - centre for dy, dx in around]
    return result


def codes(planes, pairs, mapping="none", **geometry):
    bits = (differences(planes, pairs, **geometry) >= -1e-9).astype(int)
    result = np.zeros(bits.shape[:4], np.int64)
    for place in np.ndindex(result.shape):
        result[place] = bin_of(bits[place].tolist(), geometry.get("shape", "square"), mapping)
    return torch.from_numpy(result)


def counts(planes, pairs, bins, mask=None, grid=(1, 1), skip_zero=False, **options):
    maps, values = codes(planes, pairs, **options).numpy(), planes.double().cpu().numpy()
    (count, _, height, width), lost = maps.shape, (planes.shape[2] - maps.shape[2]) // 2
    result = np.zeros((count, len(pairs), *grid, bins), np.int64)
    for n, pair, y, x in np.ndindex(maps.shape):
        is_zero = values[n, pairs[pair][0], y + lost, x + lost] == 0
        if (mask is None or mask[n, y + lost, x + lost]) and not (skip_zero and is_zero):
            row = max(i for i in range(grid[0]) if i * height // grid[0] <= y)
            column = max(i for i in range(grid[1]) if i * width // grid[1] <= x)
            result[n, pair, row, column, maps[n, pair, y, x]] += 1
    return torch.from_numpy(result.reshape(count, len(pairs) * grid[0] * grid[1], bins))


def soft_counts(planes, pairs, bins, temperature, lean, mapping="none", **geometry):
    """By listing every code."""
    chance = 1 / (1 + np.exp(-(differences(planes, pairs, **geometry) + lean) / temperature))
    result = np.zeros((len(planes), len(pairs), bins))
    for code in range(2 ** chance.shape[-1]):
        bits = [code >> p & 1 for p in range(chance.shape[-1])]
        total = np.where(bits, chance, 1 - chance).prod(-1).sum((2, 3))
        result[:, :, bin_of(bits, geometry.get("shape", "square"), mapping)] += total
    return torch.from_numpy(result)


def distance(x, y, metric, weights=None):
    """Between two (histograms, bins) rows, in float64."""
    w = np.repeat(np.ones(len(x)) if weights is None else weights, x.shape[1])
    x, y = x.double().flatten().tolist(), y.double().flatten().tolist()
    means = (sum(x) + sum(y)) / len(x)

    def total(term):
        return sum(weight * term(a, b) for weight, a, b in zip(w, x, y, strict=True))

    if metric == "intersection":
        larger = max(total(lambda a, _: a), total(lambda _, b: b))
        return 1 - total(min) / larger if larger else 0.0
    if metric == "l2":
        return math.sqrt(total(lambda a, b: (a - b) ** 2))
    terms = {
        "l1": lambda a, b: abs(a - b),
        "chi2": lambda a, b: a != b and (a - b) ** 2 / (a + b),
        "canberra": lambda a, b: a != b and abs(a - b) / (abs(a) + abs(b)),
        "extended_canberra": lambda a, b: a != b and abs(a - b) / (a + b + means),
    }
    return total(terms[metric])
