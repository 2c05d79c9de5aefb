"""Turns left-out scores into logits whose softmax is a probability."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

_SCORES_FOR_CALIBRATION = 2**21
_ROUNDS, _STEPS_FOR_OFFSETS = 3, 20


class Calibration(NamedTuple):
    factor: float
    offsets: Tensor | float  # of each class
    loss: float


def calibrate(scores: Tensor, y: Tensor, balanced: bool) -> Calibration:
    """The factor under which softmax fits the scores best and, if ``balanced``, offsets that favour no class."""
    every = -(-scores.numel() // _SCORES_FOR_CALIBRATION)
    scores, y = scores[::every].float(), y[::every]
    if not balanced:
        return _best_factor(scores, y, 0.0, None)
    weights = class_weights(y)[y]
    fair = scores.new_zeros(scores.shape[1]).index_add_(0, y, weights)
    offsets = torch.zeros_like(fair)
    for _ in range(_ROUNDS):
        best = _best_factor(scores, y, offsets, weights)
        for _ in range(_STEPS_FOR_OFFSETS):  # until each class gets as much probability as it has weight
            given = weights @ (scores * best.factor + offsets).softmax(1)
            offsets = offsets + (fair / given.clamp(min=1e-9)).where(fair > 0, 1).log()
    return Calibration(best.factor, offsets, best.loss)


def class_weights(y: Tensor) -> Tensor:
    """The weight of a row of each class under which all classes weigh the same, and all rows together 1."""
    sizes = y.bincount()
    return 1 / (sizes.clamp(min=1) * sizes.count_nonzero()).float()


def unsure_losses(logits: Tensor, y: Tensor) -> Tensor:
    """As in Platt scaling the targets are a little unsure, so that faultless scores do not claim certainty."""
    return F.cross_entropy(logits, y, label_smoothing=1 / (len(y) + 2), reduction="none")


def _best_factor(scores: Tensor, y: Tensor, offsets: Tensor | float, weights: Tensor | None) -> Calibration:
    def loss(factor: float) -> float:
        losses = unsure_losses(scores * factor + offsets, y)
        return float(losses.mean() if weights is None else losses @ weights)

    least, factor = min((loss(factor), factor) for factor in torch.logspace(-1, 2, 46).tolist())
    return Calibration(factor, offsets, least)
