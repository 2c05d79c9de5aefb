"""Runs a program in plain torch: the definition of each instruction."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch.kernels.constants import tables_of
from lbptorch.patterns.borders import Margins, source_indices
from lbptorch.patterns.cells import cell_map
from lbptorch.patterns.program import DTYPES, Batch, Instruction, Program, Step, Task

_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "ratio": torch.div,
    "minimum": torch.minimum,
    "maximum": torch.maximum,
    "at_least": torch.ge,
    "equal": torch.eq,
    "and": torch.logical_and,
    "or": torch.logical_or,
    "xor": torch.logical_xor,
    "where": torch.where,
    "floor": torch.floor,
    "ones": lambda *bits: reduce(torch.add, [bit.int() for bit in bits]),
    "pack": lambda *bits: reduce(torch.add, [bit.int() * 2**place for place, bit in enumerate(bits)]),
}


def run(program: Program, batch: Batch) -> Tensor:
    """(N, rows × cells, bins) counts or sums, or (N, rows, H', W') maps."""
    if batch.sizes is not None:
        return torch.cat([run(program, _one_image(batch, image)) for image in range(batch.images)])
    planes, rows = _Planes(program, batch), {}
    for task in program.tasks:
        values = planes.computed(task.step, task.margins)
        if program.result != "maps":
            values = _by_cell(values, task, planes, program.result == "sums")
        for output in task.outputs:
            rows[output.row] = values[:, None] if program.result == "maps" else _binned(values, output.table, planes)
    joined = torch.cat([rows[row] for row in sorted(rows)], dim=1)
    if program.result == "maps":
        return joined.to(DTYPES[program.tasks[0].step.loop[-1].dtype])
    return finished(joined, program.normalized) if program.result == "counts" else joined


def finished(counts: Tensor, normalize: tuple[bool, ...]) -> Tensor:
    """Integer counts as int64, or as float32 if any are to be shares. ``normalize`` divides the second axis evenly."""
    if not any(normalize):
        return counts.long()
    if all(normalize):
        return normalized(counts)
    parts = zip(counts.unflatten(1, (len(normalize), -1)).unbind(1), normalize, strict=True)
    return torch.cat([normalized(part) if wanted else part.float() for part, wanted in parts], dim=1)


def normalized(counts: Tensor) -> Tensor:
    """Each histogram scaled to sum 1; an empty one stays zero."""
    # Soft counts also add up to the number of centres, so their total has no gradient.
    totals = counts.detach().sum(-1, keepdim=True, dtype=counts.dtype).clamp(min=1)
    return counts / totals if counts.is_floating_point() else counts.float() / totals.float()


def padded(planes: Tensor, padding: int, border: str) -> Tensor:
    if not padding:
        return planes
    if border in ("zeros", "valid"):
        return F.pad(planes, [padding] * 4)
    for axis in (-2, -1):
        planes = planes.index_select(axis, source_indices(planes.shape[axis], padding, border, planes.device))
    return planes


class _Planes:
    """Each is (N, H, W), less the margins that are kept with it. These are negative where it is padded."""

    def __init__(self, program: Program, batch: Batch) -> None:
        self.program, self.batch, self.like = program, batch, batch.planes[0][:, 0]
        self.tables = tables_of(program, self.like.device)
        self.planes: list[tuple[Tensor, Margins]] = []
        for source in program.sources:
            values = batch.planes[source.space][:, source.channel].to(_working(source.dtype))
            self.planes.append((padded(values, program.padding, source.border), (-program.padding,) * 4))
        for stage in program.stages:
            top, left, bottom, right = (side - program.padding for side in stage.reach)
            self.planes.append((self.computed(stage, (top, left, bottom, right)), (top, left, bottom, right)))

    def computed(self, step: Step, margins: Margins) -> Tensor:
        last_use = {operand: place for place, one in enumerate(step.loop) for operand in one.operands}
        values: dict[int, Tensor] = {}
        for place, one in enumerate(step.loop):
            values[place] = self._result(one, [values[operand] for operand in one.operands], step, margins)
            for operand in {operand for operand in one.operands if last_use[operand] == place}:
                del values[operand]
        count, height, width = self.like.shape
        return values[place].expand(count, height - margins[0] - margins[2], width - margins[1] - margins[3])

    def read(self, plane: int, margins: Margins, rows: int = 0, columns: int = 0) -> Tensor:
        values, own = self.planes[plane]
        steps = rows, columns, -rows, -columns
        top, left, bottom, right = (margins[side] + steps[side] - own[side] for side in range(4))
        return values[:, top : -bottom or None, left : -right or None]

    def _result(self, one: Instruction, operands: list[Tensor], step: Step, margins: Margins) -> Tensor:
        constants: Any = one.constants
        match one.name:
            case "number":
                return self.like.new_full((), constants[0], dtype=_working(one.dtype))
            case "load":
                return self.read(step.inputs[constants[0]], margins, *constants[1:])
            case "median":
                top, left, bottom, right = (side - constants[3] // 2 for side in margins)
                values = self.read(step.inputs[constants[0]], (top, left, bottom, right), *constants[1:3])
                windows = values.unfold(1, constants[3], 1).unfold(2, constants[3], 1).flatten(3)
                return windows.sort(3).values[..., constants[3] ** 2 // 2]
            case "mean":
                assert self.batch.means is not None
                return self.batch.means[:, step.inputs[constants[0]], None, None]
            case "lookup":
                return self.tables[operands[0].long() + constants[0]]
            case "cast":
                return operands[0].to(_working(one.dtype))
            case "shift" | "divide":
                return operands[0] // (2 ** constants[0] if one.name == "shift" else constants[0])
        return _OPERATIONS[one.name](*operands)


def _working(dtype: str) -> torch.dtype:
    """Torch and ONNX lack operations on some of the short integers."""
    return torch.int32 if dtype in ("uint8", "int16", "uint16") else DTYPES[dtype]


def _by_cell(values: Tensor, task: Task, planes: _Planes, sums: bool) -> Tensor:
    """(N, cells, keys) counts, or (N, cells, 1) sums."""
    (top, left, bottom, right), cells = task.margins, task.cells(planes.batch.pooled)
    area = slice(top, -bottom or None), slice(left, -right or None)
    cell, counted = (part[area] for part in cell_map(planes.like.shape[1:], cells, values.device))
    if task.selected >= 0:
        counted = counted & (planes.read(task.selected, task.margins) != 0)
    keys = 1 if sums else task.keys
    slots, votes = (cell, values.long() * counted) if sums else (cell * keys + values, counted.int())
    totals = votes.new_zeros(values.shape[0], cells[0].cells * cells[1].cells * keys)
    return totals.scatter_add(1, *[one.expand_as(values).flatten(1) for one in (slots, votes)]).unflatten(1, (-1, keys))


def _binned(by_key: Tensor, table: int, planes: _Planes) -> Tensor:
    if table < 0:
        return F.pad(by_key, (0, planes.program.bins - by_key.shape[2]))
    bins = planes.tables[table : table + by_key.shape[2]].long().expand_as(by_key)
    return by_key.new_zeros(*by_key.shape[:2], planes.program.bins).scatter_add(2, bins, by_key)


def _one_image(batch: Batch, image: int) -> Batch:
    assert batch.sizes is not None
    first, height, width = batch.sizes[image].tolist()
    planes = [one[:, :, 0, first : first + height * width].unflatten(2, (height, width)) for one in batch.planes]
    return Batch(tuple(planes), None, {}, None if batch.means is None else batch.means[image : image + 1])
