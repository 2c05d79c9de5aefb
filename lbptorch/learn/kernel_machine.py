"""What kernel ridge regression and the SVMs share: scaling, kernels, and the kernel matrix in spectral form."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch._utils.checks import check_choice, check_count, check_positive
from lbptorch.functional.distance import histogram_intersection, pairwise_distance, shares
from lbptorch.functional.labels import sample_rows
from lbptorch.learn.base import ROWS_AT_ONCE, Head, in_parts
from lbptorch.learn.transforms import ROWS_FOR_SCALING, Hellinger, Standardize

KERNELS = ("rbf", "linear", "intersection", "chi2")


class Spectrum(NamedTuple):
    """A kernel matrix as ``basis @ diag(values) @ basis.T``, exactly or nearly."""

    basis: Tensor  # (rows, rank), orthonormal columns
    values: Tensor
    to_weights: Tensor  # takes ``basis.T @ coefficients`` to weights on the landmarks


class KernelMachine(Head):
    """Scores are a weighted sum of a kernel against landmark rows. The kernel includes 1, for an intercept.

    Up to ``landmarks`` training rows the solution is exact. Past that, a fixed sample of the rows are the
    landmarks (the Nyström approximation), and time and memory grow in line with the rows.
    """

    precision = torch.float64  # of the eigendecomposition
    rooted: Tensor
    anchors: Tensor
    sharpness: Tensor
    weights: Tensor
    bias: Tensor

    def __init__(self, kernel: str, gamma: float | None, scaling: str, landmarks: int) -> None:
        super().__init__("rooted", "anchors", "sharpness", "weights", "bias")
        check_choice("kernel", kernel, KERNELS)
        check_choice("scaling", scaling, ("auto", "none"))
        check_count("landmarks", landmarks)
        if gamma is not None:
            check_positive("gamma", gamma)
        self.kernel, self.gamma, self.scaling, self.landmarks = kernel, gamma, scaling, landmarks
        self.hellinger, self.standardize = Hellinger(), Standardize()

    def _scores(self, x: Tensor) -> Tensor:
        return in_parts(lambda part: self._expand(self._scaled(part)) @ self.weights, x) + self.bias

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        labels = self._required(y)
        is_present = labels.bincount() > 0
        self.rooted = x.min() >= 0
        self._note_constants()
        self._fit_scaling(x, labels, groups)
        weights, offsets = self._solve(x, (is_present.cumsum(0) - 1)[labels], groups)
        if self.kernel == "linear" and len(self.anchors):  # fold the landmarks into one weight per feature
            weights = F.pad(self.anchors, (0, 1), value=1).T.to(weights.dtype) @ weights
            self.anchors = x.new_empty(0)
        self.weights = x.new_zeros(len(weights), len(is_present))
        self.weights[:, is_present] = weights.to(x.dtype)
        self.bias = x.new_full((len(is_present),), -torch.inf)
        self.bias[is_present] = torch.as_tensor(offsets, dtype=x.dtype, device=x.device)

    def _note_constants(self) -> None:
        self._takes_roots = bool(self.rooted)

    def _fit_scaling(self, x: Tensor, y: Tensor, groups: Tensor | None) -> None:
        if self.scaling == "auto" and self.kernel in ("rbf", "linear"):
            sample = x[sample_rows(len(x), ROWS_FOR_SCALING, x.device)]
            self.standardize.fit(self.hellinger(sample) if self._takes_roots else sample)

    def _solve(self, x: Tensor, y: Tensor, groups: Tensor | None) -> tuple[Tensor, Tensor | float]:
        """Weights on the landmarks and offsets of the scores, for classes that are numbered without gaps."""
        raise NotImplementedError

    def _scaled(self, x: Tensor) -> Tensor:
        if self.scaling == "none":
            return x.flatten(1)
        if self.kernel in ("intersection", "chi2"):
            return shares(x).flatten(1) / (x.shape[1] if x.ndim > 2 else 1)
        return self.standardize(self.hellinger(x) if self._takes_roots else x).flatten(1)

    def _expand(self, rows: Tensor) -> Tensor:
        """The kernel of each row against the landmarks; without any, the row itself and a 1."""
        return self._to_kernel(self._compare(rows)) if len(self.anchors) else F.pad(rows, (0, 1), value=1)

    def _compare(self, rows: Tensor) -> Tensor:
        if self.kernel == "intersection":
            return histogram_intersection(rows, self.anchors)
        if self.kernel == "chi2":
            return pairwise_distance(rows, self.anchors, metric="chi2")
        if self.kernel == "linear":
            return rows @ self.anchors.T
        own, theirs = (torch.linalg.vector_norm(side, dim=1).square() for side in (rows, self.anchors))
        return torch.addmm(own[:, None] + theirs, rows, self.anchors.T, alpha=-2).clamp(min=0)

    def _distances(self, rows: Tensor, compared: Tensor) -> Tensor:
        """To each landmark, from what :meth:`_compare` gave."""
        if self.kernel == "intersection":
            return (rows.sum(1, keepdim=True) + self.anchors.sum(1)) / 2 - compared
        return compared

    def _to_kernel(self, compared: Tensor) -> Tensor:
        return ((compared * -self.sharpness).exp() if self.kernel in ("rbf", "chi2") else compared) + 1

    def _place_landmarks(self, x: Tensor, most: int) -> tuple[Tensor, Tensor]:
        """Choose the landmarks; return their row numbers and their comparison with each other."""
        chosen = sample_rows(len(x), most, x.device)
        self.anchors = self._scaled(x[chosen])
        return chosen, self._compare(self.anchors)

    def _set_gamma(self, gamma: float, compared: Tensor) -> None:
        """``gamma`` is relative to the mean distance between landmarks."""
        self.sharpness = gamma / compared.mean().clamp(min=1e-12)

    def _exact_spectrum(self, compared: Tensor) -> Spectrum:
        dtype = torch.promote_types(compared.dtype, self.precision)
        values, basis = torch.linalg.eigh(self._to_kernel(compared).to(dtype))
        return Spectrum(basis, values.clamp(min=0), basis)

    def _spectrum(self, x: Tensor, gamma: float) -> Spectrum:
        width = x[0].numel() + 1
        if self.kernel == "linear" and width <= min(len(x), self.landmarks):
            self.anchors = x.new_empty(0)  # the features themselves are fewer
            return self._factored_spectrum(x, torch.eye(width, dtype=x.dtype, device=x.device))
        compared = self._place_landmarks(x, self.landmarks)[1]
        self._set_gamma(gamma, compared)
        among_landmarks = self._exact_spectrum(compared)
        if len(x) <= self.landmarks:
            return among_landmarks
        values, vectors = _significant(among_landmarks.values, among_landmarks.basis)
        return self._factored_spectrum(x, (vectors * values.rsqrt()).to(x.dtype))

    def _factored_spectrum(self, x: Tensor, whitening: Tensor) -> Spectrum:
        """Of ``features @ features.T``, where the features are the expanded rows times ``whitening``."""
        features = x.new_empty(len(x), whitening.shape[1])
        products = features.new_zeros((whitening.shape[1],) * 2, dtype=torch.float64)
        for rows, part in zip(x.split(ROWS_AT_ONCE), features.split(ROWS_AT_ONCE), strict=True):
            products += torch.mm(self._expand(self._scaled(rows)), whitening, out=part).T @ part
        values, vectors = _significant(*torch.linalg.eigh(products))
        rotation = (vectors * values.rsqrt()).to(x.dtype)
        for part in features.split(ROWS_AT_ONCE):  # in place, since this is the largest matrix
            part[:, : len(values)] = part @ rotation
        return Spectrum(features[:, : len(values)], values.to(x.dtype), whitening @ (rotation * values.to(x.dtype)))


def _significant(values: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
    kept = values > 1e-7 * values[-1]
    return values[kept], vectors[:, kept]
