"""The steps that Numba's compiler does not find by itself, spelled out in vector operations."""

from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

# With AVX-512 VBMI2 one instruction packs any choice of 64 bytes. Other cores shuffle eight lanes of four.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
PACKS_BYTES = "+avx512vbmi2" in _FEATURES
BLOCK, _LANE = (64, 1) if PACKS_BYTES else (32, 4)  # pixels
_LANES = BLOCK // _LANE

_BYTE, _QUAD, _INDEX = ir.IntType(8), ir.IntType(32), ir.IntType(64)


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
    """As :func:`write_block`, but appends the codes at ``out[tail]``, leaving out lanes that are all 0 or all 255.
    Returns the new tail, and ``full`` plus the number of 255s left out.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = _Block(context, builder, signature, arguments)
        lanes = builder.bitcast(block.codes(), ir.VectorType(ir.IntType(8 * _LANE), _LANES))
        varied = builder.icmp_unsigned(">", builder.add(lanes, lanes.type(1)), lanes.type(1))
        block.store(block.packed(lanes, varied), 5, arguments[6])
        chosen = varied, builder.icmp_signed("==", lanes, lanes.type(-1))
        added = (builder.mul(builder.ctpop(_as_bits(builder, flags)), _INDEX(_LANE)) for flags in chosen)
        return context.make_tuple(builder, signature.return_type, list(map(builder.add, arguments[6:], added)))

    index = types.int64
    return types.UniTuple(index, 2)(values, index, places, index, keep, out, index, index), generate


@intrinsic
def load_quad(typer: Any, codes: Any, at: Any) -> Any:
    """Four bytes in one load."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load(builder, _Block(context, builder, signature, arguments).address(0, arguments[1]), _QUAD)

    return types.uint32(codes, types.int64), generate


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
        are_floats = isinstance(self.types[0].dtype, types.Float)
        compare = builder.fcmp_ordered if are_floats else builder.icmp_unsigned
        bits, code = [compare(">=", values, centres) for values in neighbours], octets(0)
        if PACKS_BYTES:  # a masked addition for each bit
            for place, bit in enumerate(bits):
                code = builder.select(bit, builder.add(code, octets(2**place)), code)
        elif are_floats:  # summed as floats, or LLVM would narrow each bit by itself
            weights = [builder.select(bit, centres.type(2.0**n), centres.type(0.0)) for n, bit in enumerate(bits)]
            code = builder.fptoui(reduce(builder.fadd, weights), octets)
        else:  # the mean with 255 or 0 shifts a bit in from the top, in one instruction
            code = reduce(partial(_rounded_mean, builder), [builder.sext(bit, octets) for bit in bits], code)
        return builder.and_(code, self.load(4, at))

    def packed(self, lanes: Any, chosen: Any) -> Any:
        """The chosen lanes first."""
        builder, packed = self.builder, lanes.type(ir.Undefined)
        if PACKS_BYTES:
            kind = ir.FunctionType(lanes.type, [lanes.type, lanes.type, chosen.type])
            compress = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512.mask.compress.v64i8")
            return builder.call(compress, [lanes, lanes, chosen])
        orders = np.argsort(~np.arange(2**_LANES)[:, None] >> np.arange(_LANES) & 1, kind="stable").astype(np.uint8)
        table = self.context.insert_unique_const(builder.module, "orders", cgutils.make_bytearray(orders.tobytes()))
        row = builder.gep(table, [_INDEX(0), builder.mul(_as_bits(builder, chosen), _INDEX(_LANES))])
        order = builder.zext(_load(builder, row, ir.VectorType(_BYTE, _LANES)), lanes.type)
        for place in map(_INDEX, range(_LANES)):  # LLVM makes one shuffle of this
            lane = builder.extract_element(lanes, builder.extract_element(order, place))
            packed = builder.insert_element(packed, lane, place)
        return packed


def _as_bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(_LANES)), _INDEX)


def _load(builder: Any, address: Any, vector: Any) -> Any:
    return builder.load(builder.bitcast(address, vector.as_pointer()), align=1, typ=vector)


def _rounded_mean(builder: Any, first: Any, second: Any) -> Any:
    wide = ir.VectorType(ir.IntType(16), BLOCK)
    total = builder.add(builder.add(builder.zext(first, wide), builder.zext(second, wide)), wide(1))
    return builder.trunc(builder.lshr(total, wide(1)), first.type)
