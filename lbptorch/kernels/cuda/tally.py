"""Counts of the values themselves, in Triton."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lbptorch.kernels.cuda.launch import launch

_BLOCK = 4096


def value_counts(planes: Tensor, mask: Tensor | None, bins: int) -> Tensor:
    count, channels, height, width = planes.shape
    out = planes.new_zeros((count, channels, bins), dtype=torch.int32)
    selected = None if mask is None else mask.contiguous().view(torch.uint8)
    programs = count * channels * triton.cdiv(height * width, _BLOCK)
    launch(_count, programs, planes.contiguous(), selected, out, height * width, channels, BINS=bins, BLOCK=_BLOCK)
    return out


@triton.jit
def tally(bins: tl.tensor, votes: tl.tensor, BINS: tl.constexpr) -> tl.tensor:
    """How many of the values that have a vote fall into each bin.

    ``tl.histogram`` gets no mask, since Triton 3.5 to 3.7 may reorder that apart from the values. Those without a
    vote are counted in bin 0 instead, and taken off again.
    """
    values = tl.where(votes, bins.to(tl.int32), 0) & BINS - 1  # & spares a range check
    left_out = tl.sum((~votes).to(tl.int32))
    return tl.histogram(tl.ravel(values), BINS) - tl.where(tl.arange(0, BINS) == 0, left_out, 0)


@triton.jit
def _count(
    planes: tl.tensor,
    mask: tl.tensor,
    out: tl.tensor,
    area: tl.tensor,
    CHANNELS: tl.constexpr,
    BINS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    LOCAL_BINS: tl.constexpr = BINS if BINS > 32 else 32
    program, blocks = tl.program_id(0).to(tl.int64), tl.cdiv(area, BLOCK)
    plane, place = program // blocks, program % blocks * BLOCK + tl.arange(0, BLOCK)
    counted = place < area
    values = tl.load(planes + plane * area + place, mask=counted, other=0).to(tl.int32)
    if mask is not None:
        counted &= tl.load(mask + plane // CHANNELS * area + place, mask=counted, other=0) != 0
    local = tally(values * BINS >> 8, counted, LOCAL_BINS)
    bins = tl.arange(0, LOCAL_BINS)
    tl.atomic_add(out + plane * BINS + bins, local, mask=(bins < BINS) & (local > 0), sem="relaxed")
