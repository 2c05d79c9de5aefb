"""Histograms as the columns of a table."""

from collections import Counter

import torch
from torch import Tensor

from lbptorch.descriptors.base import Descriptor


def column_names(descriptor: Descriptor) -> list[str]:
    """Such as ``"hsv H,H bin 3"``. Histograms of one name are numbered, since a table's columns must differ."""
    seen: Counter[str] = Counter()
    columns = []
    for name, width in zip(descriptor.names, descriptor.widths, strict=True):
        seen[name] += 1
        columns += [f"{name}{f' ({seen[name]})' if seen[name] > 1 else ''} bin {number}" for number in range(width)]
    return columns


def without_padding(features: Tensor, descriptor: Descriptor) -> Tensor:
    """(N, histograms, bins) as (N, columns), less the zeros that fill narrower histograms."""
    is_real = torch.arange(descriptor.bins) < torch.tensor(descriptor.widths)[:, None]
    return features.flatten(1) if is_real.all() else features.flatten(1)[:, is_real.flatten()]
