"""For GPUs: the exact answer for all 2**24 8-bit colours, remembered per space and device (64 MB each)."""

import torch
from torch import Tensor

from lbptorch._utils.devices import with_float64
from lbptorch._utils.once import once
from lbptorch.color.levels import exact_levels

_COLORS_AT_ONCE = {"cpu": 2**14, "cuda": 2**20}


@once
@torch.inference_mode(False)
def color_table(space: str, device: torch.device) -> Tensor:
    """The entry at ``R << 16 | G << 8 | B`` holds one inverted byte per component."""
    builder = with_float64(device)
    table, step = torch.full((2**24,), -1, dtype=torch.int32, device=builder), _COLORS_AT_ONCE[builder.type]
    for first in range(0, len(table), step):
        keys = torch.arange(first, first + step, device=builder)
        rgb = torch.stack([keys >> 16, keys >> 8, keys]).to(torch.uint8)
        for component, plane in enumerate(exact_levels(rgb[None, :, None], space)[0, :, 0]):
            table[first : first + step] ^= plane.int() << 8 * component
    if device.type == "cuda":
        torch.cuda.synchronize(device)  # other streams will read it
    return table.to(device)
