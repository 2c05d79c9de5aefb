"""The steps that Numba's compiler does not find by itself."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lbptorch.kernels.cpu.machine import BLOCK, BYTE, INDEX, QUAD


@intrinsic
def copy_memory(typer: Any, source: Any, start: Any, target: Any, target_start: Any, length: Any) -> Any:
    """``memcpy``, which is quicker than a loop on short rows. The arrays must hold values of one kind."""

    def generate(*call: Any) -> None:
        context, builder, _, arguments = call
        itemsize = context.get_abi_sizeof(context.get_data_type(source.dtype))
        cgutils.raw_memcpy(builder, _address(2, *call), _address(0, *call), arguments[4], itemsize)

    return types.void(source, types.int64, target, types.int64, types.int64), generate


@intrinsic
def copy_block(typer: Any, source: Any, start: Any, target: Any, target_start: Any) -> Any:
    """``BLOCK`` bytes, in one instruction."""

    def generate(*call: Any) -> None:
        cgutils.raw_memcpy(call[1], _address(2, *call), _address(0, *call), INDEX(BLOCK), 1)

    return types.void(source, types.int64, target, types.int64), generate


@intrinsic
def multiply_add(typer: Any, x: Any, y: Any, z: Any) -> Any:
    """``x * y + z``, rounded once."""
    return x(x, x, x), lambda context, builder, signature, arguments: builder.fma(*arguments)


@intrinsic
def least_magnitude(typer: Any, x: Any, y: Any) -> Any:
    """The lesser of two floats that are not negative, compared as integers, for which cores have more units."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, second = (builder.bitcast(value, ir.IntType(x.bitwidth)) for value in arguments)
        return builder.bitcast(
            builder.select(builder.icmp_signed("<", first, second), first, second), arguments[0].type
        )

    return x(x, x), generate


@intrinsic
def prefetch(typer: Any, values: Any, index: Any) -> Any:
    """Start bringing ``values[index]`` into the second-level cache, which can await more misses than loads can."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(0, context, builder, signature, arguments)
        kind = ir.FunctionType(ir.VoidType(), [BYTE.as_pointer(), QUAD, QUAD, QUAD])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"),
            [builder.bitcast(address, BYTE.as_pointer()), QUAD(0), QUAD(2), QUAD(1)],
        )

    return types.void(values, types.int64), generate


def _address(array: int, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of the element of the argument at ``array`` that the next argument names."""
    data = context.make_array(signature.args[array])(context, builder, arguments[array]).data
    return builder.gep(data, [arguments[array + 1]])
