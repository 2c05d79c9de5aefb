"""The instructions of a loop, on ``BLOCK`` pixels at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from lbptorch.kernels.cpu.machine import BLOCK, BYTE, INDEX, PACKS_BYTES, QUAD
from lbptorch.patterns.program import Instruction, Loop

OCTETS = ir.VectorType(BYTE, BLOCK)

_FLOATS = {"float32": ir.FloatType(), "float64": ir.DoubleType()}
_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul", "ratio": "div"}
_LOGIC = {"and": "and_", "or": "or_", "xor": "xor"}
_COMPARISONS = {"at_least": ">=", "equal": "==", "minimum": "<", "maximum": ">"}


def element(dtype: str) -> Any:
    return _FLOATS.get(dtype) or ir.IntType(1 if dtype == "bool" else 8 * np.dtype(dtype).itemsize)


def place(builder: Any, address: Any, kind: Any, index: Any) -> Any:
    """Of element ``index`` of the array of this ``kind`` at an integer ``address``."""
    return builder.gep(builder.inttoptr(address, kind.as_pointer()), [index])


def load(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1, typ=kind)


def store(builder: Any, value: Any, pointer: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def add_at(builder: Any, pointer: Any, amount: Any) -> None:
    store(builder, builder.add(load(builder, pointer, amount.type), amount), pointer)


def call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def lesser(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.icmp_signed("<", x, y), x, y)


def total(builder: Any, vector: Any) -> Any:
    kind = vector.type.element
    return call(builder, f"llvm.vector.reduce.add.v{vector.type.count}{kind.intrinsic_name}", kind, vector)


def splat(builder: Any, value: Any, lanes: int = BLOCK) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, QUAD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(QUAD, lanes)(None))


def multiply_add(builder: Any, x: Any, y: Any, z: Any) -> Any:
    """Rounded once, on the cores that can."""
    return call(builder, f"llvm.fmuladd.v{x.type.count}{x.type.element.intrinsic_name}", x.type, x, y, z)


@contextmanager
def looping(builder: Any, start: Any, stop: Any, step: Any, state: list[Any]) -> Iterator[Any]:
    """At least once, for ``range(start, stop, step)``. What the body puts in ``state`` is there in its next turn."""
    before, body = builder.block, builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    carried = [builder.phi(value.type) for value in (start, *state)]
    for phi, value in zip(carried, (start, *state), strict=True):
        phi.add_incoming(value, before)
    state[:] = carried[1:]
    yield carried[0]
    following = builder.add(carried[0], start.type(step) if isinstance(step, int) else step)
    for phi, value in zip(carried, (following, *state), strict=True):
        phi.add_incoming(value, builder.block)
    after = builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
    builder.position_at_end(after)


class Vectors:
    """Writes what is the same for all pixels when it is made, and the rest wherever :meth:`at` is called.

    ``inputs`` is the address of a list with the address of each plane's first pixel, or the value of a mean.
    """

    def __init__(self, builder: Any, loop: Loop, inputs: Any, pitch: Any, tables: Any) -> None:
        self.builder, self.loop, self.pitch, self.tables = builder, loop, pitch, tables
        self.rows: dict[tuple[int, int], Any] = {}
        self.fixed: dict[int, Any] = {}
        for number, one in enumerate(loop):
            if one.name in ("load", "median", "mean"):
                given = load(builder, place(builder, inputs, INDEX, INDEX(one.constants[0])), INDEX)
                if one.name == "mean":
                    self.fixed[number] = splat(builder, given)
                elif one.constants[:2] not in self.rows:
                    first = builder.mul(pitch, INDEX(one.constants[1]))
                    self.rows[one.constants[:2]] = place(builder, given, element(one.dtype), first)
            elif all(operand in self.fixed for operand in one.operands):
                self.fixed[number] = self._result(one, [self.fixed[operand] for operand in one.operands])

    def at(self, index: Any) -> Any:
        """The result for the pixels from ``index`` on."""
        values = dict(self.fixed)
        for number, one in enumerate(self.loop):
            if one.name in ("load", "median"):
                first = self.builder.gep(
                    self.rows[one.constants[:2]], [self.builder.add(index, INDEX(one.constants[2]))]
                )
                kind = ir.VectorType(element(one.dtype), BLOCK)
                values[number] = (
                    load(self.builder, first, kind) if one.name == "load" else self._median(one, first, kind)
                )
            elif number not in values:
                values[number] = self._result(one, [values[operand] for operand in one.operands])
        return values[len(self.loop) - 1]

    def _result(self, one: Instruction, operands: list[Any]) -> Any:
        builder, kind = self.builder, ir.VectorType(element(one.dtype), BLOCK)
        given = self.loop[one.operands[-1]].dtype if one.operands else one.dtype
        if one.name in _ARITHMETIC:
            return getattr(builder, "f" * (given in _FLOATS) + _ARITHMETIC[one.name])(*operands)
        if one.name in _LOGIC:
            return getattr(builder, _LOGIC[one.name])(*operands)
        if one.name in _COMPARISONS:
            holds = self._comparing(given)(_COMPARISONS[one.name], *operands)
            return holds if one.dtype == "bool" else builder.select(holds, *operands)
        match one.name:
            case "number":
                return kind([kind.element(one.constants[0])] * BLOCK)
            case "cast":
                return self._cast(operands[0], given, kind)
            case "where":
                return builder.select(*operands)
            case "floor":
                return call(builder, f"llvm.floor.v{BLOCK}{kind.element.intrinsic_name}", kind, *operands)
            case "shift":
                return (builder.ashr if given.startswith("int") else builder.lshr)(*operands, kind(one.constants[0]))
            case "divide":
                return builder.udiv(*operands, kind(one.constants[0]))
            case "ones":
                return reduce(builder.sub, [builder.sext(bit, OCTETS) for bit in operands], OCTETS(0))
            case "pack":
                return self._packed(operands)
        return self._looked_up(operands[0], one.constants[0])

    def _comparing(self, dtype: str) -> Callable[..., Any]:
        if dtype in _FLOATS:
            return self.builder.fcmp_ordered
        return self.builder.icmp_signed if dtype.startswith("int") else self.builder.icmp_unsigned

    def _cast(self, value: Any, dtype: str, kind: Any) -> Any:
        builder = self.builder
        if dtype in _FLOATS:
            return (builder.fpext if dtype == "float32" else builder.fptrunc)(value, kind)
        if kind.element.width == value.type.element.width:
            return value
        if kind.element.width < value.type.element.width:
            return builder.trunc(value, kind)
        return (builder.sext if dtype.startswith("int") else builder.zext)(value, kind)

    def _packed(self, bits: list[Any]) -> Any:
        builder, code = self.builder, OCTETS(0)
        if PACKS_BYTES:  # a masked addition for each bit
            for number, bit in enumerate(bits):
                code = builder.select(bit, builder.add(code, OCTETS(2**number)), code)
            return code
        wide = ir.VectorType(ir.IntType(16), BLOCK)
        for bit in bits:  # the mean with 255 or 0 shifts a bit in from the top, in one instruction
            both = [builder.zext(one, wide) for one in (code, builder.sext(bit, OCTETS))]
            code = builder.trunc(builder.lshr(builder.add(builder.add(*both), wide(1)), wide(1)), OCTETS)
        return builder.lshr(code, OCTETS(8 - len(bits)))

    def _looked_up(self, keys: Any, first: int) -> Any:
        builder, found = self.builder, keys.type(ir.Undefined)
        table = place(builder, self.tables, QUAD, INDEX(first))
        for lane in map(QUAD, range(BLOCK)):
            key = builder.zext(builder.extract_element(keys, lane), INDEX)
            found = builder.insert_element(found, load(builder, builder.gep(table, [key]), QUAD), lane)
        return found

    def _median(self, one: Instruction, centre: Any, kind: Any) -> Any:
        """A bit at a time, from the top: it is set if more than half of the window reaches the value with it."""
        builder, (side, bits) = self.builder, one.constants[3:]
        found = [kind(0), kind(2 ** (bits - 1))]
        with looping(builder, INDEX(0), INDEX(bits), 1, found):
            tried, reaching = builder.or_(*found), [OCTETS(0)]
            with looping(builder, INDEX(-(side // 2)), INDEX(side // 2 + 1), 1, reaching) as row:
                for column in range(-(side // 2), side // 2 + 1):
                    step = builder.add(builder.mul(row, self.pitch), INDEX(column))
                    reaches = self._comparing(one.dtype)(">=", load(builder, builder.gep(centre, [step]), kind), tried)
                    reaching[0] = builder.sub(reaching[0], builder.sext(reaches, OCTETS))
            is_set = builder.icmp_unsigned(">", reaching[0], OCTETS(side**2 // 2))
            found[:] = builder.select(is_set, tried, found[0]), builder.lshr(found[1], kind(1))
        return found[0]
