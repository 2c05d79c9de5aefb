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
    """Takes square roots of histograms, so that Euclidean distance becomes the Hellinger distance.

    Large bins then no longer drown out small ones. Each histogram of (N, histograms, bins) is first scaled to sum 1,
    while (N, features) is taken as it is. There is nothing to learn, so it also works without ``fit``.

    Example:
        >>> Hellinger()(torch.tensor([[[9.0, 16.0, 0.0]]]))
        tensor([[[0.6000, 0.8000, 0.0000]]])
    """

    def forward(self, x: Tensor) -> Tensor:
        """Take the square roots.

        Args:
            x: The features, as (N, histograms, bins) or (N, features). None may be negative.

        Returns:
            Floats in the shape of ``x``. Each histogram has the length 1, unless it is empty.
        """
        x = as_features(x)
        if not torch.compiler.is_compiling() and x.numel() and x.min() < 0:
            raise ValueError("the Hellinger map takes histograms, and a feature is negative")
        return roots_of_shares(x)

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        pass


class Standardize(Fitted):
    """Centres each feature and evens out their spreads, so that the training rows have a mean square length of 1.

    ``fit(x)`` learns the mean and the variance of each feature.

    Args:
        floor: The share of the mean variance that is added to each variance, so that rare bins do not become noise. It
            is 0 or more.

    Example:
        >>> x = torch.tensor([[1.0, 10.0], [3.0, 50.0]])
        >>> Standardize(floor=0).fit(x)(x)
        tensor([[-0.7071, -0.7071],
                [ 0.7071,  0.7071]])
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, floor: float = _FLOOR) -> None:
        super().__init__("mean", "scale")
        check_number("floor", floor, 0)
        self.floor = floor

    def forward(self, x: Tensor) -> Tensor:
        """Centre and scale the features.

        Args:
            x: Features in the shape, and on the device, that were fitted: (N, histograms, bins) or (N, features).

        Returns:
            Floats in the shape that was fitted.
        """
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
    """Reduces features to their leading principal components, and evens out the spreads of those.

    ``fit(x)`` always gives the same components for the same rows. They are exact if the rows or the features number at
    most eight times the ``dimensions``. Otherwise they are found by iteration, until each is an eigenvector of the
    covariance to within 3% of its variance. The variances are then usually right to within 0.2%.

    Args:
        dimensions: How many components are kept. There are fewer if the training rows span fewer.
        power: Each component is divided by its standard deviation to this power. So 0 is plain PCA, and 1 is full
            whitening.
        normalize: Whether each row is then scaled to length 1, so that L2 distance ranks as the cosine does.

    Example:
        >>> x = torch.rand(20, 3, 10)
        >>> PCAWhitening(4).fit(x)(x).shape
        torch.Size([20, 4])
    """

    mean: Tensor
    projection: Tensor

    def __init__(self, dimensions: int = 128, power: float = 0.5, normalize: bool = True) -> None:
        super().__init__("mean", "projection")
        check_count("dimensions", dimensions)
        check_number("power", power)
        self.dimensions, self.power, self.normalize = dimensions, power, normalize

    def forward(self, x: Tensor) -> Tensor:
        """Project the features onto the components.

        Args:
            x: Features in the shape, and on the device, that were fitted: (N, histograms, bins) or (N, features).

        Returns:
            (N, dimensions) floats, with the component of the largest variance first.
        """
        projected = (self._like_fitted(x).flatten(1) - self.mean) @ self.projection
        return F.normalize(projected) if self.normalize else projected

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        self.mean = x.flatten(1).mean(0)
        axes, squares = principal_axes(x.flatten(1) - self.mean, self.dimensions)
        count = max(int((squares > 1e-6 * squares[0]).sum()), 1)
        deviations = (squares[:count].clamp(min=1e-30) / max(len(x) - 1, 1)).sqrt()
        self.projection = (axes[:count].T / (deviations**self.power).to(x.dtype)).contiguous()


class Pipeline(Head):
    """A chain of transforms that may end in a head, and is fitted and called as one module.

    ``fit(x, y)`` fits each step on what the steps before it give. The labels are needed only if a step needs them.

    Args:
        steps: The modules in order, such as :class:`Hellinger`, :class:`PCAWhitening` and any :class:`Head`.

    Example:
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
        """Whether the last step gives novelty."""
        return getattr(self.steps[-1], "has_novelty", False)

    def scores_and_novelty(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Pass the rows through the transforms, and ask the last step for its scores and novelty.

        Args:
            x: Features in the shape, and on the device, that were fitted: (N, histograms, bins) or (N, features).

        Returns:
            The (N, classes) scores, and the (N,) novelty from 0 to 1. That is the share of the training rows which look
                less strange when each is left out.
        """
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
