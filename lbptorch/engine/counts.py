"""Codes and counts as plain data, and as the text in which they pass through ``torch.library``."""

import json
import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from lbptorch._utils.checks import check_choice, check_count
from lbptorch.engine.nodes import in_order
from lbptorch.engine.values import Value
from lbptorch.patterns.borders import BORDERS
from lbptorch.patterns.mapping import bin_count, check_mapping


class Code(NamedTuple):
    """A bin for every pixel. Make one with :meth:`of_bits`, :meth:`of_ones` or :meth:`of_levels`.

    >>> from lbptorch import plane
    >>> grey = plane("gray")
    >>> Code.of_bits([neighbour >= grey for neighbour in grey.ring(8, 1)], "riu2").bins
    10
    """

    values: tuple[Value, ...]
    mapping: str
    bins: int
    ring: tuple[int, ...] = ()

    @classmethod
    def of_bits(cls, bits: Iterable[Value], mapping: str = "none", ring: Sequence[int] | None = None) -> "Code":
        """The number that the ``bits`` spell, lowest first, under a mapping of :func:`lbp_codes`.

        ``ring`` lists the bits in their order around the centre, if that is not their own.
        """
        listed = tuple(bits)
        check_mapping(mapping, len(listed))
        return cls(listed, mapping, bin_count(mapping, len(listed)), tuple(ring or range(len(listed))))

    @classmethod
    def of_ones(cls, bits: Iterable[Value]) -> "Code":
        """How many of the ``bits`` are 1, such as how many thresholds a value reaches."""
        listed = tuple(bits)
        check_mapping("riu2", len(listed))
        return cls(listed, "ones", len(listed) + 1)

    @classmethod
    def of_levels(cls, value: Value, bins: int) -> "Code":
        """In which of ``bins`` equal steps of the full range a value lies. The outer bins take what lies beyond."""
        check_count("bins", bins)
        return cls((value,), "levels", int(bins))


class Count(NamedTuple):
    """One histogram, or one for each cell of a grid, as a :class:`Descriptor` declares it.

    Args:
        codes: one :class:`Code`, or several that are counted jointly. The bins of the last vary fastest.
        name: of the histogram.
        border: ``"valid"`` leaves out the pixels whose codes would need values beyond the image. ``"zeros"``,
            ``"reflect"``, ``"replicate"`` and ``"circular"`` extend the planes.
        margin: the least number of pixels that ``"valid"`` leaves out at each side.
        grid: the rows and columns of cells, over the pixels that are left.
        where: a bit that is 1 at the pixels that are counted.
        normalize: scale each histogram to sum 1.
        least_side: of an image. By default one that leaves no pixel to count is refused; from this size on, it gets
            an empty histogram instead.

    >>> from lbptorch import plane
    >>> Count([Code.of_levels(plane("hsv", "H"), 16), Code.of_levels(plane("hsv", "S"), 4)], "hue by saturation").bins
    64
    """

    codes: Sequence[Code]
    name: str = ""
    border: str = "valid"
    margin: int = 0
    grid: tuple[int, int] = (1, 1)
    where: Value | None = None
    normalize: bool = True
    least_side: int | None = None

    @property
    def bins(self) -> int:
        return math.prod([code.bins for code in self.codes])

    @property
    def names(self) -> list[str]:
        """Of its histograms."""
        rows, columns = self.grid
        if rows == columns == 1:
            return [self.name]
        return [f"{self.name} cell={row},{column}" for row in range(rows) for column in range(columns)]

    @property
    def values(self) -> list[Value]:
        return [value for code in self.codes for value in code.values] + ([] if self.where is None else [self.where])


Row = tuple[Count, int]  # one histogram: a count, and a cell of its grid


def every_cell(counts: Iterable[Count]) -> tuple[Row, ...]:
    """The histograms of these counts, which are checked."""
    rows: list[Row] = []
    for count in counts:
        if not isinstance(count, Count):
            raise TypeError(f"counts() must give a list of Count, and one is a {type(count).__name__}")
        codes = (count.codes,) if isinstance(count.codes, Code) else tuple(count.codes)
        if not codes or not all(isinstance(code, Code) for code in codes):
            raise TypeError(f"the count {count.name!r} needs a list of Code")
        count = count._replace(
            normalize=bool(count.normalize), codes=codes, grid=(int(count.grid[0]), int(count.grid[1]))
        )
        if not all(isinstance(value, Value) for value in count.values):
            raise TypeError(f"the codes of {count.name!r} must be made of what lbptorch.plane gives")
        check_choice("border", count.border, BORDERS)
        check_count("a side of the grid", min(count.grid))
        rows += [(count, cell) for cell in range(count.grid[0] * count.grid[1])]
    return tuple(rows)


@lru_cache(maxsize=256)
def to_text(rows: tuple[Row, ...], bins: int = 0, checks: bool = True) -> str:
    """JSON, with each value once, for histograms that are padded to at least ``bins``. Names change no result."""
    counts = [count for count, cell in rows if not cell]
    kept = None
    if [(count, cell) for count in counts for cell in range(count.grid[0] * count.grid[1])] != list(rows):
        counts = list(dict.fromkeys(count for count, _ in rows))  # only some cells of a grid
        firsts = dict(zip(counts, accumulate((len(count.names) for count in counts), initial=0), strict=False))
        kept = [firsts[count] + cell for count, cell in rows]
    numbers = {value: number for number, value in enumerate(in_order(v for count in counts for v in count.values))}
    values = [[one.name, [numbers[part] for part in one.parts], *one.arguments[len(one.parts) :]] for one in numbers]

    def plain(count: Count) -> list[Any]:
        codes = [[[numbers[value] for value in code.values], *code[1:]] for code in count.codes]
        where = None if count.where is None else numbers[count.where]
        return [codes, count.border, int(count.margin), count.grid, where, bool(count.normalize), count.least_side]

    listed, bins = list(map(plain, counts)), max(bins, *[count.bins for count in counts])
    return json.dumps([values, listed, bins, kept, checks], separators=(",", ":"))


def from_text(text: str) -> tuple[list[Count], int, tuple[int, ...] | None, bool]:
    """The counts, the bins, the positions of the histograms that are kept unless all are, and ``checks``."""
    values: list[Value] = []
    listed, counts, bins, kept, checks = json.loads(text)
    for name, parts, *constants in listed:
        values.append(Value(name, *[values[part] for part in parts], *constants))

    def code(parts: list[int], mapping: str, bins: int, ring: list[int]) -> Code:
        return Code(tuple(values[part] for part in parts), mapping, bins, tuple(ring))

    def count(codes: list[Any], border: str, margin: int, grid: list[int], where: int | None, *others: Any) -> Count:
        selected = None if where is None else values[where]
        return Count(tuple(code(*one) for one in codes), "", border, margin, (grid[0], grid[1]), selected, *others)

    return [count(*one) for one in counts], bins, kept and tuple(kept), checks
