"""Turns left-out scores into logits whose softmax is a probability."""

from typing import NamedTuple

import torch
from torch import Tensor

from lbptorch.functional.labels import class_sizes, class_sums

_SCORES_FOR_CALIBRATION = 2**21
_ROUNDS, _STEPS_FOR_OFFSETS = 3, 20
_FACTORS = 46  # from 0.1 to 100, in equal ratios


class Calibration(NamedTuple):
    """Logits are ``scores * factor + offsets``, and ``loss`` is their cross entropy."""

    factor: Tensor
    offsets: Tensor | float  # of each class
    loss: Tensor


def calibrate(scores: Tensor, y: Tensor, balanced: bool) -> Calibration:
    """The factor under which softmax fits the scores best and, if ``balanced``, offsets that favour no class."""
    every = -(-scores.numel() // _SCORES_FOR_CALIBRATION)
    scores, y = scores[::every].float(), y[::every]
    if not balanced:
        return _best_factor(scores, y, 0.0, None)
    weights = balancing_weights(y, scores.shape[1])
    fair = class_sums(weights, y, scores.shape[1])
    offsets, is_present = torch.zeros_like(fair), fair > 0
    for _ in range(_ROUNDS):
        best = _best_factor(scores, y, offsets, weights)
        logits = scores * best.factor
        for _ in range(_STEPS_FOR_OFFSETS):  # until each class gets as much probability as it has weight
            given = weights @ (logits + offsets).softmax(1)
            offsets = offsets + (fair / given.clamp(min=1e-9)).where(is_present, 1).log()
    return Calibration(best.factor, offsets, best.loss)


def balancing_weights(y: Tensor, classes: int) -> Tensor:
    """A weight for each row under which all classes weigh the same, and all rows together 1."""
    sizes = class_sizes(y, classes)
    return 1 / (sizes[y] * sizes.count_nonzero()).float()


def unsure_losses(logits: Tensor, y: Tensor) -> Tensor:
    """The cross entropy of each row of (…, rows, classes) logits.

    As in Platt scaling the targets are a little unsure, so that faultless scores do not claim certainty.
    """
    doubt, logs = 1 / (len(y) + 2), logits.log_softmax(-1)
    return (doubt - 1) * logs.gather(-1, y.expand(logs.shape[:-1])[..., None])[..., 0] - doubt * logs.mean(-1)


def _best_factor(scores: Tensor, y: Tensor, offsets: Tensor | float, weights: Tensor | None) -> Calibration:
    """The loss is convex in the factor, so ever finer steps around the best so far find the best of all."""
    factors, around = torch.logspace(-1, 2, _FACTORS, device=y.device), torch.arange(-2, 3, device=y.device)
    place = around.new_full((1,), _FACTORS // 2)
    for step in (9, 3, 1):
        places = (place + step * around).clamp(0, _FACTORS - 1)
        losses = unsure_losses((scores * factors[places, None, None]).add_(offsets), y)
        least, best = (losses.mean(1) if weights is None else losses @ weights.to(losses.dtype)).min(0, keepdim=True)
        place = places[best]
    return Calibration(factors[place][0], offsets, least[0])
