"""What this CPU can do at most, measured at the thread count of the run. There are no such figures for a GPU."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numba
import numpy as np
import torch

from benchmarks.measure import seconds


@numba.njit(nogil=True)
def _increment(words: np.ndarray, rounds: int) -> np.ndarray:
    counters = np.zeros(8 * 272, np.uint32)
    for _ in range(rounds):
        for i in range(len(words)):
            word = words[i]
            for byte in range(8):
                counters[np.uint64(272 * byte) + (word >> np.uint64(8 * byte) & np.uint64(255))] += 1
    return counters


@cache
def increments() -> float:
    """Counter increments a second, for random bytes in the first-level cache."""
    codes, threads = np.random.default_rng(0).integers(256, size=8192, dtype=np.uint8), torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        elapsed = seconds(lambda: list(pool.map(_increment, [codes.view(np.uint64)] * threads, [8192] * threads)), 5)
    return threads * 8192 * len(codes) / elapsed


def megapixels(histograms: int, device: str) -> float | None:
    """A second, at one increment for each pixel and histogram."""
    return increments() / histograms / 1e6 if device == "cpu" else None


@cache
def multiply_adds() -> float:
    """A second, in a large float32 matrix product."""
    matrix = torch.rand(2048, 2048)
    return 2048**3 / min(seconds(lambda: matrix @ matrix), seconds(lambda: matrix.numpy() @ matrix.numpy()))


@cache
def floats_read() -> float:
    """A second, from an array of 92 MB."""
    values = torch.rand(10_000, 2304)
    return values.numel() / min(seconds(values.sum), seconds(lambda: values @ values[0]))
