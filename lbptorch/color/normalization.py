"""Images that were normalised for a network, as ``(image - mean) / std``, and the way back."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lbptorch._utils.checks import check_number, check_positive

Statistic = float | Sequence[float] | None  # one number, or one for each channel
Numbers = tuple[float, ...]


def checked_statistics(mean: Statistic, std: Statistic) -> tuple[Numbers | None, Numbers | None]:
    if mean is None and std is None:
        return None, None
    if mean is None or std is None:
        raise ValueError("give both the mean and the std that the images were normalised with, or neither")
    means, stds = _numbers(mean), _numbers(std)
    for one in means or [math.nan]:
        check_number("mean", one)
    for one in stds or [math.nan]:
        check_positive("std", one)
    if len({len(means), len(stds)} - {1}) > 1:
        raise ValueError(f"mean has {len(means)} numbers, and std has {len(stds)}")
    return means, stds


def normalized(images: Tensor, means: Numbers, stds: Numbers) -> Tensor:
    return torch.stack([(plane - mean) / std for plane, mean, std in _by_channel(images, means, stds, -3)], -3)


def restored(images: Tensor, means: Numbers, stds: Numbers, dim: int = -3) -> Tensor:
    """With the channels along ``dim``. Integers cannot have been normalised, and stay as they are."""
    if not images.is_floating_point():
        return images
    error = 2 * max(torch.finfo(images.dtype).eps, torch.finfo(torch.float32).eps)
    planes = []
    for plane, mean, std in _by_channel(images if images.dtype == torch.float64 else images.float(), means, stds, dim):
        # A value that was k/255 becomes that again, to the last bit, so that ties and greys stay what they were.
        values = plane * std + mean
        nearest = (values.detach() * 255).round() / 255
        miss = nearest - values.detach()
        planes.append(values + miss * (miss.abs() <= (nearest.abs() + 2 * abs(mean)) * error))
    return torch.stack(planes, dim)


def _numbers(given: float | Sequence[float]) -> Numbers:
    return tuple(torch.as_tensor(given, dtype=torch.float64, device="cpu").flatten().tolist())


def _by_channel(images: Tensor, means: Numbers, stds: Numbers, dim: int) -> list[tuple[Tensor, float, float]]:
    """As plain numbers, which need no copy to a device and which ``half()`` does not round."""
    planes, given = images.unbind(dim), max(len(means), len(stds))
    if given not in (1, len(planes)):
        raise ValueError(f"mean and std are for {given} channels, got an image of {tuple(images.shape[dim:])}")
    return [(plane, means[number % len(means)], stds[number % len(stds)]) for number, plane in enumerate(planes)]
