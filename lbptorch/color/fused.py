"""The definition of each conversion, compiled into one loop."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from lbptorch._utils.devices import CPU
from lbptorch._utils.once import once
from lbptorch.color.levels import exact_levels, full_scale, is_unchanged
from lbptorch.color.spaces import SPACES
from lbptorch.color.table import color_table
from lbptorch.kernels.dispatch import kernels
from lbptorch.kernels.tracing.trace import traced

_INSTRUCTIONS_WORTH_A_TABLE = 150


def cpu_levels(images: Tensor, space: str) -> tuple[Tensor | None, bool]:
    """The planes, or None if the space cannot be compiled; and whether all floats are known to lie in [0, 1]."""
    pixelwise, only_rounds = kernels("pixelwise", "numba", CPU), is_unchanged(images, space)
    dtype = _readable(images.dtype) if only_rounds else images.dtype
    if dtype == torch.float32 and (only_rounds or _has_table(space)):
        eight_bit = kernels("quantize", "numba", CPU).quantize(images.float(), only_exact=not only_rounds)
        if eight_bit is not None and only_rounds:
            return eight_bit.contiguous(), True
        images = images if eight_bit is None else eight_bit
    loop = fused_loop(space, images.shape[1], images.dtype, "numba", CPU)
    if loop is None:
        return None, False
    if images.dtype == torch.uint8 and _has_table(space):
        return pixelwise.look_up(loop, images), True
    return pixelwise.compute(loop, images.to(_readable(images.dtype)))


def triton_levels(images: Tensor, space: str) -> tuple[Tensor | None, bool]:
    """As :func:`cpu_levels`. Bytes always use a table, since most cards are slow in float64."""
    pixelwise = kernels("pixelwise", "triton", images.device)
    if images.dtype == torch.uint8:
        return pixelwise.look_up(color_table(space, images.device), images, len(SPACES[space].ranges)), True
    loop = fused_loop(space, images.shape[1], images.dtype, "triton", images.device)
    return (None, False) if loop is None else pixelwise.compute(loop, images.to(_readable(images.dtype)))


@once
def fused_loop(space: str, channels: int, dtype: torch.dtype, backend: str, device: torch.device) -> Any:
    """None if it cannot be traced or disagrees with the definition, as it might with another version of kornia."""
    pixelwise, convert = kernels("pixelwise", backend, device), partial(exact_levels, space=space, stored_as=dtype)
    try:
        loop = pixelwise.Loop(traced(convert, channels, _readable(dtype)))
    except (NotImplementedError, TypeError):
        return None
    shares = torch.rand(1, channels, 1, 256, generator=torch.Generator().manual_seed(0), device=CPU).square()
    probe = (shares if dtype.is_floating_point else shares * full_scale(dtype)).to(_readable(dtype))
    return loop if torch.equal(pixelwise.compute(loop, probe.to(device))[0].cpu().int(), convert(probe).int()) else None


def _has_table(space: str) -> bool:
    loop = fused_loop(space, 3, torch.uint8, "numba", CPU)
    return loop is not None and loop.instructions > _INSTRUCTIONS_WORTH_A_TABLE


def _readable(dtype: torch.dtype) -> torch.dtype:
    """NumPy and Numba lack the short floats."""
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype
