"""The variance of each pixel's neighbours: a kernel on the CPU, and plain torch elsewhere and for gradients."""

import torch
from torch import Tensor

from lbptorch._utils.autodiff import may_have_gradient
from lbptorch._utils.checks import check_finite
from lbptorch.kernels.dispatch import define_op, kernels
from lbptorch.kernels.reference.neighbours import interpolated, neighbourhoods
from lbptorch.patterns.pattern import Pattern, make_pattern


def variances(planes: Tensor, pattern: Pattern) -> Tensor:
    if torch.compiler.is_compiling() or planes.is_meta:
        return _in_torch(planes, pattern)
    if planes.is_cpu and planes.numel() and not may_have_gradient(planes):
        return _variances_op(planes.detach(), pattern.shape, pattern.points, pattern.radius, pattern.border)
    check_finite(planes, "the image")
    return _in_torch(planes, pattern)


def _in_torch(planes: Tensor, pattern: Pattern) -> Tensor:
    around = neighbourhoods(planes if planes.dtype == torch.float64 else planes.float(), pattern)
    # Taken from the first neighbour, the sums hardly cancel, and are exact for 8-bit data on the square.
    first = interpolated(around, pattern.samples[0])
    sums, squares = torch.zeros_like(first), torch.zeros_like(first)
    for sample in pattern.samples[1:]:
        step = interpolated(around, sample) - first
        sums, squares = sums.add_(step), squares.addcmul_(step, step)
    return (squares - sums * sums / pattern.points) / pattern.points


def _on_cpu(planes: Tensor, shape: str, points: int, radius: float, border: str) -> Tensor:
    check_finite(planes, "the image")
    pattern = make_pattern(planes.shape[1], "within", shape, points, radius, "riu2", border)
    is_readable = planes.dtype in (torch.uint8, torch.uint16, torch.float64)
    return kernels("variance", "auto", planes.device).variances(planes if is_readable else planes.float(), pattern)


def _empty(planes: Tensor, shape: str, points: int, radius: float, border: str) -> Tensor:
    size = make_pattern(1, "within", shape, points, radius, "riu2", border).map_size(*planes.shape[2:])
    return planes.new_empty(
        (*planes.shape[:2], *size), dtype=torch.float64 if planes.dtype == torch.float64 else torch.float32
    )


_variances_op = define_op(
    "variances(Tensor planes, str shape, int points, float radius, str border) -> Tensor", _on_cpu, _empty
)
