"""Gathers terms into a :class:`Program`. Whatever several of them share is computed once."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from lbptorch.engine import terms
from lbptorch.engine.nodes import in_order
from lbptorch.engine.terms import Given, Table, Term
from lbptorch.patterns.borders import Margins
from lbptorch.patterns.program import Instruction, Output, Program, Source, Step, Task

Mean = tuple[Term, Margins]


class Wanted(NamedTuple):
    """One row of the result, or one for each cell of its grid."""

    term: Term
    margins: Margins
    keys: int = 0
    grid: tuple[int, int] = (1, 1)
    selected: Term | None = None
    table: Table | None = None
    normalize: bool = False


class Assembly:
    """After :meth:`program`, ``means`` lists the means that it reads."""

    def __init__(self, wanted: Sequence[Wanted]) -> None:
        self.wanted = wanted
        self.sources: dict[Given, str] = {}
        self.stages: dict[Term, None] = {}
        self.means: dict[Mean, None] = {}
        self.tables: dict[Table, int] = {}
        for one in wanted:
            self._visit(one.term)
            if one.selected is not None:
                self._visit_stage(one.selected)
        self.planes = {plane: number for number, plane in enumerate([*self.sources, *self.stages])}

    def program(self, result: Literal["counts", "sums", "maps"], bins: int) -> Program:
        outputs: dict[Wanted, list[Output]] = {}
        normalized: list[bool] = []
        for one in self.wanted:
            shared = one._replace(table=None, normalize=False)
            outputs.setdefault(shared, []).append(Output(len(normalized), self._place(one.table)))
            normalized += [one.normalize] * (one.grid[0] * one.grid[1])
        tasks = [
            Task(self._step(one.term), one.margins, tuple(own), one.keys, one.grid, self.planes.get(one.selected, -1))
            for one, own in outputs.items()
        ]
        stages = tuple(map(self._step, self.stages))
        spaces = list(dict.fromkeys(given.space for given in self.sources)) or [None]  # the sizes come from it
        sources = [Source(spaces.index(one.space), *one[1:], dtype) for one, dtype in self.sources.items()]
        tables = np.concatenate([np.zeros(1, np.int32), *[table.entries for table in self.tables]])
        padding = max(reach - lost for one in self.wanted for reach, lost in zip(_reach(one), one.margins, strict=True))
        return Program(
            result,
            tuple(spaces),
            tuple(sources),
            stages,
            tuple(tasks),
            tables,
            max(padding, 0),
            tuple(normalized),
            bins,
        )

    def _visit(self, root: Term) -> None:
        for term in in_order([root]):
            if term.name == "mean":
                self.means[term.constants[0]] = None
            elif term.name in ("load", "median"):
                if isinstance(read := term.constants[0], Given):
                    self.sources[read] = term.dtype
                else:
                    self._visit_stage(read)

    def _visit_stage(self, stage: Term) -> None:
        if stage not in self.stages:
            self._visit(stage)
            self.stages[stage] = None

    def _place(self, table: Table | None) -> int:
        if table is None:
            return -1
        return self.tables.setdefault(table, 1 + sum(len(earlier.entries) for earlier in self.tables))

    def _step(self, root: Term) -> Step:
        """Inputs are numbered as they are met, so that the same code on other planes is the same loop."""
        numbers = {term: number for number, term in enumerate(in_order([root]))}
        inputs: dict[Any, int] = {}
        loop = []
        for term in numbers:
            constants = term.constants
            if term.name == "lookup":
                constants = (self._place(constants[0]),)
            elif term.name in ("load", "median", "mean"):
                read = constants[0]
                inputs.setdefault(read, list(self.means).index(read) if term.name == "mean" else self.planes[read])
                constants = list(inputs).index(read), *constants[1:]
            loop.append(Instruction(term.name, term.dtype, tuple(numbers[one] for one in term.operands), constants))
        return Step(tuple(loop), tuple(inputs.values()), root.reach)


def _reach(wanted: Wanted) -> Margins:
    return terms.widest([wanted.term.reach, *([] if wanted.selected is None else [wanted.selected.reach])])
