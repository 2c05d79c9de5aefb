"""The contrast measure that goes with LBP."""

from collections.abc import Sequence
from typing import overload

from torch import Tensor

from lbptorch.engine.checks import check_channels, check_pixels
from lbptorch.engine.inputs import Images, map_to_maps
from lbptorch.kernels.variance_op import variances
from lbptorch.patterns.pattern import make_pattern


@overload
def lbp_variance(
    planes: Tensor, *, points: int = ..., radius: float = ..., shape: str = ..., border: str = ...
) -> Tensor: ...
@overload
def lbp_variance(
    planes: Sequence[Tensor], *, points: int = ..., radius: float = ..., shape: str = ..., border: str = ...
) -> list[Tensor]: ...
def lbp_variance(
    planes: Images, *, points: int = 8, radius: float = 1, shape: str = "square", border: str = "valid"
) -> Tensor | list[Tensor]:
    """The variance of each pixel's neighbours: scikit-image's ``"var"``, but 0 where that gives NaN.

    The arguments are those of :func:`lbp_codes`. The result is (N, C, H', W'), in the planes' own units
    squared, and differentiable.

    >>> import torch
    >>> lbp_variance(torch.tensor([[[0, 0, 0], [0, 9, 4], [4, 4, 4]]])).item()
    4.0
    """

    def measure(batch: Tensor, _: object) -> Tensor:
        pattern = make_pattern(batch.shape[1], "within", shape, points, radius, "riu2", border)
        check_channels(batch.shape[1:])
        pattern.check_fits(*batch.shape[2:])
        check_pixels(*batch.shape[2:])
        return variances(batch, pattern)

    return map_to_maps(measure, planes)
