"""Turns a torch function of one pixel into vector instructions for many, by watching it run once.

Each tensor that depends on the pixel has a shadow: a tensor of the same shape that holds, for each element, the
number of the instruction that computes it. Operations that only move elements about are run on the shadows too.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from llvmlite import ir
from numba.core.cgutils import get_or_insert_function
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from lbptorch.kernels.cpu.fusion.rewrites import REWRITES

LANES = 16

_MOVES = ("cat", "clone", "copy_", "stack", "_unsafe_view")
_COMPARISONS = {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg", "bitwise_and": "and_"}
_INTRINSICS = {"abs": "fabs", "floor": "floor", "round": "rint"}


def vector_type(dtype: torch.dtype) -> ir.VectorType:
    known = {torch.float64: ir.DoubleType(), torch.float32: ir.FloatType(), torch.bool: ir.IntType(1)}
    return ir.VectorType(known.get(dtype, ir.IntType(8 * dtype.itemsize)), LANES)


def trace(function: Callable[[Tensor], Tensor], dtype: torch.dtype, builder: Any, channels: list[Any]) -> list[Any]:
    """The vectors of ``function``'s components, given those of a (1, C, 1, 1) pixel's channels."""
    recorder, pixel = _Recorder(builder), torch.zeros(1, len(channels), 1, 1, dtype=dtype)
    recorder.record(pixel, channels)
    with recorder:
        result = function(pixel)
    return recorder.vectors(result, result)


class _Recorder(TorchDispatchMode):
    def __init__(self, builder: Any) -> None:
        super().__init__()
        self.builder = builder
        self.instructions: list[Any] = []
        self.shadows: dict[Tensor, Tensor] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:  # or torch imports it, which takes a second
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, options = op.overloadpacket.__name__, kwargs or {}
        if not any(map(self.varies, tree_leaves(args))) or name.endswith("_like") or name.startswith("new_"):
            return op(*args, **options)
        with self:
            if name in REWRITES:
                return REWRITES[name](*args, **options)
            if name.endswith("_") and name not in _MOVES:  # in place
                return args[0].copy_(getattr(torch.ops.aten, name[:-1])(*args, **options).to(args[0].dtype))
            if op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
                return op.decompose(*args, **options)

        result = op(*args, **options)
        if (op.is_view and op is not torch.ops.aten.view.dtype) or name in _MOVES:
            moved = op(*tree_map_only(Tensor, self.shadow, args), **options)
            self.shadows.update(zip(tree_leaves(result), tree_leaves(moved), strict=True))
        else:
            self.record(result, self.compute(name, args, options, result))
        return result

    def varies(self, operand: Any) -> bool:
        return isinstance(operand, Tensor) and operand in self.shadows

    def record(self, tensor: Tensor, vectors: list[Any]) -> None:
        self.shadows[tensor] = torch.arange(len(vectors)).view(tensor.shape) + len(self.instructions)
        self.instructions += vectors

    def shadow(self, tensor: Tensor) -> Tensor:
        if tensor not in self.shadows:
            self.record(tensor, [vector_type(tensor.dtype)(value) for value in tensor.flatten().tolist()])
        return self.shadows[tensor]

    def vectors(self, operand: Any, like: Tensor, dtype: torch.dtype | None = None) -> list[Any]:
        """Those of a tensor or a number, broadcast to the shape of ``like``, and cast to its dtype."""
        dtype = dtype or like.dtype
        tensor = operand if isinstance(operand, Tensor) else torch.tensor(operand, dtype=dtype)
        numbers = self.shadow(tensor).expand(like.shape).flatten().tolist()
        return [self.cast(self.instructions[number], tensor.dtype, dtype) for number in numbers]

    def compute(self, name: str, args: Any, options: dict[str, Any], result: Any) -> list[Any]:
        def each(instruction: Callable[..., Any], *operands: Any, dtype: torch.dtype | None = None) -> list[Any]:
            return list(map(instruction, *(self.vectors(operand, result, dtype) for operand in operands)))

        if name == "_to_copy":
            return self.vectors(args[0], result)
        if name == "view":
            return each(lambda x: self.builder.bitcast(x, vector_type(result.dtype)), args[0], dtype=args[0].dtype)
        if name == "where":
            choices = (self.vectors(choice, result) for choice in args[1:])
            return list(map(self.builder.select, self.vectors(args[0], result, torch.bool), *choices))
        dtype = torch.result_type(*args) if name in _COMPARISONS else result.dtype
        if not dtype.is_floating_point and name != "bitwise_and":
            raise NotImplementedError(f"{name} of integers")
        if name == "sub" and "alpha" in options:
            return each(self.intrinsic("fmuladd"), args[1], -options["alpha"], args[0])
        if options:
            raise NotImplementedError(f"{name} with {options}")
        if name in _COMPARISONS:
            sign = _COMPARISONS[name]
            return each(lambda x, y: self.builder.fcmp_ordered(sign, x, y), *args, dtype=dtype)
        if name == "addcmul":
            return each(self.intrinsic("fmuladd"), *args[1:], args[0])
        if name == "div" and not self.varies(args[1]):
            name, args = "mul", (args[0], 1 / args[1])  # as torch does on CUDA

        if name in _INTRINSICS:
            return each(self.intrinsic(_INTRINSICS[name]), *args)
        if name in _INSTRUCTIONS:
            # Steps with constants may merge. Others may not, or equal values could cease to cancel.
            may_merge = result.dtype == torch.float64 and not all(map(self.varies, args))
            flags = ("reassoc", "contract", "nsz") if may_merge else ()
            return each(partial(getattr(self.builder, _INSTRUCTIONS[name]), flags=flags), *args)
        raise NotImplementedError(name)

    def intrinsic(self, name: str) -> Callable[..., Any]:
        def call(*operands: Any) -> Any:
            kind = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
            full_name = f"llvm.{name}.v{LANES}{operands[0].type.element.intrinsic_name}"
            return self.builder.call(get_or_insert_function(self.builder.module, kind, full_name), operands)

        return call

    def cast(self, vector: Any, source: torch.dtype, target: torch.dtype) -> Any:
        if source == target:
            return vector
        if target == torch.bool:
            raise NotImplementedError("a number as a bool")
        widens = source == torch.bool or source.itemsize < target.itemsize
        if source.is_floating_point:
            name = ("fpext" if widens else "fptrunc") if target.is_floating_point else "fptosi"
        elif target.is_floating_point:
            name = "sitofp" if source.is_signed else "uitofp"
        else:
            name = ("sext" if source.is_signed else "zext") if widens else "trunc"
        return getattr(self.builder, name)(vector, vector_type(target))
