"""Runs a body at every pixel, and stores its results as planes or as maps."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from lbptorch.kernels.cuda.bodies import Body
from lbptorch.kernels.cuda.launch import launch
from lbptorch.kernels.cuda.layout import LARGEST_BLOCK, SIZES, Call, Rows, piece_at, places
from lbptorch.kernels.cuda.source import triton_function, working_type
from lbptorch.patterns.borders import Margins
from lbptorch.patterns.program import Instruction

_THREADS = 128
_WORK_PER_THREAD = 600  # instructions times pixels


class Compiled(NamedTuple):
    function: Any
    block: int

    @classmethod
    def of(cls, body: Body) -> "Compiled":
        work = sum(2 if one.dtype.endswith("64") else 1 for one in body.loop)
        pixels = 1 << max(_WORK_PER_THREAD // work, 1).bit_length() - 1
        return cls(triton_function(*body, _reading), min(pixels * _THREADS, LARGEST_BLOCK))


def evaluate(rows: Rows, compiled: Compiled, margins: Margins | None, call: Call) -> None:
    """Each row holds the body's inputs, and ends in a place for each result, backwards.

    An input is the offset of a plane or the number of a mean. A result goes to the plane at that offset, or, if there
    are ``margins``, to that map.
    """
    layout, means = call.layout, call.batch.means
    blocks = layout.blocks_per_piece(compiled.block)
    maps = (None,) * 6 if margins is None else (call.out, *call.out.shape[1:], *margins[:2])
    launch(
        _evaluate, layout.pieces * blocks * rows.jobs, call.work, *layout.arguments, call.table, *rows, blocks,
        call.lookups, len(call.lookups), *((call.table, 0) if means is None else (means, means.shape[1])), *maps,
        BODY=compiled.function, BLOCK=compiled.block, num_warps=_THREADS // 32,
    )  # fmt: skip


def _reading(one: Instruction) -> str | None:
    if one.name in ("load", "median"):
        number, rows, columns, *window = one.constants
        plane = f"(given[0] + tl.load(given[2] + {number}) * given[1]).to(tl.pointer_type(tl.{one.dtype}))"
        pixels = f"{plane} + (given[3] + {rows} * given[4]) + given[5] + {columns}"
        read = f"_median({pixels}, given[4], {window[0]}, {window[1]})" if window else f"tl.load({pixels})"
        return f"{read}.to({working_type(one)})"
    if one.name == "mean":
        return f"tl.load(given[6] + tl.load(given[2] + {one.constants[0]}))"
    if one.name == "lookup":  # pixels that will not be counted can have any key
        return f"tl.load(given[7] + tl.minimum((v{one.operands[0]} + {one.constants[0]}).to(tl.uint32), given[8]))"
    return None


_MAP_SIZES = ["map_count", "map_height", "map_width", "top", "left"]


@triton.jit(do_not_specialize=[*SIZES, "blocks", "lookup_count", "mean_count", *_MAP_SIZES])
def _evaluate(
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
    lookups: tl.tensor,
    lookup_count: tl.int32,
    means: tl.tensor,
    mean_count: tl.int32,
    maps: tl.tensor,
    map_count: tl.tensor,
    map_height: tl.tensor,
    map_width: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    BODY: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    # Rows vary fastest, so that the programs which read the same pixels run together.
    row, block = table + first_row + tl.program_id(0) % row_count * row_size, tl.program_id(0) // row_count
    image, _, height, _, pitch, start, part, _ = piece_at(
        block // blocks, (pieces, height, width, parts, padding, origin)
    )
    first, lanes = (part * blocks + block % blocks).to(tl.int64) * BLOCK, tl.arange(0, BLOCK)
    remaining = tl.minimum((height + 2 * padding).to(tl.int64) * pitch - first, BLOCK).to(tl.int32)
    if remaining > 0:
        own_means, last = means + image * mean_count, (lookup_count - 1).to(tl.uint32)
        results = BODY((work, plane_size, row, start + first, pitch.to(tl.int64), lanes, own_means, lookups, last))
        if maps is not None:
            y, x = places(first, lanes, pitch)
            y, x = y - padding - top, x - padding - left
            is_kept = (y >= 0) & (y < map_height) & (x >= 0) & (x < map_width)
        for number in tl.static_range(len(results)):
            place = tl.load(row + row_size - 1 - number)
            if maps is None:
                plane = (work + place * plane_size).to(tl.pointer_type(results[number].dtype))
                tl.store(plane + (start + first) + lanes, results[number], lanes < remaining)
            else:
                own = maps + (image * map_count + place) * map_height * map_width
                tl.store(own + (y * map_width + x), results[number], is_kept)


@triton.jit
def _median(centre: tl.tensor, pitch: tl.tensor, SIDE: tl.constexpr, BITS: tl.constexpr) -> tl.tensor:
    """A bit at a time, from the top: it is set if more than half of the window reaches the value with it."""
    WIDE: tl.constexpr = tl.int32 if BITS < 32 else tl.int64
    found = tl.zeros(centre.shape, WIDE)
    for bit in range(BITS):
        tried, reaching = found | tl.full([], 1, WIDE) << BITS - 1 - bit, tl.zeros(centre.shape, tl.int32)
        for row in range(SIDE):
            for column in tl.static_range(SIDE):
                reaching += (tl.load(centre + (row - SIDE // 2) * pitch + (column - SIDE // 2)) >= tried).to(tl.int32)
        found = tl.where(reaching > SIDE * SIDE // 2, tried, found)
    return found
