"""A pattern's tables as tensors, copied to each device once so that later calls never wait for the host."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lbptorch.patterns.pattern import Pattern

Table = Callable[[Pattern], NDArray[np.generic]]


def on_device(table: Table, pattern: Pattern, device: torch.device) -> Tensor:
    if torch.compiler.is_compiling():  # a traced tensor must not be kept
        return torch.from_numpy(table(pattern)).to(device)
    return _kept_on_device(table, pattern, device)


def key_bins(pattern: Pattern, device: torch.device) -> Tensor:
    return on_device(_bins, pattern, device)


def _bins(pattern: Pattern) -> NDArray[np.int32]:
    return pattern.table


@lru_cache(maxsize=256)
@torch.inference_mode(False)
def _kept_on_device(table: Table, pattern: Pattern, device: torch.device) -> Tensor:
    return torch.from_numpy(table(pattern)).to(device)
