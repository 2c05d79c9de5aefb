"""Naive Bayes."""

import torch
from torch import Tensor

from lbptorch._utils.checks import check_choice, check_positive
from lbptorch.functional.distance import shares
from lbptorch.functional.labels import class_sums
from lbptorch.learn.base import Head
from lbptorch.learn.transforms import roots_of_shares

_DEFAULT_SMOOTHING = {"gaussian": 1e-3, "multinomial": 1.0}
_COUNTS_PER_HISTOGRAM = 2**14


class NaiveBayes(Head):
    """A classifier that takes the features of a class to be independent of each other.

    It is the quickest head to fit. Its (N, classes) scores are joint log-likelihoods, whose softmax is far too sure.

    Args:
        kind: ``"gaussian"`` gives each feature a mean and a variance in each class. ``"multinomial"`` takes the
            features as counts, which must not be negative.
        smoothing: For the Gaussian model, the share of the largest variance that is added to all, by default 0.001. For
            the multinomial one, the count that is added to each bin, by default 1.
        scaling: ``"auto"`` gives the Gaussian model square roots of shares, unless a feature is negative, and gives the
            multinomial one histograms of one total. With ``"none"`` they are scikit-learn's models.

    Example:
        >>> NaiveBayes("multinomial").fit(torch.eye(2), [0, 1]).predict(torch.tensor([[0.1, 0.9]])).item()
        1
    """

    rooted: Tensor
    linear: Tensor
    quadratic: Tensor
    bias: Tensor

    def __init__(self, kind: str = "gaussian", *, smoothing: float | None = None, scaling: str = "auto") -> None:
        super().__init__("rooted", "linear", "quadratic", "bias")
        check_choice("kind", kind, _DEFAULT_SMOOTHING)
        check_choice("scaling", scaling, ("auto", "none"))
        self.kind, self.scaling = kind, scaling
        self.smoothing = _DEFAULT_SMOOTHING[kind] if smoothing is None else smoothing
        check_positive("smoothing", self.smoothing)

    def _scores(self, x: Tensor) -> Tensor:
        rows = self._scaled(x).to(self.linear.device).to(self.linear.dtype)  # float64 may have stayed on the CPU
        scores = rows @ self.linear.T + self.bias
        if self.kind == "gaussian":
            scores = scores + rows.square() @ self.quadratic.T
        return scores.to(x.dtype).to(x.device)

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        labels = self._required(y)
        self.rooted = x.min() >= 0
        self._note_constants()
        rows, sizes = self._scaled(x), labels.bincount().double()

        def by_class(values: Tensor) -> Tensor:
            return class_sums(values, labels, len(sizes)).double()

        self.bias, sums = (sizes / len(x)).log(), by_class(rows)
        if self.kind == "multinomial":
            sums += self.smoothing
            self.linear = (sums / sums.sum(1, keepdim=True)).log()
            return
        members = sizes.clamp(min=1)[:, None]
        means = sums / members
        variances = by_class(means.to(x.dtype)[labels].sub_(rows).square_()) / members
        overall = sizes @ (variances + (means - sums.sum(0) / len(x)).square()) / len(x)
        variances += self.smoothing * overall.max().clamp(min=1e-12)
        self.linear, self.quadratic = means / variances, -0.5 / variances
        self.bias -= (means * self.linear + (2 * torch.pi * variances).log()).sum(1) / 2

    def _note_constants(self) -> None:
        self._takes_roots = self.kind == "gaussian" and self.scaling == "auto" and bool(self.rooted)

    def _scaled(self, x: Tensor) -> Tensor:
        if self.kind == "multinomial" and not torch.compiler.is_compiling() and x.numel() and x.min() < 0:
            raise ValueError("this multinomial NaiveBayes takes histograms, and a feature is negative")
        if self.kind == "multinomial" and self.scaling == "auto":
            return shares(x if x.ndim > 2 else x[:, None]).flatten(1).mul_(_COUNTS_PER_HISTOGRAM)
        return (roots_of_shares(x) if self._takes_roots else x).flatten(1)
