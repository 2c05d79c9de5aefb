"""Losses between the histograms of two images."""

from torch import Tensor

from lbptorch._utils.checks import check_choice
from lbptorch._utils.modules import Configured
from lbptorch.functional.distance import paired_distance
from lbptorch.kernels.metrics import METRICS


class TextureLoss(Configured):
    """How far soft histograms are from a target's, per histogram.

    ``metric`` is ``"intersection"`` (0 to 1), ``"chi2"`` (0 to 2) or another of :func:`pairwise_distance`.
    Both inputs are (N, histograms, bins); one target may serve the whole batch.

    >>> import torch
    >>> TextureLoss()(torch.tensor([[[1.0, 0.0]]]), torch.tensor([[[0.5, 0.5]]]))
    tensor(0.5000)
    """

    def __init__(self, metric: str = "intersection", reduction: str = "mean") -> None:
        super().__init__()
        check_choice("metric", metric, METRICS)
        check_choice("reduction", reduction, ("mean", "sum", "none"))
        self.metric, self.reduction = metric, reduction

    def forward(self, histograms: Tensor, target: Tensor) -> Tensor:
        if histograms.ndim != 3 or target.shape not in (histograms.shape, (1, *histograms.shape[1:])):
            raise ValueError(
                "a texture loss compares (N, histograms, bins) with the same shape or with one such row, "
                f"got {tuple(histograms.shape)} and {tuple(target.shape)}"
            )
        rows = histograms.flatten(0, 1), target.expand_as(histograms).flatten(0, 1)
        losses = paired_distance(*rows, metric=self.metric).view(histograms.shape[:2]).mean(1)
        return losses if self.reduction == "none" else losses.mean() if self.reduction == "mean" else losses.sum()
