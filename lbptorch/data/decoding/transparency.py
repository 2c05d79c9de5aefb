"""Telling transparency from a fourth band, and putting it on white."""

import numpy as np

from lbptorch.data.decoding.stored import Array, Stored


def opaque_level(colours: Array, alpha: Array, stored: Stored) -> float | None:
    """The value of ``alpha`` that means opaque, or None if the band hides nothing."""
    full = stored.maximum or _white(alpha.dtype)
    lowest, highest = alpha.min().item(), alpha.max().item()
    if lowest >= full:
        return None
    if stored.alpha == "straight" or (stored.alpha == "straight unless empty" and highest > 0):
        return full
    if stored.alpha == "premultiplied":  # older GDAL tags any fourth band so, but then colours exceed it
        brighter = sum(np.count_nonzero(plane > alpha) for plane in colours)
        if stored.colours not in ("grey", "rgb") or brighter <= colours.size // 100:
            return full
    if highest == 255:  # GDAL's masks are 0 and 255 in any dtype
        full = 255 if np.count_nonzero(alpha) == np.count_nonzero(alpha == 255) else full
    if not highest > 0:
        return None  # padding: nobody saves a picture of nothing
    at_either_end = np.count_nonzero(alpha == 0) + np.count_nonzero(alpha == full)
    needed = alpha.size / 2 if stored.alpha == "doubtful" else alpha.size
    return full if at_either_end >= needed else None


def on_white(rgb: Array, alpha: Array, opaque: float, is_premultiplied: bool) -> Array:
    is_float, white = rgb.dtype.kind == "f", _white(rgb.dtype)
    if is_float:
        white = opaque  # floats run from 0 to 255 if their alpha does
    cover = np.divide(alpha, opaque, dtype=np.float32 if rgb.itemsize == 1 else np.float64).clip(0, 1)
    visible = np.where(cover > 0, rgb, 0) if is_float else rgb  # a hidden NaN must not show through
    mixed = (visible * (cover > 0) if is_premultiplied else visible * cover) + white * (1 - cover)
    return mixed if is_float else np.rint(np.minimum(mixed, white))


def _white(dtype: np.dtype) -> float:
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max
