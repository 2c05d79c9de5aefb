"""Transposes planes of floats, in squares that fit the registers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from lbptorch._utils.once import once
from lbptorch.kernels.cpu.codegen.vectors import element, lesser, load, looping, place, store
from lbptorch.kernels.cpu.machine import INDEX, QUAD, Function

SQUARE = 8  # no plane may have a shorter side
REAL = element("float32")

_ROWS_AT_ONCE = 32  # which stay in the cache


class Plane:
    """Values in memory, whose rows lie ``pitch`` apart."""

    def __init__(self, builder: Any, first: Any, pitch: Any, kind: Any = REAL) -> None:
        self.builder, self.first, self.pitch, self.kind = builder, first, pitch, kind

    def at(self, row: Any, column: Any) -> Any:
        return self.builder.gep(self.first, [self.builder.add(self.builder.mul(row, self.pitch), column)])

    def below(self, row: Any) -> "Plane":
        return Plane(self.builder, self.at(row, INDEX(0)), self.pitch, self.kind)

    def floats(self, row: Any, column: Any, count: int) -> Any:
        values = load(self.builder, self.at(row, column), ir.VectorType(self.kind, count))
        return values if self.kind == REAL else self.builder.uitofp(values, ir.VectorType(REAL, count))


@once
def transposing() -> Function:
    """Takes the addresses of the planes and of the result; their number, height and width; and the planes' strides."""
    function = Function(7)
    builder, (source, target, count, height, width, stride, pitch) = function.builder, function.arguments
    strip = lesser(builder, height, INDEX(_ROWS_AT_ONCE))
    with looping(builder, INDEX(0), count, 1, []) as plane, blocks(builder, height, _ROWS_AT_ONCE, strip) as top:
        given = Plane(builder, place(builder, source, REAL, builder.mul(plane, stride)), pitch)
        out = Plane(builder, place(builder, target, REAL, top), height)
        turn(builder, given.below(top), strip, width, out.below(builder.mul(plane, width)))
    function.compile()
    return function


def turn(builder: Any, given: Plane, rows: Any, columns: Any, out: Plane) -> None:
    lanes = range(SQUARE)
    with blocks(builder, columns, SQUARE) as left, blocks(builder, rows, SQUARE) as top:
        block = [given.floats(builder.add(top, INDEX(row)), left, SQUARE) for row in lanes]
        for bit in (1, 2, 4):  # of a row's number trades places with that of a column's
            picks = [[(lane & ~bit | row & bit) + SQUARE * bool(lane & bit) for lane in lanes] for row in lanes]
            block = [
                builder.shuffle_vector(block[row & ~bit], block[row | bit], ir.VectorType(QUAD, SQUARE)(picks[row]))
                for row in lanes
            ]
        for row in lanes:
            store(builder, block[row], out.at(builder.add(left, INDEX(row)), top))


@contextmanager
def blocks(builder: Any, length: Any, step: int, size: Any = None) -> Iterator[Any]:
    """Where each begins. The last overlaps the one before."""
    with looping(builder, INDEX(0), length, step, []) as first:
        yield lesser(builder, first, builder.sub(length, size or INDEX(step)))
