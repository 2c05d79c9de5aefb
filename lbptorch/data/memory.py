"""Keeps the large files and images that threads hold at one time within a bound."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import Condition

import torch

VALUES_AT_ONCE, FILE_BYTES_AT_ONCE = 2**27, 2**28
NO_MEMORY = "there is not enough memory"  # how every such cause begins
_SMALL_FILE = 2**24
_BYTES_PER_VALUE = 6  # the decoder's output, the picture, and the planes of four colour spaces


class Allowance:
    """Threads take turns, so that what they hold stays within ``most`` together. Anything larger is held alone."""

    def __init__(self, most: int, bytes_each: int) -> None:
        self._most, self._bytes_each, self._held, self._released = most, bytes_each, 0, Condition()

    @contextmanager
    def holding(self, amount: int) -> Iterator[None]:
        with self._released:
            self._released.wait_for(lambda: not self._held or self._held + amount <= self._most)
            self._held += amount
        try:
            _check_fits(amount * self._bytes_each)
            yield
        finally:
            with self._released:
                self._held -= amount
                self._released.notify_all()


class Budget:
    """A thread takes its file's share first and its image's second, so none waits for one that waits for it."""

    def __init__(self) -> None:
        self._files = Allowance(FILE_BYTES_AT_ONCE, 1)
        self._values = Allowance(VALUES_AT_ONCE, _BYTES_PER_VALUE)

    def for_values(self, count: int) -> AbstractContextManager[None]:
        return self._values.holding(count)

    def for_file(self, size: int) -> AbstractContextManager[None]:
        return self._files.holding(size) if size > _SMALL_FILE else nullcontext()


def is_out_of_memory(error: Exception) -> bool:
    """On the CPU, torch has no class of error for it."""
    return isinstance(error, (MemoryError, torch.OutOfMemoryError)) or "can't allocate memory" in str(error)


def _check_fits(needed: int) -> None:
    """Linux grants memory that it does not have, and then ends the whole process."""
    import psutil

    if needed > (free := psutil.virtual_memory().available):
        raise ValueError(f"{NO_MEMORY}: it needs {needed / 1e9:.1f} GB, and {free / 1e9:.1f} are free")
