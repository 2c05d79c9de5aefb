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
    """A rule that gives every pixel a bin number. A :class:`Count` makes a histogram of it.

    It is only a description, for :meth:`Descriptor.counts`. Make one with :meth:`of_bits`, :meth:`of_ones` or
    :meth:`of_levels`, which fill in the fields.

    Attributes:
        values: The bits, or the one value, that the bin is computed from.
        mapping: How they become a bin: a mapping of :func:`lbp_codes`, ``"ones"`` or ``"levels"``.
        bins: The number of bins.
        ring: The positions of the bits, in their order around the centre.

    Example:
        >>> import lbptorch
        >>> grey = lbptorch.plane("gray")
        >>> lbptorch.Code.of_bits([neighbour >= grey for neighbour in grey.ring(8, 1)], "riu2").bins
        10
    """

    values: tuple[Value, ...]
    mapping: str
    bins: int
    ring: tuple[int, ...] = ()

    @classmethod
    def of_bits(cls, bits: Iterable[Value], mapping: str = "none", ring: Sequence[int] | None = None) -> "Code":
        """Make the code whose bin is the binary number that some bits spell, as in LBP.

        Args:
            bits: Comparisons of :class:`Value` objects, with the lowest bit first.
            mapping: How that number becomes a bin: ``"none"``, ``"uniform"``, ``"riu2"`` or ``"ri"``, as in
                :func:`lbp_codes`.
            ring: The positions of the bits in their order around the centre, if that differs from the order of
                ``bits``. The mappings follow it.

        Returns:
            The code, which has 2^P bins for P bits unless a mapping merges them.
        """
        listed = tuple(bits)
        check_mapping(mapping, len(listed))
        return cls(listed, mapping, bin_count(mapping, len(listed)), tuple(ring or range(len(listed))))

    @classmethod
    def of_ones(cls, bits: Iterable[Value]) -> "Code":
        """Make the code whose bin is how many of some bits are 1, such as how many thresholds a value reaches.

        Args:
            bits: At most 64 comparisons of :class:`Value` objects.

        Returns:
            The code, which has one bin more than there are bits.
        """
        listed = tuple(bits)
        check_mapping("riu2", len(listed))
        return cls(listed, "ones", len(listed) + 1)

    @classmethod
    def of_levels(cls, value: Value, bins: int) -> "Code":
        """Make the code whose bin is the step of the full range in which a value lies, as in a plain histogram.

        Args:
            value: The value. Where it lies beyond the range, the first or the last bin takes it.
            bins: The number of equal steps.

        Returns:
            The code.
        """
        check_count("bins", bins)
        return cls((value,), "levels", int(bins))


class Count(NamedTuple):
    """The declaration of one histogram, or of one for each cell of a grid. :meth:`Descriptor.counts` lists these.

    Args:
        codes: A list of one :class:`Code`, or of several that are counted jointly. The bins of the last vary fastest.
        name: The name of the histogram.
        border: ``"valid"`` leaves out the pixels whose codes would need values beyond the image. ``"zeros"``,
            ``"reflect"``, ``"replicate"`` and ``"circular"`` pad the planes instead.
        margin: The least number of pixels that ``"valid"`` leaves out at each side.
        grid: The (rows, columns) of cells, which divide the pixels that are left.
        where: A bit that is 1 at the pixels that are counted, or None for all.
        normalize: Whether each histogram is scaled to sum 1.
        least_side: The least height and width of an image. By default, an image that leaves no pixel to count is
            refused. From this size on, it gets an empty histogram instead.

    Example:
        >>> from lbptorch import Code, Count, plane
        >>> hue, saturation = Code.of_levels(plane("hsv", "H"), 16), Code.of_levels(plane("hsv", "S"), 4)
        >>> Count([hue, saturation], "hue by saturation").bins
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
        """The number of bins of each histogram, which is the product of the codes' bins."""
        return math.prod([code.bins for code in self.codes])

    @property
    def names(self) -> list[str]:
        """The name of each histogram. With a grid, each ends in its cell, as in ``"edges cell=0,1"``."""
        rows, columns = self.grid
        if rows == columns == 1:
            return [self.name]
        return [f"{self.name} cell={row},{column}" for row in range(rows) for column in range(columns)]

    @property
    def values(self) -> list[Value]:
        """Every :class:`Value` that the codes and ``where`` are made of."""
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
