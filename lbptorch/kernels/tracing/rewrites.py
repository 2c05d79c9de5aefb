"""Torch's compound operations in terms of those that :mod:`trace` has instructions for."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Any

import torch
from torch import Tensor

_HIGHEST_ROOT = 5


def _extreme(is_better: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    best, *others = x.unbind(dim)
    place = torch.zeros_like(best)
    for index, other in enumerate(others, 1):
        better = is_better(other, best)
        best, place = other.where(better, best), torch.where(better, index, place)
    return best, place


def _clamp(x: Tensor, low: float | None = None, high: float | None = None) -> Tensor:
    x = x if low is None else x.where(x > low, low)
    return x if high is None else x.where(x < high, high)


def _products(x: Tensor, y: Tensor) -> Tensor:
    total = x[:, :, :1] * y[:, :1]
    for k in range(1, x.shape[2]):
        total = total.addcmul(x[:, :, k, None], y[:, None, k])
    return total


def _power(x: Tensor, exponent: float) -> Tensor:
    """To a few units in the last place, for the positive fractions that colour spaces use."""
    fraction = Fraction(exponent).limit_denominator(_HIGHEST_ROOT)
    if float(fraction) != exponent or exponent <= 0:
        raise NotImplementedError(f"a power of {exponent}")
    whole = math.ceil(fraction)
    surplus = int((whole - fraction) * fraction.denominator)
    return _repeated(x, whole) * _repeated(_inverse_root(x, fraction.denominator), surplus)


def _inverse_root(x: Tensor, degree: int) -> Tensor:
    # The bits of a float are roughly its logarithm, which gives a start within 4%.
    bits = x.float().view(torch.int32).float()
    root = ((1 + 1 / degree) * 126.955 * 2**23 - bits * (1 / degree)).int().view(torch.float32)
    for terms, value in ((4, x.float()), (3, x)):  # of the series for (1 + error) ** (-1 / degree)
        root = root.to(value.dtype)
        error = torch.addcmul(value.new_full((), -1), value, _repeated(root, degree))
        factors = [math.prod((-1 / degree - i) / (i + 1) for i in range(power)) for power in range(terms, 0, -1)]
        series = value.new_full((), factors[0])
        for factor in factors[1:]:
            series = torch.addcmul(value.new_full((), factor), series, error)
        root = root.addcmul(root * error, series)
    return root


def _repeated(x: Tensor, times: int) -> Tensor:
    """``x`` to a whole power, by squaring."""
    if times < 2:
        return x if times else torch.ones_like(x)
    return reduce(torch.mul, [_repeated(x, times // 2)] * 2 + [x] * (times % 2))


REWRITES: dict[str, Callable[..., Any]] = {
    "amax": lambda x, dims: _extreme(torch.gt, x, *dims)[0],
    "amin": lambda x, dims: _extreme(torch.lt, x, *dims)[0],
    "max": lambda x, dim: _extreme(torch.gt, x, dim),
    "min": lambda x, dim: _extreme(torch.lt, x, dim),
    "bmm": _products,
    "clamp": _clamp,
    "masked_fill": lambda x, mask, value: torch.where(mask, value, x),
    "pow": _power,
    "remainder": lambda x, period: x - (x / period).floor() * period,
    "rsub": lambda x, value: -x + value,
}
