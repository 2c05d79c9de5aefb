"""Turns a torch function of one pixel into instructions, by watching it run once.

Each tensor that depends on the pixel has a shadow: a tensor of the same shape that holds, for each element, the
number of the instruction that computes it. Operations that only move elements about are run on the shadows too.

Besides a program's instructions there are ``channel`` (of the pixel, by its constant), ``reinterpret`` (the same bits
as another dtype), ``above``, ``negate``, ``abs``, ``round`` (halves to even) and ``multiply_add``.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from lbptorch._utils.once import in_new_thread
from lbptorch.kernels.tracing.rewrites import REWRITES
from lbptorch.patterns.program import Instruction, Loop

_MOVES = ("cat", "clone", "copy_", "stack", "_unsafe_view")
_COMPARISONS = {"eq": "equal", "gt": "above", "ge": "at_least", "lt": "above", "le": "at_least"}
_ARITHMETIC = {"sub": "subtract", "mul": "multiply", "div": "ratio", "neg": "negate", "bitwise_and": "and"}
_ARITHMETIC |= {name: name for name in ("add", "abs", "floor", "round")}


class Traced(NamedTuple):
    loop: Loop
    results: tuple[int, ...]  # the places of the instructions that give the components


def traced(function: Callable[[Tensor], Tensor], channels: int, dtype: torch.dtype) -> Traced:
    """Of a function of (N, C, H, W) images. Raises NotImplementedError or TypeError if it cannot be traced."""

    def record() -> Traced:
        recorder, pixel = _Recorder(), torch.zeros(1, channels, 1, 1, dtype=dtype)
        recorder.shade(pixel, [recorder.add("channel", dtype, (), channel) for channel in range(channels)])
        with recorder:
            result = function(pixel)
        results = recorder.places(result, result)
        return Traced(tuple(recorder.instructions), tuple(results))

    return in_new_thread(record)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.instructions: list[Instruction] = []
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
            self.shade(result, self.compute(name, args, options, result))
        return result

    def varies(self, operand: Any) -> bool:
        return isinstance(operand, Tensor) and operand in self.shadows

    def add(self, name: str, dtype: torch.dtype, operands: Iterable[int], *constants: Any) -> int:
        self.instructions.append(Instruction(name, str(dtype).removeprefix("torch."), tuple(operands), constants))
        return len(self.instructions) - 1

    def shade(self, tensor: Tensor, places: list[int]) -> None:
        self.shadows[tensor] = torch.tensor(places).view(tensor.shape)

    def shadow(self, tensor: Tensor) -> Tensor:
        if tensor not in self.shadows:
            self.shade(tensor, [self.add("number", tensor.dtype, (), value) for value in tensor.flatten().tolist()])
        return self.shadows[tensor]

    def places(self, operand: Any, like: Tensor, dtype: torch.dtype | None = None) -> list[int]:
        """Those of a tensor or a number, broadcast to the shape of ``like``, and cast to its dtype."""
        dtype = dtype or like.dtype
        tensor = operand if isinstance(operand, Tensor) else torch.tensor(operand, dtype=dtype)
        places = self.shadow(tensor).expand(like.shape).flatten().tolist()
        if tensor.dtype == dtype:
            return places
        if dtype == torch.bool:
            raise NotImplementedError("a number as a bool")
        return [self.add("cast", dtype, [place]) for place in places]

    def compute(self, name: str, args: Any, options: dict[str, Any], result: Any) -> list[int]:
        def each(instruction: str, *operands: Any, dtypes: Iterable[torch.dtype | None] = (None,) * 3) -> list[int]:
            columns = [self.places(operand, result, dtype) for operand, dtype in zip(operands, dtypes, strict=False)]
            return [self.add(instruction, result.dtype, row) for row in zip(*columns, strict=True)]

        if name == "_to_copy":
            return self.places(args[0], result)
        if name == "view":
            return each("reinterpret", args[0], dtypes=[args[0].dtype])
        if name == "where":
            return each("where", *args, dtypes=[torch.bool, None, None])
        dtype = torch.result_type(*args) if name in _COMPARISONS else result.dtype
        if not dtype.is_floating_point and name != "bitwise_and":
            raise NotImplementedError(f"{name} of integers")
        if name == "sub" and "alpha" in options:
            return each("multiply_add", args[1], -options["alpha"], args[0])
        if options:
            raise NotImplementedError(f"{name} with {options}")
        if name in _COMPARISONS:
            return each(_COMPARISONS[name], *(args[::-1] if name in ("lt", "le") else args), dtypes=[dtype] * 2)
        if name == "addcmul":
            return each("multiply_add", *args[1:], args[0])
        if name == "div" and not self.varies(args[1]):
            return each("multiply", args[0], 1 / args[1])  # as torch does on CUDA
        if name in _ARITHMETIC:
            return each(_ARITHMETIC[name], *args)
        raise NotImplementedError(name)
