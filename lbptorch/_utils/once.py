"""Work that is done once, however many threads ask for it at the same time."""

import os
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import cache, wraps
from threading import Lock, Thread, current_thread, main_thread
from typing import Any, TypeVar

T = TypeVar("T")

_locks: dict[tuple[int, Hashable], Lock] = {}


def lock_for(key: Hashable) -> Lock:
    """A forked child gets its own, since a thread that it lacks may hold its parent's."""
    return _locks.setdefault((os.getpid(), key), Lock())


def once(function: Callable[..., T]) -> Callable[..., T]:
    """``functools.cache``, except that other threads wait for a first call instead of repeating it."""
    remembered = cache(function)

    @wraps(function)
    def in_turn(*arguments: Any) -> T:
        with lock_for((function, arguments)):
            return remembered(*arguments)

    return cache(in_turn)


def in_new_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Free of the caller's autocast, inference mode, default device and tracing.

    A pool would refuse the work once the main thread has ended.
    """
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run).start()
    return outcome.result()


def interruptible(function: Callable[..., T]) -> Callable[..., T]:
    """Ctrl-C ends the wait for ``function`` at once, and leaves it to finish in a thread of its own.

    In the main thread, a compiler would ignore Ctrl-C for a while, swallow it in a callback, or be left half done.
    """

    def call(*arguments: Any) -> T:
        gets_signals = current_thread() is main_thread() and main_thread().is_alive()
        return in_new_thread(function, *arguments) if gets_signals else function(*arguments)

    return call
