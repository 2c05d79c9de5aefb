"""Runs a program in Triton: a launch for each colour space, one for each depth of stages, and a few for the tasks."""

from collections import defaultdict
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from lbptorch.kernels.constants import on_device, tables_of
from lbptorch.kernels.cuda.instructions import Named
from lbptorch.kernels.cuda.launch import launch
from lbptorch.kernels.cuda.pieces import Pieces, gather
from lbptorch.kernels.cuda.sweep import FIELDS, sweep
from lbptorch.kernels.reference.program import finished
from lbptorch.patterns.borders import BORDERS
from lbptorch.patterns.program import DTYPES, Batch, Program, Task

_BLOCK, _SMALL_BLOCK = 512, 64  # pixels
_LONG_LOOP = 150  # instructions, past which a thread takes one pixel at a time, or it would spill
_LONG_KERNEL = 300  # instructions; Triton's time to compile grows faster than their square


class _Launch(NamedTuple):
    result: str
    loops: tuple[tl.constexpr, ...]
    first: int  # in the table
    steps: int
    step_size: int
    cells: int
    is_long: bool


class _Launches(NamedTuple):
    gathers: list[tuple[int, int]]  # for each space, where its sources begin in the table, and their number
    sweeps: list[_Launch]
    table: NDArray[np.int64]
    pixel_bytes: int


def run(program: Program, batch: Batch) -> Tensor:
    """As the reference."""
    like, planned = batch.planes[0], _launches(program)
    pieces = batch.shared["pieces"] = batch.shared.get("pieces") or Pieces(batch)
    plane_size, table = pieces.plane_size(program.padding), on_device(_table, program, like.device)
    work = like.new_empty(max(planned.pixel_bytes * plane_size, 1), dtype=torch.uint8)
    for planes, (first, count) in zip(batch.planes, planned.gathers, strict=False):
        strides = planes.stride() if batch.sizes is None else (0, planes.stride(1), -1, planes.stride(3))
        sizes = count, plane_size, program.padding, *strides
        launch(gather, len(pieces.table) * count, planes, work, pieces.table, table[first:], *sizes, BLOCK=_BLOCK)

    out, means = _new_result(program, batch), table[None] if batch.means is None else batch.means
    for one in planned.sweeps:
        pooled = None if one.result == "stages" else batch.pooled
        cells = batch.cell_count if pooled else one.cells
        spread = -(-cells // pieces.fewest_parts)
        block = _SMALL_BLOCK if cells > 1 and pieces.pixels < pieces.images * cells * _BLOCK // 2 else _BLOCK
        warps = 1 if block == _SMALL_BLOCK else 4
        launch(
            sweep, len(pieces.table) * spread * one.steps, work, pieces.table, table[one.first :],
            tables_of(program, like.device), means, out, one.steps, one.step_size, spread, plane_size, program.padding,
            means.shape[1] * (batch.means is not None), program.rows, program.bins,
            *[number for axis in pooled or [(0,) * 5] * 2 for number in (axis[0], *axis[2:])],
            LOOPS=one.loops, RESULT=one.result, BLOCK=32 * warps if one.is_long else block, num_warps=warps,
            enable_fp_fusion=False,  # a fused multiply-add would round differently from the other back ends
        )  # fmt: skip
    return finished(out, program.normalized) if program.result == "counts" else out


def _new_result(program: Program, batch: Batch) -> Tensor:
    like, task = batch.planes[0], program.tasks[0]
    if program.result == "maps":
        top, left, bottom, right = task.margins
        size = like.shape[2] - top - bottom, like.shape[3] - left - right
        return like.new_empty((len(like), program.rows, *size), dtype=DTYPES[task.step.loop[-1].dtype])
    dtype = torch.int32 if program.result == "counts" else torch.int64
    return like.new_zeros((batch.images, program.rows * batch.cell_count, program.bins), dtype=dtype)


def _table(program: Program) -> NDArray[np.int64]:
    return _launches(program).table


@lru_cache(maxsize=256)
def _launches(program: Program) -> _Launches:
    offsets = list(accumulate((np.dtype(dtype).itemsize for dtype in program.dtypes), initial=0))
    table: list[int] = []
    gathers, sweeps = [], []

    def append(rows: list[list[int]]) -> tuple[int, int, int]:
        """At an even place, since Triton compiles again for a pointer that is aligned otherwise."""
        first, size = len(table), max(map(len, rows))
        table.extend(number for row in rows for number in row + [0] * (size - len(row)))
        table.extend([0] * (len(table) % 2))
        return first, len(rows), size

    def row_of(task: Task, loops: list[Named], plane: int) -> list[int]:
        means = {one.constants[0] for one in task.step.loop if one.name == "mean"}
        inputs = [number if at in means else offsets[number] for at, number in enumerate(task.step.inputs)]
        own = loops.index(Named.of(task.step.loop, task.keys)), *task.margins, *task.grid
        fields = [*own, offsets[plane] if plane >= 0 else -1, len(inputs), len(task.outputs)]
        assert len(fields) == len(FIELDS)
        return fields + inputs + [number for output in task.outputs for number in output]

    for space in sorted({source.space for source in program.sources}):
        own = [(plane, one) for plane, one in enumerate(program.sources) if one.space == space]
        gathers.append(append([[one.channel, BORDERS.index(one.border), offsets[plane]] for plane, one in own])[:2])
    for (result, _, cells), members in _together(program).items():
        loops = list(dict.fromkeys(Named.of(task.step.loop, task.keys) for task, _ in members))
        rows = append([row_of(task, loops, plane) for task, plane in members])
        is_long = max(len(one.loop) for one in loops) > _LONG_LOOP
        sweeps.append(_Launch(result, tuple(map(tl.constexpr, loops)), *rows, cells, is_long))
    return _Launches(gathers, sweeps, np.array(table, np.int64), offsets[-1])


def _together(program: Program) -> dict[tuple[str, int, int], list[tuple[Task, int]]]:
    """What shares a launch, by result, turn and cells: each task, with the plane it makes or selects by."""
    together: dict[tuple[str, int, int], list[tuple[Task, int]]] = defaultdict(list)
    for depth, stages in enumerate(program.stages_by_depth()):
        for plane, stage in stages.items():
            top, left, bottom, right = (side - program.padding for side in stage.reach)
            together["stages", depth, 1].append((Task(stage, (top, left, bottom, right), ()), plane))
    loops = list(dict.fromkeys(task.step.loop for task in program.tasks))
    starts = dict(zip(loops, accumulate(map(len, loops), initial=0), strict=False))
    for task in program.tasks:
        kernel = starts[task.step.loop] // _LONG_KERNEL
        together[program.result, kernel, task.grid[0] * task.grid[1]].append((task, task.selected))
    return together
