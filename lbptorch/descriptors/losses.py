"""Losses between the histograms of two images."""

import torch
from torch import Tensor

from lbptorch._utils.autodiff import plain_values
from lbptorch._utils.checks import check_choice, check_finite
from lbptorch._utils.modules import Configured
from lbptorch.functional.distance import as_features, measured, paired_distance
from lbptorch.kernels.metrics import METRICS


class TextureLoss(Configured):
    """A loss between the histograms of images and those of a target: the mean distance of corresponding histograms.

    It takes what a descriptor or a pooling layer gives, and not images. Give that layer a ``temperature``, or no
    gradient will reach the images.

    Args:
        metric: ``"intersection"`` (0 to 1), ``"chi2"`` (0 to 2), or another metric of :func:`pairwise_distance`. For a
            :class:`ColorHistogram` use ``"earth_mover"`` (0 to 1), which is how far the values must move, as a share of
            their range. The others compare bin with bin, and so do not pull at a pixel that is far from all the
            target's colours.
        reduction: ``"mean"`` or ``"sum"`` over the batch, or ``"none"`` for one loss for each image.
        check_values: Whether to refuse NaN, and tensors that do not add up as histograms do, such as images. Without
            the check nothing waits for a GPU, and NaN gives NaN.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> lbptorch.TextureLoss()(torch.tensor([[[1.0, 0.0]]]), torch.tensor([[[0.5, 0.5]]]))
        tensor(0.5000)
    """

    def __init__(self, metric: str = "intersection", reduction: str = "mean", *, check_values: bool = True) -> None:
        super().__init__()
        check_choice("metric", metric, (*METRICS, "earth_mover"))
        check_choice("reduction", reduction, ("mean", "sum", "none"))
        self.metric, self.reduction, self.check_values = metric, reduction, check_values

    def forward(self, histograms: Tensor, target: Tensor) -> Tensor:
        """Compute the loss.

        Args:
            histograms: A descriptor's (N, histograms, bins), or a pooling layer's (N, channels, rows, columns). In the
                second, all the histograms of a window are compared as one.
            target: Of the same shape, or with an N of 1 to serve the whole batch.

        Returns:
            A scalar, or (N,) if ``reduction`` is ``"none"``.
        """
        if histograms.ndim not in (3, 4) or target.shape not in (histograms.shape, (1, *histograms.shape[1:])):
            raise ValueError(
                "a texture loss compares (N, histograms, bins), or pooled maps, with the same shape or with one such "
                f"row; got {tuple(histograms.shape)} and {tuple(target.shape)}"
            )
        x, y = self._rows(histograms), self._rows(target)
        if self.metric == "earth_mover":  # the running sum is back at 0 after each histogram of a window
            return self._reduced((x - y).cumsum(2).abs().mean((1, 2)))
        if histograms.ndim == 4:
            # Each histogram of a window sums to 1, so this makes their distances a mean, as without windows.
            number = torch.maximum(x.sum(2, keepdim=True), y.sum(2, keepdim=True)).detach().round().clamp(min=1)
            x, y = x / number, y / number
        measure = paired_distance if self.check_values else measured
        distances = measure(x.flatten(0, 1), y.expand_as(x).flatten(0, 1), weights=None, metric=self.metric)
        return self._reduced(distances.view(x.shape[:2]).mean(1))

    def _reduced(self, losses: Tensor) -> Tensor:
        return losses if self.reduction == "none" else losses.mean() if self.reduction == "mean" else losses.sum()

    def _rows(self, given: Tensor) -> Tensor:
        """(N, histograms or windows, bins)."""
        rows = as_features(given if given.ndim == 3 else given.flatten(2).mT)
        if not self.check_values or torch.compiler.is_compiling() or given.is_meta:
            return rows
        check_finite(rows, "a histogram")
        if _is_image(given, rows):
            raise ValueError(
                f"a texture loss takes histograms, and this {given.dtype} tensor of {tuple(given.shape)} does not add "
                "up as they do; pass images through a layer first, as in loss(layer(images), layer(target))"
            )
        return rows


def _is_image(given: Tensor, rows: Tensor) -> bool:
    """Shares add up to 1 and counts to a number of pixels, so a histogram's total is whole."""
    if given.dtype in (torch.uint8, torch.uint16) or (given.ndim == 4 and given.shape[1] in (1, 3)):
        return True
    totals = rows.detach().sum(2)
    precision = max(torch.finfo(given.dtype).eps, 1e-4) if given.is_floating_point() else 0
    return bool(plain_values((totals - totals.round()).abs() > (totals.abs() + 1) * precision).any().item())
