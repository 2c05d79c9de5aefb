"""How a user's data was taken. Unless logging is set up otherwise, it goes to standard error."""

import logging
from collections.abc import Sequence

LOGGER = logging.getLogger("lbptorch")

_MOST_NAMED = 10


def remark(text: str) -> None:
    LOGGER.warning(text)


def first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (", …" if len(names) > _MOST_NAMED else "")
