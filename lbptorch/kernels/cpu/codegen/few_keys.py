"""Counts a few keys without increments: each lane of a vector has a small counter for each key."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir

from lbptorch.kernels.cpu.codegen.vectors import OCTETS, call, lesser, looping, place, store, total
from lbptorch.kernels.cpu.machine import BLOCK, INDEX, PACKS_BYTES, QUAD, SHUFFLES_BYTES

MOST_BLOCKS = 255  # before a byte could overflow

_MOST_IN_NIBBLES = 16 if SHUFFLES_BYTES and not PACKS_BYTES else 0  # where registers are few


def count(builder: Any, block_at: Callable[[Any], Any], length: Any, keys: int, out: Any) -> None:
    """All but key 0."""
    with looping(builder, INDEX(0), length, MOST_BLOCKS * BLOCK, totals := [QUAD(0)] * (keys - 1)) as first:
        counts = by_lane(builder, block_at, first, _end(builder, first, MOST_BLOCKS * BLOCK, length), BLOCK, keys)
        sums = [total(builder, builder.zext(one, ir.VectorType(QUAD, BLOCK))) for one in counts]
        totals[:] = map(builder.add, totals, sums)
    for key, found in enumerate(totals, 1):
        store(builder, found, place(builder, out, QUAD, INDEX(key)))


def by_lane(builder: Any, block_at: Callable[[Any], Any], first: Any, last: Any, step: int, keys: int) -> list[Any]:
    """A vector of counts for each key but 0, in the blocks at ``range(first, last, step)``."""
    add, most = (_add_in_nibbles, 15) if 4 < keys <= _MOST_IN_NIBBLES else (_add_by_comparing, MOST_BLOCKS)
    with looping(builder, first, last, most * step, counts := [OCTETS(0)] * (keys - 1)) as start:
        blocks = partial(looping, builder, start, _end(builder, start, most * step, last), step)
        counts[:] = add(builder, blocks, block_at, counts)
    return counts


def _add_by_comparing(builder: Any, blocks: Any, block_at: Callable[[Any], Any], earlier: list[Any]) -> list[Any]:
    with blocks(counts := list(earlier)) as index:
        block = block_at(index)
        are_key = [builder.icmp_unsigned("==", block, OCTETS(key + 1)) for key in range(len(counts))]
        counts[:] = map(builder.sub, counts, [builder.sext(is_key, OCTETS) for is_key in are_key])
    return counts


def _add_in_nibbles(builder: Any, blocks: Any, block_at: Callable[[Any], Any], earlier: list[Any]) -> list[Any]:
    """Two keys share a byte, and one shuffle gives what a block adds to both."""
    with blocks(pairs := [OCTETS(0)] * -(-len(earlier) // 2)) as index:
        block = block_at(index)
        for number, pair in enumerate(pairs):
            votes = [{2 * number + 1: 1, 2 * number + 2: 16}.get(lane % 16, 0) for lane in range(BLOCK)]
            pairs[number] = builder.add(pair, call(builder, "llvm.x86.avx2.pshuf.b", OCTETS, OCTETS(votes), block))
    halves = [half for pair in pairs for half in (builder.and_(pair, OCTETS(15)), builder.lshr(pair, OCTETS(4)))]
    return list(map(builder.add, earlier, halves))


def _end(builder: Any, first: Any, length: int, last: Any) -> Any:
    return lesser(builder, builder.add(first, INDEX(length)), last)
