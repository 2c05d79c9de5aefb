"""The checks on arguments, so that all of them fail in the same words."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real

import torch
from torch import Tensor

from lbptorch._utils.autodiff import plain_values


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")


def check_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, got {value!r}")


def per_axis(name: str, value: int | Sequence[int]) -> tuple[int, int]:
    sizes = value if isinstance(value, Sequence) else (value, value)
    if len(sizes) != 2:
        raise ValueError(f"{name} must be one number or (rows, columns), got {value!r}")
    for size in sizes:
        check_count(name, size)
    return int(sizes[0]), int(sizes[1])


def check_number(name: str, value: object, least: float = -math.inf) -> None:
    if not isinstance(value, (int, float, Real)) or not math.isfinite(value) or float(value) < least:
        raise ValueError(
            f"{name} must be a number{f' of at least {least:g}' if least > -math.inf else ''}, got {value!r}"
        )


def check_positive(name: str, value: object) -> None:
    if not isinstance(value, (int, float, Real)) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, got {value!r}")


def check_finite(values: Tensor, what: str) -> tuple[float, float]:
    """Refuse NaN and infinity; return the least and the greatest value. Integers are not looked at."""
    if not values.is_floating_point() or not values.numel():
        return 0.0, 0.0
    values = plain_values(values)
    # aminmax would copy a tensor that is dense in another order, such as channels-last.
    in_memory_order = values.permute(sorted(range(values.ndim), key=values.stride, reverse=True))
    low, high = map(float, torch.stack(torch.aminmax(in_memory_order)).cpu())  # tolist fails under torch 2.9's jvp
    if math.isnan(low) or math.isnan(high):
        raise ValueError(f"{what} holds NaN")
    if math.isinf(low) or math.isinf(high):
        raise ValueError(f"{what} holds an infinite value")
    return low, high
