"""Imported only while ``torch.compile`` traces, since it imports the compiler."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from lbptorch.engine.soft import plain

# Dynamo cannot follow the making of values. The later stages see only what these do to tensors.
torch.compiler.allow_in_graph([plain.histograms, plain.maps])


def as_constant(function: Callable[..., Any], *arguments: Any) -> Any:
    """Older compilers take no module as a constant, but do take its ``id``, and compile again for another."""
    by_id = tuple([isinstance(argument, torch.nn.Module) for argument in arguments])
    fixed = [id(one) if isinstance(one, torch.nn.Module) else _fixed(one) for one in arguments]
    return _called_now(function, by_id, *fixed)


@torch.compiler.disable
def leave_the_graph() -> None:
    """Ends the graph, so that what the caller is making exists from here on."""


def _fixed(argument: Any) -> Any:
    """Under ``dynamic=True``, numbers are traced as symbols."""
    if isinstance(argument, tuple):
        return tuple([_fixed(item) for item in argument])
    return guard_scalar(argument) if isinstance(argument, (int, float, torch.SymInt)) else argument


@torch.compiler.assume_constant_result
def _called_now(function: Callable[..., Any], by_id: tuple[bool, ...], *arguments: Any) -> Any:
    pairs = zip(arguments, by_id, strict=True)
    return function(*[ctypes.cast(one, ctypes.py_object).value if is_id else one for one, is_id in pairs])
