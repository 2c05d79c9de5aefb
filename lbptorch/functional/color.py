"""Colour conversion."""

from collections.abc import Sequence
from typing import overload

from torch import Tensor

from lbptorch.color.convert import to_levels
from lbptorch.color.spaces import space_name
from lbptorch.engine.inputs import Images, map_to_maps


@overload
def convert_color(images: Tensor, space: str, *, backend: str = ...) -> Tensor: ...
@overload
def convert_color(images: Sequence[Tensor], space: str, *, backend: str = ...) -> list[Tensor]: ...
def convert_color(images: Images, space: str, *, backend: str = "auto") -> Tensor | list[Tensor]:
    """Convert RGB images to planes whose values can be compared with each other.

    Each component's own full range is mapped onto 0..255 (0..65535 for uint16) and rounded half up.

    Args:
        images: (N, 3, H, W), (3, H, W) or a list of (3, H, W); uint8, uint16, or float in [0, 1].
            ``"gray"`` also takes one channel.
        space: ``"rgb"``, ``"gray"``, ``"yuv"``, ``"i1i2i3"``, ``"hsv"``, ``"hls"``, ``"lab"``, ``"luv"``,
            ``"xyz"``, ``"ycbcr"``, or ``"lab_sides"`` for the four planes of LBPNZ.

    Returns:
        uint8 planes, or uint16 from uint16; a list for a list.

    >>> import torch
    >>> convert_color(torch.full((3, 1, 1), 255, dtype=torch.uint8), "lab").flatten().tolist()
    [255, 128, 128]
    """
    name = space_name(space)
    return map_to_maps(lambda batch, _: to_levels(batch, name, backend), images)
