"""Turns values into terms, for images of one dtype.

Interpolation is the one step that rounds. So each value has an upper and a lower bound, which are the same if it is
exact, and ``a >= b`` compares the upper bound of a with the lower bound of b. A true tie then always gives 1.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import cache, reduce

from lbptorch.engine import linear, terms
from lbptorch.engine.counts import Code, Count
from lbptorch.engine.linear import Linear, total
from lbptorch.engine.nodes import in_order
from lbptorch.engine.terms import Table, Term
from lbptorch.engine.values import Value
from lbptorch.patterns.borders import Margins
from lbptorch.patterns.mapping import bin_table, keyed_by_run
from lbptorch.patterns.neighbourhood import WEIGHT_BITS

UPPER, LOWER = 1, -1

_BITS = ("at_least", "nonzero", "not", "and")
_COMPARING = {"plane", "shifted", "mix", "kept", *_BITS}
_MEAN_BITS = 31  # of a summand, so that the sum of any image fits 64


def only_compares(count: Count) -> bool:
    """Whether the count means the same in any units, so that it can take planes of any dtype and range."""
    names = {value.name for value in in_order(count.values)}
    return names <= _COMPARING and all(code.mapping != "levels" for code in count.codes)


class Lowering:
    """``read`` gives the term of a plane, from its space and channel. ``top`` is the value of white."""

    def __init__(self, read: Callable[[str | None, int], Term], top: int, border: str) -> None:
        self.read, self.top, self.border = read, top, border
        self.bound, self.bit = cache(self._bound), cache(self._bit)

    def key(self, code: Code) -> tuple[Term, Table | None]:
        """A number for each pixel, and the bin of each such key unless that is the key itself."""
        if code.mapping == "levels":
            steps = self.bound(code.values[0], UPPER).scaled(Fraction(code.bins, self.top + 1))
            step = terms.divided(steps.numerator(steps.denominator), steps.denominator)
            return terms.minimum(terms.maximum(step, terms.number(0)), terms.number(code.bins - 1)), None
        bits = [self.bit(value) for value in code.values]
        if code.mapping in ("none", "ones"):
            return (terms.packed if code.mapping == "none" else terms.ones)(bits), None
        if keyed_by_run(code.mapping, len(bits)):
            return _run_key([bits[place] for place in code.ring]), _table(code.mapping, tuple(range(len(bits))))
        return terms.packed(bits), _table(code.mapping, code.ring)

    def bin(self, code: Code) -> Term:
        if code.mapping == "riu2":  # a few bins are quicker to count than the keys, and need no table
            ring = [self.bit(code.values[place]) for place in code.ring]
            # The changes around a ring are even in number, so the last need not be looked at.
            changes = terms.ones(list(map(terms.differ, ring[:-1], ring[1:])))
            return terms.where(terms.at_least(terms.number(2), changes), terms.ones(ring), terms.number(len(ring) + 1))
        key, table = self.key(code)
        return key if table is None else terms.looked_up(table, key)

    def margins(self, reach: Margins, margin: int) -> Margins:
        return terms.widest([reach, (margin,) * 4]) if self.border == "valid" else (0, 0, 0, 0)

    def _bit(self, value: Value) -> Term:
        match value.name, value.arguments:
            case "at_least", (left, right):
                return self._at_least(left, right)
            case "nonzero", (inner,):
                return terms.negated(self._is_zero(inner))
            case "not", (inner,):
                return terms.negated(self.bit(inner))
            case "and", (left, right):
                return terms.both(self.bit(left), self.bit(right))
        raise TypeError("a bit must be a comparison, such as neighbour >= centre")

    def _at_least(self, left: Value, right: Value) -> Term:
        if left.name == "kept" and right.name == "plane":  # whole levels compare the same, and take less memory
            bound = self.bound(left.arguments[0], UPPER)
            whole = terms.shifted(terms.divided(bound.numerator(bound.denominator), bound.denominator))
            return linear.at_least(Linear.of(whole), self.bound(right, LOWER))
        return linear.at_least(self.bound(left, UPPER), self.bound(right, LOWER))

    def _is_zero(self, value: Value) -> Term:
        zero = Linear({})
        return terms.both(
            linear.at_least(self.bound(value, UPPER), zero), linear.at_least(zero, self.bound(value, LOWER))
        )

    def _bound(self, value: Value, side: int) -> Linear:
        match value.name, value.arguments:
            case "plane", (space, channel, _):
                return Linear.of(self.read(space, channel))
            case "levels", (numerator, denominator):
                return Linear({}, Fraction(numerator * (self.top // 255), denominator))
            case "shifted", (inner, rows, columns):
                return self.bound(inner, side).shifted(rows, columns)
            case "kept", (inner,):
                return self.bound(inner, side).shifted()
            case "sum", parts:
                return total(self.bound(part, side) for part in parts)
            case "scaled", (inner, numerator, denominator):
                return self.bound(inner, -side if numerator < 0 else side).scaled(Fraction(numerator, denominator))
            case "rounded", (inner,):
                raised = total([self.bound(inner, side), Linear({}, Fraction(1, 2))])
                return Linear.of(terms.divided(raised.numerator(raised.denominator), raised.denominator))
            case "minimum" | "maximum", parts:
                return _extreme(getattr(terms, value.name), [self.bound(part, side) for part in parts])
            case "mix", (*corners, a, b, c, d, spare):
                pixels = [self.bound(corner, side) for corner in corners]
                pixels.append(_extreme(terms.maximum if side == UPPER else terms.minimum, pixels))
                weights = [Fraction(weight, 2**WEIGHT_BITS) for weight in (a, b, c, d, spare)]
                return total(map(Linear.scaled, pixels, weights))
            case "abs", (inner,):
                own, other = self.bound(inner, side), self.bound(inner, -side)
                if own == other:
                    return Linear.of(terms.distance(*own.sides(own.denominator)), Fraction(1, own.denominator))
                return _extreme(terms.maximum, [own, other.scaled(-1), Linear({})])
            case "median", (inner, window):
                term, unit = (bound := self.bound(inner, side)).as_one_term()
                return total([Linear.of(terms.median(term, window), unit), Linear({}, bound.constant)])
            case "mean", (inner, margin):
                return self._mean(self.bound(inner, side), side, self.margins(reach_of([inner]), margin))
        raise TypeError("a bit cannot be used as a number; Code.of_ones counts bits")

    def _mean(self, bound: Linear, side: int, margins: Margins) -> Linear:
        """In halves: twice the mean rounded down, plus 1 if that left a remainder. Whole numbers compare as with it."""
        term, unit = bound.as_one_term()
        coarser = 2 ** max(max(term.high, -term.low).bit_length() - _MEAN_BITS, 0)
        term = linear.rounded_up(term, coarser) if side == UPPER else terms.divided(term, coarser)
        halves = terms.make("mean", "int64", (), ((term, margins),), 2 * term.low, 2 * term.high)
        return total([Linear.of(halves, unit * coarser / 2), Linear({}, bound.constant)])


class FloatLowering(Lowering):
    """For a count that :func:`only_compares`. If it ``interpolates``, it does so in float64 and in 8-bit levels."""

    def __init__(self, read: Callable[[str | None, int], Term], border: str, interpolates: bool) -> None:
        super().__init__(read, 255, border)
        self.interpolates, self.term = interpolates, cache(self._term)

    def _at_least(self, left: Value, right: Value) -> Term:
        return terms.at_least(self.term(left, UPPER), self.term(right, LOWER))

    def _is_zero(self, value: Value) -> Term:
        term = self.term(value, UPPER)
        return terms.equal(term, terms.number(0.0, term.dtype))

    def _term(self, value: Value, side: int) -> Term:
        floats = terms.in_floats
        match value.name, value.arguments:
            case "plane", (space, channel, _):
                term = self.read(space, channel)
                return terms.shifted(_in_levels(term)) if self.interpolates else term
            case "shifted" | "kept", (inner, *steps):
                return terms.shifted(self.term(inner, side), *steps)
            case "mix", (*corners, _, b, c, d, spare):  # from differences, so that a flat area stays exactly flat
                first, *others = pixels = [self.term(corner, side) for corner in corners]
                extreme = reduce(lambda x, y: floats("maximum" if side == UPPER else "minimum", x, y), pixels)
                weighted = zip((spare, b, c, d), (extreme, *others), strict=True)
                rises = [floats("multiply", weight, floats("subtract", pixel, first)) for weight, pixel in weighted]
                rise = reduce(lambda x, y: floats("add", x, y), rises)
                return floats("add", first, floats("multiply", rise, 2.0**-WEIGHT_BITS))
        raise TypeError("a bit cannot be used as a number; Code.of_ones counts bits")


def reach_of(values: list[Value]) -> Margins:
    """How far from a pixel the values look."""
    reaches: dict[Value, Margins] = {}
    for value in in_order(values):
        top, left, bottom, right = terms.widest([reaches[part] for part in value.parts if value.name != "mean"])
        rows, columns = value.arguments[1:] if value.name == "shifted" else (0, 0)
        half = value.arguments[1] // 2 if value.name == "median" else 0
        reaches[value] = top - rows + half, left - columns + half, bottom + rows + half, right + columns + half
    return terms.widest([reaches[value] for value in values])


def _extreme(pick: Callable[[Term, Term], Term], bounds: list[Linear]) -> Linear:
    denominator = linear.common_denominator(bounds)
    return Linear.of(reduce(pick, [bound.numerator(denominator) for bound in bounds]), Fraction(1, denominator))


def _in_levels(term: Term) -> Term:
    """Times 255. A value that is k/255 in its own precision, or k times 1/255, becomes exactly k."""
    floats = terms.in_floats

    def short(x: Term) -> Term:
        return terms.cast(x, "float32")

    value = terms.cast(term, "float64")
    whole = floats("floor", floats("add", levels := floats("multiply", value, 255), 0.5))
    forms = floats("multiply", whole, 1 / 255), short(floats("ratio", whole, 255))
    shares = [*forms, floats("multiply", short(whole), 1 / 255, dtype="float32")]
    return terms.where(reduce(terms.either, [terms.equal(value, share) for share in shares]), whole, levels)


def _run_key(ring: list[Term]) -> Term:
    points, zero = len(ring), terms.number(0)
    rises = [terms.both(bit, terms.negated(before)) for bit, before in zip(ring, ring[-1:] + ring[:-1], strict=True)]
    start = reduce(terms.maximum, [terms.where(rise, terms.number(place), zero) for place, rise in enumerate(rises)])
    key = terms.add(terms.times(terms.ones(ring), points), start)
    return terms.where(terms.at_least(terms.number(1), terms.ones(rises)), key, terms.number((points + 1) * points))


@cache
def _table(mapping: str, ring: tuple[int, ...]) -> Table:
    return Table(bin_table(mapping, ring))
