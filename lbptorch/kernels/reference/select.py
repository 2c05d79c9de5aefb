"""The least values of each row, with equal ones in the order of their columns: the definition."""

import torch
from torch import Tensor


def least(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k least values of each row in rising order, and their columns."""
    if values.dtype != torch.float32 or 4 * k > values.shape[1]:
        ordered, columns = values.sort(dim=1, stable=True)
        return ordered[:, :k], columns[:, :k]
    columns = untied_keys(values).topk(k, largest=False).indices  # which orders ties as it likes
    return values.gather(1, columns), columns


def untied_keys(values: Tensor) -> Tensor:
    """int64 keys that sort as the float32 values do, and cannot tie: a value's bits, and then its column."""
    bits = values.view(torch.int32)
    signs = bits >> 31
    keys = (bits & 0x7FFFFFFF).bitwise_xor_(signs).sub_(signs).long().bitwise_left_shift_(32)
    return keys.add_(torch.arange(values.shape[1], device=values.device))
