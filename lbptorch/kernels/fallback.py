"""What ``backend="auto"`` means off the CPU: Triton while it earns trust, and otherwise the CPU kernels."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any, TypeVar

import torch
from torch import Tensor

from lbptorch._utils.devices import CPU, warn_of_fallback
from lbptorch._utils.once import in_new_thread, once
from lbptorch.kernels.dispatch import TritonFailure
from lbptorch.kernels.self_check import Check

T = TypeVar("T")

_failures: dict[torch.device, Exception] = {}


def on_any_device(*checks: Check) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """For the body of an op, which has an argument ``backend``. Triton must first pass these self-checks."""

    def decorate(run: Callable[..., T]) -> Callable[..., T]:
        place = list(signature(run).parameters).index("backend")

        @wraps(run)
        def call(*arguments: Any) -> T:
            if arguments[0].is_cpu or arguments[place] != "auto":
                return run(*arguments)
            device = arguments[0].device
            if device.type == "cuda" and device not in _failures and all(_passes(check, device) for check in checks):
                try:
                    return run(*arguments[:place], "triton", *arguments[place + 1 :])
                except TritonFailure as error:  # other settings compile to another kernel
                    _distrust(device, error)
            result = run(*_moved(arguments, CPU))
            return _moved(result, device) if isinstance(result, tuple) else _moved((result,), device)[0]

        return call

    return decorate


@once
def _passes(check: Check, device: torch.device) -> bool:
    try:
        in_new_thread(check, device)
    except Exception as error:  # even importing Triton can fail in any way
        _distrust(device, error)
        return False
    return True


def _distrust(device: torch.device, error: Exception) -> None:
    if _failures.setdefault(device, error) is error:
        warn_of_fallback(f"lbptorch uses its CPU kernels (backend='numba') instead of Triton for {device}", error)


def _moved(values: tuple[Any, ...], device: torch.device) -> Any:
    return tuple(value.to(device) if isinstance(value, Tensor) else value for value in values)
