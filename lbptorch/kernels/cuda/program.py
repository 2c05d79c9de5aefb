"""Runs a program in Triton: gathers its sources, evaluates its stages and tasks as planes, and counts the tasks'."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lbptorch.kernels.constants import on_device, tables_of
from lbptorch.kernels.cuda.bodies import joined
from lbptorch.kernels.cuda.count import count, row_of, slots_for
from lbptorch.kernels.cuda.evaluate import Compiled, evaluate
from lbptorch.kernels.cuda.gather import gather
from lbptorch.kernels.cuda.layout import Call, Layout, Rows
from lbptorch.kernels.reference.program import finished
from lbptorch.patterns.borders import Margins
from lbptorch.patterns.program import DTYPES, Batch, Program, Step, Task

_TASKS_AT_ONCE = 48  # the next ones reuse their planes


def run(program: Program, batch: Batch) -> Tensor:
    """As the reference."""
    like, schedule = batch.planes[0], _schedule(program)
    table, kind = on_device(_table, program, like.device), (program.padding, schedule.reach)
    layout = batch.shared[kind] = batch.shared.get(kind) or Layout(batch, *kind, table)
    work = like.new_empty(schedule.pixel_bytes * layout.plane_size, dtype=torch.uint8)
    call = Call(batch, layout, work, table, tables_of(program, like.device), _new_result(program, batch))
    for launch in schedule.launches:
        launch(call)
    return finished(call.out, program.normalized) if program.result == "counts" else call.out


def _new_result(program: Program, batch: Batch) -> Tensor:
    like, task = batch.planes[0], program.tasks[0]
    if program.result == "maps":
        top, left, bottom, right = task.margins
        size = like.shape[2] - top - bottom, like.shape[3] - left - right
        return like.new_empty((len(like), program.rows, *size), dtype=DTYPES[task.step.loop[-1].dtype])
    dtype = torch.int32 if program.result == "counts" else torch.int64
    return like.new_zeros((batch.images, program.rows * batch.cell_count, program.bins), dtype=dtype)


class _Schedule:
    """The launches of a program, and the table of numbers that they read. A plane's offset is in bytes a pixel."""

    def __init__(self, program: Program) -> None:
        self.launches: list[Callable[[Call], None]] = []
        self.table: list[int] = []
        self.offsets = _offsets(program.dtypes, 0)
        self.pixel_bytes = max(self.offsets[-1], 1)
        self.reach = max(map(_reach, [*program.stages, *(task.step for task in program.tasks)]))
        sources = zip(program.sources, self.offsets, strict=False)
        self._add(gather, [((one.space, one.border), [one.channel, offset]) for one, offset in sources])
        for stages in program.stages_by_depth():
            self._evaluate(stages.values(), [self.offsets[plane] for plane in stages], None)
        if program.result == "maps":
            maps = [(task.step, output.row) for task in program.tasks for output in task.outputs]
            self._evaluate([step for step, _ in maps], [row for _, row in maps], program.tasks[0].margins)
        else:
            for first in range(0, len(program.tasks), _TASKS_AT_ONCE):
                self._count(program.tasks[first : first + _TASKS_AT_ONCE])

    def _count(self, tasks: Sequence[Task]) -> None:
        dtypes = [task.step.loop[-1].dtype for task in tasks]
        *planes, end = _offsets(dtypes, self.offsets[-1])
        self.pixel_bytes = max(self.pixel_bytes, end)
        self._evaluate([task.step for task in tasks], planes, None)
        jobs = []
        for task, dtype, plane in zip(tasks, dtypes, planes, strict=True):
            kind = DTYPES[dtype], slots_for(task.keys), task.grid[0] * task.grid[1]
            jobs.append((kind, row_of(task, plane, self.offsets[task.selected] if task.selected >= 0 else -1)))
        self._add(count, jobs)

    def _evaluate(self, steps: Iterable[Step], targets: list[int], margins: Margins | None) -> None:
        jobs, remaining = [], iter(targets)
        for one in joined(steps):
            inputs = [number if is_mean else self.offsets[number] for number, is_mean in one.inputs]
            jobs.append(((Compiled.of(one.body), margins), inputs + [next(remaining) for _ in one.results][::-1]))
        self._add(evaluate, jobs)

    def _add(self, launcher: Callable[..., None], jobs: Sequence[tuple[tuple[Any, ...], list[int]]]) -> None:
        """A launch for each kind among the jobs, with a row of the table for each job."""
        by_kind = defaultdict(list)
        for kind, row in jobs:
            by_kind[kind].append(row)
        for kind, own in by_kind.items():
            rows = Rows(len(self.table), len(own), max(map(len, own)))
            self.table += [number for row in own for number in row + [0] * (rows.size - len(row))]
            self.launches.append(partial(launcher, rows, *kind))


_schedule = lru_cache(maxsize=256)(_Schedule)


def _table(program: Program) -> NDArray[np.int64]:
    return np.array(_schedule(program).table, np.int64)


def _offsets(dtypes: list[str], first: int) -> list[int]:
    """Of planes that follow each other, and of their end."""
    return list(accumulate((np.dtype(dtype).itemsize for dtype in dtypes), initial=first))


def _reach(step: Step) -> int:
    """How far from a pixel the step's own loop reads."""
    reads = [one.constants for one in step.loop if one.name in ("load", "median")]
    return max((max(abs(rows), abs(columns)) + sum(window[:1]) // 2 for _, rows, columns, *window in reads), default=0)
