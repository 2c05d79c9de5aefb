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
    """Compute the variance of each pixel's neighbours, which is the local contrast that LBP codes ignore.

    It is the method ``"var"`` of scikit-image's ``local_binary_pattern``, but gives 0 where that gives NaN. The centre
    itself is not part of it. The result is differentiable.

    Args:
        planes: A batch (N, C, H, W), one image (C, H, W), or a list of (C, H, W) of any sizes. There may be any number
            of channels, with any finite values.
        points: The number of neighbours, P. The square has 8.
        radius: The distance of the neighbours in pixels. On the square it is a whole number.
        shape: Whether the neighbours lie on a ``"square"`` or on a ``"circle"``.
        border: ``"valid"`` leaves out the pixels that lack a neighbour. ``"zeros"``, ``"reflect"``, ``"replicate"`` and
            ``"circular"`` pad the planes, and so keep their size.

    Returns:
        The variances as (N, C, H', W'), in the planes' own units squared, and of the size that :func:`lbp_codes` gives.
        They are float64 for float64, and otherwise float32. There is no N for one image, and a list gives a list.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> lbptorch.lbp_variance(torch.tensor([[[0, 0, 0], [0, 9, 4], [4, 4, 4]]])).item()
        4.0
    """

    def measure(batch: Tensor, _: object) -> Tensor:
        pattern = make_pattern(batch.shape[1], "within", shape, points, radius, "riu2", border)
        check_channels(batch.shape[1:])
        pattern.check_fits(*batch.shape[2:])
        check_pixels(*batch.shape[2:])
        return variances(batch, pattern)

    return map_to_maps(measure, planes)
