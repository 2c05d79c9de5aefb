"""Work that is done once, however many threads ask for it at the same time."""

import os
from collections.abc import Callable, Hashable
from functools import cache, wraps
from threading import Lock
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
