"""How a program of the soft kernels finds its share of the work: one pair, and a run of the pixels of one cell."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from lbptorch.kernels.constants import on_device
from lbptorch.kernels.cuda.count import cell_edge
from lbptorch.kernels.cuda.launch import launch, uploaded
from lbptorch.kernels.cuda.layout import places
from lbptorch.kernels.cuda.pad import pad
from lbptorch.kernels.reference.neighbours import on_code_map
from lbptorch.patterns.cells import Cells
from lbptorch.patterns.pattern import Pattern

_THREADS = 32  # one warp never waits for another
_PROGRAMS_WANTED = 2048  # several for each multiprocessor
_PIXELS_PER_PROGRAM = 2048, 32768
_MOST_INTERLEAVED = 4  # channels that are read in place; with more, a warp's loads would scatter


class Launch:
    """The padded planes, the grid, and the arguments that both soft kernels begin with."""

    def __init__(self, planes: Tensor, mask: Tensor | None, pattern: Pattern, cells: Cells) -> None:
        size, cell_count = pattern.map_size(*planes.shape[2:]), cells[0].cells * cells[1].cells
        whole_cells, area = len(planes) * pattern.pair_count * cell_count, size[0] * size[1] // cell_count
        parts = max(triton.cdiv(area, int(np.clip(whole_cells * area // _PROGRAMS_WANTED, *_PIXELS_PER_PROGRAM))), 1)
        self.pattern, self.programs = pattern, whole_cells * parts
        self.shape = len(planes), pattern.pair_count, cell_count, parts
        if pattern.padding:
            planes = pad(planes, pattern)
        self.padded = planes if planes.stride(3) <= _MOST_INTERLEAVED else planes.contiguous()
        selected = None if mask is None else on_code_map(mask, pattern).contiguous().view(torch.uint8)
        axes = [number for axis in cells for number in (axis.before, axis.cells, axis.step, axis.split)]
        sizes = uploaded(np.array([*self.padded.stride()[:3], *size, pattern.pair_count, parts, *axes]), planes.device)
        self.arguments = self.padded, selected, on_device(_pairs, pattern, planes.device), sizes

    def run(self, kernel: Any, *arguments: Any, **constants: Any) -> None:
        launch(
            kernel, self.programs, *self.arguments, *arguments, MARGIN=self.pattern.margin, STEP=self.padded.stride(3),
            SAMPLES=_samples(self.pattern), SKIP_ZERO=self.pattern.skip_zero, THREADS=_THREADS, num_warps=1,
            exact=False, **constants,
        )  # fmt: skip


def _pairs(pattern: Pattern) -> NDArray[np.int64]:
    return np.column_stack([pattern.centres, pattern.neighbours])


@lru_cache(maxsize=256)
def _samples(pattern: Pattern) -> tuple[tl.constexpr, ...]:
    """Per neighbour: top, left, bottom, right, and the four weights."""
    return tuple(tl.constexpr((*one.offsets[0], *one.offsets[3], *one.weights)) for one in pattern.samples)


@triton.jit
def locate(pairs: tl.tensor, sizes: tl.tensor, MARGIN: tl.constexpr, STEP: tl.constexpr) -> tl.tuple:
    """This program's part of its cell and the number of parts, the cell's rectangle, the frame, and its pair.

    The frame is the image's number, the code map's size and the planes' pitch. The pair is its histogram's number,
    that of this part of it, and where the code map begins in the centres' and in the neighbours' plane.
    """
    pitch, map_height, map_width = tl.load(sizes + 2), tl.load(sizes + 3), tl.load(sizes + 4)
    pair_count, parts, cell_columns = tl.load(sizes + 5), tl.load(sizes + 6), tl.load(sizes + 12)
    cells = tl.load(sizes + 8) * cell_columns
    # Pairs vary fastest, so that the programs which read the same pixels run together.
    pair, rest = tl.program_id(0) % pair_count, tl.program_id(0) // pair_count
    part, cell, image = rest % parts, rest // parts % cells, rest // parts // cells
    top, rows = _span(cell // cell_columns, map_height, sizes + 7)
    left, columns = _span(cell % cell_columns, map_width, sizes + 11)
    corner, histogram = image * tl.load(sizes) + MARGIN * (pitch + STEP), (image * pair_count + pair) * cells + cell
    centres = corner + tl.load(pairs + 2 * pair) * tl.load(sizes + 1)
    neighbours = corner + tl.load(pairs + 2 * pair + 1) * tl.load(sizes + 1)
    frame = image, map_height, map_width, pitch
    return part, parts, (top, left, rows, columns), frame, (histogram, histogram * parts + part, centres, neighbours)


@triton.jit
def _span(cell: tl.tensor, length: tl.tensor, numbers: tl.tensor) -> tl.tuple:
    before, axis = tl.load(numbers), (tl.load(numbers + 1), tl.load(numbers + 2), tl.load(numbers + 3))
    start = tl.maximum(cell_edge(cell, before, length, axis), 0)
    return start, tl.maximum(tl.minimum(cell_edge(cell + 1, before, length, axis), length) - start, 0)


@triton.jit
def block_at(first: tl.tensor, rows: tl.tensor, columns: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """The row and column of each pixel of a block, and whether it is inside. If not, the last pixel stands in."""
    lanes, left = tl.arange(0, BLOCK), tl.minimum(rows * columns - first, BLOCK).to(tl.int32)
    y, x = places(first, tl.minimum(lanes, left - 1), columns)
    return y, x, lanes < left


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
def taps(at: tl.tensor, pitch: tl.tensor, STEP: tl.constexpr, SAMPLES: tl.constexpr) -> tl.tuple:
    """For each neighbour, the one pixel that it lies on, or the four that it lies between."""
    around: tl.tuple = ()
    for bit in tl.static_range(len(SAMPLES)):
        upper, lower = at + SAMPLES[bit][0] * pitch, at + SAMPLES[bit][2] * pitch
        pixels: tl.tuple = (tl.load(upper + SAMPLES[bit][1] * STEP),)
        if SAMPLES[bit][0] != SAMPLES[bit][2] or SAMPLES[bit][1] != SAMPLES[bit][3]:
            pixels += (tl.load(upper + SAMPLES[bit][3] * STEP),)
            pixels += (tl.load(lower + SAMPLES[bit][1] * STEP), tl.load(lower + SAMPLES[bit][3] * STEP))
        around += (pixels,)
    return around
