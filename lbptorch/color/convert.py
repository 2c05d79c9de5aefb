"""Batches of images to planes: whole levels for hard codes, unrounded shares for soft ones."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lbptorch._utils.autodiff import is_traced, is_transformed
from lbptorch._utils.devices import with_float64, without_autocast
from lbptorch.color.fused import cpu_levels, triton_levels
from lbptorch.color.levels import exact_levels, full_scale, is_unchanged, level_dtype
from lbptorch.color.modes import QuickPowers
from lbptorch.color.ranges import check_range
from lbptorch.color.spaces import SPACES
from lbptorch.kernels.dispatch import choose_backend, define_op, is_exporting_to_onnx
from lbptorch.kernels.fallback import on_any_device
from lbptorch.kernels.self_check import check_colours

_PIXELS_AT_ONCE = {"cpu": 2**15, "cuda": 2**22}


BANDS = "bands"  # stands for a space: any number of channels, each only rounded to levels
CHANNELS_LAST_HINT = "it looks like HWC (channels last), so use movedim(-1, -3) to get (C, H, W)"


def check_dtype(dtype: torch.dtype) -> None:
    if dtype not in (torch.uint8, torch.uint16) and not dtype.is_floating_point:
        raise TypeError(f"images must have the dtype uint8, uint16 or float, got {dtype}")


def check_colour_images(shape: Sequence[int], dtype: torch.dtype, space: str) -> None:
    """``shape`` is (C, H, W)."""
    check_dtype(dtype)
    if shape[0] != 3 and (shape[0] != 1 or space != "gray"):
        hint = "; use space='gray' for one channel, or space=None for any number"
        if shape[2] in (1, 3, 4):
            hint = f" in an image of shape {tuple(shape)}; {CHANNELS_LAST_HINT}"
        raise ValueError(f"space={space!r} needs 3 channels (RGB), got {shape[0]}{hint}")


def to_levels(images: Tensor, space: str, backend: str, checks: bool = True) -> Tensor:
    """(N, 3, H, W) RGB to uint8 planes, or to uint16 planes from uint16. Floats are clamped, after the ``checks``."""
    check_colour_images(images.shape[1:], images.dtype, space)
    if is_exporting_to_onnx() or (is_unchanged(images, space) and not images.is_floating_point()):
        return level_planes(images.detach(), space, backend)
    return _levels_op(images.detach(), space, backend, checks)


def level_planes(images: Tensor, space: str, backend: str, checks: bool = True) -> Tensor:
    """As :func:`to_levels`, inside an op, for images that have been checked."""
    if space == BANDS:
        return level_planes(images.flatten(0, 1)[:, None], "gray", backend, checks).view(images.shape)
    if is_unchanged(images, space) and not images.is_floating_point():
        return images
    return exact_levels(images, space) if torch.compiler.is_compiling() else _levels(images, space, backend, checks)


def to_shares(images: Tensor, space: str | None) -> Tensor:
    """Images to float planes in which 1 is the full range, differentiably and unrounded. Floats are in range."""
    if space is not None:
        check_colour_images(images.shape[1:], images.dtype, space)
    if not images.is_floating_point():
        images = images.float() / full_scale(images.dtype)
    elif images.dtype != torch.float64:
        images = images.float()
    if space is None or is_unchanged(images, space):
        return images
    if images.requires_grad and torch.is_grad_enabled() and not is_transformed(images):
        # kornia keeps a dozen temporaries for the backward pass; computing them again is cheaper.
        return checkpoint(_shares, images, space, use_reentrant=False, preserve_rng_state=False)
    return _shares(images, space)


def _shares(images: Tensor, space: str) -> Tensor:
    is_eager_cpu = images.is_cpu and not is_traced()
    with without_autocast(images), QuickPowers() if is_eager_cpu else nullcontext():
        return SPACES[space].shares(images)


def _empty_levels(images: Tensor, space: str, *options: object) -> Tensor:
    shape = images.shape[0], len(SPACES[space].ranges), *images.shape[2:]
    return images.new_empty(shape, dtype=level_dtype(images.dtype))


@on_any_device(check_colours)
def _levels(images: Tensor, space: str, backend: str, checks: bool = True) -> Tensor:
    backend, planes, in_range = choose_backend(backend, images.device) if images.numel() else "reference", None, False
    if backend != "reference":
        planes, in_range = (cpu_levels if backend == "numba" else triton_levels)(images, space)
    if checks and not in_range:
        check_range(images)
    if planes is None:
        planes, device = _empty_levels(images, space), with_float64(images.device)
        for part in _parts(images):
            planes[part] = exact_levels(images[part].to(device), space)
    return planes


def _parts(images: Tensor) -> Iterator[tuple[slice, ...]]:
    """Slices that keep float temporaries small."""
    count, _, height, width = images.shape
    rows = max(_PIXELS_AT_ONCE["cuda" if images.is_cuda else "cpu"] // max(width, 1), 1)
    together = max(rows // max(height, 1), 1)
    for first in range(0, count, together):
        for top in range(0, height, rows):
            yield slice(first, first + together), slice(None), slice(top, top + rows)


_levels_op = define_op(
    "levels(Tensor images, str space, str backend, bool checks=True) -> Tensor", _levels, _empty_levels
)
