"""Loops that count the stored keys of a row of cells, whatever their sizes."""

from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir

from lbptorch.kernels.cpu.codegen import few_keys
from lbptorch.kernels.cpu.codegen.vectors import OCTETS, add_at, element, lesser, load, looping, place, store
from lbptorch.kernels.cpu.machine import BLOCK, BYTE, INDEX, QUAD, compiled

MOST_KEYS_BY_COLUMN = 32
WORK_BYTES = 2 * MOST_KEYS_BY_COLUMN  # for each column, and for two blocks more

_CHAINS = 4  # columns that are counted in turns, since equal keys of one cell wait on each other
_SIXTEEN = ir.VectorType(ir.IntType(16), 16)


class Arguments(NamedTuple):
    keys: Any  # the address of the first
    selected: Any  # the same, of bytes that are 255 or 0
    pitch: Any
    rows: Any
    columns: Any
    edges: Any  # the address of the int32 column at which each cell begins, and at which the last ends
    cells: Any
    out: Any  # the address of the int32 counts, which are added to
    bins: Any
    table: Any
    work: Any


@compiled(Arguments)
def by_column(builder: Any, given: Arguments, keys: int, is_selective: bool) -> None:
    """For few keys. Lanes count the columns, and a cell is the difference of two running sums of those."""

    def block_at(left: Any, row: Any) -> Any:
        index = builder.add(builder.mul(row, given.pitch), left)
        block = builder.add(load(builder, place(builder, given.keys, BYTE, index), OCTETS), OCTETS(1))
        if is_selective:
            return builder.and_(block, load(builder, place(builder, given.selected, BYTE, index), OCTETS))
        return block

    def sums_at(column: Any, group: int = 0) -> Any:
        return place(builder, given.work, _SIXTEEN, builder.add(builder.mul(column, INDEX(groups)), INDEX(group)))

    groups = -(-keys // 16)
    most_rows = lesser(builder, builder.udiv(INDEX(2**16 - 1), given.columns), INDEX(few_keys.MOST_BLOCKS))
    with looping(builder, INDEX(0), given.rows, most_rows, []) as top:
        bottom = lesser(builder, builder.add(top, most_rows), given.rows)
        for group in range(groups):
            store(builder, _SIXTEEN(0), sums_at(INDEX(0), group))
        with looping(builder, INDEX(0), given.columns, BLOCK, sums := [_SIXTEEN(0)] * groups) as left:
            counts = few_keys.by_lane(builder, partial(block_at, left), top, bottom, 1, keys + 1)
            for group in range(groups):
                for lane, column in enumerate(_lanes(builder, counts[16 * group : 16 * group + 16]), 1):
                    sums[group] = builder.add(sums[group], builder.zext(column, _SIXTEEN))
                    store(builder, sums[group], sums_at(builder.add(left, INDEX(lane)), group))
        with looping(builder, INDEX(0), given.cells, 1, []) as cell:
            kind = ir.VectorType(_SIXTEEN.element, keys)
            before, after = (load(builder, sums_at(edge), kind) for edge in _edges(builder, given, cell))
            found = builder.zext(builder.sub(after, before), ir.VectorType(QUAD, keys))
            add_at(builder, place(builder, given.out, QUAD, builder.mul(cell, given.bins)), found)


@compiled(Arguments)
def by_pixel(builder: Any, given: Arguments, dtype: str, has_table: bool, is_selective: bool) -> None:
    with looping(builder, INDEX(0), given.cells, 1, []) as cell:
        counts = builder.ptrtoint(place(builder, given.out, QUAD, builder.mul(cell, given.bins)), INDEX)
        first, last = _edges(builder, given, cell)
        with looping(builder, first, last, 1, []) as column:  # a later cell mends an empty one's
            store(builder, counts, place(builder, given.work, INDEX, column))

    def count(columns: list[Any]) -> None:
        own = [(column, load(builder, place(builder, given.work, INDEX, column), INDEX)) for column in columns]
        with looping(builder, INDEX(0), builder.mul(given.rows, given.pitch), given.pitch, []) as first:
            found = []
            for column, counts in own:
                index, amount = builder.add(first, column), QUAD(1)
                key = builder.zext(load(builder, place(builder, given.keys, kind, index), kind), INDEX)
                if has_table:
                    key = builder.zext(load(builder, place(builder, given.table, QUAD, key), QUAD), INDEX)
                if is_selective:
                    flag = load(builder, place(builder, given.selected, BYTE, index), BYTE)
                    amount = builder.and_(builder.zext(flag, QUAD), amount)
                found.append((place(builder, counts, QUAD, key), amount))
            for counter, amount in found:  # last, or the loads above would wait to know where these are
                add_at(builder, counter, amount)

    kind, apart = element(dtype), builder.udiv(given.columns, INDEX(_CHAINS))
    for first, last, chains in (INDEX(0), apart, _CHAINS), (builder.mul(apart, INDEX(_CHAINS)), given.columns, 1):
        with builder.if_then(builder.icmp_signed("<", first, last)), looping(builder, first, last, 1, []) as column:
            count([builder.add(column, builder.mul(apart, INDEX(chain))) for chain in range(chains)])


def _edges(builder: Any, given: Arguments, cell: Any) -> list[Any]:
    pointers = [place(builder, given.edges, QUAD, builder.add(cell, INDEX(side))) for side in (0, 1)]
    return [builder.zext(load(builder, pointer, QUAD), INDEX) for pointer in pointers]


def _lanes(builder: Any, blocks: list[Any]) -> list[Any]:
    """Up to 16 vectors of bytes to a vector of 16 bytes for each of their lanes."""
    blocks = blocks + [OCTETS(0)] * (16 - len(blocks))
    halves = [[n // 16 * 16 + half + n % 16 // 2 + n % 2 * BLOCK for n in range(BLOCK)] for half in (0, 8)]
    for _ in range(4):  # interleaving the halves of every 16 bytes is one instruction
        pairs = zip(blocks[:8], blocks[8:], strict=True)
        blocks = [builder.shuffle_vector(*pair, ir.VectorType(QUAD, BLOCK)(half)) for pair in pairs for half in halves]
    parts = [ir.VectorType(QUAD, 16)(list(range(first, first + 16))) for first in range(0, BLOCK, 16)]
    return [builder.shuffle_vector(block, block, part) for part in parts for block in blocks]
