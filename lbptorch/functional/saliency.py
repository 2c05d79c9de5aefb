"""Where an image stands out."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch.functional.batching import Images, map_to_maps
from lbptorch.functional.color import hard_planes

_SIDE, _BLUR = 64, 2.5


def saliency_map(images: Images) -> Any:
    """The spectral-residual saliency of Hou and Zhang (2007), on the grey image at 64 × 64.

    Returns (N, 1, H, W), scaled so that each map's mean is 1. A flat image is 1 everywhere.
    """
    return map_to_maps(lambda batch, _: _saliency(batch), images)


def _saliency(batch: Tensor) -> Tensor:
    grey = hard_planes(batch, "gray", "auto").float()
    if not len(grey):
        return grey
    small = F.interpolate(grey, (_SIDE, _SIDE), mode="bilinear", antialias=True)
    spectrum = torch.fft.fft2(small)
    amplitude = spectrum.abs().log1p()
    residual = amplitude - F.avg_pool2d(F.pad(amplitude, [1] * 4, mode="circular"), 3, stride=1)
    energy = torch.fft.ifft2(torch.polar(residual.exp(), spectrum.angle())).abs().square()

    places = torch.arange(_SIDE, device=batch.device)
    blur = (-((places[:, None] - places) / _BLUR).square() / 2).softmax(1)
    saliency = F.interpolate((blur @ energy @ blur.T).float(), batch.shape[2:], mode="bilinear")
    is_flat = grey.amax((2, 3), keepdim=True) == grey.amin((2, 3), keepdim=True)
    return torch.where(is_flat, 1, saliency / saliency.mean((2, 3), keepdim=True))
