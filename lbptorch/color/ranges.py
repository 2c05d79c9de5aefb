"""Floats that stand for images: which are refused, and what becomes of those that overshoot."""

from typing import Any

import torch
from torch import Tensor

from lbptorch._utils.autodiff import is_transformed, may_have_gradient, plain_values
from lbptorch._utils.checks import check_finite

# How far an image may lie below 0 and above 1 on average. Resampling the harshest pattern reaches 0.06.
_MEAN_BELOW, _MEAN_ABOVE = 0.08, 0.2
_WITH_GRADIENT = 4  # times as far, since momentum carries optimised pixels on
_FARTHEST = 16.0


def check_range(images: Tensor, slack: float = 1) -> bool:
    """Refuse (…, C, H, W) floats that are not an image in [0, 1] with some overshoot; return whether there is any."""
    low, high = check_finite(images, "the image")
    if low >= 0 and high <= 1:
        return False
    if max(-low, high) <= _MEAN_BELOW or plain_values(_is_plausible(images.detach(), slack)).all().item():
        return True
    if low < -_FARTHEST or (low < -_MEAN_BELOW and high <= _FARTHEST):
        cause = "if it was normalised, give the layer that mean and std"
    else:
        cause = "if it is in 0..255, divide it by 255, and any mean and std too"
    raise ValueError(
        f"a float image must lie in the range [0, 1], got [{low:g}, {high:g}]; {cause}. "
        "Plain LBP with space=None compares any values as they are"
    )


def in_range(images: Tensor, checks: bool) -> Tensor:
    """Clamped to [0, 1], for a soft layer."""
    slack = _WITH_GRADIENT if may_have_gradient(images) else 1
    if torch.compiler.is_compiling() or images.is_meta:
        if checks and not is_transformed():
            message = "a float image must lie in the range [0, 1]: not in 0..255, nor normalised without mean and std"
            torch._assert_async(_is_plausible(images.detach(), slack).all(), message)
        return _Clamp.apply(images)
    return images if checks and not check_range(images, slack) else _ClampInForwardMode.apply(images)


def _is_plausible(images: Tensor, slack: float) -> Tensor:
    """For each image. NaN is not."""
    values = images.flatten(-3).float()
    below, above = -values.clamp(max=0).mean(-1), (values - 1).clamp(min=0).mean(-1)
    return (below <= _MEAN_BELOW * slack) & (above <= _MEAN_ABOVE * slack) & (values.abs() <= _FARTHEST).all(-1)


class _Clamp(torch.autograd.Function):
    """A pixel outside gets its gradient if descent leads it back. With none it would stay; with all it would drift."""

    generate_vmap_rule = True

    @staticmethod
    def forward(images: Tensor) -> Tensor:
        return images.clamp(0, 1)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (images,) = ctx.saved_tensors
        return gradient.masked_fill(((images < 0) & (gradient > 0)) | ((images > 1) & (gradient < 0)), 0)


class _ClampInForwardMode(_Clamp):
    """Apart, since the compiler takes no ``jvp``."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor) -> Tensor:
        (images,) = ctx.saved_tensors
        return tangent.masked_fill((images < 0) | (images > 1), 0)
