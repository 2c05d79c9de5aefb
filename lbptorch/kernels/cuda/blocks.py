"""How a Triton program finds its share of the work: a group of pairs, and a run of one cell's strips.

A strip is ``ROWS`` pixels of one column, and is one thread's work. A cell's strips are numbered in reading order,
so a block of them is full whatever the width. Each row of a block is a tensor of its own, and tuples of them stand
for a thread's registers. Kernels load whatever they need; the compiler merges what rows and pairs have in common.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from lbptorch.kernels.constants import on_device
from lbptorch.kernels.cuda.launch import launch
from lbptorch.kernels.cuda.pad import pad
from lbptorch.kernels.reference.lbp import on_code_map
from lbptorch.patterns.pattern import Pattern

_PROGRAMS_WANTED = 2048  # several for each multiprocessor
_PIXELS_PER_PROGRAM = 2048, 32768
_MOST_INTERLEAVED = 4  # channels that are read in place; with more, a warp's loads would scatter


class Block(NamedTuple):
    """What a program takes on at once. Small cells get fewer rows and threads."""

    all_pairs: bool
    rows: int
    threads: int


class Launch:
    """The padded planes, the grid, and the arguments that every LBP kernel begins with."""

    def __init__(self, planes: Tensor, mask: Tensor | None, pattern: Pattern, block: Block) -> None:
        self.programs, self.shape, sizes, self.constants = _plan(planes.shape, pattern, block)
        if pattern.padding:
            planes = pad(planes, pattern)
        self.padded = planes if planes.stride(3) <= _MOST_INTERLEAVED else planes.contiguous()
        selected = None if mask is None else on_code_map(mask, pattern).contiguous().view(torch.uint8)
        groups = on_device(_together if block.all_pairs else _apart, pattern, planes.device)
        self.arguments = self.padded, selected, groups, _disguised(self.padded.stride()[:3]) + sizes

    def run(self, kernel: Any, *arguments: Any, **constants: Any) -> None:
        step = self.padded.stride(3)
        launch(kernel, self.programs, *self.arguments, *arguments, STEP=step, **self.constants, **constants)


@lru_cache(maxsize=1024)
def _plan(
    shape: torch.Size, pattern: Pattern, block: Block
) -> tuple[int, tuple[int, ...], tuple[int, ...], dict[str, Any]]:
    """The number of programs, (images, pairs, cells, parts of a cell), and the kernel's sizes and constants."""
    size, edges = pattern.map_size(*shape[2:]), pattern.edges(*shape[2:])
    cells = [len(axis) - 1 for axis in edges]
    height, width = (triton.cdiv(axis[-1], len(axis) - 1) for axis in edges)
    # One warp has the registers for a long strip or for all pairs' counters, but not for both.
    rows, fewest_strips = block.rows, block.threads if block.all_pairs else 32
    while rows > 1 and (rows > height or triton.cdiv(height, rows) * width < fewest_strips):
        rows //= 2
    strips = triton.cdiv(height, rows) * width
    threads = block.threads if strips >= block.threads else 32

    group = _group(pattern, block.all_pairs)
    groups = pattern.pair_count // len(group)
    whole_cells, blocks = shape[0] * groups * cells[0] * cells[1], triton.cdiv(strips, threads)
    pixels = int(np.clip(whole_cells * height * width // _PROGRAMS_WANTED, *_PIXELS_PER_PROGRAM))
    parts = triton.cdiv(strips * rows, pixels)
    sizes = *size, *cells, edges[0][-1], edges[1][-1], groups, parts, triton.cdiv(blocks, parts) * threads
    constants = {
        "GROUP": tuple(map(tl.constexpr, group)),
        "MARGIN": pattern.margin,
        "SAMPLES": _samples(pattern),
        "SKIP_ZERO": pattern.skip_zero,
        "ROWS": rows,
        "THREADS": threads,
        "num_warps": threads // 32,
    }
    return whole_cells * parts, (shape[0], pattern.pair_count, cells[0] * cells[1], parts), _disguised(sizes), constants


def _disguised(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """Odd and negative: Triton would compile again whenever a tuple's member became 1 or a multiple of 16."""
    return tuple([~(2 * size) for size in sizes])


def _group(pattern: Pattern, all_pairs: bool) -> list[tuple[int, int, int]]:
    """The pairs that one program serves.

    Each is two places in its row of ``_together`` or ``_apart``, and the first pair that has the same neighbours.
    """
    if not all_pairs:
        return [(0, 0 if pattern.centres == pattern.neighbours else 1, 0)]
    place, pairs = _together(pattern)[0].tolist().index, zip(pattern.centres, pattern.neighbours, strict=True)
    return [(place(centre), place(around), pattern.neighbours.index(around)) for centre, around in pairs]


def _together(pattern: Pattern) -> NDArray[np.int64]:
    return np.unique(pattern.centres + pattern.neighbours)[None]


def _apart(pattern: Pattern) -> NDArray[np.int64]:
    return np.column_stack([pattern.centres, pattern.neighbours])


def _samples(pattern: Pattern) -> tuple[tl.constexpr, ...]:
    """Per neighbour: top, left, bottom, right, the four weights, and the spare."""
    return tuple(tl.constexpr((*s.offsets[0], *s.offsets[3], *s.weights, s.spare)) for s in pattern.samples)


@triton.jit
def locate(
    groups: tl.tensor,
    sizes: tl.tuple,
    GROUP: tl.constexpr,
    MARGIN: tl.constexpr,
    STEP: tl.constexpr,
    ROWS: tl.constexpr,
) -> tl.tuple:
    """This program's first and end strip, its cell's rectangle, the frame of its image, and its pairs.

    The frame is the image's number, the code map's size and the planes' pitch. A pair is its histogram's number,
    that of this part of it, and where the code map begins in the centres' and in the neighbours' plane.
    """
    plain: tl.tuple = ()
    for index in tl.static_range(len(sizes)):
        plain += (~sizes[index] >> 1,)
    image_stride, plane_stride, pitch, map_height, map_width = plain[:5]
    cell_rows, cell_columns, covered_rows, covered_columns, group_count, parts, part_strips = plain[5:]
    # Groups vary fastest, so that the programs which read the same pixels run together.
    group, rest = tl.program_id(0) % group_count, tl.program_id(0) // group_count
    part, rest = rest % parts, rest // parts
    cell, image = rest % (cell_rows * cell_columns), (rest // (cell_rows * cell_columns)).to(tl.int64)
    top, bottom = _edges(cell // cell_columns, cell_rows, covered_rows)
    left, right = _edges(cell % cell_columns, cell_columns, covered_columns)
    width, before = right - left, part.to(tl.int64) * part_strips
    # Strips are numbered from the part's first row, so that 32 bits hold them in an image of any size.
    top += (before // width).to(tl.int32) * ROWS
    first = (before % width).to(tl.int32)
    end = tl.minimum(tl.cdiv(bottom - top, ROWS).to(tl.int64) * width, first + part_strips).to(tl.int32)

    corner = image * image_stride + MARGIN * (pitch.to(tl.int64) + STEP)
    pairs: tl.tuple = ()
    for pair in tl.static_range(len(GROUP)):
        histogram = ((image * group_count + group) * len(GROUP) + pair) * cell_rows * cell_columns + cell
        centres = corner + tl.load(groups + 2 * group + GROUP[pair][0]) * plane_stride
        neighbours = corner + tl.load(groups + 2 * group + GROUP[pair][1]) * plane_stride
        pairs += ((histogram, histogram * parts + part, centres, neighbours),)
    return first, end, (top, left, bottom, width), (image, map_height, map_width, pitch.to(tl.int64)), pairs


@triton.jit
def _edges(cell: tl.tensor, cells: tl.tensor, covered: tl.tensor) -> tl.tuple:
    start = cell.to(tl.int64) * covered
    return (start // cells).to(tl.int32), ((start + covered) // cells).to(tl.int32)


@triton.jit
def block_strips(
    first: tl.tensor, end: tl.tensor, rectangle: tl.tuple, ROWS: tl.constexpr, THREADS: tl.constexpr
) -> tl.tuple:
    """Where each strip of a block begins, and for each row whether its pixel is this block's to count.

    A strip that would leave the cell is moved back onto pixels that others count, so that loads need no mask.
    """
    top, left, bottom, width = rectangle
    wanted = first + tl.arange(0, THREADS)
    strip, width = tl.minimum(wanted, end - 1).to(tl.uint32), width.to(tl.uint32)
    down = strip // width
    start = top + down.to(tl.int32) * ROWS
    y = tl.maximum(tl.minimum(start, bottom - ROWS), 0)
    skipped = tl.where(wanted < end, start - y, ROWS)
    inside: tl.tuple = ()
    for row in tl.static_range(ROWS):
        inside += ((row >= skipped) & (row < bottom),)
    return y.to(tl.int64), left + (strip - down * width).to(tl.int64), inside


@triton.jit
def counted(
    inside: tl.tensor,
    centre: tl.tensor,
    mask: tl.tensor,
    frame: tl.tuple,
    y: tl.tensor,
    x: tl.tensor,
    SKIP_ZERO: tl.constexpr,
) -> tl.tensor:
    if mask is not None:
        inside &= tl.load(mask + (frame[0] * frame[1] + y) * frame[2] + x) != 0
    if SKIP_ZERO:
        inside &= tl.load(centre) != 0
    return inside


@triton.jit
def taps(at: tl.tensor, pitch: tl.tensor, ROW: tl.constexpr, STEP: tl.constexpr, SAMPLES: tl.constexpr) -> tl.tuple:
    """For each neighbour of a strip's row, the one pixel that it lies on, or the four that it lies between."""
    around: tl.tuple = ()
    for bit in tl.static_range(len(SAMPLES)):
        upper, lower = at + (ROW + SAMPLES[bit][0]) * pitch, at + (ROW + SAMPLES[bit][2]) * pitch
        pixels: tl.tuple = (tl.load(upper + SAMPLES[bit][1] * STEP),)
        if SAMPLES[bit][0] != SAMPLES[bit][2] or SAMPLES[bit][1] != SAMPLES[bit][3]:
            pixels += (tl.load(upper + SAMPLES[bit][3] * STEP),)
            pixels += (tl.load(lower + SAMPLES[bit][1] * STEP), tl.load(lower + SAMPLES[bit][3] * STEP))
        around += (pixels,)
    return around


@triton.jit
def stacked(columns: tl.tuple, WIDTH: tl.constexpr) -> tl.tensor:
    """(threads,) tensors as one (threads, WIDTH) tensor, filled up with zeros. Every value stays in its thread."""
    for _ in tl.static_range(len(columns), WIDTH):
        columns += (tl.zeros_like(columns[0]),)
    for _ in tl.static_range(5):  # enough for 32 columns
        if len(columns) > 1:
            joined: tl.tuple = ()
            for index in tl.static_range(len(columns) // 2):
                joined += (tl.join(columns[index], columns[index + len(columns) // 2]),)
            columns = joined
    return columns[0].reshape(columns[0].shape[0], WIDTH)


@triton.jit
def unstacked(matrix: tl.tensor) -> tl.tuple:
    """The columns of a (threads, 16) tensor."""
    columns: tl.tuple = (matrix.reshape(matrix.shape[0], 2, 2, 2, 2),)
    for _ in tl.static_range(4):
        evens: tl.tuple = ()
        odds: tl.tuple = ()
        for index in tl.static_range(len(columns)):
            even, odd = tl.split(columns[index])
            evens += (even,)
            odds += (odd,)
        columns = evens + odds
    return columns
