"""Where an image stands out."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch._utils.devices import without_autocast
from lbptorch.color.convert import to_levels
from lbptorch.engine.inputs import Images, map_to_maps

_SIDE, _BLUR = 64, 2.5


def saliency_map(images: Images) -> Any:
    """The spectral-residual saliency of Hou and Zhang (2007), on the grey image at 64 × 64.

    Returns (N, 1, H, W), scaled so that each map's mean is 1. A flat image is 1 everywhere.
    """
    return map_to_maps(lambda batch, _: _saliency(batch), images)


def _saliency(batch: Tensor) -> Tensor:
    grey = to_levels(batch, "gray", "auto").float()
    if not len(grey):
        return grey
    with without_autocast(grey):
        energy = _residual_energy(F.interpolate(grey, (_SIDE, _SIDE), mode="bilinear", antialias=True))
    saliency = F.interpolate(energy, batch.shape[2:], mode="bilinear")
    is_flat = grey.amax((2, 3), keepdim=True) == grey.amin((2, 3), keepdim=True)
    return saliency.div_(saliency.mean((2, 3), keepdim=True)).masked_fill_(is_flat, 1)


def _residual_energy(small: Tensor) -> Tensor:
    """In real arithmetic and matrix products, since torch's complex functions and pooling are slow."""
    places = torch.arange(_SIDE, device=small.device)
    apart = places[:, None] - places
    box, blur = ((apart + 1) % _SIDE < 3).float() / 3, (-(apart.float() / _BLUR).square() / 2).softmax(1)

    spectrum = torch.fft.fft2(small)
    size = (spectrum.real.square() + spectrum.imag.square()).sqrt_()
    amplitude = (size + 1).log_()
    half = ..., slice(_SIDE // 2 + 1)  # the rest mirrors it
    gain = (amplitude[half] - box @ amplitude @ box[half]).exp_()
    is_zero = size[half] == 0  # such a frequency has the phase 0
    residual = (spectrum[half] + is_zero) * (gain / (size[half] + is_zero))
    return blur @ torch.fft.irfft2(residual).square_() @ blur.T
