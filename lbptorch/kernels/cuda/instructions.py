"""The instructions of a loop, in Triton. The loop is a constant, so reading it costs nothing at run time."""

import hashlib
from typing import Any

import triton
import triton.language as tl

from lbptorch.patterns.program import Loop


class Named(str):
    """Carries a loop into a kernel under a short name, since Triton spells out its constants at every launch."""

    loop: Loop
    keys: int

    @classmethod
    def of(cls, loop: Loop, keys: int) -> "Named":
        named = cls(hashlib.sha256(repr((loop, keys)).encode()).hexdigest()[:32])
        named.loop, named.keys = loop, keys
        return named


@triton.constexpr_function
def keys_of(named: Named) -> int:
    return named.keys


@triton.constexpr_function
def result_dtype(named: Named) -> Any:
    return getattr(tl, named.loop[-1].dtype)


@triton.constexpr_function
def _length(named: Named, place: int | None = None) -> int:
    """Of the loop, or of one instruction's operands."""
    return len(named.loop if place is None else named.loop[place].operands)


@triton.constexpr_function
def _name(named: Named, place: int) -> str:
    return named.loop[place].name


@triton.constexpr_function
def _operand(named: Named, place: int, number: int) -> int:
    return named.loop[place].operands[number]


@triton.constexpr_function
def _constant(named: Named, place: int, number: int) -> Any:
    constants = named.loop[place].constants
    return constants[number] if number < len(constants) else 0


@triton.constexpr_function
def _dtype(named: Named, place: int, in_memory: bool) -> Any:
    """Short integers are computed in 32 bits."""
    name = named.loop[place].dtype
    return tl.int1 if name == "bool" else tl.int32 if name[-2:] in ("t8", "16") and not in_memory else getattr(tl, name)


@triton.jit
def evaluate(given: tl.tuple, at: tl.tensor, pitch: tl.tensor, LOOP: tl.constexpr) -> tl.tensor:
    """For the pixels ``at`` these places in the planes. ``inputs`` holds planes' offsets and means' numbers."""
    work, plane_size, inputs, means, tables = given
    values: tl.tuple = ()
    for place in tl.static_range(_length(LOOP)):
        if _name(LOOP, place) == "load" or _name(LOOP, place) == "median":
            plane = work + tl.load(inputs + _constant(LOOP, place, 0)) * plane_size
            plane = plane.to(tl.pointer_type(_dtype(LOOP, place, True)))
            pixel = plane + at + _constant(LOOP, place, 1) * pitch + _constant(LOOP, place, 2)
            if _name(LOOP, place) == "load":
                values += (tl.load(pixel).to(_dtype(LOOP, place, False)),)
            else:
                median = _median(pixel, pitch, _constant(LOOP, place, 3), _constant(LOOP, place, 4))
                values += (median.to(_dtype(LOOP, place, False)),)
        elif _name(LOOP, place) == "mean":
            values += (tl.load(means + tl.load(inputs + _constant(LOOP, place, 0))) + tl.zeros_like(at),)
        elif _name(LOOP, place) == "number":
            values += (tl.full(at.shape, _constant(LOOP, place, 0), _dtype(LOOP, place, False)),)
        else:
            operands: tl.tuple = ()
            for number in tl.static_range(_length(LOOP, place)):
                operands += (values[_operand(LOOP, place, number)],)
            result = _apply(operands, tables, _name(LOOP, place), _constant(LOOP, place, 0))
            values += (result.to(_dtype(LOOP, place, False)),)
    return values[_length(LOOP) - 1]


@triton.jit
def _apply(operands: tl.tuple, tables: tl.tensor, NAME: tl.constexpr, CONSTANT: tl.constexpr) -> tl.tensor:
    x, y = operands[0], operands[len(operands) - 1]
    if NAME == "add":
        result = x + y
    elif NAME == "subtract":
        result = x - y
    elif NAME == "multiply":
        result = x * y
    elif NAME == "ratio":
        result = x / y  # which is exact in float64
    elif NAME == "minimum":
        result = tl.minimum(x, y)
    elif NAME == "maximum":
        result = tl.maximum(x, y)
    elif NAME == "at_least":
        result = x >= y
    elif NAME == "equal":
        result = x == y
    elif NAME == "and":
        result = x & y
    elif NAME == "or":
        result = x | y
    elif NAME == "xor":
        result = x ^ y
    elif NAME == "where":
        result = tl.where(x, operands[1], y)
    elif NAME == "floor":
        result = tl.floor(x)
    elif NAME == "shift":
        result = x >> CONSTANT
    elif NAME == "divide":
        result = x // CONSTANT
    elif NAME == "lookup":
        result = tl.load(tables + CONSTANT + x)
    elif NAME == "cast":
        result = x
    elif NAME == "ones":
        # The addends differ, or LLVM would gather the bits in local memory to count them.
        result = tl.where(x, 1 << 16, 0)
        for bit in tl.static_range(1, len(operands)):
            result += tl.where(operands[bit], (1 << 16) + bit, 0)
        result >>= 16
    else:
        tl.static_assert(NAME == "pack")
        result = x.to(tl.int32)
        for bit in tl.static_range(1, len(operands)):
            result += operands[bit].to(tl.int32) << bit
    return result


@triton.jit
def _median(centre: tl.tensor, pitch: tl.tensor, SIDE: tl.constexpr, BITS: tl.constexpr) -> tl.tensor:
    """A bit at a time, from the top: it is set if more than half of the window reaches the value with it."""
    WIDE: tl.constexpr = tl.int32 if BITS < 32 else tl.int64
    found = tl.zeros(centre.shape, WIDE)
    for bit in range(BITS):
        tried, reaching = found | tl.full([], 1, WIDE) << BITS - 1 - bit, tl.zeros(centre.shape, tl.int32)
        for row in range(SIDE):
            for column in tl.static_range(SIDE):
                reaching += (tl.load(centre + (row - SIDE // 2) * pitch + (column - SIDE // 2)) >= tried).to(tl.int32)
        found = tl.where(reaching > SIDE * SIDE // 2, tried, found)
    return found
