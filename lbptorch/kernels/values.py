"""Checks on the values in a tensor. They run inside ops, where ``torch.compile`` keeps them."""

import math

import torch
from torch import Tensor


def check_finite(values: Tensor, what: str) -> tuple[float, float]:
    """Refuse NaN and infinity; return the least and the greatest value. Integers are not looked at."""
    if not values.is_floating_point() or not values.numel():
        return 0.0, 0.0
    # aminmax would copy a tensor that is dense in another order, such as channels-last.
    in_memory_order = values.detach().permute(sorted(range(values.ndim), key=values.stride, reverse=True))
    low, high = torch.stack(torch.aminmax(in_memory_order)).tolist()
    if math.isnan(low) or math.isnan(high):
        raise ValueError(f"{what} holds NaN")
    if math.isinf(low) or math.isinf(high):
        raise ValueError(f"{what} holds an infinite value")
    return low, high
