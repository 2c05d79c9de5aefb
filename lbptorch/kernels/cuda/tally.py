"""Counts of the values themselves, in Triton."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 4096


def value_counts(planes: Tensor, mask: Tensor | None, bins: int) -> Tensor:
    count, channels, height, width = planes.shape
    out = planes.new_zeros((count, channels, bins), dtype=torch.int32)
    selected = None if mask is None else mask.contiguous().view(torch.uint8)
    grid = (count * channels * triton.cdiv(height * width, _BLOCK),)
    with torch.cuda.device_of(planes):
        _count[grid](planes.contiguous(), selected, out, height * width, CHANNELS=channels, BINS=bins, BLOCK=_BLOCK)
    return out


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
    local = tl.histogram(values * BINS >> 8, LOCAL_BINS, mask=counted)
    bins = tl.arange(0, LOCAL_BINS)
    tl.atomic_add(out + plane * BINS + bins, local, mask=(bins < BINS) & (local > 0), sem="relaxed")
