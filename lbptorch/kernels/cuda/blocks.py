"""How a Triton program finds its share of the work: one pair of planes, and a band of one cell's rows."""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from lbptorch.kernels.constants import on_device
from lbptorch.kernels.reference.lbp import on_code_map, pad
from lbptorch.patterns.pattern import Pattern

_PROGRAMS_WANTED = 4096  # several for each multiprocessor
_PIXELS_PER_PROGRAM = 4096, 32768


class Launch:
    """The padded planes, the grid, and the arguments that every LBP kernel begins with."""

    def __init__(self, planes: Tensor, mask: Tensor | None, pattern: Pattern, block_pixels: int) -> None:
        signed = planes.view(torch.int16) if planes.dtype == torch.uint16 else planes  # torch cannot pad uint16
        self.padded = pad(signed, pattern).contiguous().view(planes.dtype)
        size = pattern.map_size(*planes.shape[2:])
        edges = pattern.edges(*planes.shape[2:])
        cells = [len(axis) - 1 for axis in edges]
        height, width = (triton.cdiv(axis[-1], len(axis) - 1) for axis in edges)

        columns = min(triton.next_power_of_2(width), 128 if width > 96 else 32, block_pixels)
        rows = max(min(block_pixels // columns, triton.next_power_of_2(height)), 32 // columns)
        histograms = len(planes) * pattern.pair_count * cells[0] * cells[1]
        pixels = int(np.clip(histograms * height * width // _PROGRAMS_WANTED, *_PIXELS_PER_PROGRAM))
        band = triton.cdiv(triton.cdiv(pixels, width), rows) * rows
        self.bands = triton.cdiv(height, band)
        self.shape = len(planes), pattern.pair_count, cells[0] * cells[1]
        self.grid = (histograms * self.bands,)

        selected = None if mask is None else on_code_map(mask, pattern).contiguous().view(torch.uint8)
        sizes = *self.padded.shape[1:], *size, *cells, edges[0][-1], edges[1][-1], self.bands, band
        self.arguments = self.padded, selected, on_device(_pairs, pattern, planes.device), sizes
        self.constants: dict[str, Any] = {
            "PAIRS": pattern.pair_count,
            "MARGIN": pattern.margin,
            "SAMPLES": _samples(pattern),
            "SKIP_ZERO": pattern.skip_zero,
            "ROWS": rows,
            "COLUMNS": columns,
        }

    def run(self, kernel: Any, *arguments: Any, **constants: Any) -> None:
        with torch.cuda.device_of(self.padded):
            kernel[self.grid](*self.arguments, *arguments, **self.constants, **constants)


def _pairs(pattern: Pattern) -> NDArray[np.int64]:
    return np.column_stack([pattern.centres, pattern.neighbours])


def _samples(pattern: Pattern) -> tuple[tl.constexpr, ...]:
    """Per neighbour: top, left, bottom, right, the last three weights, and the spare."""
    return tuple(tl.constexpr((*s.offsets[0], *s.offsets[3], *s.weights[1:], s.spare)) for s in pattern.samples)


@triton.jit
def locate(pairs: tl.tensor, sizes: tl.tuple, PAIRS: tl.constexpr, MARGIN: tl.constexpr) -> tl.tuple:
    """This program's image, histogram and band; where its two planes' code maps begin; and its rectangle."""
    (channels, padded_height, pitch, _, _, cell_rows, cell_columns, covered_rows, covered_columns, bands, band) = sizes
    program = tl.program_id(0).to(tl.int64)
    # Pairs vary fastest, so that the programs which read the same pixels run together.
    pair, rest = program % PAIRS, program // PAIRS
    part, rest = rest % bands, rest // bands
    cell, image = rest % (cell_rows * cell_columns), rest // (cell_rows * cell_columns)
    row, column = cell // cell_columns, cell % cell_columns
    top = row * covered_rows // cell_rows + part * band
    bottom = tl.minimum(top + band, (row + 1) * covered_rows // cell_rows)
    left, right = column * covered_columns // cell_columns, (column + 1) * covered_columns // cell_columns
    centres = ((image * channels + tl.load(pairs + 2 * pair)) * padded_height + MARGIN) * pitch + MARGIN
    neighbours = ((image * channels + tl.load(pairs + 2 * pair + 1)) * padded_height + MARGIN) * pitch + MARGIN
    histogram = (image * PAIRS + pair) * cell_rows * cell_columns + cell
    rectangle = top.to(tl.int32), left.to(tl.int32), bottom.to(tl.int32), right.to(tl.int32)
    return image, histogram, part, centres, neighbours, rectangle


@triton.jit
def block_count(rectangle: tl.tuple, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    top, left, bottom, right = rectangle
    return tl.cdiv(tl.maximum(bottom - top, 0), ROWS) * tl.cdiv(right - left, COLUMNS)


@triton.jit
def block_pixels(rectangle: tl.tuple, index: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    """The row and column of each pixel of a block, flat, and whether it lies in the rectangle.

    Those outside are moved onto its edge, so that loads need no mask.
    """
    top, left, bottom, right = rectangle
    across, place = tl.cdiv(right - left, COLUMNS), tl.arange(0, ROWS * COLUMNS)
    y = top + index // across * ROWS + place // COLUMNS
    x = left + index % across * COLUMNS + place % COLUMNS
    return tl.minimum(y, bottom - 1).to(tl.int64), tl.minimum(x, right - 1), (y < bottom) & (x < right)


@triton.jit
def counted(
    inside: tl.tensor,
    centre: tl.tensor,
    mask: tl.tensor,
    sizes: tl.tuple,
    image: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    SKIP_ZERO: tl.constexpr,
) -> tl.tensor:
    if mask is not None:
        inside &= tl.load(mask + (image * sizes[3] + y) * sizes[4] + x) != 0
    if SKIP_ZERO:
        inside &= centre != 0
    return inside


@triton.jit
def corners(at: tl.tensor, pitch: tl.tensor, SAMPLE: tl.constexpr) -> tl.tuple:
    upper, lower = at + SAMPLE[0] * pitch, at + SAMPLE[2] * pitch
    return upper + SAMPLE[1], upper + SAMPLE[3], lower + SAMPLE[1], lower + SAMPLE[3]
