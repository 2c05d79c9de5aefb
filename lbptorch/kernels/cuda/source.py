"""Writes a loop of instructions as a Triton function, a line for each.

A bool is the sign of an int32. A comparison of short integers is then a subtraction, and packing it one shift.
"""

import hashlib
import linecache
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import Any

import triton
import triton.language as tl

from lbptorch.patterns.program import Instruction, Loop

_SHORT = "uint8", "int16", "uint16"

# {0} and so on are the operands, {c} the first constant.
_EXPRESSIONS = {
    "number": "tl.full([], {c}, {dtype})",
    "cast": "{0}.to({dtype})",
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "ratio": "{0} / {1}",  # which is exact in float64
    "shift": "{0} >> {c}",
    "divide": "{0} // {c}",
    "minimum": "tl.minimum({0}, {1})",
    "maximum": "tl.maximum({0}, {1})",
    "floor": "tl.floor({0})",
    "negate": "-{0}",
    "abs": "tl.abs({0})",
    "round": "{0} + tl.full([], {units}, {dtype}) - tl.full([], {units}, {dtype})",
    "multiply_add": "tl.fma({0}, {1}, {2})",
    "reinterpret": "{0}.to({dtype}, bitcast=True)",
    "above": "tl.where({0} > {1}, -1, 0)",
    "at_least": "tl.where({0} >= {1}, -1, 0)",
    "equal": "tl.where({0} == {1}, -1, 0)",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "where": "tl.where({0} < 0, {1}, {2})",
}


@lru_cache(maxsize=1024)
def triton_function(loop: Loop, results: Sequence[int], read: Callable[[Instruction], str | None]) -> Any:
    """``function(given)`` gives a tuple of the results.

    ``read`` has the expression, in terms of ``given``, for each instruction that reads memory. It may use the
    Triton functions of its own module.
    """
    lines = [f"v{place} = {read(one) or _expression(one, loop)}" for place, one in enumerate(loop)]
    lines.append("return " + "".join(f"v{place}.to(tl.{loop[place].dtype}), " for place in results))
    name = "loop_" + hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]
    source = [f"def {name}(given):\n", *(f"    {line}\n" for line in lines)]
    linecache.cache[f"<{name}>"] = 0, None, source, name  # Triton reads a function's source
    names = dict(read.__globals__, tl=tl)
    exec(compile("".join(source), f"<{name}>", "exec"), names)
    return triton.jit(names[name])


def working_type(one: Instruction) -> str:
    return "tl.int32" if one.dtype in ("bool", *_SHORT) else f"tl.{one.dtype}"


def _expression(one: Instruction, loop: Loop) -> str:
    operands, constant = [f"v{place}" for place in one.operands], next(iter(one.constants), None)
    given, bits = [loop[place].dtype for place in one.operands], [f"({v}.to(tl.uint32) >> 31)" for v in operands]
    match one.name, *given[:1]:
        case "pack", _:
            return reduce("({} << 1 | {})".format, reversed(bits)) + ".to(tl.int32)"
        case "ones", _ if any(loop[one.operands[0]].dtype not in _SHORT for one in loop if one.name == "at_least"):
            # The addends differ, or LLVM would gather the bits in local memory to count them.
            return f"({' + '.join(f'{bit} * {2**16 + n}' for n, bit in enumerate(bits))} >> 16).to(tl.int32)"
        case "ones", _:
            return f"({' + '.join(bits)}).to(tl.int32)"
        case "cast", "bool":
            operands = bits
        case "at_least", dtype if dtype in _SHORT:
            return "{1} + ~{0}".format(*operands)
        case ("number",) if one.dtype == "bool":
            constant = -1 if constant else 0
    units = 1.5 * 2 ** (52 if one.dtype == "float64" else 23)  # adding this leaves no fraction
    return _EXPRESSIONS[one.name].format(*operands, c=constant, dtype=working_type(one), units=units)
