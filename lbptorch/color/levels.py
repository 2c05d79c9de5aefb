"""The definition of a colour conversion to whole levels: kornia in float64, rounded half up."""

import torch
from torch import Tensor

from lbptorch.color.spaces import SPACES

# Exact halves, which I1I2I3 and hue are full of, come out of float64 a hair to either side.
# The hair is thickest for the hue of a 16-bit colour next to grey.
_TIES = {255: 2**-30, 65535: 2**-20}


def full_scale(dtype: torch.dtype) -> int:
    return 65535 if dtype == torch.uint16 else 255


def level_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.uint16 if dtype == torch.uint16 else torch.uint8


def is_unchanged(images: Tensor, space: str) -> bool:
    return space == "rgb" or images.shape[1] == 1


def nearest_8_bit(images: Tensor, stored_as: torch.dtype) -> tuple[Tensor, Tensor]:
    """The nearest k to each float value, and how far past its own rounding error the value is from k/255."""
    values = images if images.dtype == torch.float64 else images.float()
    scaled = values * 255
    whole = scaled.round()
    # Half-precision values are rounded once; wider ones may have been scaled by a rounded 1/255.
    error = torch.finfo(stored_as).eps * (2 if stored_as == values.dtype else 0.51)
    return whole, scaled.sub_(whole).abs_().sub_(whole, alpha=error)


def exact_levels(images: Tensor, space: str, stored_as: torch.dtype | None = None) -> Tensor:
    """``stored_as`` is the dtype that float images had before they were widened."""
    top = full_scale(images.dtype)
    tie = _TIES[top]
    if images.is_floating_point():
        whole, excess = nearest_8_bit(images, stored_as or images.dtype)
        rgb = torch.where(excess <= 0, whole.double() / 255, images.double()).clamp(0, 1)
    else:
        rgb = images.double() / top
    in_ties = SPACES[space].shares(rgb) * (top / tie) + 0.5 / tie + 1  # ONNX export would drop a plain + tie
    return (in_ties * tie).clamp(0, top).int().to(level_dtype(images.dtype))
