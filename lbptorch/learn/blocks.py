"""Blocks of features that are scaled apart, each with a weight that is learnt on the leave-one-out loss."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch._utils.checks import check_count
from lbptorch.functional.distance import shares
from lbptorch.functional.labels import sample_rows
from lbptorch.learn.base import Fitted
from lbptorch.learn.calibration import class_weights, unsure_losses
from lbptorch.learn.transforms import ROWS_FOR_SCALING, Standardize

_MOST_ROWS, _MOST_DISTANCES = 1000, 2**27
_STEPS = 20
_TYPICAL_GAMMA, _TYPICAL_STRENGTH, _TYPICAL_FACTOR, _LEAST_STRENGTH = 0.5, 0.01, 10.0, 1e-4


class WeightedBlocks(Fitted):
    """Flat rows, in which each block has square roots (unless it has a negative feature) and a total variance that
    equals its weight. The ``sizes`` count along the second axis, and the ``weights`` sum to 1.
    """

    balanced = False  # whether all classes weigh the same in the loss; its head says so
    pull = 3.0  # of the prior, towards equal weights
    rooted: Tensor
    mean: Tensor
    scale: Tensor
    weights: Tensor

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__("rooted", "mean", "scale", "weights")
        for size in sizes:
            check_count("the size of a block", size)
        self.sizes = tuple(sizes)

    def forward(self, x: Tensor) -> Tensor:
        return (self._roots(self._like_fitted(x)) - self.mean) * self.scale

    def _roots(self, x: Tensor) -> Tensor:
        return torch.where(self.rooted, shares(x).clamp(min=0).sqrt().flatten(1), x.flatten(1))

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        if sum(self.sizes) != x.shape[1]:
            raise ValueError(f"the blocks add up to {sum(self.sizes)}, and the features have {x.shape[1]}")
        widths = [size * x[0, 0].numel() for size in self.sizes]
        repeats = torch.tensor(widths, device=x.device)
        self.rooted = torch.stack([block.min() >= 0 for block in x.split(self.sizes, 1)]).repeat_interleave(repeats)
        sample = self._roots(x[sample_rows(len(x), ROWS_FOR_SCALING, x.device)])
        scalers = [Standardize().fit(block) for block in sample.split(widths, 1)]
        self.mean, scale = torch.cat([one.mean for one in scalers]), torch.cat([one.scale for one in scalers])

        rows = sample_rows(len(x), min(_MOST_ROWS, int((_MOST_DISTANCES / len(widths)) ** 0.5)), x.device)
        blocks = ((self._roots(x[rows]) - self.mean) * scale).split(widths, 1)
        apart = None if groups is None else groups[rows]
        self.weights = learn_weights(blocks, self._required(y)[rows], apart, self.balanced, self.pull).to(x)
        self.scale = scale * self.weights.sqrt().repeat_interleave(repeats)


@torch.inference_mode(False)
@torch.enable_grad()
def learn_weights(blocks: Sequence[Tensor], y: Tensor, groups: Tensor | None, balanced: bool, pull: float) -> Tensor:
    """Weights on the blocks' square distances under which RBF kernel ridge best predicts rows that are left out.

    The kernel's width, the ridge and the calibration are learnt with them. A prior holds them near equal, as long
    as the rows say little.
    """
    y = y.unique(return_inverse=True)[1]
    has_classmates = y.bincount()[y] > 1
    logits = blocks[0].new_zeros(len(blocks), requires_grad=True)
    if not has_classmates.any():
        return logits.detach().softmax(0)
    distances = blocks[0].new_empty(len(blocks), len(y), len(y))
    for block, own in zip(blocks, distances, strict=True):
        own.copy_(torch.cdist(block, block).square_())
    distances /= distances.mean().clamp(min=1e-12)
    targets, labels = F.one_hot(y).double(), y[has_classmates]
    identity = torch.eye(len(y), dtype=torch.float64, device=y.device)
    importance = class_weights(labels)[labels] * len(labels) if balanced else 1.0
    changes = logits.new_zeros(3, requires_grad=True)  # logarithms, from the typical gamma, strength and factor
    optimizer = torch.optim.LBFGS([logits, changes], max_iter=_STEPS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        gamma, strength, factor = changes.clamp(-5, 5).exp()
        kernel = torch.tensordot(logits.softmax(0) * gamma * -_TYPICAL_GAMMA, distances, 1).double().exp() + 1
        inverse = torch.linalg.inv(kernel + identity * (strength * _TYPICAL_STRENGTH + _LEAST_STRENGTH))
        # The errors of a group that is left out are its coefficients, divided by its own block of the inverse.
        if groups is None:
            errors = inverse @ targets / inverse.diagonal()[:, None]
        else:
            errors = torch.linalg.solve(inverse * (groups[:, None] == groups), inverse @ targets)
        losses = unsure_losses((targets - errors)[has_classmates] * factor * _TYPICAL_FACTOR, labels)
        total = (losses * importance).sum() + pull * (logits.square().sum() + changes.square().sum()) / 2
        optimizer.zero_grad()
        total.backward()
        return total

    optimizer.step(loss)
    return logits.detach().softmax(0)
