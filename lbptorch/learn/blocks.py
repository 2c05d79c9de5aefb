"""Blocks of features that are scaled apart, each with a weight that is learnt on the leave-one-out loss."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch._utils.checks import check_count
from lbptorch._utils.devices import CPU
from lbptorch.functional.distance import shares
from lbptorch.functional.labels import sampled, sent
from lbptorch.learn.base import Fitted
from lbptorch.learn.calibration import balancing_weights, unsure_losses
from lbptorch.learn.leaving_out import solve_by_group
from lbptorch.learn.linear_algebra import cholesky_, inverse_of_lower, products, square_distances_among
from lbptorch.learn.transforms import ROWS_FOR_SCALING, evening_scale, mean_and_variance, quick_root

_MOST_ROWS, _MOST_DISTANCES = 1000, 2**27
_STEPS = 20
_TYPICAL_GAMMA, _TYPICAL_STRENGTH, _TYPICAL_FACTOR, _LEAST_STRENGTH = 0.5, 0.01, 10.0, 1e-4


class WeightedBlocks(Fitted):
    """Scales each block of features apart, to a total variance that equals its weight, and gives flat rows.

    A block first gets square roots, unless it has a negative feature. The ``sizes`` count along the second axis, and
    the ``weights`` sum to 1.
    """

    balanced = False  # whether all classes weigh the same in the loss; its head says so
    pull = 3.0  # how strongly a prior holds the weights equal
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
        return self.unchecked(self._like_fitted(x))

    def unchecked(self, x: Tensor) -> Tensor:
        return self._roots(x).sub_(self.mean).mul_(self.scale)

    def _roots(self, x: Tensor) -> Tensor:
        roots = quick_root(shares(x).clamp(min=0), overwrite=True).flatten(1)
        return roots if self._is_all_rooted else torch.where(self.rooted, roots, x.flatten(1))

    def _note_constants(self) -> None:
        self._is_all_rooted = bool(self.rooted.all())

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        if sum(self.sizes) != x.shape[1]:
            raise ValueError(f"the blocks add up to {sum(self.sizes)}, and the features have {x.shape[1]}")
        widths = [size * x[0, 0].numel() for size in self.sizes]
        block_of = sent(torch.repeat_interleave(torch.tensor(widths, device=CPU)), x.device)
        self.rooted = (torch.stack([block.min() for block in x.amin(0).split(self.sizes)]) >= 0)[block_of]
        self._note_constants()
        self.mean, variance = mean_and_variance(self._roots(sampled(x, ROWS_FOR_SCALING)))
        self.scale = torch.cat([evening_scale(block) for block in variance.split(widths)])

        most = min(_MOST_ROWS, int((_MOST_DISTANCES / len(widths)) ** 0.5))
        blocks, labels = self.unchecked(sampled(x, most)).split(widths, 1), sampled(self._required(y), most)
        apart = None if groups is None else sampled(groups, most)
        self.weights = sent(learn_weights(blocks, labels, apart, self.balanced, self.pull), x.device)
        self.scale = self.scale * self.weights.sqrt()[block_of]


@torch.inference_mode(False)
@torch.enable_grad()
def learn_weights(blocks: Sequence[Tensor], y: Tensor, groups: Tensor | None, balanced: bool, pull: float) -> Tensor:
    """Weights on the blocks' square distances under which RBF kernel ridge best predicts rows that are left out.

    The kernel's width, the ridge and the calibration are learnt with them. A prior holds them near equal, as long
    as the rows say little. The optimiser and the result are on the CPU, so that each step waits for a GPU only once.
    """
    device, (classes, y, sizes) = y.device, y.cpu().unique(return_inverse=True, return_counts=True)
    scored = (sizes[y] > 1).nonzero()[:, 0]  # a row without a classmate is always wrong
    # The logit of each block, and then how far the logarithms of gamma, strength and factor are from typical ones.
    parameters = blocks[0].new_zeros(len(blocks) + 3, device=CPU)
    if not len(scored):
        return parameters[:-3].softmax(0)
    distances = blocks[0].new_empty(len(blocks), len(y), len(y))
    for block, own in zip(blocks, distances, strict=True):
        own.copy_(square_distances_among(block))
    distances /= distances.mean().clamp(min=1e-12)
    targets, labels, scored = (
        F.one_hot(sent(y, device), len(classes)).double(),
        sent(y[scored], device),
        sent(scored, device),
    )
    identity = torch.eye(len(y), dtype=torch.float64, device=device)
    importance = balancing_weights(labels, len(classes)) * len(labels) if balanced else 1.0

    def loss(at: Tensor) -> Tensor:
        gamma, strength, factor = at[-3:].clamp(-5, 5).exp()
        kernel = torch.tensordot(at[:-3].softmax(0) * gamma * -_TYPICAL_GAMMA, distances, 1).double().exp() + 1
        padded = kernel + identity * (strength * _TYPICAL_STRENGTH + _LEAST_STRENGTH)
        errors = _LeftOutErrors.apply(padded, targets, groups)
        losses = unsure_losses((targets - errors)[scored] * factor * _TYPICAL_FACTOR, labels)
        return (losses * importance).sum() + pull * at.square().sum() / 2

    def evaluate() -> Tensor:
        at = sent(parameters, device).clone().requires_grad_()
        total = loss(at)
        found = torch.cat([*torch.autograd.grad(total, at), total.detach()[None]]).cpu()
        parameters.grad = found[:-1].to(parameters.dtype)
        return found[-1]

    torch.optim.LBFGS([parameters], max_iter=_STEPS, line_search_fn="strong_wolfe").step(evaluate)
    return parameters[:-3].softmax(0)


class _LeftOutErrors(torch.autograd.Function):
    """The errors of ridge regression with each row or group left out, from the kernel with its ridge added.

    They are its weights, divided by the group's own block of the inverse. Autograd would take three times as long.
    """

    @staticmethod
    def forward(context: Any, padded: Tensor, targets: Tensor, groups: Tensor | None) -> Tensor:
        inverse = products(inverse_of_lower(cholesky_(padded.clone())[0]).T)
        weights = inverse @ targets
        errors = _divided(weights, inverse, groups)
        context.found = inverse, weights, errors.clone(), groups
        return errors

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        inverse, weights, errors, groups = context.found
        pulled = _divided(gradient, inverse, groups)
        if groups is None:
            through_blocks = inverse * (pulled * errors).sum(1)
        else:
            through_blocks = inverse @ (pulled @ errors.T * (groups[:, None] == groups))
        return (through_blocks @ inverse).addmm_(inverse @ pulled, weights.T, alpha=-1), None, None


def _divided(values: Tensor, inverse: Tensor, groups: Tensor | None) -> Tensor:
    return values / inverse.diagonal()[:, None] if groups is None else solve_by_group(inverse, values, groups)
