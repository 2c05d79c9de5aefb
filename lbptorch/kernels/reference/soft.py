"""Soft counts: the definition. Autograd differentiates it."""

import torch
from torch import Tensor

from lbptorch.kernels.constants import key_bins
from lbptorch.kernels.reference.neighbours import interpolated, neighbourhoods, on_code_map, tap
from lbptorch.patterns.cells import Cells, cell_map
from lbptorch.patterns.pattern import Pattern


def soft_counts(planes: Tensor, lean: Tensor, mask: Tensor | None, pattern: Pattern, cells: Cells) -> Tensor:
    """(N, C, H, W) planes to (N, pairs, cells, keys): each key's probability, summed over a cell."""
    around = neighbourhoods(planes, pattern)
    centres = tap(around, (0, 0))[:, list(pattern.centres)]
    neighbours = torch.stack([interpolated(around, sample) for sample in pattern.samples], dim=-1)
    logits = neighbours[:, list(pattern.neighbours)] - centres[..., None] + lean
    probabilities = (_by_run if pattern.keyed_by_run else _by_code)(logits.sigmoid(), (-logits).sigmoid())

    cell, counted = cell_map(centres.shape[2:], cells, planes.device)
    votes = (probabilities * (counted & _selected_centres(planes, mask, pattern))[..., None]).flatten(2, 3)
    totals = votes.new_zeros(votes.shape[0], votes.shape[1], cells[0].cells * cells[1].cells, votes.shape[3])
    return totals.scatter_add(2, cell.reshape(-1, 1).expand_as(votes), votes)


def to_bins(by_key: Tensor, pattern: Pattern) -> Tensor:
    """Add up the counts of the keys that share a bin."""
    if pattern.mapping == "none":
        return by_key.contiguous()
    totals = by_key.new_zeros(*by_key.shape[:-1], pattern.bins)
    return totals.scatter_add(-1, key_bins(pattern, by_key.device).long().expand_as(by_key), by_key)


def _selected_centres(planes: Tensor, mask: Tensor | None, pattern: Pattern) -> Tensor:
    """Which centres the mask and ``skip_zero`` leave, broadcastable to (N, pairs, H', W')."""
    selected = torch.ones_like(planes[:, :1], dtype=torch.bool) if mask is None else mask[:, None]
    if pattern.skip_zero:
        selected = selected & planes.bool()[:, list(pattern.centres)]
    return on_code_map(selected, pattern)


def _by_code(one: Tensor, zero: Tensor) -> Tensor:
    codes = torch.ones_like(one[..., :1])
    for bit in range(one.shape[-1]):
        codes = torch.cat([codes * zero[..., bit, None], codes * one[..., bit, None]], dim=-1)
    return codes


def _by_run(one: Tensor, zero: Tensor) -> Tensor:
    points = one.shape[-1]
    # Entry n holds, for each start, the chance of n ones (or zeros) in a row.
    ones, zeros = [torch.ones_like(one)], [torch.ones_like(one)]
    for step in range(points):
        ones.append(ones[-1] * one.roll(-step, -1))
        zeros.append(zeros[-1] * zero.roll(-step, -1))
    runs = [ones[length] * zeros[points - length].roll(-length, -1) for length in range(points + 1)]
    starts_at_zero = torch.arange(points, device=one.device) == 0
    uniform = torch.cat([runs[0] * starts_at_zero, *runs[1:-1], runs[-1] * starts_at_zero], dim=-1)
    return torch.cat([uniform, (1 - uniform.sum(-1, keepdim=True)).clamp(min=0)], dim=-1)
