"""The compiled loops. All take the same arguments:

``inputs, pitch, tables``
    what :class:`Vectors` reads
``length``
    how many pixels follow the first. A loop reads, and may store, up to a block past them.
``rows, out, out_pitch``
    a loop that stores does so for several rows; the others put their totals at ``out``
``keep``
    the address of a byte for each pixel, which is 255 if it is summed or counted, and 0 if not
``work``
    the address of memory for :mod:`queue`
"""

from typing import Any

from llvmlite import ir

from lbptorch._utils.once import once
from lbptorch.kernels.cpu.codegen import few_keys, queue
from lbptorch.kernels.cpu.codegen.vectors import OCTETS, Vectors, lesser, load, looping, place, store, total
from lbptorch.kernels.cpu.machine import BLOCK, BYTE, INDEX, Function
from lbptorch.patterns.program import Loop

FEW_KEYS = 12 + BLOCK // 4  # so many are quicker to count by comparing than by increments


@once
def storing(loop: Loop) -> Function:
    """A row of at least a block is not overrun: its last block overlaps the one before."""
    function = Function(9)
    builder, (inputs, pitch, tables, length, rows, out, out_pitch, _, _) = function.builder, function.arguments
    vectors = Vectors(builder, loop, inputs, pitch, tables)
    last = builder.sub(length, lesser(builder, length, INDEX(BLOCK)))
    with looping(builder, INDEX(0), rows, 1, []) as row:
        first, out_first = builder.mul(row, pitch), builder.mul(row, out_pitch)
        with looping(builder, INDEX(0), length, BLOCK, []) as column:
            column = lesser(builder, column, last)
            values = vectors.at(builder.add(first, column))
            store(builder, values, place(builder, out, values.type.element, builder.add(out_first, column)))
    function.compile()
    return function


@once
def summing(loop: Loop) -> Function:
    """Gives one int64."""
    function, wide = Function(9), ir.VectorType(INDEX, BLOCK)
    builder, (inputs, pitch, tables, length, _, out, _, keep, _) = function.builder, function.arguments
    vectors, sums = Vectors(builder, loop, inputs, pitch, tables), [wide(0)]
    with looping(builder, INDEX(0), length, BLOCK, sums) as index:
        values = vectors.at(index)
        values = builder.and_(values, builder.sext(_kept(builder, keep, index), values.type))
        sums[0] = builder.add(sums[0], builder.sext(values, wide))
    store(builder, total(builder, sums[0]), place(builder, out, INDEX, INDEX(0)))
    function.compile()
    return function


@once
def counting(loop: Loop, keys: int) -> Function:
    """Gives an int32 for each of up to 256 keys, except for key 0, which is also that of the pixels not kept."""
    function = Function(9)
    builder, (inputs, pitch, tables, length, _, out, _, keep, work) = function.builder, function.arguments
    vectors = Vectors(builder, loop, inputs, pitch, tables)

    def block_at(index: Any) -> Any:
        return builder.and_(vectors.at(index), _kept(builder, keep, index))

    if keys > FEW_KEYS:
        queue.count(builder, block_at, length, keys, work, out)
    elif keys > 1:
        few_keys.count(builder, block_at, length, keys, out)
    function.compile()
    return function


def _kept(builder: Any, keep: Any, index: Any) -> Any:
    return load(builder, place(builder, keep, BYTE, index), OCTETS)
