"""The loop that resizes planes along one axis: each row or column of the result is a weighted sum of some others."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from lbptorch._utils.once import once
from lbptorch.kernels.cpu.codegen.vectors import element, lesser, load, looping, multiply_add, place, splat, store
from lbptorch.kernels.cpu.machine import INDEX, QUAD, Function

STRIP = 64  # floats that are summed side by side; no plane may have a shorter side
ARGUMENTS = 11

_TURNED = 8  # the side of the blocks that are transposed
_REAL = element("float32")


class _Rows:
    """Values in memory, whose rows lie ``pitch`` apart."""

    def __init__(self, builder: Any, first: Any, pitch: Any, kind: Any = _REAL) -> None:
        self.builder, self.first, self.pitch, self.kind = builder, first, pitch, kind

    def at(self, row: Any, column: Any) -> Any:
        return self.builder.gep(self.first, [self.builder.add(self.builder.mul(row, self.pitch), column)])

    def below(self, row: Any) -> "_Rows":
        return _Rows(self.builder, self.at(row, INDEX(0)), self.pitch, self.kind)

    def floats(self, row: Any, column: Any, count: int) -> Any:
        values = load(self.builder, self.at(row, column), ir.VectorType(self.kind, count))
        return values if self.kind == _REAL else self.builder.uitofp(values, ir.VectorType(_REAL, count))


@once
def resizing(dtype: np.dtype[Any], is_across: bool) -> Function:
    """Takes the addresses of the planes, the float32 result, and ``STRIP`` floats for each column of both; the number
    of planes, their height and width, and the new length; and the fields of ``Terms``, and how many a row has."""
    function, kind = Function(ARGUMENTS), element(dtype.name)
    builder, (source, target, work, count, height, width, length, *terms) = function.builder, function.arguments
    given = _Rows(builder, place(builder, source, kind, INDEX(0)), width, kind)
    out = _Rows(builder, place(builder, target, _REAL, INDEX(0)), length if is_across else width)
    if is_across:  # a strip of rows is turned, so that its pixels lie side by side
        turned = _Rows(builder, place(builder, work, _REAL, INDEX(0)), INDEX(STRIP))
        with _blocks(builder, builder.mul(count, height), STRIP) as top:
            _turn(builder, given.below(top), INDEX(STRIP), width, turned)
            _add_up(builder, turned, terms, length, INDEX(STRIP), turned.below(width))
            _turn(builder, turned.below(width), length, INDEX(STRIP), out.below(top))
    else:
        with looping(builder, INDEX(0), count, 1, []) as plane:
            own = given.below(builder.mul(plane, height))
            _add_up(builder, own, terms, length, width, out.below(builder.mul(plane, length)))
    function.compile()
    return function


def _add_up(builder: Any, given: _Rows, terms: list[Any], rows: Any, columns: Any, out: _Rows) -> None:
    sources, weights, rounded, count = terms

    def factors(term: Any) -> tuple[Any, Any]:
        index = builder.add(builder.mul(row, count), term)
        source = load(builder, place(builder, sources, INDEX, index), INDEX)
        weight = load(builder, place(builder, weights, _REAL, index), _REAL)
        return splat(builder, weight, STRIP), given.floats(source, left, STRIP)

    with looping(builder, INDEX(0), rows, 1, []) as row, _blocks(builder, columns, STRIP) as left:
        with looping(builder, INDEX(0), rounded, 1, sums := [ir.VectorType(_REAL, STRIP)(None)]) as term:
            sums[0] = builder.fadd(sums[0], builder.fmul(*factors(term)))
        with looping(builder, rounded, count, 1, sums) as term:
            sums[0] = multiply_add(builder, *factors(term), sums[0])
        store(builder, sums[0], out.at(row, left))


def _turn(builder: Any, given: _Rows, rows: Any, columns: Any, out: _Rows) -> None:
    lanes = range(_TURNED)
    with _blocks(builder, columns, _TURNED) as left, _blocks(builder, rows, _TURNED) as top:
        block = [given.floats(builder.add(top, INDEX(row)), left, _TURNED) for row in lanes]
        for bit in (1, 2, 4):  # of a row's number trades places with that of a column's
            picks = [[(lane & ~bit | row & bit) + _TURNED * bool(lane & bit) for lane in lanes] for row in lanes]
            block = [
                builder.shuffle_vector(block[row & ~bit], block[row | bit], ir.VectorType(QUAD, _TURNED)(picks[row]))
                for row in lanes
            ]
        for row in lanes:
            store(builder, block[row], out.at(builder.add(left, INDEX(row)), top))


@contextmanager
def _blocks(builder: Any, length: Any, size: int) -> Iterator[Any]:
    """Where each begins. The last overlaps the one before."""
    with looping(builder, INDEX(0), length, size, []) as first:
        yield lesser(builder, first, builder.sub(length, INDEX(size)))
