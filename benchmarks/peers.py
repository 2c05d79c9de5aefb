"""What people would write without lbptorch."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import kornia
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


def sliced_codes(images: Tensor, within: bool = False, radius: int = 1) -> Tensor:
    height, width = images.shape[2] - 2 * radius, images.shape[3] - 2 * radius
    centres, planes = images[:, :, None, radius:-radius, radius:-radius], images.unsqueeze(2 if within else 1)
    codes = images.new_zeros(*images.shape[:2], planes.shape[2], height, width, dtype=torch.uint8)
    for bit, place in enumerate(_AROUND):
        top, left = place // 3 * radius, place % 3 * radius
        bits = planes[..., top : top + height, left : left + width] >= centres
        codes.add_(bits.to(torch.uint8) if torch.compiler.is_compiling() else bits.view(torch.uint8), alpha=2**bit)
    return codes.flatten(1, 2)


def sliced_histograms(
    images: Tensor,
    encode: Callable[..., Tensor] = sliced_codes,
    mask: Tensor | None = None,
    cells: int | None = None,
    **options: object,
) -> Tensor:
    """The fastest form that we know in plain torch. Few large histograms are best counted one by one."""
    codes = encode(images, **options)
    if mask is not None:
        codes *= mask[:, None, 1:-1, 1:-1]  # as quick as a mask can be; bin 0 would still need a correction
    if cells is not None or images.is_cuda:
        return _count(_by_cell(codes, codes.shape[2] // (cells or 1), codes.shape[3] // (cells or 1)).long())
    planes = codes.flatten(0, 1).flatten(1)
    return torch.stack([plane.bincount(minlength=256) for plane in planes]).view(len(images), -1, 256) / planes.shape[1]


def pooled_histograms(images: Tensor, cell: int) -> Tensor:
    """Ten bins for each cell, by a table as riu2 would be."""
    codes = _by_cell(sliced_codes(F.pad(images, [1] * 4, "replicate")), cell, cell)
    return _count((torch.arange(256, device=images.device) % 10).take(codes.long()), 10)


def opencv_planes(images: Tensor, space: str) -> Tensor:
    """OpenCV's conversion, the fastest that we know. It approximates, and it has no 16-bit Lab."""
    if space == "rgb":
        return images
    pixels = (images / 65535 if images.dtype == torch.uint16 else images).permute(0, 2, 3, 1).flatten(0, 1)
    planes = torch.from_numpy(cv2.cvtColor(pixels.cpu().numpy(), getattr(cv2, f"COLOR_RGB2{space.upper()}")))
    return planes.view(len(images), *images.shape[2:], -1).permute(0, 3, 1, 2).to(images.device).contiguous()


def kornia_planes(images: Tensor, space: str) -> Tensor:
    return getattr(kornia.color, f"rgb_to_{space}")(
        images if images.is_floating_point() else images.float() / torch.iinfo(images.dtype).max
    )


def opencv_saliency(grey: np.ndarray) -> np.ndarray:
    """The spectral residual of one (H, W) image. OpenCV shrinks by areas, where torch has a triangular filter."""
    small = cv2.resize(grey.astype(np.float32), (64, 64), interpolation=cv2.INTER_AREA)
    spectrum = cv2.dft(small, flags=cv2.DFT_COMPLEX_OUTPUT).view(np.complex64)[..., 0]
    size = np.abs(spectrum)
    amplitude = np.log(size + 1)
    box = cv2.blur(cv2.copyMakeBorder(amplitude, 1, 1, 1, 1, cv2.BORDER_WRAP), (3, 3))[1:-1, 1:-1]
    spectrum *= np.exp(amplitude - box) / np.maximum(size, 1e-9)
    residual = cv2.idft(spectrum[..., None].view(np.float32), flags=cv2.DFT_REAL_OUTPUT)
    maps = cv2.resize(_blurred(residual * residual) / _COVER, grey.shape[::-1])
    return maps * np.float32(1 / cv2.mean(maps)[0])


_blurred = partial(cv2.GaussianBlur, ksize=(0, 0), sigmaX=2.5, borderType=cv2.BORDER_CONSTANT)
_COVER = _blurred(np.ones((64, 64), np.float32))


def on_threads(function: Callable[..., object], items: Iterable[object]) -> list[object]:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(function, items))


def _by_cell(codes: Tensor, height: int, width: int) -> Tensor:
    return codes.unfold(2, height, height).unfold(3, width, width).flatten(1, 3).flatten(2)


def _count(codes: Tensor, bins: int = 256) -> Tensor:
    zeros = torch.zeros(*codes.shape[:2], bins, device=codes.device)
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
