"""Keeps the decoders' remarks out of the log, for our own calls only."""

import logging
from contextvars import ContextVar

is_decoding = ContextVar("is_decoding", default=False)

for _library in ("imagecodecs", "tifffile"):
    logging.getLogger(_library).addFilter(lambda _: not is_decoding.get())
