"""The steps that Numba's compiler does not find by itself, spelled out in portable vector operations."""

from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BLOCK = 32  # pixels
QUADS = BLOCK // 4

_BYTE, _QUAD, _INDEX = ir.IntType(8), ir.IntType(32), ir.IntType(64)

# For each set of quads to leave out, given as bits, the places of the others.
_REMAINING = np.argsort(np.arange(2**QUADS)[:, None] >> np.arange(QUADS) & 1, kind="stable").astype(np.uint8)


@intrinsic
def write_block(typer: Any, values: Any, centre: Any, places: Any, at: Any, keep: Any, out: Any) -> Any:
    """For ``BLOCK`` pixels from ``at``: ``out[i] = keep[i] & code``, where bit b of the code is
    ``values[places[b] + i] >= values[centre + i]``.
    """

    def generate(*call: Any) -> None:
        block = _Block(*call)
        block.store(block.codes(), 5, block.arguments[3])

    return types.void(values, types.int64, places, types.int64, keep, out), generate


@intrinsic
def queue_block(
    typer: Any, values: Any, centre: Any, places: Any, at: Any, keep: Any, out: Any, tail: Any, full: Any
) -> Any:
    """As :func:`write_block`, but appends quads of codes at ``out[tail]``, leaving out those that are all 0 or all
    255. Returns the new tail, and ``full`` plus the number that were all 255.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = _Block(context, builder, signature, arguments)
        quads = builder.bitcast(block.codes(), ir.VectorType(_QUAD, QUADS))
        plain, ones = (
            builder.zext(builder.bitcast(builder.icmp_signed("==", quads, like), ir.IntType(QUADS)), _INDEX)
            for like in (builder.ashr(quads, quads.type(31)), quads.type(-1))
        )
        orders = cgutils.make_bytearray(_REMAINING.tobytes())
        table = context.insert_unique_const(builder.module, "remaining", orders)
        row = builder.gep(table, [_INDEX(0), builder.mul(plain, _INDEX(QUADS))])
        order = builder.zext(_load(builder, row, ir.VectorType(_BYTE, QUADS)), quads.type)
        packed = quads
        for place in map(_INDEX, range(QUADS)):  # LLVM makes one shuffle of this
            chosen = builder.extract_element(quads, builder.extract_element(order, place))
            packed = builder.insert_element(packed, chosen, place)
        block.store(packed, 5, arguments[6])
        added = builder.sub(_INDEX(QUADS), builder.ctpop(plain)), builder.ctpop(ones)
        return context.make_tuple(builder, signature.return_type, list(map(builder.add, arguments[6:], added)))

    index = types.int64
    return types.UniTuple(index, 2)(values, index, places, index, keep, out, index, index), generate


@intrinsic
def copy_memory(typer: Any, source: Any, start: Any, target: Any, target_start: Any, length: Any) -> Any:
    """``memcpy``, which is quicker than a loop on short rows. The arrays must hold values of one kind."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        block = _Block(context, builder, signature, arguments)
        addresses = block.address(2, arguments[3]), block.address(0, arguments[1])
        cgutils.raw_memcpy(builder, *addresses, arguments[4], context.get_abi_sizeof(block.element(0)))

    return types.void(source, types.int64, target, types.int64, types.int64), generate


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
def count_ones(typer: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@intrinsic
def prefetch(typer: Any, values: Any, index: Any) -> Any:
    """Start bringing ``values[index]`` into the second-level cache, which can await more misses than loads can."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _Block(context, builder, signature, arguments).address(0, arguments[1])
        kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _QUAD, _QUAD, _QUAD])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"),
            [builder.bitcast(address, _BYTE.as_pointer()), _QUAD(0), _QUAD(2), _QUAD(1)],
        )

    return types.void(values, types.int64), generate


class _Block:
    """Vector access to the arrays among an intrinsic's arguments, which are given by their position."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context, self.builder, self.types, self.arguments = context, builder, signature.args, arguments

    def element(self, array: int) -> Any:
        return self.context.get_data_type(self.types[array].dtype)

    def address(self, array: int, index: Any) -> Any:
        data = self.context.make_array(self.types[array])(self.context, self.builder, self.arguments[array]).data
        return self.builder.gep(data, [index])

    def load(self, array: int, index: Any) -> Any:
        return _load(self.builder, self.address(array, index), ir.VectorType(self.element(array), BLOCK))

    def store(self, vector: Any, array: int, index: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(self.address(array, index), vector.type.as_pointer()), align=1)

    def codes(self) -> Any:
        """From the arguments that :func:`write_block` begins with."""
        builder, (_, centre, places, at, *_) = self.builder, self.arguments
        centres, octets = self.load(0, builder.add(centre, at)), ir.VectorType(_BYTE, BLOCK)
        neighbours = [self.load(0, builder.add(builder.extract_value(places, bit), at)) for bit in range(8)]
        if isinstance(self.types[0].dtype, types.Float):  # summed as floats, or LLVM would narrow each bit by itself
            weights = [
                builder.select(builder.fcmp_ordered(">=", values, centres), values.type(2.0**bit), values.type(0.0))
                for bit, values in enumerate(neighbours)
            ]
            code = builder.fptoui(reduce(builder.fadd, weights), octets)
        else:  # the mean with 255 or 0 shifts a bit in from the top, in one instruction
            bits = [builder.sext(builder.icmp_unsigned(">=", values, centres), octets) for values in neighbours]
            code = reduce(partial(_rounded_mean, builder), bits, octets(0))
        return builder.and_(code, self.load(4, at))


def _load(builder: Any, address: Any, vector: Any) -> Any:
    return builder.load(builder.bitcast(address, vector.as_pointer()), align=1, typ=vector)


def _rounded_mean(builder: Any, first: Any, second: Any) -> Any:
    wide = ir.VectorType(ir.IntType(16), BLOCK)
    total = builder.add(builder.add(builder.zext(first, wide), builder.zext(second, wide)), wide(1))
    return builder.trunc(builder.lshr(total, wide(1)), first.type)
