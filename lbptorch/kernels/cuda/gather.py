"""Copies the sources of a program into its planes, with their borders."""

import triton
import triton.language as tl

from lbptorch.kernels.cuda.launch import launch
from lbptorch.kernels.cuda.layout import SIZES, Call, Rows, piece_at, places

_BLOCK = 1024


def gather(rows: Rows, space: int, border: str, call: Call) -> None:
    """Each row holds a channel, and the offset of its plane."""
    given, layout = call.batch.planes[space], call.layout
    strides = given.stride() if call.batch.sizes is None else (0, given.stride(1), -1, given.stride(3))
    blocks = layout.blocks_per_piece(_BLOCK)
    launch(
        _gather, layout.pieces * blocks, call.work, *layout.arguments, call.table, *rows, blocks, given, *strides,
        BORDER=border, BLOCK=_BLOCK,
    )  # fmt: skip


@triton.jit(do_not_specialize=[*SIZES, "blocks", "image_stride", "plane_stride", "row_stride", "step"])
def _gather(
    work: tl.tensor,
    pieces: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    parts: tl.int32,
    padding: tl.int32,
    origin: tl.int64,
    plane_size: tl.int64,
    table: tl.tensor,
    first_row: tl.int32,
    row_count: tl.int32,
    row_size: tl.int32,
    blocks: tl.int32,
    given: tl.tensor,
    image_stride: tl.int64,
    plane_stride: tl.int64,
    row_stride: tl.int64,
    step: tl.int64,
    BORDER: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A ragged batch has a negative row stride."""
    layout = pieces, height, width, parts, padding, origin
    image, first_given, height, width, pitch, start, part, _ = piece_at(tl.program_id(0) // blocks, layout)
    first, lanes = (part * blocks + tl.program_id(0) % blocks).to(tl.int64) * BLOCK, tl.arange(0, BLOCK)
    left = tl.minimum((height + 2 * padding).to(tl.int64) * pitch - first, BLOCK).to(tl.int32)
    if left > 0:
        y, x = places(first, lanes, pitch)
        y, x = _source_index(y - padding, height, BORDER), _source_index(x - padding, width, BORDER)
        is_given = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        down = tl.where(row_stride < 0, width * step, row_stride)
        pixels = given + image * image_stride + first_given * step + y.to(tl.int64) * down + x.to(tl.int64) * step
        source = table + first_row
        while row_count > 0:
            values = tl.load(pixels + tl.load(source) * plane_stride, is_given, 0)
            target = (work + tl.load(source + 1) * plane_size).to(given.dtype) + start + first
            tl.store(target + lanes, values, lanes < left)
            source, row_count = source + row_size, row_count - 1


@triton.jit
def _source_index(position: tl.tensor, length: tl.tensor, BORDER: tl.constexpr) -> tl.tensor:
    """As ``source_index``, as far out as a border may reach. An index outside the image stands for 0."""
    if BORDER == "reflect":
        position = length - 1 - tl.abs(length - 1 - tl.abs(position))
    elif BORDER == "circular":
        position += tl.where(position < 0, length, tl.where(position < length, 0, -length))
    elif BORDER == "replicate":
        position = tl.minimum(tl.maximum(position, 0), length - 1)
    return position
