"""The soft histogram op and its gradient.

Back ends count keys: all codes of up to 8 points, or the run keys of longer ones. Keys become bins here.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lbptorch._utils.checks import check_finite
from lbptorch.kernels.constants import key_bins
from lbptorch.kernels.dispatch import define_op, is_exporting_to_onnx, kernels
from lbptorch.kernels.fallback import on_any_device
from lbptorch.kernels.reference import soft as reference
from lbptorch.kernels.self_check import check_soft_histograms
from lbptorch.patterns.cells import Axis, Cells
from lbptorch.patterns.pattern import Pattern

MAX_SOFT_POINTS = 32


_SETTINGS = (
    "str backend, SymInt[] cells, int[] centres, int[] neighbours, str shape, int points, float radius, str mapping, "
    "str border, bool skip_zero"
)


def soft_counts(
    planes: Tensor, lean: Tensor, mask: Tensor | None, backend: str, pattern: Pattern, cells: Cells
) -> Tensor:
    """(N, pairs, cells, bins) expected counts, where a bit is ``sigmoid(neighbour - centre + lean)``.

    The ``cells`` lie on the code map.
    """
    check_affordable(pattern)
    fused = backend != "reference" and (backend != "auto" or planes.device.type in ("cpu", "cuda", "meta"))
    if fused and not is_exporting_to_onnx():
        return _forward_op(planes, lean, mask, backend, [*cells[0], *cells[1]], *pattern)
    return reference.to_bins(reference.soft_counts(planes, lean, mask, pattern, cells), pattern)


def check_affordable(pattern: Pattern) -> None:
    most = MAX_SOFT_POINTS if pattern.mapping in ("uniform", "riu2") else 8
    if pattern.points > most:
        raise ValueError(
            f"a soft histogram with mapping={pattern.mapping!r} takes at most {most} points, got "
            f"{pattern.points}; 'uniform' and 'riu2' take {MAX_SOFT_POINTS}"
        )


def _empty_forward(
    planes: Tensor, lean: Tensor, mask: Tensor | None, backend: str, pattern: Pattern, cells: Cells
) -> Tensor:
    return planes.new_empty(planes.shape[0], pattern.pair_count, cells[0].cells * cells[1].cells, pattern.bins)


@on_any_device(check_soft_histograms)
def _forward(planes: Tensor, lean: Tensor, mask: Tensor | None, backend: str, pattern: Pattern, cells: Cells) -> Tensor:
    module = kernels("soft", backend, planes.device)
    check_finite(planes, "the image")
    if not len(planes):
        return _empty_forward(planes, lean, mask, backend, pattern, cells)
    return reference.to_bins(module.soft_counts(planes, lean, mask, pattern, cells), pattern).clamp_(min=0)


def _empty_backward(
    gradient: Tensor, planes: Tensor, lean: Tensor, mask: Tensor | None, backend: str, pattern: Pattern, cells: Cells
) -> tuple[Tensor, Tensor]:
    return planes.new_zeros(planes.shape), lean.new_zeros(())


@on_any_device(check_soft_histograms)
def _backward(
    gradient: Tensor, planes: Tensor, lean: Tensor, mask: Tensor | None, backend: str, pattern: Pattern, cells: Cells
) -> tuple[Tensor, Tensor]:
    if not len(planes):
        return _empty_backward(gradient, planes, lean, mask, backend, pattern, cells)
    by_key = gradient if pattern.mapping == "none" else gradient[..., key_bins(pattern, gradient.device)]
    # Probabilities sum to 1, so a constant can be taken off; the kernels may then leave the last key out.
    by_key = (by_key - by_key[..., -1:]).contiguous()
    return kernels("soft", backend, planes.device).soft_gradients(by_key, planes, lean, mask, pattern, cells)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.settings = inputs[3:]


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    gradients = _backward_op(gradient, *ctx.saved_tensors, *ctx.settings)
    return *gradients, *[None] * (1 + len(ctx.settings))


def _refuse_second_order(ctx: Any, *gradients: Tensor) -> None:
    raise RuntimeError("second derivatives of a soft histogram need backend='reference'")


def _define(signature: str, returns: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Register an op that takes cells and a pattern unpacked, from functions that take them whole."""

    def packed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            *first, cells = arguments[: -len(Pattern._fields)]
            fields = [tuple(one) if isinstance(one, list) else one for one in arguments[-len(Pattern._fields) :]]
            return function(*first, Pattern._make(fields), (Axis(*cells[:5]), Axis(*cells[5:])))

        return call

    return define_op(f"{signature}, {_SETTINGS}) -> {returns}", packed(run), packed(fake))


_TENSORS = "Tensor planes, Tensor lean, Tensor? mask"
_forward_op = _define(f"soft_counts({_TENSORS}", "Tensor", _forward, _empty_forward)
_backward_op = _define(
    f"soft_counts_backward(Tensor gradient, {_TENSORS}", "(Tensor, Tensor)", _backward, _empty_backward
)
torch.library.register_autograd(_forward_op, _differentiate, setup_context=_remember)
torch.library.register_autograd(_backward_op, _refuse_second_order)
