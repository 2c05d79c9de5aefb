"""Counts byte keys by increments.

A core retires about one increment a cycle, so the aim is to need fewer, and to hide all else behind them. Between
two planes most codes are 0 or 255, since one plane is the brighter. Those are only tallied; the other keys join a
queue, which is counted while later blocks are computed.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from lbptorch.kernels.cpu.codegen.vectors import OCTETS, add_at, call, lesser, load, looping, place, store
from lbptorch.kernels.cpu.machine import BLOCK, BYTE, INDEX, PACKS_BYTES, QUAD

# Equal keys in a row would wait on one counter, so they go to copies of the histogram in turn.
# The odd spacing keeps the copies from aliasing in the cache.
_COPIES, _SPACING = 8, 256 + 16
COUNTER_BYTES = 4 * _COPIES * _SPACING  # zero at first; the queue follows them, and needs a byte a pixel and a block

_STEP = 48 if PACKS_BYTES else 32  # keys counted beside each block
_SETTLED = 2 * BLOCK  # keys; reading the queue any closer to its tail would wait for the stores
_BATCH = 8  # blocks; shorter runs would mispredict their ends

# One instruction packs any choice of 64 bytes, or else of eight lanes of four.
_LANE = 1 if PACKS_BYTES else 4
_LANES = ir.VectorType(ir.IntType(8 * _LANE), BLOCK // _LANE)


def count(builder: Any, block_at: Callable[[Any], Any], length: Any, keys: int, work: Any, out: Any) -> None:
    counters, queue = place(builder, work, QUAD, INDEX(0)), place(builder, work, BYTE, INDEX(COUNTER_BYTES))
    # The first pixel, the head, the tail, the number of 255s; and the last block, with the lanes that were chosen.
    # That joins the queue one turn late, or the loads of each block would wait for all the work on the one before.
    start = [INDEX(0)] * 4 + [_LANES(0), INDEX(0)]
    before, batch = builder.block, builder.append_basic_block()
    builder.branch(batch)
    builder.position_at_end(batch)
    first, *state = carried = [builder.phi(value.type) for value in start]
    waiting = builder.sdiv(builder.sub(builder.sub(state[1], state[0]), INDEX(_SETTLED)), INDEX(_STEP))
    is_due = builder.icmp_signed(">=", waiting, INDEX(_BATCH))
    blocks = builder.select(is_due, waiting, INDEX(2 * _BATCH))
    last = lesser(builder, builder.add(first, builder.mul(blocks, INDEX(BLOCK))), length)
    with looping(builder, first, last, BLOCK, state) as index:
        head, tail, full, *late = state
        lanes = builder.bitcast(block_at(index), _LANES)
        chosen = builder.icmp_unsigned("!=", lanes, _LANES(0))
        if keys == 256:
            chosen = builder.icmp_unsigned(">", builder.add(lanes, _LANES(1)), _LANES(1))
            full = builder.add(
                full, _bytes_in(builder, _as_bits(builder, builder.icmp_signed("==", lanes, _LANES(-1))))
            )
        flags, tail = _as_bits(builder, chosen), _append(builder, queue, tail, *late)
        with builder.if_then(is_due):
            _count_step(builder, builder.gep(queue, [head]), counters)
        state[:] = builder.add(head, builder.select(is_due, INDEX(_STEP), INDEX(0))), tail, full, lanes, flags
    for phi, initial, value in zip(carried, start, (last, *state), strict=True):
        phi.add_incoming(initial, before)
        phi.add_incoming(value, builder.block)
    after = builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", last, length), batch, after)
    builder.position_at_end(after)

    head, tail, full, *late = state
    tail = _append(builder, queue, tail, *late)
    store(builder, OCTETS(0), builder.gep(queue, [tail]))
    with looping(builder, head, tail, _STEP, []) as index:
        _count_step(builder, builder.gep(queue, [index]), counters)
    _collect(builder, counters, keys, out)
    if keys == 256:
        add_at(builder, place(builder, out, QUAD, INDEX(255)), builder.trunc(full, QUAD))


def _append(builder: Any, queue: Any, tail: Any, lanes: Any, flags: Any) -> Any:
    """Store the chosen lanes, and then the others, at the tail; return the new one."""
    if PACKS_BYTES:
        chosen = builder.bitcast(flags, ir.VectorType(ir.IntType(1), BLOCK))
        packed = call(builder, "llvm.x86.avx512.mask.compress.v64i8", OCTETS, lanes, lanes, chosen)
    else:
        if "orders" not in builder.module.globals:
            orders = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.uint8)
            cgutils.global_constant(builder, "orders", cgutils.make_bytearray(orders.tobytes()))
        row = builder.gep(builder.module.globals["orders"], [INDEX(0), builder.mul(flags, INDEX(8))])
        order, packed = builder.zext(load(builder, row, ir.VectorType(BYTE, 8)), _LANES), _LANES(ir.Undefined)
        for lane in map(INDEX, range(8)):  # LLVM makes one shuffle of this
            moved = builder.extract_element(lanes, builder.extract_element(order, lane))
            packed = builder.insert_element(packed, moved, lane)
    store(builder, packed, builder.gep(queue, [tail]))
    return builder.add(tail, _bytes_in(builder, flags))


def _count_step(builder: Any, keys: Any, counters: Any) -> None:
    for first in range(0, _STEP, 4):
        four = builder.zext(load(builder, builder.gep(keys, [INDEX(first)]), QUAD), INDEX)
        for byte in range(4):
            key = builder.and_(builder.lshr(four, INDEX(8 * byte)), INDEX(255))
            copy = INDEX((first + byte) % _COPIES * _SPACING)
            add_at(builder, builder.gep(counters, [builder.add(key, copy)]), QUAD(1))


def _collect(builder: Any, counters: Any, keys: int, out: Any) -> None:
    sixteen = ir.VectorType(QUAD, 16)
    with looping(builder, INDEX(0), INDEX(keys), 16, []) as key:
        copies = [builder.gep(counters, [builder.add(key, INDEX(copy * _SPACING))]) for copy in range(_COPIES)]
        counts = [load(builder, copy, sixteen) for copy in copies]
        total = reduce(builder.add, counts)
        # The copies then sum to zero, modulo 2**32, which is cheaper than clearing them.
        store(builder, builder.sub(counts[0], total), copies[0])
        store(builder, total, place(builder, out, QUAD, key))


def _as_bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(_LANES.count)), INDEX)


def _bytes_in(builder: Any, flags: Any) -> Any:
    return builder.mul(builder.ctpop(flags), INDEX(_LANE))
