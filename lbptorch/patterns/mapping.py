"""Code-to-bin tables.

Up to 8 points, and for ``"ri"``, a table is indexed by the code. Longer codes are too many to list, but
a uniform one is a single run of ones, so its table is indexed by the run key ``ones * points + start``.
All other codes share the last key.
"""

import math

import numpy as np
from numpy.typing import NDArray

from lbptorch._utils.checks import check_choice, check_count
from lbptorch._utils.once import once

MAX_POINTS = {"none": 63, "uniform": 64, "riu2": 64, "ri": 24}
MAX_BINS = 2**20  # of a histogram; code maps may have more


def check_mapping(mapping: str, points: int) -> None:
    check_choice("mapping", mapping, MAX_POINTS)
    check_count("points", points)
    if points > MAX_POINTS[mapping]:
        raise ValueError(f"mapping={mapping!r} takes at most {MAX_POINTS[mapping]} points, got {points}")


def check_bins(bins: int) -> None:
    if bins > MAX_BINS:
        raise ValueError(
            f"these codes need {bins} bins, and a histogram holds at most {MAX_BINS}; "
            "use mapping='uniform' or 'riu2', or fewer points"
        )


def bin_count(mapping: str, points: int) -> int:
    if mapping == "uniform":
        return points * (points - 1) + 3
    if mapping == "riu2":
        return points + 2
    if mapping == "ri":  # Burnside's count of necklaces
        return sum([2 ** math.gcd(turn, points) for turn in range(points)]) // points
    return 2**points


def keyed_by_run(mapping: str, points: int) -> bool:
    return mapping in ("uniform", "riu2") and points > 8


@once
def bin_table(mapping: str, ring: tuple[int, ...]) -> NDArray[np.int32]:
    """The bin of each key. ``ring`` lists the bits in their order around the centre."""
    points = len(ring)
    if keyed_by_run(mapping, points):
        return _bins_by_run(mapping, points)
    codes = np.arange(2**points, dtype=np.int32)
    if mapping == "none":
        return codes
    if ring != tuple(range(points)):
        codes = np.bitwise_or.reduce([(codes >> bit & 1) << place for place, bit in enumerate(ring)])
    if mapping == "ri":
        return _bins_by_rotation(points)[codes]
    rises = codes & ~_turn(codes, points)
    start = np.bitwise_count(np.maximum(rises - 1, 0))
    keys = np.bitwise_count(codes).astype(np.int32) * points + start
    return _bins_by_run(mapping, points)[np.where(np.bitwise_count(rises) <= 1, keys, -1)]


def _bins_by_run(mapping: str, points: int) -> NDArray[np.int32]:
    ones, start = np.divmod(np.arange((points + 1) * points), points)
    bins = ones if mapping == "riu2" else np.where(ones == 0, 0, 1 + (ones - 1) * points + -start % points)
    last = bin_count(mapping, points) - 1
    return np.append(bins.clip(max=last), last).astype(np.int32)


def _bins_by_rotation(points: int) -> NDArray[np.int32]:
    codes = np.arange(2**points, dtype=np.int32)
    turned, smallest = codes, codes.copy()
    for _ in range(points - 1):
        turned = _turn(turned, points)
        np.minimum(smallest, turned, out=smallest)
    return (np.cumsum(smallest == codes, dtype=np.int32) - 1)[smallest]


def _turn(codes: NDArray[np.int32], points: int) -> NDArray[np.int32]:
    return (codes << 1 | codes >> (points - 1)) & (2**points - 1)
