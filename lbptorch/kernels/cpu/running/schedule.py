"""Puts a program in the order in which the CPU runs it on each tile, as tables that a kernel can read."""

from collections import defaultdict
from functools import lru_cache
from typing import Any

import numpy as np

from lbptorch.kernels.cpu.codegen import cells, loops, shares
from lbptorch.kernels.cpu.running import actions
from lbptorch.kernels.cpu.running.cells import count_in_cells
from lbptorch.kernels.cpu.running.records import ACTION, INPUT, OUTPUT
from lbptorch.kernels.cpu.runtime import callable_at
from lbptorch.patterns.borders import BORDERS
from lbptorch.patterns.program import BYTE_KEYS, Instruction, Output, Program, Step, Task

_SCRATCH_BYTES = 384 * 1024  # for the second-level cache
_TILE_PIXELS = 4096, 32768
_SMALL_CELL, _SMALL_CELL_OF_FEW_KEYS = 200, 4096
_STORED_KEYS = (Instruction("load", "uint8", (), (0, 0, 0)),)


@lru_cache(maxsize=256)
def schedule(program: Program, in_cells: bool) -> dict[str, Any]:
    """The fields of a job that depend on the program alone, with arrays where it has their addresses."""
    return _Scheduler(program, in_cells).schedule()


class _Scheduler:
    def __init__(self, program: Program, in_cells: bool) -> None:
        self.program, self.in_cells = program, in_cells
        self.sizes = [np.dtype(dtype).itemsize for dtype in program.dtypes]
        self.actions: list[dict[str, int]] = []
        self.inputs: list[tuple[int, int]] = []
        self.outputs: list[tuple[int, ...]] = []
        self.listed: list[tuple[int, int]] = []
        self.last_use: dict[int, int] = {}

    def schedule(self) -> dict[str, Any]:
        program = self.program
        for task in sorted(program.tasks, key=lambda task: (task.margins, task.selected)):  # which share their flags
            self._add_task(task)
        scratch, names = self._share_memory(), ACTION.names or ()
        return {
            "actions": np.array([tuple(action.get(name, 0) for name in names) for action in self.actions], ACTION),
            "action_count": len(self.actions),
            "inputs": np.array(self.inputs, INPUT),
            "outputs": np.array(self.outputs, OUTPUT),
            "listed": np.array(self.listed, np.uint32),
            "tables": program.tables,
            "normalized": np.array(program.normalized),
            "dividing": shares.dividing(program.bins) if any(program.normalized) else 0,
            "planes": len(self.sizes) + 1,
            "most_inputs": max(action.get("inputs", 0) for action in self.actions) + 1,
            "scratch": scratch,
            "most_pixels": np.clip(_SCRATCH_BYTES // max(scratch, 1), *_TILE_PIXELS),
            "padding": program.padding,
            "reach": max(max(step.reach) for step in (*program.stages, *[task.step for task in program.tasks])),
        }

    def _add_task(self, task: Task) -> None:
        loop, own, in_cells = task.step.loop, {"keys": task.keys, "selected": task.selected}, False
        if self.program.result == "maps":
            function, own["loop"] = actions.store_map, loops.storing(loop)
        elif self.program.result == "sums":
            function, own["loop"] = actions.add_up, loops.summing(loop)
        elif task.keys <= BYTE_KEYS and task.grid == (1, 1) and not self.in_cells:
            function, own["loop"] = actions.add_up, loops.counting(loop, task.keys)
        else:
            function, own["loop"], in_cells = count_in_cells, loops.storing(loop), True
            if task.keys <= BYTE_KEYS:
                own["small_cell"] = _SMALL_CELL_OF_FEW_KEYS if task.keys <= cells.MOST_KEYS_BY_COLUMN else _SMALL_CELL
                own["cell_loop"] = loops.counting(_STORED_KEYS, task.keys)
        own |= {"function": callable_at(function), "rows": task.grid[0], "columns": task.grid[1]}
        own |= {"first_output": len(self.outputs), "outputs": len(task.outputs)}
        for output in task.outputs:
            self._add_output(output, task.keys, _cell_loop(task, output) if in_cells else 0)
        self._add_step(task.step, task.margins, [task.selected] if task.selected >= 0 else [], own)

    def _add_output(self, output: Output, keys: int, loop: int) -> None:
        first, rest = len(self.listed), 0
        if output.table >= 0:
            bins = self.program.tables[output.table : output.table + keys]
            rest = int(np.bincount(bins).argmax())
            self.listed += [(key, place) for key, place in enumerate(bins.tolist()) if place != rest]
        self.outputs.append((output.row, output.table, first, len(self.listed) - first, rest, loop))

    def _add_step(self, step: Step, sides: tuple[int, ...], also: list[int], own: dict[str, int]) -> None:
        """After whatever it needs."""
        planes = self.program.planes_of(step) + also
        for plane in planes:
            if plane not in self.last_use:
                self._add_plane(plane)
        self.last_use |= dict.fromkeys(planes, len(self.actions))
        means = {one.constants[0] for one in step.loop if one.name == "mean"}
        own = own | {"first_input": len(self.inputs), "itemsize": np.dtype(step.loop[-1].dtype).itemsize}
        self.inputs += [(number, 0 if at in means else self.sizes[number]) for at, number in enumerate(step.inputs)]
        named = dict(zip(("top", "left", "bottom", "right"), sides, strict=True))
        self.actions.append(own | named | {"inputs": len(step.inputs)})

    def _add_plane(self, plane: int) -> None:
        if plane >= len(self.program.sources):
            stage = self.program.stages[plane - len(self.program.sources)]
            own = {"function": callable_at(actions.stage), "plane": plane, "loop": loops.storing(stage.loop)}
            self._add_step(stage, stage.reach, [], own)
        else:
            space, channel, border, _ = self.program.sources[plane]
            own = {
                "function": callable_at(actions.source(self.sizes[plane])),
                "plane": plane,
                "itemsize": self.sizes[plane],
            }
            self.actions.append(own | {"space": space, "channel": channel, "border": BORDERS.index(border)})
        self.last_use[plane] = len(self.actions)

    def _share_memory(self) -> int:
        """Give each plane the place of one that is no longer needed; return the bytes a pixel that all take."""
        free: dict[int, list[int]] = defaultdict(list)
        ending, total = defaultdict(list), 0
        for number, action in enumerate(self.actions):
            if "plane" in action:
                if not free[size := action["itemsize"]]:
                    free[size].append(total)
                    total += size
                action["offset"] = free[size].pop()
                ending[self.last_use[action["plane"]]].append(action)
            for ended in ending[number]:
                free[ended["itemsize"]].append(ended["offset"])
        return total


def _cell_loop(task: Task, output: Output) -> int:
    if task.keys <= cells.MOST_KEYS_BY_COLUMN and output.table < 0:
        return cells.by_column(task.keys, task.selected >= 0)
    return cells.by_pixel(task.step.loop[-1].dtype, output.table >= 0, task.selected >= 0)
