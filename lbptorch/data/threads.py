"""Shares a stream of work among threads, in order and with bounded memory."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Entry = TypeVar("Entry")
Result = TypeVar("Result")

_TASKS_AHEAD, _BYTES_AHEAD = 4, 2**28  # for each thread, and in all


def tasks_of(
    entries: Iterable[Entry], size_of: Callable[[Entry], int], most: int, most_bytes: int
) -> Iterator[tuple[list[Entry], int]]:
    """Runs of entries, each with its bytes. If ``entries`` raises, those before that still come."""
    task, size = [], 0
    try:
        for entry in entries:
            task.append(entry)
            size += size_of(entry)
            if len(task) >= most or size >= most_bytes:
                yield task, size
                task, size = [], 0
    except Exception:
        yield task, size
        raise
    if task:
        yield task, size


def in_order(
    work: Callable[[list[Entry]], Result], tasks: Iterable[tuple[list[Entry], int]], threads: int
) -> Iterator[Result]:
    """Like ``pool.map``, but only a few tasks ahead. If ``tasks`` raises, the work before that is not lost."""
    pending: deque[tuple[Future[Result], int]] = deque()
    pool, own_threads = ThreadPoolExecutor(threads, "lbptorch-describe", _use_one_thread), torch.get_num_threads()
    remaining, failure, ahead = iter(tasks), None, 0
    try:
        while True:
            try:
                task, size = next(remaining)
            except Exception as error:
                failure = None if isinstance(error, StopIteration) else error
                break
            pending.append((pool.submit(work, task), size))
            ahead += size
            while len(pending) > (threads if ahead > _BYTES_AHEAD else _TASKS_AHEAD * threads):
                future, size = pending.popleft()
                ahead -= size
                yield future.result()
        while pending:
            yield pending.popleft()[0].result()
        if failure is not None:
            raise failure
    finally:
        pool.shutdown(wait=sys.exc_info()[0] is not KeyboardInterrupt, cancel_futures=True)  # one may be compiling
        torch.set_num_threads(own_threads)  # the workers' setting is also what new threads would start with


def _use_one_thread() -> None:
    torch.get_num_threads()  # torch applies its default on a thread's first call, so make that call first
    torch.set_num_threads(1)
