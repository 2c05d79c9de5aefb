"""Looks 8-bit colours up in a table, in Triton."""

import triton
import triton.language as tl
from torch import Tensor

from lbptorch.kernels.cuda.launch import launch

_BLOCK = 1024


def lookup(images: Tensor, table: Tensor, components: int) -> Tensor:
    """The planes of uint8 RGB images. The entry at ``R << 16 | G << 8 | B`` holds them, one inverted byte each."""
    pixels = images.flatten(2)
    count, _, area = pixels.shape
    planes = images.new_empty(count, components, *images.shape[2:])
    programs = count * triton.cdiv(area, _BLOCK)
    launch(_look_up, programs, pixels, pixels.stride(), table, planes, area, COMPONENTS=components, BLOCK=_BLOCK)
    return planes


@triton.jit
def _look_up(
    pixels: tl.tensor,
    strides: tl.tuple,
    table: tl.tensor,
    out: tl.tensor,
    area: tl.tensor,
    COMPONENTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    program, blocks = tl.program_id(0).to(tl.int64), tl.cdiv(area, BLOCK)
    image, place = program // blocks, program % blocks * BLOCK + tl.arange(0, BLOCK)
    at, key = pixels + image * strides[0] + place * strides[2], tl.zeros([BLOCK], tl.int32)
    for _ in tl.static_range(3):
        key = key << 8 | tl.load(at, mask=place < area, other=0).to(tl.int32)
        at += strides[1]
    entry = ~tl.load(table + key)
    for component in tl.static_range(COMPONENTS):
        tl.store(out + (image * COMPONENTS + component) * area + place, entry >> 8 * component, mask=place < area)
