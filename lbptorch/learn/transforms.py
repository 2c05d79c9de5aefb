"""Fitted maps from features to better features, and the chain that joins them to a head."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lbptorch._utils.autodiff import may_have_gradient
from lbptorch._utils.checks import check_count, check_number
from lbptorch.functional.distance import as_features, shares
from lbptorch.kernels.metrics import safe_root
from lbptorch.learn.base import Fitted, Head, rows_at_once
from lbptorch.learn.linear_algebra import principal_axes

ROWS_FOR_SCALING = 8192

_FLOOR = 0.3


def quick_root(values: Tensor, overwrite: bool = False) -> Tensor:
    """The square root of values that are not negative, to within rounding. On some CPUs ``sqrt`` takes far longer."""
    if torch.compiler.is_compiling() or may_have_gradient(values) or not values.is_cpu:
        return safe_root(values)
    return (values.rsqrt_() if overwrite else values.rsqrt()).reciprocal_()


def roots_of_shares(x: Tensor) -> Tensor:
    """What :class:`Hellinger` gives, unchecked. The caller may overwrite the result."""
    scaled = shares(x)
    return quick_root(scaled, overwrite=scaled is not x)


class Hellinger(Fitted):
    """Square roots of shares, so that Euclidean distance becomes the Hellinger distance.

    Each histogram of (N, histograms, bins) is first scaled to sum 1; (N, features) is taken as it is.
    There is nothing to learn, so it also works without ``fit``.

    >>> Hellinger()(torch.tensor([[[9.0, 16.0, 0.0]]]))
    tensor([[[0.6000, 0.8000, 0.0000]]])
    """

    def forward(self, x: Tensor) -> Tensor:
        x = as_features(x)
        if not torch.compiler.is_compiling() and x.numel() and x.min() < 0:
            raise ValueError("the Hellinger map takes histograms, and a feature is negative")
        return roots_of_shares(x)

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        pass


class Standardize(Fitted):
    """Centres each feature and evens out their spreads, so that rows have a mean square length of 1.

    ``floor`` times the mean variance is added to each variance, so that rare bins do not become noise.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, floor: float = _FLOOR) -> None:
        super().__init__("mean", "scale")
        check_number("floor", floor)
        self.floor = floor

    def forward(self, x: Tensor) -> Tensor:
        return (self._like_fitted(x) - self.mean).mul_(self.scale)

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        self.mean, variance = mean_and_variance(x)
        self.scale = evening_scale(variance, self.floor)


def mean_and_variance(x: Tensor) -> tuple[Tensor, Tensor]:
    """Over the rows. On the CPU, ``torch.var_mean`` takes several times as long."""
    mean = x.mean(0)
    return mean, torch.stack([(part - mean).square_().sum(0) for part in x.split(rows_at_once(x))]).sum(0) / len(x)


def evening_scale(variance: Tensor, floor: float = _FLOOR) -> Tensor:
    """The factor that :class:`Standardize` gives each feature."""
    padded = variance + floor * variance.sum() / variance.count_nonzero().clamp(min=1)
    padded = padded.where(padded > 0, 1)
    return (padded * (variance / padded).sum().clamp(min=1)).rsqrt()


class PCAWhitening(Fitted):
    """The leading principal components, each divided by its standard deviation to the ``power``.

    Gives (N, dimensions), or fewer where the training rows span fewer. ``normalize`` then scales each row to
    length 1, so that L2 ranks as the cosine does.
    """

    mean: Tensor
    projection: Tensor

    def __init__(self, dimensions: int = 128, power: float = 0.5, normalize: bool = True) -> None:
        super().__init__("mean", "projection")
        check_count("dimensions", dimensions)
        check_number("power", power)
        self.dimensions, self.power, self.normalize = dimensions, power, normalize

    def forward(self, x: Tensor) -> Tensor:
        projected = (self._like_fitted(x).flatten(1) - self.mean) @ self.projection
        return F.normalize(projected) if self.normalize else projected

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        self.mean = x.flatten(1).mean(0)
        axes, squares = principal_axes(x.flatten(1) - self.mean, self.dimensions)
        count = max(int((squares > 1e-6 * squares[0]).sum()), 1)
        deviations = (squares[:count].clamp(min=1e-30) / max(len(x) - 1, 1)).sqrt()
        self.projection = (axes[:count].T / (deviations**self.power).to(x.dtype)).contiguous()


class Pipeline(Head):
    """Fitted modules in a row. Each is fitted on what those before it give.

    >>> from lbptorch import KNN
    >>> model = Pipeline([Hellinger(), PCAWhitening(2), KNN(metric="l2")])
    >>> model.fit(torch.eye(3), [0, 1, 2]).predict(torch.eye(3)).tolist()
    [0, 1, 2]
    """

    needs_labels = False  # it may end in a transform

    def __init__(self, steps: Sequence[Fitted]) -> None:
        super().__init__()
        if not steps or not all(isinstance(step, Fitted) for step in steps):
            raise ValueError("Pipeline takes a list of modules that have fit(x, y)")
        self.steps: Any = nn.ModuleList(steps)
        self.is_calibrated = isinstance(steps[-1], Head) and steps[-1].is_calibrated

    @property
    def has_novelty(self) -> bool:
        return getattr(self.steps[-1], "has_novelty", False)

    def scores_and_novelty(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.steps[-1].scores_and_novelty(self._before_last(self._like_fitted(x)))

    def _scores(self, x: Tensor) -> Tensor:
        return self.steps[-1](self._before_last(x))

    def _before_last(self, x: Tensor) -> Tensor:
        for step in list(self.steps)[:-1]:
            x = step(x)
        return x

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        for step in self.steps[:-1]:
            x = step.fit(x, y, groups)(x)
        self.steps[-1].fit(x, y, groups)
