"""Patch histograms of an image too large to process at once."""

import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lbptorch.descriptors.lbp import LBPPool2d
from lbptorch.functional.color import hard_planes
from lbptorch.patterns.layout import source_indices


@torch.no_grad()
def pool_in_tiles(
    layer: LBPPool2d, image: Tensor | NDArray[np.generic], *, tile: int = 1024, device: torch.device | str = "cpu"
) -> Tensor:
    """``layer(image)`` for one (C, H, W) image, with only about ``tile`` × ``tile`` pixels at a time on ``device``.

    The image may be a NumPy array or memory map. The result is on the CPU.

    >>> layer, image = LBPPool2d(4), torch.rand(3, 20, 30)
    >>> torch.equal(pool_in_tiles(layer, image, tile=8), layer(image))
    True
    """
    if image.ndim != 3 or layer.temperature is not None:
        raise ValueError(f"pool_in_tiles takes a hard LBPPool2d and one (C, H, W) image, got {tuple(image.shape)}")
    pattern = max(layer.patterns(), key=lambda one: one.margin)
    pattern.check_fits(*image.shape[1:])
    cells, margin = pattern.cells(*image.shape[1:]), pattern.margin
    sources = [source_indices(length, pattern.padding, layer.border).numpy() for length in image.shape[1:]]
    steps = [max(tile // size, 1) for size in layer.cell_size]
    on_planes = _variants_on_planes(layer, device)

    result = None
    for top in range(0, cells[0], steps[0]):
        for left in range(0, cells[1], steps[1]):
            rows, columns = (
                axis[first * size : min(first + step, count) * size + 2 * margin]
                for axis, first, step, count, size in zip(
                    sources, (top, left), steps, cells, layer.cell_size, strict=True
                )
            )
            planes = hard_planes(_gather(image, rows, columns).to(device)[None], layer.space, layer.backend)
            if rows.min() < 0 or columns.min() < 0:  # zeros pad the planes, not the RGB image
                inside = torch.from_numpy((rows[:, None] >= 0) & (columns >= 0)).to(device)
                planes = (planes if planes.is_floating_point() else planes.long()).mul(inside).to(planes.dtype)
            pooled = torch.cat([part(_trimmed(planes[0], margin - reach)) for reach, part in on_planes]).cpu()
            result = pooled.new_empty(len(pooled), *cells) if result is None else result
            result[:, top : top + steps[0], left : left + steps[1]] = pooled
    assert result is not None  # check_fits leaves at least one cell
    return result


def _variants_on_planes(layer: LBPPool2d, device: torch.device | str) -> list[tuple[int, LBPPool2d]]:
    """For each radius, its reach and a layer for planes that are already converted and padded."""
    parts = []
    for points, radius in dict.fromkeys((pattern.points, pattern.radius) for pattern in layer.patterns()):
        part = copy.deepcopy(layer).to(device)
        part.space, part.border, part.points, part.radius = None, "valid", points, radius
        parts.append((part.patterns()[0].margin, part))
    return parts


def _gather(image: Any, rows: NDArray[np.int64], columns: NDArray[np.int64]) -> Tensor:
    if all(sources[0] >= 0 and (np.diff(sources) == 1).all() for sources in (rows, columns)):
        part = image[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    elif image.dtype == torch.uint16:  # which torch 2.9 cannot index
        part = image.view(torch.int16)[:, rows[:, None], columns].view(torch.uint16)
    else:
        part = image[:, rows[:, None], columns]
    return part if isinstance(part, Tensor) else torch.from_numpy(np.array(part))


def _trimmed(planes: Tensor, width: int) -> Tensor:
    return planes[:, width : planes.shape[1] - width, width : planes.shape[2] - width]
