"""From counts to the programs that compute them."""

from collections import Counter
from dataclasses import dataclass
from functools import cache, lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np
import torch

from lbptorch._utils.devices import CPU
from lbptorch.color.convert import BANDS, level_planes
from lbptorch.engine import terms
from lbptorch.engine.assembly import Assembly, Wanted
from lbptorch.engine.counts import Count, from_text
from lbptorch.engine.lowering import FloatLowering, Lowering, only_compares, reach_of
from lbptorch.engine.nodes import in_order
from lbptorch.engine.terms import Given, Table, Term
from lbptorch.patterns.borders import Margins
from lbptorch.patterns.mapping import check_bins
from lbptorch.patterns.program import BYTE_KEYS, MASK, Program

_COUNTS_WORTH_A_GREY_PLAN = 12


@dataclass(frozen=True, eq=False)
class Declared:
    """Counts, and what can be told of them without an image."""

    counts: tuple[Count, ...]
    reaches: tuple[Margins, ...]  # of each count, with its margin
    compare_only: tuple[bool, ...]
    spaces: frozenset[str | None]
    least_channels: int
    channels: frozenset[int]  # that planes without a space ask for
    rows: int
    bins: int
    kept: tuple[int, ...] | None  # of the rows, unless all are
    checks: bool  # whether the values of floats are looked at, and may be refused
    normalizes: bool
    interpolates: bool
    has_means: bool
    gains_on_grey: bool

    @property
    def map_dtype(self) -> str:
        return "uint8" if self.bins <= 2**8 else "int32" if self.bins <= 2**31 else "int64"


class Plan(NamedTuple):
    main: Program
    sums: Program | None  # runs first: for each mean that the other reads, a sum and its number of pixels
    checks: bool = True


@lru_cache(maxsize=256)
def declared(text: str) -> Declared:
    counts, bins, kept, checks = from_text(text)
    values = in_order(value for count in counts for value in count.values)
    planes = [value.arguments for value in values if value.name == "plane"]
    return Declared(
        counts=tuple(counts),
        reaches=tuple(terms.widest([reach_of(count.values), (count.margin,) * 4]) for count in counts),
        compare_only=tuple(map(only_compares, counts)),
        spaces=frozenset(space for space, _, _ in planes),
        least_channels=max([channel + 1 for space, channel, _ in planes if space is None], default=0),
        channels=frozenset(channels for _, _, channels in planes if channels is not None),
        rows=sum(count.grid[0] * count.grid[1] for count in counts),
        bins=bins,
        kept=kept,
        checks=checks,
        normalizes=any(count.normalize for count in counts),
        interpolates=any(value.name == "mix" for value in values),
        has_means=any(value.name == "mean" for value in values),
        # A border of zeros would make even a constant plane vary.
        gains_on_grey=len(counts) > _COUNTS_WORTH_A_GREY_PLAN and all(count.border != "zeros" for count in counts),
    )


@lru_cache(maxsize=256)
def histogram_plan(counts: Declared, dtype: torch.dtype, is_masked: bool, is_grey: bool, normalize: bool) -> Plan:
    """For images that are known to be grey, the planes that are then equal or constant are merged or dropped."""
    mappings = Counter(codes for codes, _ in {(count.codes[0].values, count.codes) for count in counts.counts})
    wanted = []
    for count, reach, lowering in zip(counts.counts, counts.reaches, _lowerings(counts, dtype, is_grey), strict=True):
        check_bins(count.bins)
        first, keys, table = count.codes[0], count.bins, None
        shares_keys = first.mapping in ("uniform", "ri") or (first.mapping == "riu2" and mappings[first.values] > 1)
        if len(count.codes) == 1 and shares_keys and 2 ** len(first.values) <= BYTE_KEYS:
            (term, table), keys = lowering.key(first), 2 ** len(first.values)
        else:
            term = _joint_bin(count, lowering)
        if term.is_number:  # every pixel has the same bin
            term, keys, table = terms.number(0), 1, _only_bin(int(table.entries[term.low]) if table else term.low)
        term = terms.cast(term, "uint8" if keys <= BYTE_KEYS else "int32")
        margins, selected = lowering.margins(reach, 0), _selected(count, lowering, is_masked)
        wanted.append(Wanted(term, margins, keys, count.grid, selected, table, normalize and count.normalize))
    return _with_means(assembly := Assembly(wanted), assembly.program("counts", counts.bins))._replace(
        checks=counts.checks
    )


