"""Registers ops with ``torch.library`` and picks their back end."""

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch

from lbptorch._utils.checks import check_choice

BACKENDS = ("auto", "reference", "numba", "triton")

_FOLDERS = {"reference": "reference", "numba": "cpu", "triton": "cuda"}

# torch.library.custom_op would import dynamo, a second's work, on the first call.
_LIBRARY = torch.library.Library("lbptorch", "DEF")
# A CUDA graph cannot hold an op that reads values back to check them, keeps a table, or runs on the host.
_TAGS = torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe


class TritonFailure(RuntimeError):
    """Triton cannot serve a device: it is missing, or a kernel did not compile, did not start or was wrong."""


def define_op(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Register ``run`` for all devices, and ``fake`` to describe its output while tracing."""
    name = _LIBRARY.define(schema, tags=_TAGS)
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"lbptorch::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.lbptorch, name).default


def is_exporting_to_onnx() -> bool:
    """Then the definitions in plain torch stand in for the ops."""
    return torch.compiler.is_compiling() and torch.onnx.is_in_onnx_export()


@cache
def kernels(family: str, backend: str, device: torch.device) -> ModuleType:
    """The module ``family`` of the back end that serves ``device``. Numba and Triton load on first use."""
    return import_module(f"lbptorch.kernels.{_FOLDERS[choose_backend(backend, device)]}.{family}")


@cache
def choose_backend(backend: str, device: torch.device) -> str:
    """A back end that is named and cannot run raises. Off the CPU, the ops give ``"auto"`` a meaning of their own."""
    check_choice("backend", backend, BACKENDS)
    if backend == "auto":
        return "numba" if device.type == "cpu" else "reference"
    if backend == "numba" and device.type != "cpu":
        raise RuntimeError(f"backend='numba' needs CPU tensors, got {device}")
    if backend == "triton" and (lack := _what_triton_lacks(device)):
        raise TritonFailure(f"backend='triton' needs {lack}")
    return backend


def _what_triton_lacks(device: torch.device) -> str | None:
    if find_spec("triton") is None:
        return "the triton package, which is not installed"
    if device.type != "cuda":
        return None if os.environ.get("TRITON_INTERPRET") == "1" else f"CUDA tensors, got {device}"
    if torch.version.hip:
        return "an NVIDIA card, since its kernels are laid out for warps of 32 threads, and this torch is for ROCm"
    if (capability := torch.cuda.get_device_capability(device)) < (7, 0):
        return f"a card of compute capability 7.0 or later, and {device} has {capability[0]}.{capability[1]}"
    return None
