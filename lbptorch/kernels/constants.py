"""Tables as tensors, copied to each device once so that later calls never wait for the host."""

from collections.abc import Callable, Hashable
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lbptorch._utils.autodiff import is_traced
from lbptorch.patterns.pattern import Pattern
from lbptorch.patterns.program import Program


def on_device(table: Callable[..., NDArray[np.generic]], owner: Hashable, device: torch.device) -> Tensor:
    """``table(owner)``."""
    if is_traced():  # a traced tensor must not be kept
        return torch.from_numpy(table(owner)).to(device)
    return _kept_on_device(table, owner, device)


def key_bins(pattern: Pattern, device: torch.device) -> Tensor:
    return on_device(_bins, pattern, device)


def tables_of(program: Program, device: torch.device) -> Tensor:
    return on_device(_tables, program, device)


def _bins(pattern: Pattern) -> NDArray[np.int32]:
    return pattern.table


def _tables(program: Program) -> NDArray[np.int32]:
    return program.tables


@lru_cache(maxsize=256)
@torch.inference_mode(False)
def _kept_on_device(table: Callable[..., NDArray[np.generic]], owner: Hashable, device: torch.device) -> Tensor:
    return torch.from_numpy(table(owner)).to(device)
