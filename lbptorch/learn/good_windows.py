"""How the histograms of a good surface vary from window to window, and how far a window is from that."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch._utils.devices import with_float64
from lbptorch.functional.labels import sampled
from lbptorch.learn.base import Learnt
from lbptorch.learn.transforms import quick_root

_RIDGE = 0.15  # for a window of one cell. The root of a count that is left to chance has a variance of 0.25
_RIDGE_POWER = 0.25  # of the cells in a window
_HIGH = 0.997  # the quantile of good distances that is kept as ``high``
_LEAST_SPREAD = 1.5  # so that a histogram which never varies does not outweigh the others
_MOST_STEADYING = 1.5
_WINDOWS_FOR_QUANTILES = 2**16


class GoodWindows(Learnt):
    """A Gaussian for each histogram, of the roots of its counts in windows of one ``shape``, in cells.

    Windows overlap by half. Each is compared with the mean window of its own image, so that another exposure or
    another roll of cloth is no defect, unless that mean is further out than ``drift`` times ``high``.
    """

    mean: Tensor  # (histograms, bins), of the roots of shares
    whitening: Tensor  # (histograms, bins, bins)
    usual: Tensor  # (histograms, 1): the mean distance of good windows
    high: Tensor  # the same: a distance that few of them exceed

    def __init__(self, shape: Sequence[int], drift: float | None) -> None:
        super().__init__("mean", "whitening", "usual", "high")
        self.shape, self.drift = tuple(shape), drift

    def fit(self, batches: Sequence[Tensor]) -> None:
        """On batches of (N, histograms, rows, columns, bins) counts, of any dtype."""
        means, products, windows = [], batches[0].new_zeros((), dtype=torch.float32), 0
        for cells in batches:
            residuals, mean, _ = self._centred(cells.float())
            means.append(mean[:, :, 0])
            products, windows = products + (residuals.mT @ residuals).sum(0), windows + len(cells) * residuals.shape[2]
        identity = torch.eye(products.shape[-1], dtype=torch.float64, device=with_float64(products.device))
        ridge = identity * _RIDGE * (self.shape[0] * self.shape[1]) ** _RIDGE_POWER
        factors = torch.linalg.cholesky_ex(products.to(identity.device).double() / windows + ridge).L
        inverses = torch.linalg.solve_triangular(factors, identity, upper=False)
        self.mean, self.whitening = torch.cat(means).mean(0), inverses.mT.contiguous().float().to(products.device)
        found = [self._distances(self._centred(cells.float())[0]) for cells in batches]
        self.usual = _by_histogram(found).mean(1, keepdim=True)
        steadied = _by_histogram([self._steadied(one) for one in found])
        self.high = sampled(steadied.T, _WINDOWS_FOR_QUANTILES).T.quantile(_HIGH, 1, keepdim=True)
        self.template = self.mean.new_empty(0, *self.mean.shape)

    def forward(self, cells: Tensor) -> Tensor:
        """(N, 1, rows, columns) from (N, histograms, rows, columns, bins) counts. Good cells stay below about 1."""
        residuals, mean, sizes = self._centred(cells)
        distances = self._steadied(self._distances(residuals))
        if self.drift is not None:
            whole = self._distances((mean - self.mean[:, None]) * sizes.flatten(2).mean(2)[..., None, None])
            distances = distances + (whole - self.drift * self.high).relu()
        excess = (distances - self.usual).relu() / (self.high - self.usual).clamp(min=_LEAST_SPREAD)
        # Nearly the largest, since a flaw may disturb just one histogram.
        scores = quick_root(quick_root(excess.square_().square_().sum(1))).view(-1, 1, sizes.shape[2], sizes.shape[3])
        return self._on_cells(scores)[:, :, : cells.shape[2], : cells.shape[3]]

    @property
    def _halves(self) -> tuple[int, int]:
        return self.shape[0] // 2, self.shape[1] // 2

    @property
    def _strides(self) -> tuple[int, int]:
        return max(self._halves[0], 1), max(self._halves[1], 1)

    def _centred(self, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each window's roots less its image's mean, that mean, and the root of the pixels that each window counts.

        The last are fewer at the edge of the image, and the residuals allow for that.
        """
        if self.shape != (1, 1):
            planes, ones = cells.flatten(0, 1).permute(0, 3, 1, 2), cells.new_ones(cells.shape[4], 1, *self.shape)
            sums = F.conv2d(planes, ones, None, self._strides, self._halves, groups=len(ones))  # quicker than pooling
            cells = sums.permute(0, 2, 3, 1).unflatten(0, (-1, cells.shape[1]))
        sizes, roots = quick_root(cells.sum(4)), quick_root(cells).flatten(2, 3)
        listed = sizes.flatten(2)[..., None]
        mean = listed.mT @ roots / (listed.mT @ listed).clamp(min=1e-6)
        return roots.addcmul_(listed, mean, value=-1), mean, sizes

    def _distances(self, residuals: Tensor) -> Tensor:
        return torch.linalg.vector_norm(residuals @ self.whitening, dim=3)

    def _steadied(self, distances: Tensor) -> Tensor:
        """Scale each image's distances towards the usual mean, by a limited factor so that a rough one still shows."""
        factors = (self.usual + 1) / (distances.mean(-1, keepdim=True) + 1)
        return distances * factors.clamp(1 / _MOST_STEADYING, _MOST_STEADYING)

    def _on_cells(self, scores: Tensor) -> Tensor:
        """Each cell gets the mean of the windows that cover it."""
        rows, columns = (min(half, 1) for half in self._halves)
        means = F.avg_pool2d(F.pad(scores, (0, columns, 0, rows), "replicate"), (rows + 1, columns + 1), 1)
        return F.interpolate(means, scale_factor=tuple(map(float, self._strides)), mode="bilinear")


def _by_histogram(distances: Sequence[Tensor]) -> Tensor:
    """Batches of (N, histograms, windows) as (histograms, all windows)."""
    return torch.cat([batch.transpose(0, 1).flatten(1) for batch in distances], 1)
