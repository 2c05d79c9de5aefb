"""Where an image stands out."""

from collections.abc import Sequence
from typing import overload

from torch import Tensor

from lbptorch.color.convert import to_levels
from lbptorch.engine.inputs import Images, map_to_maps
from lbptorch.kernels.saliency_op import saliency


@overload
def saliency_map(images: Tensor) -> Tensor: ...
@overload
def saliency_map(images: Sequence[Tensor]) -> list[Tensor]: ...
def saliency_map(images: Images) -> Tensor | list[Tensor]:
    """Measure how much each pixel stands out from the rest of its image.

    This is the spectral residual of Hou and Zhang (2007). The image is made grey and resized to 64 × 64. Whatever is
    smooth in the logarithm of its spectrum is removed, and what remains is turned back into an image, squared, blurred
    and resized to the size of the input. The result has no gradient.

    Args:
        images: RGB or grey images with the shape (N, C, H, W) or (C, H, W), where C is 3 or 1, or a list of (C, H, W)
            images of any sizes. They are uint8, uint16, or floats in the range [0, 1].

    Returns:
        float32 maps with the shape (N, 1, H, W) or (1, H, W), or a list of them for a list. No value is negative and
        the mean of each map is 1, so values above 1 stand out more than is usual. A flat image gives 1 everywhere.

    Example:
        >>> import torch
        >>> image = torch.zeros(3, 48, 48)
        >>> image[:, 10:15, 30:35] = 1
        >>> salient = saliency_map(image)[0] >= 1
        >>> salient[12, 32].item(), salient[40, 8].item()
        (True, False)
    """
    return map_to_maps(lambda batch, _: saliency(to_levels(batch, "gray", "auto"), None, "auto"), images)
