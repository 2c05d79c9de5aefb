"""Keeps the large images that threads hold at one time within a bound."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition

import torch

VALUES_AT_ONCE = 2**27
_BYTES_PER_VALUE = 6  # the decoder's output, the picture, and the planes of four colour spaces


class Allowance:
    """Threads take turns, so that their images have ``VALUES_AT_ONCE`` values together. A larger one is alone."""

    def __init__(self) -> None:
        self._held, self._released = 0, Condition()

    @contextmanager
    def holding(self, values: int) -> Iterator[None]:
        with self._released:
            self._released.wait_for(lambda: not self._held or self._held + values <= VALUES_AT_ONCE)
            self._held += values
        try:
            _check_fits(values)
            yield
        finally:
            with self._released:
                self._held -= values
                self._released.notify_all()


def is_out_of_memory(error: Exception) -> bool:
    """On the CPU, torch has no class of error for it."""
    return isinstance(error, (MemoryError, torch.OutOfMemoryError)) or "can't allocate memory" in str(error)


def _check_fits(values: int) -> None:
    """Linux grants memory that it does not have, and then ends the whole process."""
    import psutil

    needed, free = values * _BYTES_PER_VALUE, psutil.virtual_memory().available
    if needed > free:
        raise ValueError(
            f"there is not enough memory: it needs about {needed / 1e9:.1f} GB, and {free / 1e9:.1f} are free"
        )
