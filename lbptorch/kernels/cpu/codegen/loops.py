"""The compiled loops of a program. All take the same arguments:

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

from typing import Any, NamedTuple

from llvmlite import ir

from lbptorch.kernels.cpu.codegen import few_keys, queue
from lbptorch.kernels.cpu.codegen.vectors import OCTETS, Vectors, lesser, load, looping, place, store, total
from lbptorch.kernels.cpu.machine import BLOCK, BYTE, INDEX, compiled
from lbptorch.patterns.program import Loop

_FEW_KEYS = 12 + BLOCK // 4  # so many are quicker to count by comparing than by increments


class Arguments(NamedTuple):
    inputs: Any
    pitch: Any
    tables: Any
    length: Any
    rows: Any
    out: Any
    out_pitch: Any
    keep: Any
    work: Any


@compiled(Arguments)
def storing(builder: Any, given: Arguments, loop: Loop) -> None:
    """A row of at least a block is not overrun: its last block overlaps the one before."""
    vectors = Vectors(builder, loop, *given[:3])
    last = builder.sub(given.length, lesser(builder, given.length, INDEX(BLOCK)))
    with looping(builder, INDEX(0), given.rows, 1, []) as row:
        first, out_first = builder.mul(row, given.pitch), builder.mul(row, given.out_pitch)
        with looping(builder, INDEX(0), given.length, BLOCK, []) as column:
            column = lesser(builder, column, last)
            values = vectors.at(builder.add(first, column))
            store(builder, values, place(builder, given.out, values.type.element, builder.add(out_first, column)))


@compiled(Arguments)
def summing(builder: Any, given: Arguments, loop: Loop) -> None:
    """Gives one int64."""
    vectors, wide = Vectors(builder, loop, *given[:3]), ir.VectorType(INDEX, BLOCK)
    with looping(builder, INDEX(0), given.length, BLOCK, sums := [wide(0)]) as index:
        values = vectors.at(index)
        values = builder.and_(values, builder.sext(_kept(builder, given.keep, index), values.type))
        sums[0] = builder.add(sums[0], builder.sext(values, wide))
    store(builder, total(builder, sums[0]), place(builder, given.out, INDEX, INDEX(0)))


@compiled(Arguments)
def counting(builder: Any, given: Arguments, loop: Loop, keys: int) -> None:
    """Gives an int32 for each of up to 256 keys, except for key 0, which is also that of the pixels not kept."""
    vectors = Vectors(builder, loop, *given[:3])

    def block_at(index: Any) -> Any:
        return builder.and_(vectors.at(index), _kept(builder, given.keep, index))

    if keys > _FEW_KEYS:
        queue.count(builder, block_at, given.length, keys, given.work, given.out)
    elif keys > 1:
        few_keys.count(builder, block_at, given.length, keys, given.out)


def _kept(builder: Any, keep: Any, index: Any) -> Any:
    return load(builder, place(builder, keep, BYTE, index), OCTETS)
