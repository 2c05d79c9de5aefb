"""Libraries that are installed only on request."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing_extra(extra: str | None, purpose: str) -> Iterator[None]:
    """Around imports, so that a missing library is reported with the extra that brings it, if there is one."""
    try:
        yield
    except ImportError as error:
        if extra is None:
            raise
        raise ImportError(f'{purpose} needs the extra {extra!r} ({error}): pip install "lbptorch[{extra}]"') from error
