"""Runs a program in plain torch: the definition of each instruction.

Steps that differ only in their planes run together, along an axis of their own. That keeps an exported graph small.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch.kernels.constants import tables_of
from lbptorch.patterns.borders import Margins, source_indices
from lbptorch.patterns.cells import cell_map
from lbptorch.patterns.program import DTYPES, Batch, Instruction, Program, Step, Task

T = TypeVar("T")

_WHOLE = 0, 0, 0, 0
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
    planes, parts, places = _Planes(program, batch), [], []
    for tasks in _grouped(program.tasks, planes.task_kind):
        values = planes.computed([task.step for task in tasks], tasks[0].margins)
        if program.result != "maps":
            values = _by_cell(values, tasks, planes)
        outputs = [(number, output) for number, task in enumerate(tasks) for output in task.outputs]
        for alike in _grouped(outputs, lambda pair: pair[1].table):
            own = _chosen(values, [number for number, _ in alike])
            parts.append(own if program.result == "maps" else _binned(own, alike[0][1].table, planes).flatten(1, 2))
            cells = tasks[0].grid[0] * tasks[0].grid[1]
            places += [output.row + cell for _, output in alike for cell in range(cells)]
    joined = torch.cat(parts, dim=1)
    if places != sorted(places):
        joined = _chosen(joined.unflatten(1, (len(places), -1)), sorted(range(len(places)), key=places.__getitem__))
        joined = joined.flatten(1, 2)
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
    totals = counts.sum(-1, keepdim=True, dtype=counts.dtype).clamp(min=1)
    return counts / (totals if counts.is_floating_point() else totals.float())


def padded(planes: Tensor, padding: int, border: str) -> Tensor:
    if not padding:
        return planes
    if border in ("zeros", "valid"):
        return F.pad(planes, [padding] * 4)
    for axis in (-2, -1):
        planes = planes.index_select(axis, source_indices(planes.shape[axis], padding, border, planes.device))
    return planes


class _Plane(NamedTuple):
    among: Tensor  # (N, planes, H, W), less the margins, which are negative where it is padded
    number: int
    margins: Margins


class _Planes:
    def __init__(self, program: Program, batch: Batch) -> None:
        self.program, self.batch, self.like = program, batch, batch.planes[0]
        self.tables, padding = tables_of(program, self.like.device), program.padding
        self.planes: dict[int, _Plane] = {}
        for alike in _grouped(enumerate(program.sources), lambda pair: (pair[1].space, pair[1].border)):
            space, _, border, dtype = alike[0][1]
            among = padded(batch.planes[space].to(_working(dtype)), padding, border)
            self.planes |= {plane: _Plane(among, source.channel, (-padding,) * 4) for plane, source in alike}
        for stages in program.stages_by_depth():
            for together in _grouped(stages.items(), lambda pair: (*self.kind(pair[1]), pair[1].reach)):
                top, left, bottom, right = (side - padding for side in together[0][1].reach)
                among = self.computed([stage for _, stage in together], margins := (top, left, bottom, right))
                self.planes |= {plane: _Plane(among, number, margins) for number, (plane, _) in enumerate(together)}

    def kind(self, step: Step) -> tuple[Any, ...]:
        return step.loop, *[self.planes[plane].margins for plane in self.program.planes_of(step)]

    def task_kind(self, task: Task) -> tuple[Any, ...]:
        selected = self.planes[task.selected].margins if task.selected >= 0 else None
        return *self.kind(task.step), task.margins, task.keys, task.grid, selected

    def computed(self, steps: list[Step], margins: Margins) -> Tensor:
        """(N, steps, H, W), less the margins."""
        loop, inputs = steps[0].loop, list(zip(*[step.inputs for step in steps], strict=True))
        read = {one.constants[0] for one in loop if one.name in ("load", "median")}
        given = [self.stacked(numbers) if place in read else numbers for place, numbers in enumerate(inputs)]
        last_use = {operand: place for place, one in enumerate(loop) for operand in one.operands}
        values: dict[int, Tensor] = {}
        for place, one in enumerate(loop):
            values[place] = self._result(one, [values[operand] for operand in one.operands], given, margins)
            for operand in {operand for operand in one.operands if last_use[operand] == place}:
                del values[operand]
        count, _, height, width = self.like.shape
        return (
            values[place] if read else within(values[place].expand(count, len(steps), height, width), _WHOLE, margins)
        )

    def stacked(self, numbers: Sequence[int]) -> tuple[Tensor, Margins]:
        runs = [list(run) for _, run in groupby((self.planes[number] for number in numbers), lambda one: id(one.among))]
        parts = [_chosen(run[0].among, [one.number for one in run]) for run in runs]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1), runs[0][0].margins

    def _result(self, one: Instruction, operands: list[Tensor], given: list[Any], margins: Margins) -> Tensor:
        constants: Any = one.constants
        match one.name:
            case "number":
                return self.like.new_full((), constants[0], dtype=_working(one.dtype))
            case "load":
                values, own = given[constants[0]]
                return within(values, own, margins, *constants[1:])
            case "median":
                (top, left, bottom, right), side = (width - constants[3] // 2 for width in margins), constants[3]
                values, own = given[constants[0]]
                values = within(values, own, (top, left, bottom, right), *constants[1:3])
                return values.unfold(2, side, 1).unfold(3, side, 1).flatten(4).sort(4).values[..., side**2 // 2]
            case "mean":
                assert self.batch.means is not None
                return _chosen(self.batch.means, list(given[constants[0]]))[..., None, None]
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


def _grouped(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    groups: dict[Any, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _chosen(values: Tensor, numbers: list[int]) -> Tensor:
    return values if numbers == list(range(values.shape[1])) else values[:, numbers]


def within(values: Tensor, own: Margins, margins: Margins, rows: int = 0, columns: int = 0) -> Tensor:
    """The part that is so many rows and columns from the image less the ``margins``."""
    steps = rows, columns, -rows, -columns
    top, left, bottom, right = (margins[side] + steps[side] - own[side] for side in range(4))
    return values[..., top : -bottom or None, left : -right or None]


def _by_cell(values: Tensor, tasks: list[Task], planes: _Planes) -> Tensor:
    """(N, tasks, cells, keys) counts, or (N, tasks, cells, 1) sums."""
    margins, cells, keys = tasks[0].margins, tasks[0].cells(planes.batch.pooled), tasks[0].keys or 1
    cell, counted = (within(one, _WHOLE, margins) for one in cell_map(planes.like.shape[2:], cells, values.device))
    if tasks[0].selected >= 0:
        counted = counted & (within(*planes.stacked([task.selected for task in tasks]), margins) != 0)
    slots, votes = (cell * keys + values, counted.int()) if tasks[0].keys else (cell, values.long() * counted)
    totals = votes.new_zeros(values.shape[0], len(tasks), cells[0].cells * cells[1].cells * keys)
    return totals.scatter_add(2, *[one.expand_as(values).flatten(2) for one in (slots, votes)]).unflatten(2, (-1, keys))


def _binned(by_key: Tensor, table: int, planes: _Planes) -> Tensor:
    if table < 0:
        return F.pad(by_key, (0, planes.program.bins - by_key.shape[3]))
    bins = planes.tables[table : table + by_key.shape[3]].long().expand_as(by_key)
    return by_key.new_zeros(*by_key.shape[:3], planes.program.bins).scatter_add(3, bins, by_key)


def _one_image(batch: Batch, image: int) -> Batch:
    assert batch.sizes is not None
    first, height, width = batch.sizes[image].tolist()
    planes = [one[:, :, 0, first : first + height * width].unflatten(2, (height, width)) for one in batch.planes]
    return Batch(tuple(planes), None, {}, None if batch.means is None else batch.means[image : image + 1])
