"""Soft counts: the definition. Autograd differentiates it."""

import torch
from torch import Tensor

from lbptorch.kernels.reference.lbp import cell_map, selected_centres, tap, windows
from lbptorch.patterns.neighbourhood import WEIGHT_BITS, Sample
from lbptorch.patterns.pattern import Pattern


def soft_counts(planes: Tensor, lean: Tensor, mask: Tensor | None, pattern: Pattern) -> Tensor:
    """(N, C, H, W) planes to (N, pairs, cells, keys): each key's probability, summed over a cell."""
    around = windows(planes, pattern)
    centres = tap(around, (0, 0))[:, list(pattern.centres)]
    neighbours = torch.stack([interpolated(around, sample) for sample in pattern.samples], dim=-1)
    logits = neighbours[:, list(pattern.neighbours)] - centres[..., None] + lean
    probabilities = (_by_run if pattern.keyed_by_run else _by_code)(logits.sigmoid(), (-logits).sigmoid())

    cell, cell_count, counted = cell_map(planes, pattern)
    votes = (probabilities * (counted & selected_centres(planes, mask, pattern))[..., None]).flatten(2, 3)
    totals = votes.new_zeros(votes.shape[0], votes.shape[1], cell_count, votes.shape[3])
    return totals.scatter_add(2, cell.reshape(-1, 1).expand_as(votes), votes)


def interpolated(around: Tensor, sample: Sample) -> Tensor:
    """The plain bilinear neighbour, from differences so that a flat area stays exactly flat."""
    first, *others = (tap(around, offset) for offset in sample.offsets)
    if sample.on_pixel:
        return first
    steps = [
        weight / 2**WEIGHT_BITS * (other - first) for weight, other in zip(sample.weights[1:], others, strict=True)
    ]
    return first + (steps[0] + steps[1] + steps[2])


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
