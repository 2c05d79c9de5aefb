"""Imported only while ``torch.compile`` traces, since it imports the compiler."""

from collections.abc import Callable
from typing import Any

import torch


@torch.compiler.assume_constant_result
def as_constant(function: Callable[..., Any], *arguments: Any) -> Any:
    """Called while tracing, and not traced."""
    return function(*arguments)
