"""Choosing a device, and working around what it lacks."""

import copy
import warnings
from collections.abc import Callable
from itertools import chain
from textwrap import shorten
from typing import TypeVar

import torch
from torch import Tensor, nn

from lbptorch._utils.once import once

Device = torch.device | str | None
Module = TypeVar("Module", bound=nn.Module)

CPU = torch.device("cpu")


class FallbackWarning(UserWarning):
    """Something slower is used, and gives the same results."""


def warn_of_fallback(instead: str, cause: BaseException) -> None:
    warnings.warn(f"{instead}, with the same results. The cause: {_brief(cause)}", FallbackWarning, stacklevel=2)


def without_autocast(like: Tensor) -> torch.autocast:
    return torch.autocast("cpu" if like.is_meta else like.device.type, enabled=False)


def chosen_device(device: Device) -> torch.device:
    """By default, the current CUDA device if torch can use it. The result has its number, which threads need."""
    named = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device is None else device)
    if named.type == "cuda":
        if (named.index or 0) >= torch.cuda.device_count():
            raise ValueError(f"there is no device {named}: torch finds {torch.cuda.device_count()} CUDA devices")
        named = torch.device("cuda", torch.cuda.current_device() if named.index is None else named.index)
    if device is None:
        return _or_cpu(named)
    if (error := _failure_on(named)) is not None:
        raise ValueError(f"torch cannot use the device {named}: {_brief(error)}")
    return named


def with_float64(device: torch.device) -> torch.device:
    """``device``, or the CPU if it has no float64, as Apple's GPUs have not."""
    if device.type == "mps":
        return CPU
    if device.type != "cpu" and not torch.compiler.is_compiling():
        try:
            torch.empty(0, dtype=torch.float64, device=device)
        except TypeError:
            return CPU
    return device


def sparing_float64(convert: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """For ``Module._apply``: float64 state goes to the CPU rather than to a device that cannot hold it."""

    def converted(tensor: Tensor) -> Tensor:
        if tensor.dtype == torch.float64:
            target = convert(tensor.new_empty(0, dtype=torch.float32)).device
            if with_float64(target) != target:
                return tensor.cpu()
        return convert(tensor)

    return converted


def device_of(module: nn.Module) -> torch.device:
    return next((tensor.device for tensor in chain(module.parameters(), module.buffers())), CPU)


def placed(module: Module, device: torch.device) -> Module:
    """The module if it is on ``device``, or else a copy there, so that its owner finds it where it was."""
    if all(tensor.device == device for tensor in chain(module.parameters(), module.buffers())):
        return module
    # deepcopy refuses what a forward pass has left behind, such as a normalised weight.
    kept = (value for part in module.modules() for value in vars(part).values() if isinstance(value, Tensor))
    return copy.deepcopy(module, {id(tensor): tensor.detach() for tensor in kept if not tensor.is_leaf}).to(device)


@once
def _or_cpu(device: torch.device) -> torch.device:
    if (error := _failure_on(device)) is None:
        return device
    warn_of_fallback(f"torch cannot use {device}, so lbptorch runs on the CPU", error)
    return CPU


def _failure_on(device: torch.device) -> Exception | None:
    """torch also lists cards that it has no kernels for."""
    try:
        torch.ones(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:  # it differs with the kind of device
        return error
    return None


def _brief(error: BaseException) -> str:
    return shorten(str(error), 300, placeholder=" ...")
