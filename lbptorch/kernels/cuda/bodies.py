"""Joins steps into longer loops, so that a kernel loads and computes only once what they share."""

from collections.abc import Iterable
from typing import NamedTuple

from lbptorch.patterns.program import Instruction, Loop, Step

_MOST_INSTRUCTIONS, _MOST_RESULTS = 400, 12  # beyond these, threads run out of registers


class Input(NamedTuple):
    number: int
    is_mean: bool


class Body(NamedTuple):
    loop: Loop
    results: tuple[int, ...]  # the places of the instructions that give them


class Joined(NamedTuple):
    """Inputs are numbered as they are met, so that the same steps on other planes have the same body."""

    inputs: dict[Input, int]
    places: dict[Instruction, int]
    results: tuple[int, ...]

    @property
    def body(self) -> Body:
        return Body(tuple(self.places), self.results)

    def with_step(self, step: Step) -> "Joined":
        inputs, places, own = dict(self.inputs), dict(self.places), list[int]()
        for one in step.loop:
            if one.name in ("load", "median", "mean"):
                number = inputs.setdefault(Input(step.inputs[one.constants[0]], one.name == "mean"), len(inputs))
                one = one._replace(constants=(number, *one.constants[1:]))
            own.append(places.setdefault(one._replace(operands=tuple(own[n] for n in one.operands)), len(places)))
        return Joined(inputs, places, (*self.results, own[-1]))


def joined(steps: Iterable[Step]) -> list[Joined]:
    """Runs of the steps, whose results are in the steps' order."""
    runs: list[Joined] = []
    for step in steps:
        longer = runs[-1].with_step(step) if runs else None
        if longer and len(longer.places) <= _MOST_INSTRUCTIONS and len(longer.results) <= _MOST_RESULTS:
            runs[-1] = longer
        else:
            runs.append(Joined({}, {}, ()).with_step(step))
    return runs
