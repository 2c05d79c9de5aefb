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
    """Convert RGB images to a colour space, as integer planes whose values can be compared with each other.

    Each component's own full range is mapped onto 0..255, or onto 0..65535 for uint16, and rounded half up. These are
    the planes that the layers compare.

    Args:
        images: A batch (N, 3, H, W), one image (3, H, W), or a list of (3, H, W) of any sizes. They are uint8, uint16,
            or floats in [0, 1]. ``"gray"`` also takes one channel.
        space: ``"rgb"``, ``"gray"``, ``"yuv"``, ``"i1i2i3"``, ``"hsv"``, ``"hls"``, ``"lab"``, ``"luv"``, ``"xyz"``,
            ``"ycbcr"``, or ``"lab_sides"`` for the green, red, blue and yellow planes of :class:`LBPNZ`.
        backend: The kernels that do the work: ``"auto"``, ``"numba"``, ``"triton"`` or ``"reference"``.

    Returns:
        The planes as (N, C, H, W), where C is 1 for ``"gray"``, 4 for ``"lab_sides"`` and otherwise 3. They are uint16
        for uint16, and otherwise uint8. There is no N for one image, and a list gives a list.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> white = torch.full((3, 1, 1), 255, dtype=torch.uint8)
        >>> lbptorch.convert_color(white, "lab").flatten().tolist()
        [255, 128, 128]
    """
    name = space_name(space)
    return map_to_maps(lambda batch, _: to_levels(batch, name, backend), images)
