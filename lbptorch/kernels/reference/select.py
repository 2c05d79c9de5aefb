"""The least values of each row, with equal ones in the order of their columns: the definition."""

import torch
from torch import Tensor


def least(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k least values of each row in rising order, and their columns."""
    if values.dtype != torch.float32 or 4 * k > values.shape[1]:
        ordered, columns = values.sort(dim=1, stable=True)
        return ordered[:, :k], columns[:, :k]
    # topk orders ties as it likes, so it is given keys that cannot tie: the value's bits, then the column.
    bits = values.view(torch.int32)
    keys = torch.where(bits < 0, -(bits & 0x7FFFFFFF), bits).long() << 32
    columns = keys.add_(torch.arange(values.shape[1], device=values.device)).topk(k, largest=False).indices
    return values.gather(1, columns), columns
