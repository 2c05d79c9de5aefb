"""Adds the border in one pass, in Triton."""

from functools import lru_cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from lbptorch.kernels.cuda.launch import launch
from lbptorch.patterns.borders import source_indices
from lbptorch.patterns.pattern import Pattern

_SIDE = 32


def pad(planes: Tensor, pattern: Pattern) -> Tensor:
    """A contiguous copy of planes of any strides, with the pattern's border."""
    rows, columns = (sources(length, pattern.padding, pattern.border, planes.device) for length in planes.shape[2:])
    padded = planes.new_empty(*planes.shape[:2], len(rows), len(columns))
    tiles = -(-len(rows) // _SIDE) * -(-len(columns) // _SIDE)
    programs = len(planes) * planes.shape[1] * tiles
    launch(_pad, programs, planes, rows, columns, padded, *planes.stride(), *padded.shape[1:], SIDE=_SIDE)
    return padded


@lru_cache(maxsize=1024)
def sources(length: int, padding: int, border: str, device: torch.device) -> Tensor:
    """``source_indices``, copied to each device once."""
    return source_indices(length, padding, border).to(device)


@triton.jit(do_not_specialize=["image_stride", "plane_stride", "pitch", "step", "channels", "height", "width"])
def _pad(
    planes: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    out: tl.tensor,
    image_stride: tl.tensor,
    plane_stride: tl.tensor,
    pitch: tl.tensor,
    step: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    SIDE: tl.constexpr,
) -> None:
    down, across = tl.cdiv(height, SIDE), tl.cdiv(width, SIDE)
    plane, tile = tl.program_id(0) // (down * across), tl.program_id(0) % (down * across)
    y, x = tile // across * SIDE + tl.arange(0, SIDE)[:, None], tile % across * SIDE + tl.arange(0, SIDE)[None, :]
    row, column = tl.load(rows + y, y < height, -1), tl.load(columns + x, x < width, -1)
    planes += (plane // channels).to(tl.int64) * image_stride + (plane % channels).to(tl.int64) * plane_stride
    values = tl.load(planes + row * pitch + column * step, (row >= 0) & (column >= 0), 0)
    tl.store(out + (plane.to(tl.int64) * height + y) * width + x, values, (y < height) & (x < width))
