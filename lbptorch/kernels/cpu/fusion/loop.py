"""The machine code of a traced function, as a loop that kernels can call."""

from collections.abc import Callable
from typing import Any

import torch
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from torch import Tensor

from lbptorch._utils.once import in_new_thread
from lbptorch.kernels.cpu.fusion.trace import LANES, trace, vector_type

RUN = 1024  # the most pixels in a call; the loop finds its planes this far apart

_BYTES, _INDEX = ir.IntType(8).as_pointer(), ir.IntType(64)
_LOOP = ir.FunctionType(ir.VoidType(), [_BYTES, _BYTES, _INDEX])


class Loop:
    """``function`` takes (N, C, H, W) images and gives the same pixels in other planes.

    Raises NotImplementedError or TypeError if it cannot be traced.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], channels: int, dtype: torch.dtype) -> None:
        module = in_new_thread(self._write, function, channels, dtype)
        with global_compiler_lock:
            self._engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), _this_machine())
            self.address = self._engine.get_function_address("loop")

    def _write(self, function: Callable[[Tensor], Tensor], channels: int, dtype: torch.dtype) -> ir.Module:
        result, loop = function(torch.zeros(1, channels, 1, 1, dtype=dtype)), ir.Function(ir.Module(), _LOOP, "loop")
        builder, (source, target, pixels) = ir.IRBuilder(loop.append_basic_block()), loop.args
        with cgutils.for_range_slice(builder, _INDEX(0), pixels, _INDEX(LANES)) as (_, block):

            def place(planes: Any, kind: torch.dtype, plane: int) -> Any:
                vectors = builder.bitcast(planes, vector_type(kind).as_pointer())
                return builder.gep(vectors, [builder.add(block, _INDEX(plane * RUN // LANES))])

            given = [builder.load(place(source, dtype, plane), align=1) for plane in range(channels)]
            for plane, vector in enumerate(trace(function, dtype, builder, given)):
                builder.store(vector, place(target, result.dtype, plane), align=1)
            self.instructions = len(builder.block.instructions)
        builder.ret_void()
        self.components, self.dtype = result.shape[1], result.numpy().dtype
        return loop.module


@intrinsic
def call_loop(typer: Any, address: Any, source: Any, target: Any, pixels: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = [context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (1, 2)]
        pointers = [builder.bitcast(array.data, _BYTES) for array in arrays]
        builder.call(builder.inttoptr(arguments[0], _LOOP.as_pointer()), [*pointers, arguments[3]])

    return types.void(types.int64, source, target, types.int64), generate


def _this_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    cpu, features = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    return binding.Target.from_default_triple().create_target_machine(cpu, features, opt=3, jit=True)
