"""Runs kernels, which release the GIL, on as many threads as torch uses.

Numba's ``parallel=True`` would kill forked DataLoader workers, so this is a plain pool.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import pairwise

import torch


def run_in_slices(work: Callable[[int, int], None], items: int, grain: int) -> None:
    """Call ``work(start, stop)`` over ``range(items)``.

    Threads take the next slice when they are free, and slices shrink, so that all finish together. ``grain`` is
    the least work that is worth a thread; a job no larger runs inline. An error or Ctrl-C does not wait for the
    slices that have begun, so ``work`` must hold on to all the memory that it uses.
    """
    if items <= (grain := grain or 1) or (threads := torch.get_num_threads()) == 1:
        return work(0, items) if items else None
    edges = [0]
    while edges[-1] < items:
        edges.append(min(edges[-1] + max((items - edges[-1]) // (2 * threads), grain), items))
    slices = list(pairwise(edges))
    waiting, others = iter(slices), []

    def drain() -> None:
        for start, stop in waiting:
            work(start, stop)

    with suppress(RuntimeError):  # a pool takes no more work once the main thread has ended
        others = [_pool(os.getpid()).submit(drain) for _ in range(min(threads, len(slices)) - 1)]
    try:
        drain()
    finally:
        slices.clear()
        started = [other for other in others if not other.cancel()]
    for other in started:
        other.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One per process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="lbptorch")
