"""Soft histograms and maps of any counts, in plain torch: the definition. Autograd differentiates it."""

from collections.abc import Callable, Iterator
from functools import partial, reduce

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from lbptorch._utils.autodiff import is_traced, is_transformed, may_have_gradient
from lbptorch._utils.devices import without_autocast
from lbptorch.color.convert import to_shares
from lbptorch.engine.batches import parts_of
from lbptorch.engine.checks import check_images
from lbptorch.engine.counts import Code, Count
from lbptorch.engine.plan import Declared, declared
from lbptorch.engine.run import kept_rows
from lbptorch.engine.soft.chances import bin_chances, bin_totals, expected_bins, outer
from lbptorch.engine.soft.values import SoftValues
from lbptorch.engine.windows import Windows, from_numbers
from lbptorch.kernels.reference.program import normalized, within
from lbptorch.patterns.borders import Margins
from lbptorch.patterns.cells import Axis, Cells, cell_edge

_CPU_PIXELS, _DEVICE_PIXELS = 2**15, 2**20  # at once; each has hundreds of temporaries
_NEGLIGIBLE = 1e-12


def histograms(text: str, batch: Tensor, mask: Tensor | None, gain: Tensor, lean: Tensor, numbers: list[int]) -> Tensor:
    """As :func:`run.histograms`, in the windows that the ``numbers`` stand for. The mask is (N, H, W)."""
    counts, windows = declared(text), from_numbers(numbers)
    check_images(counts, batch.shape[1:], batch.dtype, windows)
    return kept_rows(_in_parts(partial(_histograms, counts, windows), batch, mask, gain, lean), counts)


def maps(text: str, batch: Tensor, gain: Tensor, lean: Tensor) -> Tensor:
    """As :func:`run.maps`, with the expected bin of each pixel."""
    check_images(counts := declared(text), batch.shape[1:], batch.dtype, None)
    return _in_parts(partial(_maps, counts), batch, None, gain, lean)


def finished(counts: Tensor, cells: Cells, windows: Windows | None, normalize: bool) -> Tensor:
    """(N, counts, cells, bins) to histograms."""
    # A rest can be rounded below zero, and the gradient of a distance overflows between vanishing counts.
    counts = counts.masked_fill(counts < _NEGLIGIBLE, 0)
    if windows is not None:
        counts = windows.summed(counts.unflatten(2, (cells[0].cells, cells[1].cells)))
    return (normalized(counts) if normalize else counts).flatten(1, 1 if windows else 2)


def _in_parts(function: Callable[..., Tensor], batch: Tensor, mask: Tensor | None, *softness: Tensor) -> Tensor:
    if is_traced() or batch.is_meta:
        return function(batch, mask, *softness)
    if may_have_gradient(batch, *softness) and not is_transformed(batch, *softness):
        function = partial(checkpoint, function, use_reentrant=False, preserve_rng_state=False)
    parts = parts_of(batch, mask, _CPU_PIXELS if batch.is_cpu else _DEVICE_PIXELS)
    return torch.cat([function(part.pixels, part.mask, *softness) for part in parts])


def _histograms(
    counts: Declared, windows: Windows | None, batch: Tensor, mask: Tensor | None, gain: Tensor, lean: Tensor
) -> Tensor:
    found, size = [], batch.shape[2:]
    selected = gain.new_ones(1, *size) if mask is None else mask.to(gain.dtype)
    with without_autocast(batch):
        for count, values, margins in _evaluated(counts, batch, gain, lean):
            top, left, bottom, right = margins
            grid = Axis(top, bottom, count.grid[0]), Axis(left, right, count.grid[1])
            cells = grid if windows is None else windows.cells(*size)
            if count.least_side is not None and (size[0] <= top + bottom or size[1] <= left + right):
                totals = gain.new_zeros(batch.shape[0], cells[0].cells * cells[1].cells, count.bins)
            else:
                totals = _totals(count, values, selected, margins, cells)
            own = finished(totals[:, None], cells, windows, count.normalize)
            found.append(F.pad(own, (0, counts.bins - count.bins)))
    return torch.cat(found, 1)


def _maps(counts: Declared, batch: Tensor, _: object, gain: Tensor, lean: Tensor) -> Tensor:
    found = []
    with without_autocast(batch):
        for count, values, margins in _evaluated(counts, batch, gain, lean):
            (code,) = count.codes
            logits = _logits(code, values, margins)
            found.append(expected_bins(code, logits.flatten(2)).unflatten(1, logits.shape[2:]))
    return torch.stack(found, 1)


def _evaluated(
    counts: Declared, batch: Tensor, gain: Tensor, lean: Tensor
) -> Iterator[tuple[Count, SoftValues, Margins]]:
    planes = {space: to_shares(batch, space) for space in sorted(counts.spaces, key=str)}
    by_border = {}
    for border in dict.fromkeys(count.border for count in counts.counts):
        wanted = [value for count in counts.counts if count.border == border for value in count.values]
        by_border[border] = SoftValues(wanted, planes, border, gain, lean)
    for count, reach in zip(counts.counts, counts.reaches, strict=True):
        yield count, by_border[count.border], reach if count.border == "valid" else (0, 0, 0, 0)


def _logits(code: Code, values: SoftValues, margins: Margins) -> Tensor:
    """(N, bits, H, W)."""
    if code.mapping != "levels":
        return torch.stack([values.logits(bit, margins) for bit in code.values], 1)
    numbers = values.numbers(code.values[0], margins)
    edges = torch.arange(1, code.bins, dtype=numbers.dtype, device=numbers.device) * (256 / 255 / code.bins)
    return (numbers[:, None] - edges[:, None, None]) * values.gain + values.lean


def _totals(count: Count, values: SoftValues, selected: Tensor, margins: Margins, cells: Cells) -> Tensor:
    """(N, cells, bins)."""
    weights = within(selected, (0, 0, 0, 0), margins)
    if count.where is not None:
        weights = weights * values.logits(count.where, margins).sigmoid()
    by_cell = partial(_by_cell, size=selected.shape[1:], margins=margins, cells=cells)
    weights = by_cell(weights[:, None], are_weights=True)
    logits = [by_cell(_logits(code, values, margins)) for code in count.codes]
    if len(count.codes) == 1:
        return bin_totals(count.codes[0], logits[0], weights).flatten(-2)
    first, *others = map(bin_chances, count.codes, logits)
    return ((first * weights) @ reduce(outer, others).mT).flatten(-2)


def _by_cell(maps: Tensor, size: torch.Size, margins: Margins, cells: Cells, are_weights: bool = False) -> Tensor:
    """(N, K, H, W) less the margins to (N, cells, K, pixels). Cells are filled up with pixels of weight 0."""
    for dim in (3, 2):
        axis, length, before, after = cells[dim - 2], size[dim - 2], margins[dim - 2], margins[dim]
        if not axis.step and axis.cells == 1:
            maps = maps.unsqueeze(dim)
            continue
        edges = cell_edge(torch.arange(axis.cells + 1, device=maps.device), length, axis)[:, None]
        longest = axis.step or (length - axis.before - axis.after + axis.cells - 1) // axis.cells
        places = edges[:-1] + torch.arange(longest, device=maps.device)
        inside = places.clamp(before, length - after - 1)
        maps = maps.index_select(dim, (inside - before).flatten()).unflatten(dim, places.shape)
        if are_weights:
            counted = (places < edges[1:]) & (places == inside)
            maps = maps * (counted if dim == 3 else counted[..., None, None])
    return maps.permute(0, 2, 4, 1, 3, 5).flatten(4).flatten(1, 2)
