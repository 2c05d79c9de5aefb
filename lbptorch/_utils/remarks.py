"""Remarks on how a user's data was taken, and progress bars. By default both go to standard error."""

import logging
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")

LOGGER = logging.getLogger("lbptorch")

_MOST_NAMED = 10


def remark(text: str) -> None:
    LOGGER.warning(text)


def first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (", …" if len(names) > _MOST_NAMED else "")


def progress_bar(images: Iterable[T], total: int | None, is_wanted: bool) -> Iterable[T]:
    """Passes the images through. The bar shows only on a terminal."""
    from tqdm import tqdm

    return tqdm(images, total=total, unit="image", disable=None if is_wanted else True, leave=False)
