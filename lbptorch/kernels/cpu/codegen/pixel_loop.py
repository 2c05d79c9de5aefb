"""The machine code of a traced function, as a loop that kernels can call."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from lbptorch.kernels.cpu.machine import INDEX, Function
from lbptorch.kernels.tracing.trace import Traced
from lbptorch.patterns.program import Instruction

RUN = 1024  # the most pixels in a call; the loop finds its planes this far apart

_LANES = 16
_COMPARISONS = {"equal": "==", "above": ">", "at_least": ">="}
_ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "ratio": "fdiv", "negate": "fneg", "and": "and_"}
_INTRINSICS = {"abs": "fabs", "floor": "floor", "round": "rint", "multiply_add": "fmuladd"}


class Loop(Function):
    """It takes the address of the planes, that of its result, and the number of pixels."""

    def __init__(self, traced: Traced) -> None:
        super().__init__(3)
        builder, (source, target, pixels) = self.builder, self.arguments
        self.components, self.dtype = len(traced.results), np.dtype(traced.loop[traced.results[0]].dtype)
        with cgutils.for_range_slice(builder, INDEX(0), pixels, INDEX(_LANES)) as (_, block):

            def place(planes: Any, dtype: str, plane: int) -> Any:
                vectors = builder.inttoptr(planes, _vector_type(dtype).as_pointer())
                return builder.gep(vectors, [builder.add(block, INDEX(plane * RUN // _LANES))])

            vectors: list[Any] = []
            varying: list[bool] = []
            for one in traced.loop:
                operands, varies = [vectors[n] for n in one.operands], [varying[n] for n in one.operands]
                varying.append(one.name == "channel" or any(varies))
                if one.name == "channel":
                    vectors.append(builder.load(place(source, one.dtype, one.constants[0]), align=1))
                elif one.name == "cast":
                    vectors.append(_cast(builder, operands[0], traced.loop[one.operands[0]].dtype, one.dtype))
                else:
                    vectors.append(_vector(builder, one, operands, all(varies)))
            for plane, result in enumerate(traced.results):
                builder.store(vectors[result], place(target, self.dtype.name, plane), align=1)
            self.instructions = len(builder.block.instructions)
        self.compile()


def _vector_type(dtype: str) -> ir.VectorType:
    known = {"float64": ir.DoubleType(), "float32": ir.FloatType(), "bool": ir.IntType(1)}
    return ir.VectorType(known.get(dtype, ir.IntType(8 * np.dtype(dtype).itemsize)), _LANES)


def _vector(builder: Any, one: Instruction, operands: list[Any], all_vary: bool) -> Any:
    if one.name == "number":
        return _vector_type(one.dtype)(one.constants[0])
    if one.name == "reinterpret":
        return builder.bitcast(*operands, _vector_type(one.dtype))
    if one.name == "where":
        return builder.select(*operands)
    if one.name in _COMPARISONS:
        return builder.fcmp_ordered(_COMPARISONS[one.name], *operands)
    if one.name in _INTRINSICS:
        kind = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
        name = f"llvm.{_INTRINSICS[one.name]}.v{_LANES}{operands[0].type.element.intrinsic_name}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)
    # Steps with constants may merge. Others may not, or equal values could cease to cancel.
    flags = ("reassoc", "contract", "nsz") if one.dtype == "float64" and not all_vary else ()
    return getattr(builder, _ARITHMETIC[one.name])(*operands, flags=flags)


def _cast(builder: Any, vector: Any, source: str, target: str) -> Any:
    old, new = np.dtype(source), np.dtype(target)
    widens = old.kind == "b" or old.itemsize < new.itemsize
    if old.kind == "f":
        name = ("fpext" if widens else "fptrunc") if new.kind == "f" else "fptosi"
    elif new.kind == "f":
        name = "sitofp" if old.kind == "i" else "uitofp"
    else:
        name = ("sext" if old.kind == "i" else "zext") if widens else "trunc"
    return getattr(builder, name)(vector, _vector_type(target))
