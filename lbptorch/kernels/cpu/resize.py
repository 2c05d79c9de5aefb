"""torch's bilinear resizing, in vectors. It has torch's own weights, and rounds where torch's x86 builds do."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lbptorch.kernels.cpu.codegen.resize import STRIP, resizing
from lbptorch.kernels.cpu.runtime import Array
from lbptorch.kernels.cpu.threads import run_in_slices
from lbptorch.kernels.reference import saliency as reference

_VALUES_WORTH_A_THREAD = 2**18


class Terms(NamedTuple):
    """A row for each result."""

    sources: Array
    weights: Array
    rounded: int  # so many products are rounded before they are added; the others are fused with their additions


def resized(planes: Tensor, size: Sequence[int], antialias: bool) -> Tensor:
    """As the reference, for contiguous (N, 1, H, W) planes."""
    if min(*planes.shape[2:], *size) < STRIP or (antialias and not _rounds_as_torch()):
        return reference.resized(planes, size, antialias)
    return _resized(planes, size, antialias)


@cache
def _rounds_as_torch() -> bool:
    """Another build of torch may not. The saliency map would magnify the difference in regular patterns."""
    probe = torch.from_numpy(np.random.default_rng(0).integers(256, size=(1, 1, 201, 300), dtype=np.uint8))
    return torch.equal(*[resize(probe, (STRIP, STRIP), True) for resize in (_resized, reference.resized)])


def _resized(planes: Tensor, size: Sequence[int], antialias: bool) -> Tensor:
    wide = along(planes.numpy(), _terms(planes.shape[3], size[1], antialias), True)
    return torch.from_numpy(along(wide, _terms(planes.shape[2], size[0], antialias), False))


def along(planes: Array, terms: Terms, is_across: bool) -> Array:
    """Weighted sums of the columns of contiguous (N, 1, H, W) planes, or else of their rows."""
    (count, _, height, width), length = planes.shape, len(terms.sources)
    out = np.empty((count, 1, height, length) if is_across else (count, 1, length, width), np.float32)
    loop, listed = resizing(planes.dtype, is_across), (*terms, terms.sources.shape[1])

    def work(start: int, stop: int) -> None:
        strips = np.empty((width + length) * STRIP, np.float32)
        loop(planes[start:], out[start:], strips, stop - start, height, width, length, *listed)

    run_in_slices(work, count, _VALUES_WORTH_A_THREAD // (height * width + out[0].size))
    return out


@lru_cache(maxsize=1024)
def _terms(before: int, after: int, antialias: bool) -> Terms:
    scale = before / after
    centres = scale * (np.arange(after)[:, None] + 0.5)
    if antialias:  # in order: the first, then whole groups of four, and the rest fused
        first, stop = ((centres + side * max(scale, 1) + 0.5).astype(np.int64).clip(0, before) for side in (-1, 1))
        fused = stop - (stop - first - 1) % 4
        rounded = first + np.arange((fused - first).max())
        sources = np.hstack([np.where(rounded < fused, rounded, -1), fused + np.arange(3)])
    else:  # the further of the two comes first
        stop, sources = np.array(before), centres.astype(np.int64) - np.arange(-1, 2)
    is_used, period = (sources >= 0) & (sources < stop), sources.shape[1]
    # No result has two sources on one comb, so resizing the combs tells their weights apart.
    combs = torch.from_numpy(np.arange(before) % period == np.arange(period)[:, None])
    found = reference.resized(combs[None, None], (period, after), antialias)[0, 0].numpy()
    weights = found[sources % period, np.arange(after)[:, None]] * is_used
    return Terms(sources * is_used, weights, period - (3 if antialias else 2))
