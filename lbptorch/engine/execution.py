"""Runs a plan on one chunk of images: converts their colours, and hands them to a back end."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lbptorch._utils.checks import check_finite
from lbptorch._utils.devices import CPU, with_float64
from lbptorch.color.convert import level_planes
from lbptorch.engine.batches import Chunk
from lbptorch.engine.plan import Declared, Plan, histogram_plan, map_plan
from lbptorch.engine.windows import Windows
from lbptorch.kernels.dispatch import choose_backend, kernels
from lbptorch.kernels.reference.program import finished
from lbptorch.patterns.cells import Cells
from lbptorch.patterns.program import MASK, Batch, Program

KERNEL_DTYPES = (torch.uint8, torch.uint16, torch.float32, torch.float64)

_SIGNED = (torch.int8, torch.int16, torch.int32, torch.int64)


def histograms_of(
    chunk: Chunk, counts: Declared, windows: Windows | None, backend: str, sums: Tensor | None = None
) -> Tensor:
    """(N, histograms, bins), or (N, histograms, rows, columns, bins) in ``windows``.

    ``sums`` stand in for those of :func:`sums_of`, if the chunk is only a part of an image.
    """
    pixels = chunk.pixels
    # A device would have to be waited for, and the reference takes no shortcuts.
    may_be_grey = counts.gains_on_grey and pixels.dtype == torch.uint8 and pixels.is_cpu and sums is None
    if not may_be_grey or choose_backend(backend, CPU) != "numba":
        return _histograms(chunk, counts, windows, backend, False, sums)
    is_grey = kernels("grey", backend, CPU).are_grey(pixels, chunk.sizes)
    if (greys := np.count_nonzero(is_grey)) in (0, len(is_grey)):
        return _histograms(chunk, counts, windows, backend, bool(greys), None)
    kinds = np.flatnonzero(~is_grey), np.flatnonzero(is_grey)
    parts = [_histograms(chunk.only(images), counts, windows, backend, bool(k), None) for k, images in enumerate(kinds)]
    return torch.cat(parts)[torch.from_numpy(np.concatenate(kinds).argsort())]


def maps_of(pixels: Tensor, counts: Declared, backend: str) -> Tensor:
    pixels = comparable(pixels, counts)
    return run_plan(pixels, None, None, None, None, map_plan(counts, pixels.dtype), backend)


def sums_of(pixels: Tensor, counts: Declared, window: Windows, backend: str) -> Tensor:
    """What the means of an image are made of, for the one ``window`` that fits it."""
    pixels = comparable(pixels, counts)
    program = histogram_plan(counts, pixels.dtype, False, False, False).sums
    if program is None:  # the means make no difference
        return pixels.new_zeros((), dtype=torch.int64)
    return run_plan(pixels, None, None, window.cells(*pixels.shape[2:]), None, Plan(program, None), backend)


def comparable(pixels: Tensor, counts: Declared) -> Tensor:
    """The same values in a dtype that the kernels take. Colour conversions take any float as it is."""
    if pixels.dtype in KERNEL_DTYPES or (pixels.is_floating_point() and None not in counts.spaces):
        return pixels
    if pixels.dtype in _SIGNED and pixels.is_cpu and not torch.compiler.is_compiling():
        low, high = torch.aminmax(pixels)
        if low.item() >= 0 and high.item() < 2**16:  # narrow planes are several times as fast
            return pixels.to(torch.uint8 if high.item() < 2**8 else torch.uint16)
    return widened(pixels)


def widened(planes: Tensor) -> Tensor:
    if planes.is_complex():
        raise TypeError(f"planes must hold real numbers, got {planes.dtype}")
    is_wide = planes.itemsize > 2 and with_float64(planes.device) == planes.device
    return planes.double() if is_wide else planes.float()


def run_plan(
    pixels: Tensor,
    mask: Tensor | None,
    sizes: NDArray[np.int64] | None,
    pooled: Cells | None,
    sums: Tensor | None,
    plan: Plan,
    backend: str,
) -> Tensor:
    shared: dict[Any, Any] = {}
    run, means = kernels("program", backend, pixels.device).run, None
    if plan.sums is not None:
        if sums is None:
            sums = run(
                plan.sums, Batch(_converted(pixels, mask, plan.sums, backend, plan.checks, shared), sizes, shared)
            )
        totals, areas = sums[:, 0::2, 0], sums[:, 1::2, 0].clamp(min=1)
        means = totals // areas - (-totals) // areas  # in halves, as the lowering explains
    planes = _converted(pixels, mask, plan.main, backend, plan.checks, shared)
    return run(plan.main, Batch(planes, sizes, shared, means, pooled))


def _histograms(
    chunk: Chunk, counts: Declared, windows: Windows | None, backend: str, is_grey: bool, sums: Tensor | None
) -> Tensor:
    pixels, mask, sizes = comparable(chunk.pixels, counts), chunk.mask, chunk.sizes
    are_cells = windows is None or windows.are_cells
    plan = histogram_plan(counts, pixels.dtype, mask is not None, is_grey, are_cells)
    if windows is None:
        return run_plan(pixels, mask, sizes, None, sums, plan, backend)
    down, across = cells = windows.cells(*pixels.shape[2:])
    found = run_plan(pixels, mask, sizes, cells, sums, plan, backend).unflatten(1, (-1, down.cells, across.cells))
    if are_cells:
        return found
    return finished(windows.summed(found), tuple([count.normalize for count in counts.counts]))


def _converted(
    pixels: Tensor, mask: Tensor | None, program: Program, backend: str, checks: bool, done: dict[str | None, Tensor]
) -> tuple[Tensor, ...]:
    """The images in each of the program's spaces."""
    for space in program.spaces:
        if space == MASK and mask is not None:
            done[space] = mask.to(torch.uint8) if torch.compiler.is_compiling() else mask.view(torch.uint8)
        elif space not in done:
            if space is None and checks and not torch.compiler.is_compiling():
                check_finite(pixels, "the image")
            done[space] = pixels if space is None else level_planes(pixels, space, backend, checks)
    return tuple(map(done.__getitem__, program.spaces))
