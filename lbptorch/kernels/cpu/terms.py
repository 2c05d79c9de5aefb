"""The term that each metric sums over bins, on the CPU."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from numba import types
from numba.extending import intrinsic

from lbptorch.kernels.cpu.intrinsics import least_magnitude
from lbptorch.kernels.cpu.runtime import helper

# A function of two bins, and for a fraction its denominator. That also gets an offset for each row, which
# keeps it above zero, and in extended Canberra holds the row's mean.
TERMS: dict[str, tuple[Callable[..., float], Callable[..., float] | None]] = {
    "minimum": (lambda a, b: least_magnitude(a, b), None),
    "excess": (lambda a, b: a - least_magnitude(a, b), None),
    "absolute": (lambda a, b: abs(a - b), None),
    "squared": (lambda a, b: (a - b) * (a - b), None),
    "chi2": (lambda a, b: (a - b) * (a - b), lambda a, b, m, n: a + m + b),
    "canberra": (lambda a, b: abs(a - b), lambda a, b, m, n: abs(a) + m + abs(b)),
    "extended_canberra": (lambda a, b: abs(a - b), lambda a, b, m, n: a + m + (b + n)),
}
NUDGE = {torch.float32: 2e-19, torch.float64: 2e-154}  # the least offset; its square is still above zero


@intrinsic(prefer_literal=True)
def term_part(typer: Any, name: Any, part: Any) -> Any:
    """``TERMS[name][part]``, compiled. Numba can cache a kernel that holds a name, but not one that holds functions."""
    function = TERMS[name.literal_value][part.literal_value]
    found = types.none if function is None else types.Dispatcher(_compiled(function))
    return found(name, part), lambda context, builder, signature, arguments: context.get_dummy_value()


_compiled = cache(helper(forceinline=True, fastmath={"contract"}))
