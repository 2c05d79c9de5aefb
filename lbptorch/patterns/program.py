"""What a back end runs: a few loops of plain instructions, and what to do with their results.

A back end knows nothing of LBP. It copies the sources, computes the stages, and then stores, sums or counts the
result of each task's loop.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lbptorch.patterns.borders import Margins
from lbptorch.patterns.cells import Axis, Cells

MASK = "mask"  # stands among the colour spaces
BYTE_KEYS = 256

DTYPES = {
    name: getattr(torch, name) for name in ("bool", "uint8", "int16", "uint16", "int32", "int64", "float32", "float64")
}


class Instruction(NamedTuple):
    """Gives a value for each pixel, from the results of the earlier instructions that ``operands`` lists.

    ========================================== ===============================================================
    ``number``                                 the constant
    ``load``                                   a plane; the constants are the input, and a row and a column step
    ``median``                                 as ``load``, with the side of the window and the bits of a value
    ``mean``                                   one of the image's means; the constant is the input
    ``lookup``                                 ``tables[constant + operand]``
    ``cast``, ``floor``                        of one operand
    ``shift``, ``divide``                      rounded down; only ``shift`` meets negative values
    ``add``, ``subtract``, ``multiply``,       of two operands of one dtype, as are the next two rows
    ``ratio``, ``minimum``, ``maximum``
    ``at_least``, ``equal``                    give bools
    ``and``, ``or``, ``xor``                   of bools
    ``where``                                  of a bool and two values
    ``pack``, ``ones``                         up to 8 bools as a byte, lowest first; how many bools are true
    ========================================== ===============================================================

    No result overflows its dtype, so a back end may compute in a wider one.
    """

    name: str
    dtype: str
    operands: tuple[int, ...]
    constants: tuple[Any, ...]


Loop = tuple[Instruction, ...]  # the last gives its result


class Source(NamedTuple):
    """A plane that is given."""

    space: int  # its place in the program's spaces
    channel: int
    border: str
    dtype: str


class Step(NamedTuple):
    loop: Loop
    inputs: tuple[int, ...]  # planes, which are numbered through the sources and then the stages; or means
    reach: Margins  # how far from a pixel it depends on the sources


class Output(NamedTuple):
    row: int  # of the first cell
    table: int  # where the bins of the keys begin in the tables; -1 if each key is its own bin


class Task(NamedTuple):
    step: Step
    margins: Margins  # of the image, whose pixels are left out
    outputs: tuple[Output, ...]
    keys: int = 0  # how many results the loop can have
    grid: tuple[int, int] = (1, 1)
    selected: int = -1  # a plane that is 255 where pixels count and 0 elsewhere

    def cells(self, pooled: Cells | None) -> Cells:
        top, left, bottom, right = self.margins
        return pooled or (Axis(top, bottom, self.grid[0]), Axis(left, right, self.grid[1]))


@dataclass(frozen=True, eq=False)
class Program:
    result: Literal["counts", "sums", "maps"]
    spaces: tuple[str | None, ...]
    sources: tuple[Source, ...]
    stages: tuple[Step, ...]
    tasks: tuple[Task, ...]
    tables: NDArray[np.int32]
    padding: int  # how far the sources are extended, each by its own border
    normalized: tuple[bool, ...]  # for each row of the result
    bins: int

    @property
    def rows(self) -> int:
        return len(self.normalized)

    @property
    def dtypes(self) -> list[str]:
        """Of each plane."""
        return [source.dtype for source in self.sources] + [stage.loop[-1].dtype for stage in self.stages]

    def stages_by_depth(self) -> list[dict[int, Step]]:
        """By the number of their plane. Those of one depth need only earlier ones."""
        depths = [0] * len(self.sources)
        for stage in self.stages:
            depths.append(1 + max((depths[plane] for plane in self.planes_of(stage)), default=0))
        numbered = list(enumerate(self.stages, len(self.sources)))
        return [
            {n: stage for n, stage in numbered if depths[n] == depth + 1} for depth in range(max(depths, default=0))
        ]

    def planes_of(self, step: Step) -> list[int]:
        """The planes among its inputs."""
        return list(dict.fromkeys(step.inputs[one.constants[0]] for one in step.loop if one.name in ("load", "median")))


class Batch(NamedTuple):
    """Images in each of a program's spaces.

    Each tensor is (N, C, H, W). In a ragged batch it is (1, C, 1, pixels) instead: the images are flattened and laid
    end to end, and ``sizes`` has a row (first pixel, height, width) for each.
    """

    planes: tuple[Tensor, ...]
    sizes: NDArray[np.int64] | None
    shared: dict[Any, Any]  # what has been made of these images, for the next program that runs on them
    means: Tensor | None = None  # (N, means) int64
    pooled: Cells | None = None  # in place of the tasks' grids

    @property
    def images(self) -> int:
        return self.planes[0].shape[0] if self.sizes is None else len(self.sizes)

    @property
    def cell_count(self) -> int:
        return 1 if self.pooled is None else self.pooled[0].cells * self.pooled[1].cells
