"""Lets a function of one (N, C, H, W) batch take a single image or a list of any sizes too."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lbptorch.kernels.dispatch import is_unobserved
from lbptorch.kernels.ops import StripLayout

Images = Tensor | Sequence[Tensor]

_VALUES_PER_CALL = 2**22
_VALUES_WORTH_A_CALL = 2**20


def map_to_maps(function: Callable[[Tensor, Tensor | None], Tensor], images: Images, mask: Images | None = None) -> Any:
    """A tensor gives a tensor, and a list gives a list. ``function`` gets the mask as (N, H, W) bool."""
    if isinstance(images, Tensor):
        if images.ndim == 4:
            return function(images, None if mask is None else _batch_mask(mask, images))
        _check_dimensions(images, "(N, C, H, W) or (C, H, W)")
        return map_to_maps(function, images.unsqueeze(0), mask).squeeze(0)
    results: dict[int, Tensor] = {}
    for members, _ in _groups(images, mask, strips=False):
        results.update(zip(members, function(*_stacked(images, mask, members)).unbind(), strict=True))
    return [results[index] for index in range(len(images))]


def map_to_rows(function: Callable[..., Tensor], images: Images, mask: Images | None, takes_strips: bool) -> Tensor:
    """As :func:`map_to_maps`, for results of one size: a list gives one tensor.

    If it ``takes_strips``, ``function`` may be given a strip of small CPU images, its mask and its layout.
    """
    if isinstance(images, Tensor):
        return map_to_maps(function, images, mask)
    results, order = [], []
    for members, in_a_strip in _groups(images, mask, takes_strips):
        results.append(function(*(_strip if in_a_strip else _stacked)(images, mask, members)))
        order += members
    rows = results[0] if len(results) == 1 else torch.cat(results)
    return rows if order == sorted(order) else rows[sorted(range(len(order)), key=order.__getitem__)]


def stack(images: Sequence[Tensor]) -> Tensor:
    """``torch.stack`` that leaves channels-last images so, since reordering them costs as much as LBP."""
    if len(images) == 1:
        return images[0][None]
    if images[0].stride(0) == 1:
        return torch.stack([image.permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)
    return torch.stack(list(images))


def _groups(images: Sequence[Tensor], mask: Images | None, strips: bool) -> Iterator[tuple[list[int], bool]]:
    """The indices of images that can go in one call of a bounded size, and whether they need a strip for that."""
    _check_list(images, mask)
    strips = strips and is_unobserved(images[0])
    kinds: dict[tuple[object, ...], list[int]] = {}
    shapes = [image.shape for image in images]
    for index, (image, (channels, height, width)) in enumerate(zip(images, shapes, strict=True)):
        # An image that may be (H, W, C) keeps its shape, for the message that says so.
        any_size = strips and image.is_cpu and width > 4 and channels * height * width < _VALUES_WORTH_A_CALL
        kinds.setdefault((channels, None if any_size else (height, width), image.dtype, image.device), []).append(index)
    for members in kinds.values():
        step = max(_VALUES_PER_CALL * len(members) // max(sum([shapes[i].numel() for i in members]), 1), 1)
        for part in [members[start : start + step] for start in range(0, len(members), step)]:
            yield part, any([shapes[i] != shapes[part[0]] for i in part])  # noqa: C419 (torch 2.9 traces only lists)


def _stacked(images: Sequence[Tensor], mask: Images | None, members: list[int]) -> tuple[Tensor, Tensor | None]:
    batch = stack([images[i] for i in members])
    return batch, None if mask is None else torch.cat([_one_mask(mask[i], batch[:1]) for i in members])


def _strip(
    images: Sequence[Tensor], mask: Images | None, members: list[int]
) -> tuple[Tensor, Tensor | None, StripLayout]:
    flat, layout = [images[i].flatten(1) for i in members], np.array([images[i].shape for i in members])
    pixels = torch.cat([image.T for image in flat]).T if flat[0].stride(0) == 1 else torch.cat(flat, dim=1)
    areas = layout[:, 1] * layout[:, 2]
    layout[:, 0] = areas.cumsum() - areas
    masks = None if mask is None else [_one_mask(mask[i], images[i][None]).flatten() for i in members]
    return pixels[None, :, None], None if masks is None else torch.cat(masks)[None, None], layout


def _check_list(images: Sequence[Tensor], mask: Images | None) -> None:
    if not isinstance(images, (list, tuple)):
        raise TypeError(f"images must be a tensor or a list of tensors, got {type(images).__name__}")
    if not images:
        raise ValueError("the list of images is empty")
    if mask is not None and len(mask) != len(images):
        raise ValueError(f"{len(images)} images need as many masks, got {len(mask)}")
    for image in images:
        _check_dimensions(image, "(C, H, W) for each image in a list")


def _check_dimensions(images: Tensor, expected: str) -> None:
    if not isinstance(images, Tensor):
        raise TypeError(f"an image must be a tensor, got {type(images).__name__}")
    if images.ndim != 3:
        raise ValueError(f"expected the shape {expected}, got {tuple(images.shape)}")


def _batch_mask(mask: Images, batch: Tensor) -> Tensor:
    if isinstance(mask, (list, tuple)):
        mask = torch.cat([_one_mask(one, batch[:1]) for one in mask])
    return _one_mask(mask, batch)


def _one_mask(mask: object, batch: Tensor) -> Tensor:
    if not isinstance(mask, Tensor):
        raise TypeError(f"a mask must be a tensor, got {type(mask).__name__}")
    count, _, height, width = batch.shape
    planes = mask[None] if mask.ndim == 2 else mask.squeeze(1) if mask.ndim == 4 else mask
    if planes.ndim != 3 or planes.shape[1:] != batch.shape[2:] or planes.shape[0] not in (1, count):
        raise ValueError(
            f"the mask must have the shape (H, W), (N, H, W) or (N, 1, H, W) of the images, here "
            f"({count}, {height}, {width}); got {tuple(mask.shape)}"
        )
    return planes.to(batch.device, torch.bool).expand(count, height, width)
