"""Lets a function of one (N, C, H, W) batch take a single image or a list of any sizes too."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Images = Tensor | Sequence[Tensor]
BatchFunction = Callable[[Tensor, Tensor | None], Tensor]

_VALUES_PER_STACK = 2**23


def map_to_rows(function: BatchFunction, images: Images, mask: Images | None = None) -> Tensor:
    """As :func:`map_to_maps`, for results of one size: a list gives one tensor."""
    results = map_to_maps(function, images, mask)
    return results if isinstance(results, Tensor) else torch.stack(results)


def stack(images: Sequence[Tensor]) -> Tensor:
    """``torch.stack`` that leaves channels-last images so, since reordering them costs as much as LBP."""
    if len(images) == 1:
        return images[0][None]
    if images[0].stride(0) == 1:
        return torch.stack([image.permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)
    return torch.stack(list(images))


def map_to_maps(function: BatchFunction, images: Images, mask: Images | None = None) -> Any:
    """A tensor gives a tensor, and a list gives a list. ``function`` gets the mask as (N, H, W) bool."""
    if isinstance(images, Tensor):
        _check_dimensions(images, (3, 4))
        batch = images if images.ndim == 4 else images[None]
        result = function(batch, _batch_mask(mask, batch))
        return result if images.ndim == 4 else result[0]
    if not isinstance(images, (list, tuple)):
        raise TypeError(f"images must be a tensor or a list of tensors, got {type(images).__name__}")
    if not images:
        raise ValueError("the list of images is empty")
    if mask is not None and len(mask) != len(images):
        raise ValueError(f"{len(images)} images need as many masks, got {len(mask)}")
    results: dict[int, Tensor] = {}
    for members in _alike(images):
        batch = stack([images[i] for i in members])
        masks = None if mask is None else torch.cat([_one_mask(mask[i], batch[:1]) for i in members])
        results.update(zip(members, function(batch, masks).unbind(), strict=True))
    return [results[index] for index in range(len(images))]


def _alike(images: Sequence[Tensor]) -> list[list[int]]:
    """The indices of images that can be stacked, in groups of a bounded size."""
    groups: dict[tuple[object, ...], list[int]] = {}
    for index, image in enumerate(images):
        _check_dimensions(image, (3,))
        groups.setdefault((*image.shape, image.dtype, image.device), []).append(index)
    stacks = []
    for members in groups.values():
        step = max(_VALUES_PER_STACK // max(images[members[0]].numel(), 1), 1)
        stacks += [members[start : start + step] for start in range(0, len(members), step)]
    return stacks


def _check_dimensions(images: Tensor, allowed: tuple[int, ...]) -> None:
    if not isinstance(images, Tensor):
        raise TypeError(f"an image must be a tensor, got {type(images).__name__}")
    if images.ndim not in allowed:
        expected = "(N, C, H, W) or (C, H, W)" if 4 in allowed else "(C, H, W) for each image in a list"
        raise ValueError(f"expected the shape {expected}, got {tuple(images.shape)}")


def _batch_mask(mask: Images | None, batch: Tensor) -> Tensor | None:
    if mask is None:
        return None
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
