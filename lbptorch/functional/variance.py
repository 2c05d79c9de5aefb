"""The contrast measure that goes with LBP."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from lbptorch._utils.checks import check_finite
from lbptorch.functional.batching import Images, map_to_maps
from lbptorch.functional.lbp import KERNEL_DTYPES, check_planes
from lbptorch.kernels.dispatch import is_unobserved, kernels
from lbptorch.kernels.reference.lbp import windows
from lbptorch.kernels.reference.soft import interpolated
from lbptorch.patterns.pattern import make_pattern


def lbp_variance(
    planes: Images, *, points: int = 8, radius: float = 1, shape: str = "square", border: str = "valid"
) -> Any:
    """The variance of each pixel's neighbours: scikit-image's ``"var"``, but 0 where that gives NaN.

    The arguments are those of :func:`lbp_codes`. The result is (N, C, H', W'), in the planes' own units
    squared, and differentiable.

    >>> lbp_variance(torch.tensor([[[0, 0, 0], [0, 9, 4], [4, 4, 4]]])).item()
    4.0
    """

    def measure(batch: Tensor, _: object) -> Tensor:
        pattern = make_pattern(batch.shape[1], "within", shape, points, radius, "riu2", border)
        check_planes(batch, pattern)
        if not torch.compiler.is_compiling() and not batch.is_meta:
            check_finite(batch, "the image")
        if is_unobserved(batch) and batch.is_cpu and batch.numel() and not _has_gradient(batch):
            return kernels("variance", "numba", batch.device).variances(
                batch if batch.dtype in KERNEL_DTYPES else batch.float(), pattern
            )
        around = windows(batch if batch.dtype == torch.float64 else batch.float(), pattern)
        # Taken from the first neighbour, the sums hardly cancel, and are exact for 8-bit data on the square.
        first = interpolated(around, pattern.samples[0])
        sums, squares = torch.zeros_like(first), torch.zeros_like(first)
        for sample in pattern.samples[1:]:
            step = interpolated(around, sample) - first
            sums, squares = sums.add_(step), squares.addcmul_(step, step)
        return (squares - sums * sums / points) / points

    return map_to_maps(measure, planes)


def _has_gradient(planes: Tensor) -> bool:
    return planes.requires_grad or unpack_dual(planes).tangent is not None
