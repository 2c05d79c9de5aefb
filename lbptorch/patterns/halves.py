"""Soft codes. Bits are independent, so the chance of a code is the product of the chances of its two halves."""

from functools import cache
from itertools import product

from lbptorch.patterns.mapping import bin_table, keyed_by_run

Bits = tuple[int, ...]  # of a code or of a part of one, in their order around the ring

_MOST_POINTS = {"none": 8, "ri": 8, "uniform": 32, "riu2": 32}


def check_affordable(mapping: str, points: int) -> None:
    if points > _MOST_POINTS.get(mapping, points):
        raise ValueError(
            f"a soft histogram with mapping={mapping!r} takes at most {_MOST_POINTS[mapping]} points, got "
            f"{points}; 'uniform' and 'riu2' take {_MOST_POINTS['uniform']}"
        )


def leaves_a_rest(mapping: str) -> bool:
    """Whether only the uniform codes are listed, and the last bin gets the chance that they leave."""
    return mapping in ("uniform", "riu2")


@cache
def listed_codes(mapping: str, ring: tuple[int, ...]) -> dict[Bits, int]:
    """The bin of each code, in sorted order."""
    points = len(ring)
    check_affordable(mapping, points)
    runs = {
        tuple(int((place - start) % points < ones) for place in range(points)): ones * points + start
        for ones, start in product(range(points + 1), reversed(range(points)))  # all zeros and all ones start at 0
    }

    def key(bits: Bits) -> int:
        is_run = keyed_by_run(mapping, points)
        return runs[bits] if is_run else sum(bit << place for bit, place in zip(bits, ring, strict=True))

    codes = sorted(runs) if leaves_a_rest(mapping) else product((0, 1), repeat=points)
    return {bits: int(bin_table(mapping, ring)[key(bits)]) for bits in codes}


def halves_of(bits: Bits) -> tuple[Bits, Bits]:
    return bits[: (len(bits) + 1) // 2], bits[(len(bits) + 1) // 2 :]