@lru_cache(maxsize=256)
def map_plan(counts: Declared, dtype: torch.dtype) -> Plan:
    wanted = [
        Wanted(terms.cast(_joint_bin(count, lowering), counts.map_dtype), lowering.margins(reach, 0))
        for count, reach, lowering in zip(counts.counts, counts.reaches, _lowerings(counts, dtype, False), strict=True)
    ]
    return _with_means(assembly := Assembly(wanted), assembly.program("maps", 1))._replace(checks=counts.checks)


def _with_means(assembly: Assembly, main: Program) -> Plan:
    if not assembly.means:
        return Plan(main, None)
    pairs = [(term, margins) for summand, margins in assembly.means for term in (summand, terms.number(1))]
    sums = Assembly([Wanted(terms.cast(term, "int32"), margins) for term, margins in pairs])
    if sums.means:
        raise ValueError("the mean of an image cannot depend on another such mean")
    return Plan(main, sums.program("sums", 1))


def _lowerings(counts: Declared, dtype: torch.dtype, is_grey: bool) -> list[Lowering]:
    @cache
    def lowering(border: str, in_floats: bool, interpolates: bool) -> Lowering:
        read = partial(_grey_plane, border) if is_grey else partial(_plane, dtype, border, in_floats)
        if in_floats:
            return FloatLowering(read, border, interpolates)
        return Lowering(read, 65535 if dtype == torch.uint16 else 255, border)

    found = []
    for count, compares in zip(counts.counts, counts.compare_only, strict=True):
        values = in_order(count.values) if dtype.is_floating_point else []
        in_floats = compares and {one.arguments[0] for one in values if one.name == "plane"} == {None}
        found.append(lowering(count.border, in_floats, in_floats and any(v.name == "mix" for v in values)))
    return found


def _plane(dtype: torch.dtype, border: str, as_it_is: bool, space: str | None, channel: int) -> Term:
    if dtype.is_floating_point and not as_it_is:
        return terms.given(Given(space or BANDS, channel, border), "uint8")
    return terms.given(Given(space, channel, border), str(dtype).removeprefix("torch."))


def _grey_plane(border: str, space: str | None, channel: int) -> Term:
    grey, table = terms.given(Given(None, 0, border), "uint8"), _of_greys(space, channel)
    return grey if table is None else terms.shifted(terms.looked_up(table, grey))


@cache
def _of_greys(space: str | None, channel: int) -> Table | None:
    """A component of each 8-bit grey, unless that is the grey itself."""
    greys = torch.arange(256, device=CPU).byte()
    levels = greys if space is None else level_planes(greys.expand(1, 3, 1, -1), space, "numba")[0, channel, 0]
    return None if torch.equal(levels, greys) else Table(levels.int().numpy())


@cache
def _only_bin(place: int) -> Table:
    return Table(np.array([place], np.int32))


def _joint_bin(count: Count, lowering: Lowering) -> Term:
    def with_code(earlier: Term, place: int) -> Term:
        return terms.add(terms.times(earlier, count.codes[place].bins), lowering.bin(count.codes[place]))

    return reduce(with_code, range(1, len(count.codes)), lowering.bin(count.codes[0]))


def _selected(count: Count, lowering: Lowering, is_masked: bool) -> Term | None:
    bit = terms.number(1, "bool") if count.where is None else lowering.bit(count.where)
    if is_masked:
        bit = terms.both(bit, terms.at_least(terms.given(Given(MASK, 0, "valid"), "uint8"), terms.number(1)))
    return None if bit.low else terms.where(bit, terms.number(255), terms.number(0))
