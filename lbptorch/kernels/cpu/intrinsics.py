"""The steps that Numba's compiler does not find by itself, spelled out in portable vector operations."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BLOCK = 32


@intrinsic
def compare_block(typer: Any, values: Any, centre: Any, places: Any, at: Any, keep: Any, out: Any) -> Any:
    """For ``BLOCK`` pixels from ``at``: ``out[i] = keep[i] & code``, where bit b of the code is
    ``values[places[b] + i] >= values[centre + i]``.

    Having no loop, it can sit inside the counting loop, where it runs on otherwise idle vector units.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def block(argument: int, offset: Any) -> tuple[Any, Any]:
            array_type = signature.args[argument]
            vector = ir.VectorType(context.get_data_type(array_type.dtype), BLOCK)
            data = context.make_array(array_type)(context, builder, arguments[argument]).data
            return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer()), vector

        def load(argument: int, offset: Any) -> Any:
            pointer, vector = block(argument, offset)
            return builder.load(pointer, align=1, typ=vector)

        def repeated(byte: int) -> Any:
            return ir.Constant(ir.VectorType(ir.IntType(8), BLOCK), [byte] * BLOCK)

        compare = builder.fcmp_ordered if isinstance(values.dtype, types.Float) else builder.icmp_unsigned
        start, code = arguments[3], repeated(0)
        centres = load(0, builder.add(arguments[1], start))
        for bit in range(8):
            neighbours = load(0, builder.add(builder.extract_value(arguments[2], bit), start))
            is_set = compare(">=", neighbours, centres)
            code = builder.or_(code, builder.select(is_set, repeated(1 << bit), repeated(0)))
        builder.store(builder.and_(code, load(4, start)), block(5, start)[0], align=1)

    return types.void(values, types.int64, places, types.int64, keep, out), generate


@intrinsic
def count_ones(typer: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@intrinsic
def prefetch(typer: Any, values: Any, index: Any) -> Any:
    """Start bringing ``values[index]`` into the second-level cache, which can await more misses than loads can."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(values)(context, builder, arguments[0]).data
        address, word = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer()), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"),
            [address, word(0), word(2), word(1)],
        )

    return types.void(values, types.int64), generate
