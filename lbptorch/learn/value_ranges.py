"""The ranges that the values of images come in, and scaling from them to whole levels."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from lbptorch._utils.checks import check_finite

Range = tuple[float, float]  # black and white

SHARES, SIXTEEN_BITS, SIGNED = (0, 1), (0, 65535), (-32768, 32767)
_OVERSHOOT = 0.1  # of floats that were resampled or calibrated


def usual_range(least: float, peak: float, dtype: torch.dtype) -> Range | None:
    """The narrowest of the ranges that images come in which holds these values."""
    whites = 255, 1023, 4095, 16383, 32767 if dtype == torch.int16 else 65535
    ranges = [(0, white) for white in whites] + [SIGNED] * (dtype == torch.int16 and peak - least > 2**14)
    if dtype.is_floating_point and peak < 16:  # too dark for levels, so these are shares or a quantity of their own
        ranges = [SHARES]
    return next((one for one in ranges if holds(one, least, peak, dtype)), None)


def extremes(image: Tensor) -> Range:
    """The least and the greatest value, but for 65535, which also stands for white and for no data at any depth."""
    values = image.float()
    least, peak = check_finite(values, "it")
    if peak == SIXTEEN_BITS[1] and least < peak:
        peak = float(values.where(values < peak, least).max())
    return least, peak


def is_widened(image: Tensor, peak: float) -> bool:
    """Whether these are 8-bit values in 16 bits, which is plain however dark they are."""
    steps = (257, 256) if image.dtype == torch.uint16 else ()
    return any(peak % step == 0 and not (image.int() % step).any() for step in steps)


def checked_range(given: Any) -> Range | None:
    if given is None:
        return None
    is_pair = isinstance(given, Sequence) and len(given) == 2 and all(isinstance(end, Real) for end in given)
    if not (is_pair and -math.inf < given[0] < given[1] < math.inf):
        raise ValueError(f"a value range is the value of black, then the higher value of white; got {given!r}")
    return float(given[0]), float(given[1])


def holds(bounds: Range, least: float, peak: float, dtype: torch.dtype) -> bool:
    slack = (bounds[1] - bounds[0]) * _OVERSHOOT * dtype.is_floating_point
    return bounds[0] - slack <= least and peak <= bounds[1] + slack


def lies_mostly_in(image: Tensor, bounds: Range, least: float, peak: float) -> bool:
    """Clouds and areas without data may fill a picture, so only values far outside count against a range."""
    low, high = 2 * bounds[0] - bounds[1], 2 * bounds[1] - bounds[0]
    if low <= least and peak <= high:
        return True
    values = image.float()
    return 2 * int(((values < low) | ((values > high) & (values != SIXTEEN_BITS[1]))).sum()) <= image.numel()


def scaled(image: Tensor, low: float, high: float, dtype: torch.dtype) -> Tensor:
    top = torch.iinfo(dtype).max
    values, scale = (image if image.dtype == torch.float64 else image.float()) - low, top / (high - low)
    # 8-bit values that were only shifted up, and not stretched, are shifted back.
    step = (high - low + 1) / 256
    if top == 255 and step in (4, 16, 64, 256) and not (values[..., :1, :] % step).any() and not (values % step).any():
        scale = 1 / step
    return values.mul_(scale).add_(0.5).clamp_(0, top).int().to(dtype)
