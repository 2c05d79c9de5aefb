"""The loop that resizes planes along one axis: each row or column of the result is a weighted sum of some others."""

from typing import Any

import numpy as np
from llvmlite import ir

from lbptorch._utils.once import once
from lbptorch.kernels.cpu.codegen.transpose import REAL, Plane, blocks, turn
from lbptorch.kernels.cpu.codegen.vectors import element, load, looping, multiply_add, place, splat, store
from lbptorch.kernels.cpu.machine import INDEX, Function

STRIP = 64  # floats that are summed side by side; no plane may have a shorter side


@once
def resizing(dtype: np.dtype[Any], is_across: bool) -> Function:
    """Takes the addresses of the planes, the float32 result, and ``STRIP`` floats for each column of both; the number
    of planes, their height and width, and the new length; and the fields of ``Terms``, and how many a row has."""
    function, kind = Function(11), element(dtype.name)
    builder, (source, target, work, count, height, width, length, *terms) = function.builder, function.arguments
    given = Plane(builder, place(builder, source, kind, INDEX(0)), width, kind)
    out = Plane(builder, place(builder, target, REAL, INDEX(0)), length if is_across else width)
    if is_across:  # a strip of rows is turned, so that its pixels lie side by side
        turned = Plane(builder, place(builder, work, REAL, INDEX(0)), INDEX(STRIP))
        with blocks(builder, builder.mul(count, height), STRIP) as top:
            turn(builder, given.below(top), INDEX(STRIP), width, turned)
            _add_up(builder, turned, terms, length, INDEX(STRIP), turned.below(width))
            turn(builder, turned.below(width), length, INDEX(STRIP), out.below(top))
    else:
        with looping(builder, INDEX(0), count, 1, []) as plane:
            own = given.below(builder.mul(plane, height))
            _add_up(builder, own, terms, length, width, out.below(builder.mul(plane, length)))
    function.compile()
    return function


def _add_up(builder: Any, given: Plane, terms: list[Any], rows: Any, columns: Any, out: Plane) -> None:
    sources, weights, rounded, count = terms

    def factors(term: Any) -> tuple[Any, Any]:
        index = builder.add(builder.mul(row, count), term)
        source = load(builder, place(builder, sources, INDEX, index), INDEX)
        weight = load(builder, place(builder, weights, REAL, index), REAL)
        return splat(builder, weight, STRIP), given.floats(source, left, STRIP)

    with looping(builder, INDEX(0), rows, 1, []) as row, blocks(builder, columns, STRIP) as left:
        with looping(builder, INDEX(0), rounded, 1, sums := [ir.VectorType(REAL, STRIP)(None)]) as term:
            sums[0] = builder.fadd(sums[0], builder.fmul(*factors(term)))
        with looping(builder, rounded, count, 1, sums) as term:
            sums[0] = multiply_add(builder, *factors(term), sums[0])
        store(builder, sums[0], out.at(row, left))
