"""The exact answer for all 2**24 8-bit colours, remembered per space and device (64 MB each)."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from lbptorch.color.levels import exact_levels
from lbptorch.color.spaces import SPACES
from lbptorch.kernels.dispatch import kernels

_CUBES = 32  # per axis; the table is filled in cubes of 8 × 8 × 8 colours
_CUBES_AT_ONCE = {"cpu": 32, "cuda": 2048}


def look_up_on_cpu(images: Tensor, space: str) -> Tensor:
    """Only the parts of the table that images reach are filled in, so the first image does not wait."""
    lookup = kernels("lookup", "numba", images.device).lookup
    table, components = _growing_table(space), len(SPACES[space].ranges)
    missing = torch.from_numpy(np.zeros((_CUBES,) * 3, np.bool_))
    planes, complete = lookup(images, table, components, missing)
    if complete:
        return planes
    del planes
    _fill(table, space, missing.nonzero())
    return lookup(images, table, components, missing)[0]


def look_up_on_gpu(images: Tensor, space: str) -> Tensor:
    """The whole table is filled at once, since asking what is missing would stall the device."""
    lookup = kernels("lookup", "triton", images.device).lookup
    return lookup(images, _whole_table(space, images.device), len(SPACES[space].ranges))


# Both tables are made outside inference mode, which would forbid writing to them later.
@cache
@torch.inference_mode(False)
def _growing_table(space: str) -> Tensor:
    return torch.from_numpy(np.zeros(2**24, np.int32))  # NumPy leaves untouched pages unallocated


@cache
@torch.inference_mode(False)
def _whole_table(space: str, device: torch.device) -> Tensor:
    table = torch.empty(2**24, dtype=torch.int32, device=device)
    _fill(table, space, torch.cartesian_prod(*[torch.arange(_CUBES, device=device)] * 3))
    if device.type == "cuda":
        torch.cuda.synchronize(device)  # other streams will read it
    return table


def _fill(table: Tensor, space: str, cubes: Tensor) -> None:
    side = 256 // _CUBES
    within = torch.cartesian_prod(*[torch.arange(side, device=table.device)] * 3).T
    for corners in (cubes * side).split(_CUBES_AT_ONCE[table.device.type]):
        rgb = corners.T[:, :, None] + within[:, None]
        entries = torch.full_like(rgb[0], -1, dtype=torch.int32)
        for component, plane in enumerate(exact_levels(rgb.to(torch.uint8)[None], space)[0]):
            entries ^= plane.int() << 8 * component
        table[rgb[0] << 16 | rgb[1] << 8 | rgb[2]] = entries
