"""What people would write without lbptorch."""

from collections.abc import Callable

import numpy as np
import torch
from skimage.feature import local_binary_pattern
from torch import Tensor
from torch.nn import functional as F

_AROUND = [0, 1, 2, 3, 5, 6, 7, 8]


def unfold_histograms(images: Tensor, dtype: torch.dtype = torch.int64) -> Tensor:
    """int64 is what torch's defaults give; uint8 is the same form, tuned."""
    windows = F.unfold(images.float(), 3).unflatten(1, (3, 9))
    bits = windows[:, None, :, _AROUND] >= windows[:, :, None, 4:5]
    weights = 2 ** torch.arange(8, dtype=dtype, device=images.device)[:, None]
    return _count((bits * weights).sum(3, dtype=dtype).flatten(1, 2).long())


def sliced_codes(images: Tensor) -> Tensor:
    height, width = images.shape[2] - 2, images.shape[3] - 2
    centres = images[:, :, None, 1:-1, 1:-1]
    codes = images.new_zeros(len(images), 3, 3, height, width)
    for bit, place in enumerate(_AROUND):
        neighbours = images[:, None, :, place // 3 : place // 3 + height, place % 3 : place % 3 + width]
        bits = neighbours >= centres
        codes.add_(bits.to(torch.uint8) if torch.compiler.is_compiling() else bits.view(torch.uint8), alpha=2**bit)
    return codes


def sliced_histograms(images: Tensor, encode: Callable[[Tensor], Tensor] = sliced_codes) -> Tensor:
    """The fastest form that we know in plain torch."""
    codes = encode(images)
    planes = codes.flatten(0, 2).flatten(1)
    if images.is_cuda:
        return _count(codes.flatten(1, 2).flatten(2).long())
    return torch.stack([plane.bincount(minlength=256) for plane in planes]).view(-1, 9, 256) / planes.shape[1]


def _count(codes: Tensor) -> Tensor:
    zeros = torch.zeros(*codes.shape[:2], 256, device=codes.device)
    return zeros.scatter_add(2, codes, torch.ones_like(codes, dtype=torch.float32)) / codes.shape[2]


def skimage_histograms(image: np.ndarray, points: int = 8, radius: int = 1, method: str = "default") -> np.ndarray:
    """One (C, H, W) image; within-channel only."""
    bins = 2**points if method == "default" else points + 2
    codes = (local_binary_pattern(plane, points, radius, method) for plane in image)
    return np.stack([np.bincount(plane.astype(np.intp).ravel(), minlength=bins) / plane.size for plane in codes])


def factorised_soft_histograms(images: Tensor, temperature: float) -> Tensor:
    """Within-channel: the product of two 16-column matrices, one per half of the code."""
    height, width = images.shape[2] - 2, images.shape[3] - 2
    halves = []
    for places in (_AROUND[4:], _AROUND[:4]):
        chances = images.new_ones(*images.shape[:2], 1, height * width)
        for place in places:
            neighbours = images[..., place // 3 : place // 3 + height, place % 3 : place % 3 + width]
            one = ((neighbours - images[..., 1:-1, 1:-1] + 0.5 / 255) / temperature).sigmoid().flatten(2)[:, :, None]
            chances = torch.cat([chances * (1 - one), chances * one], dim=2)
        halves.append(chances)
    return (halves[0] @ halves[1].mT).flatten(2) / (height * width)
