"""Hard codes and counts: the definition."""

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch.kernels.constants import key_bins
from lbptorch.patterns.layout import source_indices
from lbptorch.patterns.neighbourhood import WEIGHT_BITS, Sample
from lbptorch.patterns.pattern import Pattern


def codes(planes: Tensor, pattern: Pattern) -> Tensor:
    """(N, C, H, W) planes to (N, pairs, H', W') bins."""
    if planes.is_floating_point():
        planes = grey_levels(planes) if pattern.interpolates else planes
    else:
        planes = planes.to(torch.int64 if pattern.interpolates else torch.int32)
    around = windows(planes, pattern)
    centres = tap(around, (0, 0))[:, list(pattern.centres)]
    bits = [_neighbour(around, sample)[:, list(pattern.neighbours)] >= centres for sample in pattern.samples]
    if pattern.keyed_by_run:
        keys = _run_keys(torch.stack(bits, dim=-1))
    else:
        keys = sum((bit.long() * 2**place for place, bit in enumerate(bits[1:], 1)), bits[0].long())
    if pattern.mapping != "none":
        keys = key_bins(pattern, planes.device)[keys]
    return keys.to(pattern.code_dtype).contiguous()


def histograms(planes: Tensor, mask: Tensor | None, normalize: bool, pattern: Pattern) -> Tensor:
    return finished(counts(planes, mask, pattern), normalize).flatten(1, 2)


def mapped(counts: Tensor, normalize: bool, pattern: Pattern) -> Tensor:
    return finished(to_bins(counts.int(), pattern), normalize)


def finished(counts: Tensor, normalize: bool) -> Tensor:
    return normalized(counts) if normalize else counts.long()


def counts(planes: Tensor, mask: Tensor | None, pattern: Pattern) -> Tensor:
    """(N, C, H, W) planes and an (N, H, W) mask to (N, pairs, cells, bins) counts."""
    cell, cell_count, counted = cell_map(planes, pattern)
    slots = (cell * pattern.bins + codes(planes, pattern)).flatten(2)
    votes = (counted & selected_centres(planes, mask, pattern)).flatten(2).int().expand_as(slots)
    totals = votes.new_zeros(planes.shape[0], pattern.pair_count, cell_count * pattern.bins)
    return totals.scatter_add(2, slots, votes).unflatten(2, (cell_count, pattern.bins))


def to_bins(by_key: Tensor, pattern: Pattern) -> Tensor:
    """Add up the counts of the keys that share a bin."""
    if pattern.mapping == "none":
        return by_key.contiguous()
    totals = by_key.new_zeros(*by_key.shape[:-1], pattern.bins)
    return totals.scatter_add(-1, key_bins(pattern, by_key.device).long().expand_as(by_key), by_key)


def normalized(counts: Tensor) -> Tensor:
    """Each histogram scaled to sum 1; an empty one stays zero. Back ends may overwrite ``counts``."""
    # Soft counts also add up to the number of centres, so their total has no gradient.
    totals = counts.detach().sum(-1, keepdim=True, dtype=counts.dtype).clamp(min=1)
    return counts / totals if counts.is_floating_point() else counts.float() / totals.float()


def grey_levels(planes: Tensor) -> Tensor:
    """Floats times 255, in float64. A value that is k/255 in its own precision becomes exactly k."""
    values = planes.double()
    levels = values * 255
    whole = levels.round()
    is_whole = (values == whole * (1 / 255)) | (values == (whole / 255).float().double())
    is_whole |= values == (whole.float() * (1 / 255)).double()
    return torch.where(is_whole, whole, levels)


def pad(planes: Tensor, pattern: Pattern) -> Tensor:
    if not pattern.padding:
        return planes
    if pattern.border == "zeros":
        return F.pad(planes, [pattern.padding] * 4)
    for axis in (2, 3):
        sources = source_indices(planes.shape[axis], pattern.padding, pattern.border, planes.device)
        planes = planes.index_select(axis, sources)
    return planes


def windows(planes: Tensor, pattern: Pattern) -> Tensor:
    """A (N, C, H', W', side, side) view of every neighbourhood."""
    side = 2 * pattern.margin + 1
    return pad(planes, pattern).unfold(2, side, 1).unfold(3, side, 1)


def tap(around: Tensor, offset: tuple[int, int]) -> Tensor:
    """The pixel at ``offset`` from the centre of each window."""
    middle = around.shape[-1] // 2
    return around[..., middle + offset[0], middle + offset[1]]


def on_code_map(image_sized: Tensor, pattern: Pattern) -> Tensor:
    lost = pattern.margin - pattern.padding
    return image_sized[..., lost:-lost, lost:-lost] if lost else image_sized


def selected_centres(planes: Tensor, mask: Tensor | None, pattern: Pattern) -> Tensor:
    """Which centres the mask and ``skip_zero`` leave, broadcastable to (N, pairs, H', W')."""
    selected = torch.ones_like(planes[:, :1], dtype=torch.bool) if mask is None else mask[:, None]
    if pattern.skip_zero:
        selected = selected & planes.bool()[:, list(pattern.centres)]
    return on_code_map(selected, pattern)


def cell_map(planes: Tensor, pattern: Pattern) -> tuple[Tensor, int, Tensor]:
    """The cell of each code, the number of cells, and which codes lie in any."""
    size, cells = pattern.map_size(*planes.shape[2:]), pattern.cells(*planes.shape[2:])
    places = []
    for length, count, cell_size in zip(size, cells, pattern.cell_size, strict=True):
        position = torch.arange(length, device=planes.device)
        places.append(position // cell_size if cell_size else ((position + 1) * count - 1) // length)
    row, column = places[0][:, None], places[1]
    inside = (row < cells[0]) & (column < cells[1])
    return (row * cells[1] + column) * inside, cells[0] * cells[1], inside


def _neighbour(around: Tensor, sample: Sample) -> Tensor:
    first, *others = (tap(around, offset) for offset in sample.offsets)
    if sample.on_pixel:
        return first
    brightest = torch.maximum(torch.maximum(first, others[0]), torch.maximum(others[1], others[2]))
    rise = sample.spare * (brightest - first)
    for weight, other in zip(sample.weights[1:], others, strict=True):
        rise = rise + weight * (other - first)
    # Flooring changes no comparison with a whole-numbered centre.
    return first + (rise / 2**WEIGHT_BITS if around.is_floating_point() else rise // 2**WEIGHT_BITS)


def _run_keys(bits: Tensor) -> Tensor:
    points = bits.shape[-1]
    rises = (bits & ~torch.cat([bits[..., -1:], bits[..., :-1]], dim=-1)).long()
    start = (rises * torch.arange(points, device=bits.device)).sum(-1)
    return torch.where(rises.sum(-1) <= 1, bits.long().sum(-1) * points + start, (points + 1) * points)
