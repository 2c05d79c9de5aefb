"""Converts each pixel by itself, in Triton: by a traced function, or by a table."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from lbptorch.kernels.cuda.launch import launch
from lbptorch.kernels.cuda.layout import places
from lbptorch.kernels.cuda.source import triton_function, working_type
from lbptorch.kernels.tracing.trace import Traced
from lbptorch.patterns.program import DTYPES, Instruction

_LONG_LOOP = 150  # instructions, past which a thread takes fewer pixels


class Loop:
    def __init__(self, traced: Traced) -> None:
        self.function, self.components = triton_function(*traced, _reading), len(traced.results)
        self.dtype = DTYPES[traced.loop[traced.results[0]].dtype]
        self.block = 128 if len(traced.loop) > _LONG_LOOP else 512


def compute(loop: Loop, images: Tensor) -> tuple[Tensor, bool]:
    """The planes, and whether all floats are known to lie in [0, 1]. To know that, the host would have to wait."""
    return _run(images, None, loop.function, loop.components, loop.dtype, loop.block), False


def look_up(table: Tensor, images: Tensor, components: int) -> Tensor:
    """The planes of uint8 RGB images. The entry at ``R << 16 | G << 8 | B`` holds them, one inverted byte each."""
    return _run(images, table, _entry, components, torch.uint8, 512)


def _run(images: Tensor, table: Tensor | None, body: Any, components: int, dtype: torch.dtype, block: int) -> Tensor:
    pixels, planes = images.flatten(2), images.new_empty(len(images), components, *images.shape[2:], dtype=dtype)
    count, _, area = pixels.shape
    launch(
        _convert, triton.cdiv(count * area, block), pixels, table, planes, count, area, *pixels.stride(), BODY=body,
        COMPONENTS=components, BLOCK=block,
    )  # fmt: skip
    return planes


def _reading(one: Instruction) -> str | None:
    if one.name == "channel":
        return f"tl.load(given[0] + {one.constants[0]} * given[1]).to({working_type(one)})"
    return None


@triton.jit
def _entry(given: tl.tuple) -> tl.tuple:
    red, plane_stride, table = given
    key = tl.load(red).to(tl.int32) << 16 | tl.load(red + plane_stride).to(tl.int32) << 8
    entry = ~tl.load(table + (key | tl.load(red + 2 * plane_stride).to(tl.int32)))
    return entry, entry >> 8, entry >> 16, entry >> 24


@triton.jit(do_not_specialize=["count", "area", "image_stride", "plane_stride", "step"])
def _convert(
    pixels: tl.tensor,
    table: tl.tensor,
    out: tl.tensor,
    count: tl.int64,
    area: tl.int64,
    image_stride: tl.int64,
    plane_stride: tl.int64,
    step: tl.int64,
    BODY: tl.constexpr,
    COMPONENTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    first, lanes = tl.program_id(0).to(tl.int64) * BLOCK, tl.arange(0, BLOCK)
    left = tl.minimum(count * area - first, BLOCK).to(tl.int32)
    image, place = places(first, tl.minimum(lanes, left - 1), area)
    image, place = image.to(tl.int64), place.to(tl.int64)
    results = BODY((pixels + image * image_stride + place * step, plane_stride, out if table is None else table))
    for component in tl.static_range(COMPONENTS):
        tl.store(out + (image * COMPONENTS + component) * area + place, results[component], lanes < left)
