"""The forms in which images and masks may be given: a batch, one image, or a list of any sizes."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from lbptorch._utils.autodiff import is_transformed, plain_values

Images = Tensor | Sequence[Tensor]

_VALUES_PER_CALL = 2**22


def as_batches(images: Images, mask: Images | None) -> tuple[list[Tensor], list[Tensor]]:
    """One (N, C, H, W) batch or some (C, H, W) images, without gradients, and bool masks like them of one channel."""
    if isinstance(images, Tensor):
        if images.ndim != 4:
            _check_dimensions(images, "(N, C, H, W) or (C, H, W)")
            images = images[None]
        return [_detached(images)], [] if mask is None else [_batch_mask(mask, images)[:, None]]
    _check_list(images, mask)
    masks = [] if mask is None else [_one_mask(mask[number], images[number][None]) for number in range(len(images))]
    return [_detached(image) for image in images], masks


def channels_of(images: Images) -> int:
    """Of the first image, as a plain number even while tracing."""
    if not isinstance(images, Tensor):
        _check_list(images, None)
        return operator.index(images[0].shape[0])
    if images.ndim != 4:
        _check_dimensions(images, "(N, C, H, W) or (C, H, W)")
    return operator.index(images.shape[-3])


def map_to_maps(function: Callable[[Tensor, Tensor | None], Tensor], images: Images, mask: Images | None = None) -> Any:
    """A tensor gives a tensor, and a list gives a list. ``function`` gets the mask as (N, H, W) bool."""
    if isinstance(images, Tensor):
        if images.ndim == 4:
            return function(images, None if mask is None else _batch_mask(mask, images))
        _check_dimensions(images, "(N, C, H, W) or (C, H, W)")
        return map_to_maps(function, images.unsqueeze(0), mask).squeeze(0)
    results: dict[int, Tensor] = {}
    for members in _of_one_size(images, mask):
        results.update(zip(members, function(*_stacked(images, mask, members)).unbind(), strict=True))
    return [results[index] for index in range(len(images))]


def map_to_rows(function: Callable[[Tensor, Tensor | None], Tensor], images: Images, mask: Images | None) -> Tensor:
    """As :func:`map_to_maps`, for results of one size: a list gives one tensor."""
    if isinstance(images, Tensor):
        return map_to_maps(function, images, mask)
    results, order = [], []
    for members in _of_one_size(images, mask):
        results.append(function(*_stacked(images, mask, members)))
        order += members
    rows = results[0] if len(results) == 1 else torch.cat(results)
    return rows if order == sorted(order) else rows[sorted(range(len(order)), key=order.__getitem__)]


def map_each(function: Callable[[Tensor], Tensor], images: Any, axes: int) -> Any:
    """For a batch, or each image of a list. What is no image of so many ``axes`` is left for others to refuse."""
    if isinstance(images, (list, tuple)):
        return [map_each(function, image, axes) for image in images]
    return function(images) if isinstance(images, Tensor) and images.ndim >= axes else images


def with_nan_passed(found: Tensor, images: Images, axes: int = 3) -> Tensor:
    """The results, and their gradients, become NaN for each image that holds NaN or infinity."""
    given = [images] if isinstance(images, Tensor) else images
    if not (found.is_floating_point() and any([one.is_floating_point() for one in given])):  # noqa: C419
        return found
    are_finite = [one.isfinite().flatten(-axes).all(-1) for one in given]
    factors = torch.where(are_finite[0] if isinstance(images, Tensor) else torch.stack(are_finite), 1.0, torch.nan)
    return found * factors.to(found.dtype).reshape(*factors.shape, *[1] * (found.ndim - factors.ndim))


def stack(images: Sequence[Tensor]) -> Tensor:
    """``torch.stack`` that leaves channels-last images so, since reordering them costs as much as LBP."""
    if len(images) == 1:
        return images[0][None]
    if images[0].stride(0) == 1:
        return torch.stack([image.permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)
    return torch.stack(list(images))


def _detached(image: Tensor) -> Tensor:
    return image.detach() if image.is_floating_point() else image


def _of_one_size(images: Sequence[Tensor], mask: Images | None) -> Iterator[list[int]]:
    """The indices of images that can be stacked for one call of a bounded size."""
    _check_list(images, mask)
    kinds: dict[tuple[object, ...], list[int]] = {}
    for index, image in enumerate(images):
        kinds.setdefault((*image.shape, image.dtype, image.device), []).append(index)
    for members in kinds.values():
        step = max(_VALUES_PER_CALL // max(images[members[0]].numel(), 1), 1)
        for start in range(0, len(members), step):
            yield members[start : start + step]


def _stacked(images: Sequence[Tensor], mask: Images | None, members: list[int]) -> tuple[Tensor, Tensor | None]:
    batch = stack([images[i] for i in members])
    return batch, None if mask is None else torch.cat([_one_mask(mask[i], batch[:1]) for i in members])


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
    if planes.is_floating_point() and not planes.is_meta:
        _check_whole(planes)
    return planes.to(batch.device, torch.bool).expand(count, height, width)


def _check_whole(mask: Tensor) -> None:
    message = "a mask selects pixels and does not weigh them, but this one has fractions; pass mask > 0.5, for example"
    if not torch.compiler.is_compiling():
        if plain_values(mask.frac() != 0).any().item():
            raise ValueError(message)
    elif not is_transformed():
        torch._assert_async((mask == mask.floor()).all(), message)
