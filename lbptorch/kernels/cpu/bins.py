"""From counts to finished histograms, on the CPU."""

import numpy as np
import torch
from numba import int32, uint32
from torch import Tensor

from lbptorch.kernels.cpu.runtime import Array, kernel
from lbptorch.kernels.cpu.threads import run_in_slices
from lbptorch.patterns.pattern import Pattern

_BINS_WORTH_A_THREAD = 2**19


def normalized(counts: Tensor) -> Tensor:
    """In place, in one pass."""
    rows = counts.numpy().reshape(-1, counts.shape[-1])
    run_in_slices(lambda start, stop: to_shares(rows[start:stop]), len(rows), _BINS_WORTH_A_THREAD // rows.shape[1])
    return counts.view(torch.float32)


def mapped(counts: Tensor, normalize: bool, pattern: Pattern) -> Tensor:
    rows, table = counts.numpy().reshape(-1, counts.shape[-1]), pattern.table
    out = np.zeros((len(rows), pattern.bins), np.int32)
    grain = _BINS_WORTH_A_THREAD // len(table)
    run_in_slices(lambda start, stop: _map(rows[start:stop], table, normalize, out[start:stop]), len(rows), grain)
    return as_histograms(out.reshape(*counts.shape[:-1], out.shape[1]), normalize)


def as_histograms(out: Array, are_shares: bool) -> Tensor:
    return torch.from_numpy(out.view(np.float32) if are_shares else out.astype(np.int64))


@kernel
def to_shares(counts: Array) -> None:
    """Each row of int32 counts becomes the bits of its float32 shares."""
    for row in range(len(counts)):
        total = int32(0)
        for i in range(counts.shape[1]):
            total = int32(total + counts[row, i])
        for i in range(counts.shape[1]):
            counts[row, i] = np.float32(np.float32(counts[row, i]) / np.float32(max(total, 1))).view(np.int32)


@kernel
def _map(counts: Array, table: Array, normalize: bool, out: Array) -> None:
    for first in range(0, len(counts), 8):  # several rows in turn, since codes that share a bin wait on each other
        rows, bins = counts[first : first + 8], out[first : first + 8]
        for code in range(len(table)):
            for row in range(len(rows)):
                bins[row, uint32(table[code])] += rows[row, code]
    if normalize:
        to_shares(out)
