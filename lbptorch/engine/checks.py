"""Whether images suit the counts that are asked of them."""

from collections.abc import Iterable, Sequence

import torch

from lbptorch.color.convert import CHANNELS_LAST_HINT, check_colour_images, check_dtype
from lbptorch.engine.plan import Declared
from lbptorch.engine.windows import Windows
from lbptorch.patterns.borders import check_fits

MAX_PIXELS = 2**31 - 1  # counts are 32-bit


def check_images(counts: Declared, shape: Sequence[int], dtype: torch.dtype, windows: Windows | None) -> None:
    """``shape`` is (C, H, W)."""
    check_planes(counts, shape, dtype)
    check_size(counts, shape[1:], windows)
    check_pixels(*shape[1:])


def check_planes(counts: Declared, shape: Sequence[int], dtype: torch.dtype) -> None:
    for space in sorted(filter(None, counts.spaces)):
        check_colour_images(shape, dtype, space)
    if None in counts.spaces:
        check_channels(shape, counts.least_channels, counts.channels)
        if not all(counts.compare_only):
            check_dtype(dtype)


def check_size(counts: Declared, size: Sequence[int], windows: Windows | None) -> None:
    for reach, count in sorted(zip(counts.reaches, counts.counts, strict=True), key=lambda pair: -sum(pair[0])):
        if count.least_side is not None and count.border == "valid":
            if size[0] < count.least_side or size[1] < count.least_side:
                raise ValueError(
                    f"an image of {size[0]}×{size[1]} is too small: it must have {count.least_side} pixels a side"
                )
        elif any(reach) or count.grid != (1, 1):  # values alone can be counted even where there are none
            check_fits(size, reach, count.border, count.grid)
        if windows is not None and count.grid != (1, 1):
            raise ValueError("a descriptor with a grid has cells already, and cannot be pooled")
    if windows is not None:
        windows.check_fit(*size)


def check_channels(shape: Sequence[int], least: int = 0, expected: Iterable[int] = ()) -> None:
    channels, height, width = shape
    if width == 3 and channels >= 8 and height >= 8:
        raise ValueError(f"planes of shape {tuple(shape)} are 3 pixels wide; {CHANNELS_LAST_HINT}")
    for number in expected:
        if channels != number:
            raise ValueError(f"expected in_channels={number}, got {channels} channels")
    if channels < least:
        raise ValueError(f"this needs plane {least - 1}, which is outside the {channels} channel(s)")


def check_pixels(height: int, width: int) -> None:
    if not torch.compiler.is_compiling() and height * width > MAX_PIXELS:
        raise ValueError(f"an image may have at most {MAX_PIXELS} pixels, got {height}×{width}")
