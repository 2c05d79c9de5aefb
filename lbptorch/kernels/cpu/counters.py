"""Counts the byte codes of a tile.

A core retires about one increment a cycle, so the aim is to need fewer, and to hide all else behind them. Between
two planes most codes are 0 or 255, since one plane is the brighter. Those are only tallied; the other codes
join a queue, which is counted while later blocks are compared.
"""

from numba import uint32, uint64

from lbptorch.kernels.cpu.encode import first_eight
from lbptorch.kernels.cpu.gather import fill
from lbptorch.kernels.cpu.intrinsics import BLOCK, PACKS_BYTES, load_quad, queue_block
from lbptorch.kernels.cpu.runtime import Array, helper
from lbptorch.kernels.cpu.tiles import Tiling

# Equal codes in a row would wait on one counter, so they go to copies of the histogram in turn.
# The odd spacing keeps the copies from aliasing in the cache.
_COPIES, _SPACING = 8, 256 + 16
_TOTALS = _COPIES * _SPACING
COUNTERS = _TOTALS + 256

_STEP = 48 if PACKS_BYTES else 32  # codes counted beside each block
_SETTLED = 2 * BLOCK  # codes; reading the queue any closer to its tail would wait for the stores
_BATCH = 8  # blocks; shorter loops would mispredict their ends


@helper
def count_byte_codes(
    scratch: Array, centre: int, places: Array, adjacent: bool, length: int, keep: Array, queue: Array, counters: Array
) -> None:
    """Add each byte code to the ``counters``. The count of code 0 means nothing."""

    # The same loop twice: where it sees that the neighbours lie side by side, its pointers fit in registers.
    if adjacent:
        above, level, below = places[0], places[3], places[5]
        eight = above, above + 1, above + 2, level, level + 2, below, below + 1, below + 2
        _count_blocks(scratch, centre, eight, length // BLOCK, keep, queue, counters)
    else:
        _count_blocks(scratch, centre, first_eight(places), length // BLOCK, keep, queue, counters)


@helper(forceinline=True)
def collect_counts(counters: Array, kept: int, tiling: Tiling, histogram: Array) -> None:
    """Add to a histogram what was counted since the last call. Code 0 gets what the others leave of ``kept``."""
    counted = uint32(0)
    for code in range(uint64(256)):
        total = counters[code]
        for copy in range(1, _COPIES):
            total = uint32(total + counters[uint64(copy * _SPACING) + code])
        # The copies then sum to zero, modulo 2**32, which is cheaper than clearing them.
        counters[code] -= total
        counters[uint64(_TOTALS) + code], counted = total, uint32(counted + total)
    counters[_TOTALS] += kept - counted
    if tiling.mapped:
        for code in tiling.outside_last_bin:  # most codes share the last bin, and would wait on each other there
            histogram[uint32(tiling.table[code])] += counters[_TOTALS + code]
            kept -= counters[_TOTALS + code]
        histogram[tiling.bins - 1] += kept
    else:
        for code in range(uint64(256)):
            histogram[code] += counters[uint64(_TOTALS) + code]


@helper(forceinline=True)
def _count_blocks(
    scratch: Array, centre: int, eight: tuple[int, ...], blocks: int, keep: Array, queue: Array, counters: Array
) -> None:
    first = head = tail = full = 0
    while first < blocks:
        waiting = (tail - head - _SETTLED) // _STEP
        if waiting >= _BATCH:
            last = min(first + waiting, blocks)
            for block in range(first, last):
                tail, full = queue_block(scratch, centre, eight, block * BLOCK, keep, queue, tail, full)
                head = _count_step(queue, head, counters)
        else:
            last = min(first + 2 * _BATCH, blocks)
            for block in range(first, last):
                tail, full = queue_block(scratch, centre, eight, block * BLOCK, keep, queue, tail, full)
        first = last
    fill(queue, tail, _STEP, 0)
    while head < tail:
        head = _count_step(queue, head, counters)
    counters[255] += full


@helper(forceinline=True)
def _count_step(queue: Array, head: int, counters: Array) -> int:
    for quad in range(_STEP // 4):
        codes = uint64(load_quad(queue, head + 4 * quad))
        for byte in range(4):
            counters[uint64((4 * quad + byte) % _COPIES * _SPACING) + (codes >> uint64(8 * byte) & uint64(255))] += 1
    return head + _STEP
