"""Registers ops with ``torch.library`` and picks their back end."""

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from lbptorch.patterns.options import check_choice

BACKENDS = ("auto", "reference", "numba", "triton")

_FOLDERS = {"reference": "reference", "numba": "cpu", "triton": "cuda"}

# torch.library.custom_op would import dynamo, a second's work, on the first call.
_LIBRARY = torch.library.Library("lbptorch", "DEF")


def define_op(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Register ``run`` for all devices, and ``fake`` to describe its output while tracing."""
    name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"lbptorch::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.lbptorch, name).default


def routed(op: Callable[..., Any], run: Callable[..., Any], definition: Callable[..., Any]) -> Callable[..., Any]:
    """Call an op without gradients, or skip the dispatcher and ``run`` it. ONNX export gets the ``definition``."""

    def call(*arguments: Any) -> Any:
        if is_unobserved(arguments[0]):
            return run(*arguments)
        return (definition if torch.onnx.is_in_onnx_export() else op)(*arguments)

    return call


def is_unobserved(tensor: Tensor) -> bool:
    """Whether nothing traces, transforms or profiles calls. The dispatcher takes longer than a small image does."""
    return not (
        torch.compiler.is_compiling()
        or type(tensor) is not Tensor
        or tensor.is_meta
        or torch.overrides.has_torch_function_unary(tensor)
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd._profiler_enabled()
    )


@cache
def kernels(family: str, backend: str, device: torch.device) -> ModuleType:
    """The module ``family`` of the back end that serves ``device``. Numba and Triton load on first use."""
    return import_module(f"lbptorch.kernels.{_FOLDERS[choose_backend(backend, device)]}.{family}")


@cache
def choose_backend(backend: str, device: torch.device) -> str:
    """Resolve ``"auto"``. A back end that is named and cannot run raises."""
    check_choice("backend", backend, BACKENDS)
    has_triton = find_spec("triton") is not None
    if backend == "auto":
        backend = {"cpu": "numba", "cuda": "triton" if has_triton else "reference"}.get(device.type, "reference")
    if backend == "numba" and device.type != "cpu":
        raise RuntimeError(f"backend='numba' needs CPU tensors, got {device}")
    if backend == "triton" and not has_triton:
        raise RuntimeError("backend='triton' needs the triton package, which is not installed")
    if backend == "triton" and device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        raise RuntimeError(f"backend='triton' needs CUDA tensors (or TRITON_INTERPRET=1), got {device}")
    return backend
