"""The op that gives soft histograms of plain LBP in one pass, and its gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lbptorch._utils.autodiff import is_transformed
from lbptorch.engine.checks import check_channels, check_pixels
from lbptorch.engine.soft.plain import finished
from lbptorch.engine.soft.self_check import check_soft_histograms
from lbptorch.engine.windows import Windows
from lbptorch.kernels.dispatch import define_op, is_exporting_to_onnx, kernels
from lbptorch.kernels.fallback import on_any_device
from lbptorch.patterns.cells import Axis, Cells
from lbptorch.patterns.pattern import Pattern

_TENSORS = "Tensor planes, Tensor gain, Tensor lean, Tensor? mask"
_SETTINGS = (
    "str backend, SymInt[] cells, int[] centres, int[] neighbours, str shape, int points, float radius, str mapping, "
    "str border, bool skip_zero"
)


def can_fuse(backend: str, batch: Tensor, gain: Tensor) -> bool:
    has_kernels = backend != "reference" and (backend != "auto" or batch.device.type in ("cpu", "cuda", "meta"))
    return has_kernels and not is_exporting_to_onnx() and not is_transformed(batch, gain)


def histograms(
    planes: Tensor,
    mask: Tensor | None,
    gain: Tensor,
    lean: Tensor,
    pattern: Pattern,
    where: Windows | tuple[int, int],
    normalize: bool,
    backend: str,
) -> Tensor:
    """(N, pairs × cells, bins) in the cells of a grid, or (N, pairs, rows, columns, bins) in windows.

    A bit is ``sigmoid((neighbour - centre) * gain + lean)``.
    """
    _, channels, height, width = planes.shape
    check_channels((channels, height, width), max(*pattern.centres, *pattern.neighbours) + 1)
    check_pixels(height, width)
    if isinstance(where, Windows):
        pattern.check_fits(height, width)
        where.check_fit(height, width)
        lost = pattern.margin - pattern.padding  # the kernels' cells lie on the code map
        down, across = [Axis(axis.before - lost, 0, *axis[2:]) for axis in where.cells(height, width)]
    else:
        pattern.check_fits(height, width, where)
        down, across = Axis(0, 0, where[0]), Axis(0, 0, where[1])
    counts = _forward_op(planes, gain, lean, mask, backend, [*down, *across], *pattern)
    return finished(counts, (down, across), where if isinstance(where, Windows) else None, normalize)


def _empty_forward(planes: Tensor, *others: Any) -> Tensor:
    pattern, cells = others[-2:]
    return planes.new_empty(planes.shape[0], pattern.pair_count, cells[0].cells * cells[1].cells, pattern.bins)


@on_any_device(check_soft_histograms)
def _forward(
    planes: Tensor, gain: Tensor, lean: Tensor, mask: Tensor | None, backend: str, pattern: Pattern, cells: Cells
) -> Tensor:
    module = kernels("soft", backend, planes.device)
    if not len(planes):
        return _empty_forward(planes, pattern, cells)
    return module.soft_counts(planes, gain, lean, mask, pattern, cells).contiguous()


def _empty_backward(gradient: Tensor, planes: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return planes.new_zeros(planes.shape), planes.new_zeros(())


@on_any_device(check_soft_histograms)
def _backward(
    gradient: Tensor,
    planes: Tensor,
    gain: Tensor,
    lean: Tensor,
    mask: Tensor | None,
    backend: str,
    pattern: Pattern,
    cells: Cells,
) -> tuple[Tensor, Tensor]:
    """Of the planes, and of the lean."""
    if not len(planes):
        return _empty_backward(gradient, planes)
    # Chances sum to 1, so a constant can be taken off; the kernels may then leave the last bin out.
    relative = gradient - gradient[..., -1:]
    return kernels("soft", backend, planes.device).soft_gradients(relative, planes, gain, lean, mask, pattern, cells)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.settings = inputs[4:]


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    planes, gain, *_ = saved = ctx.saved_tensors
    of_planes, of_lean = _backward_op(gradient, *saved, *ctx.settings)
    of_gain = (of_planes * planes).sum() / gain if ctx.needs_input_grad[1] else None  # only their product matters
    return of_planes, of_gain, of_lean, *[None] * (1 + len(ctx.settings))


def _refuse_second_order(ctx: Any, *gradients: Tensor) -> None:
    raise RuntimeError("second derivatives of a soft histogram need torch.func, or backend='reference'")


def _define(signature: str, returns: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Register an op that takes cells and a pattern unpacked, from functions that take them whole."""

    def packed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            *first, cells = arguments[: -len(Pattern._fields)]
            fields = [tuple(one) if isinstance(one, list) else one for one in arguments[-len(Pattern._fields) :]]
            return function(*first, Pattern._make(fields), (Axis(*cells[:5]), Axis(*cells[5:])))

        return call

    return define_op(f"{signature}, {_SETTINGS}) -> {returns}", packed(run), packed(fake))


_forward_op = _define(f"soft_counts({_TENSORS}", "Tensor", _forward, _empty_forward)
_backward_op = _define(
    f"soft_counts_backward(Tensor gradient, {_TENSORS}", "(Tensor, Tensor)", _backward, _empty_backward
)
torch.library.register_autograd(_forward_op, _differentiate, setup_context=_remember)
torch.library.register_autograd(_backward_op, _refuse_second_order)
