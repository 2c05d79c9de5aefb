"""Arithmetic in the narrowest dtype that cannot overflow.

Each term knows the least and the greatest value that it can have. That picks its dtype, and if the two are equal, the
term is a number and is not computed at all.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lbptorch.engine.nodes import Node
from lbptorch.patterns.borders import Margins

# Signed before unsigned, which some cores cannot compare in one step.
_INTEGERS = {name: np.iinfo(name) for name in ("uint8", "int16", "uint16", "int32", "int64")}


class Given(NamedTuple):
    space: str | None
    channel: int
    border: str


class Term(Node):
    """An :class:`Instruction`, with terms for operands. What a load reads is a :class:`Given`, or a term: a stage."""

    dtype: str
    operands: tuple["Term", ...]
    constants: tuple[Any, ...]
    low: Any
    high: Any
    reach: Margins
    varies: bool  # within an image

    @property
    def is_number(self) -> bool:
        return self.name == "number"

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")


def make(name: str, dtype: str, operands: Sequence[Term], constants: tuple[Any, ...], low: Any, high: Any) -> Term:
    if low == high and name != "number":
        return number(low, dtype)
    made = Term(name, dtype, *operands, constants, low, high)
    if not hasattr(made, "varies"):
        reaches = [operand.reach for operand in operands]
        if name in ("load", "median"):
            read, rows, columns, *window = constants
            top, left, bottom, right = read.reach if isinstance(read, Term) else (0, 0, 0, 0)
            half = window[0] // 2 if window else 0
            reaches = [(top - rows + half, left - columns + half, bottom + rows + half, right + columns + half)]
        made.dtype, made.operands, made.constants, made.low, made.high = dtype, tuple(operands), constants, low, high
        made.reach = widest(reaches)
        made.varies = name in ("load", "median") or any(operand.varies for operand in operands)
    return made


def widest(margins: Sequence[Margins]) -> Margins:
    top, left, bottom, right = map(max, zip((0, 0, 0, 0), *margins, strict=True))
    return top, left, bottom, right


def dtype_for(low: int, high: int) -> str:
    for name, limits in _INTEGERS.items():
        if limits.min <= low and high <= limits.max:
            return name
    raise ValueError("these values cannot be compared exactly in 64 bits; use rounder factors or smaller windows")


def number(value: Any, dtype: str | None = None) -> Term:
    return make("number", dtype or dtype_for(value, value), (), (value,), value, value)


def given(source: Given, dtype: str) -> Term:
    low, high = (0, int(_INTEGERS[dtype].max)) if dtype in _INTEGERS else (-math.inf, math.inf)
    return make("load", dtype, (), (source, 0, 0), low, high)


def shifted(x: Term, rows: int = 0, columns: int = 0) -> Term:
    """A load of ``x``, which becomes a stage unless it is in memory already."""
    if not x.varies:
        return x
    if x.name == "load":
        read, down, across = x.constants
        return make("load", x.dtype, (), (read, down + rows, across + columns), x.low, x.high)
    stage = x if x.is_float else cast(x, dtype_for(x.low, x.high))
    return make("load", stage.dtype, (), (stage, rows, columns), x.low, x.high)


def median(x: Term, side: int) -> Term:
    if not x.varies:
        return x
    if x.low < 0:
        return add(median(add(x, number(-x.low)), side), number(x.low))
    load = shifted(x)
    return shifted(make("median", load.dtype, (), (*load.constants, side, x.high.bit_length()), x.low, x.high))


def cast(x: Term, dtype: str) -> Term:
    return x if x.dtype == dtype else make("cast", dtype, (x,), (), x.low, x.high)


def in_floats(name: str, *operands: Term | float, dtype: str = "float64") -> Term:
    terms = [one if isinstance(one, Term) else number(float(one), dtype) for one in operands]
    return make(name, dtype, terms, (), -math.inf, math.inf)


def add(x: Term, y: Term) -> Term:
    if x.low == x.high == 0 or y.low == y.high == 0:
        return y if x.low == x.high == 0 else x
    return _integer("add", (x, y), x.low + y.low, x.high + y.high)


def subtract(x: Term, y: Term) -> Term:
    return x if y.low == y.high == 0 else _integer("subtract", (x, y), x.low - y.high, x.high - y.low)


def times(x: Term, factor: int) -> Term:
    ends = x.low * factor, x.high * factor
    return x if factor == 1 else _integer("multiply", (x, number(factor)), min(ends), max(ends))


def divided(x: Term, divisor: int) -> Term:
    """Rounded down."""
    ends = x.low // divisor, x.high // divisor
    if divisor.bit_count() == 1:
        bits = min(divisor.bit_length() - 1, max(x.high, ~x.low).bit_length())
        return make("shift", x.dtype, (x,), (bits,), *ends) if bits or ends[0] == ends[1] else x
    if x.low < 0:
        return add(divided(add(x, number(-ends[0] * divisor)), divisor), number(ends[0]))
    return make("divide", x.dtype, (x,), (divisor,), *ends)


def minimum(x: Term, y: Term) -> Term:
    if x is y or x.high <= y.low or y.high <= x.low:
        return x if x.high <= y.low else y
    return _integer("minimum", (x, y), min(x.low, y.low), min(x.high, y.high))


def maximum(x: Term, y: Term) -> Term:
    if x is y or x.low >= y.high or y.low >= x.high:
        return x if x.low >= y.high else y
    return _integer("maximum", (x, y), max(x.low, y.low), max(x.high, y.high))


def distance(x: Term, y: Term) -> Term:
    """The absolute difference, which needs no sign, and so no wider dtype."""
    ends = max(x.low - y.high, y.low - x.high, 0), max(x.high - y.low, y.high - x.low)
    return _integer("subtract", (maximum(x, y), minimum(x, y)), *ends)


def at_least(x: Term, y: Term) -> Term:
    return make("at_least", "bool", _alike(x, y), (), int(x is y or x.low >= y.high), int(x.high >= y.low))


def equal(x: Term, y: Term) -> Term:
    is_sure = x is y or x.low == x.high == y.low == y.high
    return make("equal", "bool", _alike(x, y), (), int(is_sure), int(x.high >= y.low and y.high >= x.low))


def both(x: Term, y: Term) -> Term:
    return y if x.low else x if y.low else make("and", "bool", (x, y), (), 0, x.high & y.high)


def either(x: Term, y: Term) -> Term:
    return make("or", "bool", (x, y), (), x.low | y.low, x.high | y.high)


def differ(x: Term, y: Term) -> Term:
    ends = [x.low ^ y.low] * 2 if x.is_number and y.is_number else [0, int(x is not y)]
    return make("xor", "bool", (x, y), (), *ends)


def negated(x: Term) -> Term:
    return differ(x, number(1, "bool"))


def where(bit: Term, x: Term, y: Term) -> Term:
    if bit.is_number:
        return x if bit.low else y
    x, y = _alike(x, y)
    return make("where", x.dtype, (bit, x, y), (), min(x.low, y.low), max(x.high, y.high))


def ones(bits: Sequence[Term]) -> Term:
    return make("ones", "uint8", bits, (), sum(bit.low for bit in bits), sum(bit.high for bit in bits))


def packed(bits: Sequence[Term]) -> Term:
    """The number that the bits spell, lowest first."""
    octets = []
    for first in range(0, len(bits), 8):
        some = bits[first : first + 8]
        ends = (sum(getattr(bit, end) << place for place, bit in enumerate(some)) for end in ("low", "high"))
        octets.append(times(make("pack", "uint8", some, (), *ends), 2**first))
    return reduce(add, octets)


class Table:
    """Lets an array stand among a term's constants."""

    def __init__(self, entries: NDArray[np.int32]) -> None:
        self.entries = entries


def looked_up(table: Table, key: Term) -> Term:
    entries = table.entries[key.low : key.high + 1]
    low, high = int(entries.min()), int(entries.max())
    return cast(make("lookup", "int32", (cast(key, "int32"),), (table,), low, high), dtype_for(low, high))


def _integer(name: str, operands: Sequence[Term], low: int, high: int) -> Term:
    dtype = dtype_for(min(low, *[x.low for x in operands]), max(high, *[x.high for x in operands]))
    return make(name, dtype, [cast(x, dtype) for x in operands], (), low, high)


def _alike(x: Term, y: Term) -> tuple[Term, Term]:
    dtype = x.dtype if x.is_float else dtype_for(min(x.low, y.low), max(x.high, y.high))
    return cast(x, dtype), cast(y, dtype)
