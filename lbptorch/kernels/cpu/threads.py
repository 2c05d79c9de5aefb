"""Runs kernels, which release the GIL, on as many threads as torch uses.

After each of torch's own operations its OpenMP threads spin for milliseconds, and would take the cores from
any other pool. So the work goes to those same threads. Where they cannot be reached, and in a child process,
where OpenMP hangs if it was forked, a plain pool stands in. Numba's ``parallel=True`` would kill forked
DataLoader workers.
"""

import ctypes
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import torch

_FIRST_PROCESS = os.getpid()

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_run_on_team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def run_in_slices(work: Callable[[int, int], None], items: int, grain: int) -> None:
    """Call ``work(start, stop)`` over ``range(items)``.

    Threads take the next slice when they are free, and slices shrink, so that all finish together. ``grain`` is
    the least work that is worth a thread; a job no larger runs inline.
    """
    if items <= (grain := grain or 1) or (threads := torch.get_num_threads()) == 1:
        return work(0, items) if items else None
    edges = [0]
    while edges[-1] < items:
        edges.append(min(edges[-1] + max((items - edges[-1]) // (2 * threads), grain), items))
    waiting = iter(list(pairwise(edges)))
    errors: list[BaseException] = []

    def drain(_: object = None) -> None:
        try:
            for start, stop in waiting:
                work(start, stop)
        except BaseException as error:  # it cannot pass through OpenMP
            errors.append(error)

    if _run_on_team is not None and os.getpid() == _FIRST_PROCESS and multiprocessing.parent_process() is None:
        _run_on_team(_Callback(drain), None, threads, 0)
    else:
        others = [_pool(os.getpid()).submit(drain) for _ in range(min(threads, len(edges) - 1) - 1)]
        drain()
        for other in others:
            if not other.cancel():
                other.result()
    if errors:
        raise errors[0]
    if next(waiting, None) is not None:  # an interrupt that arrived outside ``try`` ended every thread early
        raise KeyboardInterrupt


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One per process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="lbptorch")
