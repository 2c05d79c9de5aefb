"""Colour conversion."""

from typing import Any

import torch
from torch import Tensor

from lbptorch.color.convert import to_levels, to_shares
from lbptorch.color.spaces import space_name
from lbptorch.functional.batching import Images, map_to_maps

CHANNELS_LAST_HINT = "it looks like HWC (channels last), so use movedim(-1, -3) to get (C, H, W)"


def convert_color(images: Images, space: str, *, backend: str = "auto") -> Any:
    """Convert RGB images to planes whose values can be compared with each other.

    Each component's own full range is mapped onto 0..255 (0..65535 for uint16) and rounded half up.

    Args:
        images: (N, 3, H, W), (3, H, W) or a list of (3, H, W); uint8, uint16, or float in [0, 1].
            ``"gray"`` also takes one channel.
        space: ``"rgb"``, ``"gray"``, ``"yuv"``, ``"i1i2i3"``, ``"hsv"``, ``"hls"``, ``"lab"``, ``"luv"``,
            ``"xyz"``, ``"ycbcr"``, or ``"lab_sides"`` for the four planes of LBPNZ.

    Returns:
        uint8 planes, or uint16 from uint16; a list for a list.

    >>> convert_color(torch.full((3, 1, 1), 255, dtype=torch.uint8), "lab").flatten().tolist()
    [255, 128, 128]
    """
    name = space_name(space)
    return map_to_maps(lambda batch, _: hard_planes(batch, name, backend), images)


def hard_planes(batch: Tensor, space: str | None, backend: str) -> Tensor:
    if space is None:
        return batch
    _check_images(batch, space)
    return to_levels(batch, space, backend)


def soft_planes(batch: Tensor, space: str | None) -> Tensor:
    if space is not None:
        _check_images(batch, space)
    return to_shares(batch, space)


def _check_images(batch: Tensor, space: str) -> None:
    if batch.dtype not in (torch.uint8, torch.uint16) and not batch.is_floating_point():
        raise TypeError(f"images must have the dtype uint8, uint16 or float, got {batch.dtype}")
    channels = batch.shape[1]
    if channels != 3 and (channels != 1 or space != "gray"):
        hint = "; use space='gray' for one channel, or space=None for any number"
        if batch.shape[3] in (1, 3, 4):
            hint = f" in an image of shape {tuple(batch.shape[1:])}; {CHANNELS_LAST_HINT}"
        raise ValueError(f"space={space!r} needs 3 channels (RGB), got {channels}{hint}")
