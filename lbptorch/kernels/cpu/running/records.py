"""The records through which the parts of a running program talk. Every field is an int64, and many are addresses."""

from typing import Any

import numpy as np

from lbptorch.kernels.cpu.machine import array_at, call_at
from lbptorch.kernels.cpu.runtime import helper

Record = Any


def _record(*names: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for line in names for name in line.split()])


ACTION = _record(
    "function",  # which is called with the addresses of this action and of the tile
    "plane itemsize offset",  # what a source or a stage makes, and where in the scratch memory, in planes of bytes
    "space channel border",  # of a source
    "loop cell_loop first_input inputs first_output outputs",
    "top left bottom right",  # the reach of a stage, or the margins of a task
    "keys selected rows columns",
    "small_cell",  # pixels, up to which cells are counted a row of them at a time, and not each by the cell loop
)
INPUT = _record("number itemsize")  # a mean has no size
# The pairs of key and bin that are listed leave out the ``rest`` bin, where most keys would wait on each other.
# The loop counts a row of cells.
OUTPUT = _record("row table first_listed listed rest loop")
VIEW = _record("address images channels height width image_stride plane_stride row_stride step")

_JOB = (
    "actions action_count inputs outputs listed tables normalized dividing",  # the schedule
    "planes most_inputs scratch most_pixels padding reach",  # scratch memory is in bytes a pixel
    "histograms bins is_ragged pooled cell_count",  # pooled: the address of the two axes, or 0
)
JOB = _record(*_JOB)

# A tile and its halo lie in one flat row of memory per plane. Every neighbour is then at a fixed distance from its
# centre, so one flat loop covers the tile, and flags say which of its pixels count.
TILE = _record(
    *_JOB,  # so a job can be read as a tile
    "views image first height width means out",  # the image, and its rows of means and of the result
    "core_top core_left core_bottom core_right",  # the pixels that this tile counts
    "top left rows pitch",  # with the halo
    "area counters scratch_planes keys addresses arguments totals edges cell_work",  # the thread's memory
    "keep keep_rows keep_columns keep_pitch cell_keys cell_keep cell_length",  # flags, and what they stand for now
)


@helper
def point_at(action: Record, tile: Record, pixel: int) -> None:
    """Set the inputs of the next loop."""
    arguments, addresses = array_at(tile.arguments, np.int64), array_at(tile.addresses, np.int64)
    for place in range(action.inputs):
        given = array_at(tile.inputs, INPUT)[action.first_input + place]
        if given.itemsize:
            arguments[place] = addresses[given.number] + pixel * given.itemsize
        else:
            arguments[place] = array_at(tile.means, np.int64)[given.number]


@helper(forceinline=True)
def run_loop(loop: int, tile: Record, length: int, out: int, keep: int = 0, rows: int = 1, out_pitch: int = 0) -> None:
    call_at(loop, (tile.arguments, tile.pitch, tile.tables, length, rows, out, out_pitch, keep, tile.counters))
