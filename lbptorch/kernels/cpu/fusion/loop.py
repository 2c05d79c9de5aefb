"""The machine code of a traced function, as a loop that kernels can call."""

from collections.abc import Callable
from typing import Any

import torch
from numba.core import cgutils
from torch import Tensor

from lbptorch._utils.once import in_new_thread
from lbptorch.kernels.cpu.fusion.trace import LANES, trace, vector_type
from lbptorch.kernels.cpu.machine import INDEX, Function

RUN = 1024  # the most pixels in a call; the loop finds its planes this far apart


class Loop(Function):
    """``function`` takes (N, C, H, W) images and gives the same pixels in other planes.

    The loop takes the address of the planes, that of its result, and the number of pixels. Making it raises
    NotImplementedError or TypeError if the function cannot be traced.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], channels: int, dtype: torch.dtype) -> None:
        super().__init__(3)
        in_new_thread(self._write, function, channels, dtype)
        self.compile()

    def _write(self, function: Callable[[Tensor], Tensor], channels: int, dtype: torch.dtype) -> None:
        result = function(torch.zeros(1, channels, 1, 1, dtype=dtype))
        builder, (source, target, pixels) = self.builder, self.arguments
        with cgutils.for_range_slice(builder, INDEX(0), pixels, INDEX(LANES)) as (_, block):

            def place(planes: Any, kind: torch.dtype, plane: int) -> Any:
                vectors = builder.inttoptr(planes, vector_type(kind).as_pointer())
                return builder.gep(vectors, [builder.add(block, INDEX(plane * RUN // LANES))])

            given = [builder.load(place(source, dtype, plane), align=1) for plane in range(channels)]
            for plane, vector in enumerate(trace(function, dtype, builder, given)):
                builder.store(vector, place(target, result.dtype, plane), align=1)
            self.instructions = len(builder.block.instructions)
        self.components, self.dtype = result.shape[1], result.numpy().dtype
