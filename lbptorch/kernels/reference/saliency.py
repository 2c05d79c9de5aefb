"""The spectral residual of Hou and Zhang (2007), in plain torch."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

SIDE = 64
HALF = SIDE // 2 + 1  # columns of a spectrum; the others mirror them

_BLUR = 2.5
_LEAST_WEIGHT = 2.0**-60  # of the blur; lesser ones change no sum, and would make denormals, which are slow


def saliency(grey: Tensor, threshold: float | None) -> Tensor:
    """The maps of (N, 1, H, W) planes of levels; or where they reach a ``threshold``."""
    grey = grey if grey.dtype == torch.uint8 else grey.float()
    maps = resized(_energy(resized(grey, (SIDE, SIDE), True)), grey.shape[2:], False)
    is_flat = grey.amax((2, 3), keepdim=True) == grey.amin((2, 3), keepdim=True)
    maps.div_(maps.mean((2, 3), keepdim=True).masked_fill_(is_flat, torch.inf)).add_(is_flat.float())
    return maps if threshold is None else maps >= threshold


def resized(planes: Tensor, size: Sequence[int], antialias: bool) -> Tensor:
    return F.interpolate(planes.float(), size, mode="bilinear", antialias=antialias)


def blur_matrix(device: torch.device) -> Tensor:
    weights = (-(_distances(device).float() / _BLUR).square() / 2).softmax(1)
    return weights * (weights > _LEAST_WEIGHT)


def _energy(small: Tensor) -> Tensor:
    """In real arithmetic and matrix products, since torch's complex functions and pooling are slow."""
    box, blur = ((_distances(small.device) + 1) % SIDE < 3).float() / 3, blur_matrix(small.device)
    spectrum = _near_half(torch.fft.fft2(small))
    size = torch.add(*torch.view_as_real(spectrum).square().unbind(-1)).sqrt_()
    amplitude = (size + 1).log_()
    gain = amplitude.sub_(box @ amplitude @ _near_half(_near_half(box).T)).exp_()
    is_zero = 1 - size.sign()  # such a frequency has the phase 0
    spectrum.add_(is_zero).mul_(gain.div_(size.add_(is_zero)))
    return blur @ torch.fft.irfft2(spectrum[..., :HALF]).square_() @ blur.T


def _near_half(columns: Tensor) -> Tensor:
    """The first half, and its neighbours on both sides."""
    return torch.cat([columns[..., : HALF + 1], columns[..., -1:]], -1)


def _distances(device: torch.device) -> Tensor:
    places = torch.arange(SIDE, device=device)
    return places[:, None] - places
