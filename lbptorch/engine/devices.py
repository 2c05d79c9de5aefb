"""Runs a chunk on its own device if that can, and else on the CPU."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lbptorch._utils.devices import with_float64
from lbptorch.engine.batches import Chunk
from lbptorch.engine.execution import histograms_of, maps_of, sums_of
from lbptorch.engine.plan import Declared
from lbptorch.engine.self_check import check_programs
from lbptorch.engine.windows import Windows
from lbptorch.kernels.fallback import on_any_device
from lbptorch.kernels.self_check import check_colours

_with_triton_checked = on_any_device(check_colours, check_programs)


@_with_triton_checked
def chunk_histograms(
    pixels: Tensor,
    mask: Tensor | None,
    sizes: NDArray[np.int64] | None,
    sums: Tensor | None,
    counts: Declared,
    windows: Windows | None,
    backend: str,
) -> Tensor:
    if _lacks_float64(pixels, counts):
        mask, sums = (None if one is None else one.cpu() for one in (mask, sums))
        found = histograms_of(Chunk(pixels.cpu(), mask, sizes), counts, windows, _for_the_cpu(backend), sums)
        return found.to(pixels.device)
    return histograms_of(Chunk(pixels, mask, sizes), counts, windows, backend, sums)


@_with_triton_checked
def chunk_maps(pixels: Tensor, counts: Declared, backend: str) -> Tensor:
    if _lacks_float64(pixels, counts):
        return maps_of(pixels.cpu(), counts, _for_the_cpu(backend)).to(pixels.device)
    return maps_of(pixels, counts, backend)


chunk_sums = _with_triton_checked(sums_of)


def _lacks_float64(pixels: Tensor, counts: Declared) -> bool:
    """Exact codes of wide integers, and of floats between pixels, are worked out in float64."""
    if pixels.is_cpu or None not in counts.spaces or pixels.dtype in (torch.uint8, torch.uint16):
        return False
    is_wide_integer = pixels.itemsize > 2 and not pixels.is_floating_point()
    return (is_wide_integer or counts.interpolates) and with_float64(pixels.device) != pixels.device


def _for_the_cpu(backend: str) -> str:
    return "reference" if backend == "reference" else "auto"
