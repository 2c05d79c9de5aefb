"""What kernel ridge regression and the SVMs share: scaling, kernels and landmarks."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch._utils.autodiff import may_have_gradient
from lbptorch._utils.checks import check_choice, check_count, check_positive
from lbptorch._utils.devices import CPU
from lbptorch.functional.distance import histogram_intersection, pairwise_distance, shares
from lbptorch.functional.labels import sample_rows, sampled, sent
from lbptorch.learn.base import Head, in_row_parts, rows_at_once
from lbptorch.learn.invariance import Invariance
from lbptorch.learn.kernel_system import KernelSystem
from lbptorch.learn.linear_algebra import narrowing, products, square_distances, square_distances_among
from lbptorch.learn.transforms import ROWS_FOR_SCALING, Hellinger, Standardize, roots_of_shares

KERNELS = ("rbf", "linear", "intersection", "chi2")

_ROWS_WORTH_NARROWING = 256


class KernelMachine(Head):
    """Scores are a weighted sum of a kernel against landmark rows. The kernel includes 1, for an intercept.

    Up to ``landmarks`` training rows the solution is exact. Past that, a fixed sample of the rows are the
    landmarks (the Nyström approximation), and time grows in line with the rows.
    """

    rooted: Tensor  # whether no training feature was negative
    anchors: Tensor  # the scaled landmarks
    sharpness: Tensor  # of an exponential kernel
    weights: Tensor
    bias: Tensor  # minus infinity for a class without rows

    def __init__(self, kernel: str, gamma: float | None, scaling: str, landmarks: int) -> None:
        super().__init__("rooted", "anchors", "sharpness", "weights", "bias")
        check_choice("kernel", kernel, KERNELS)
        check_choice("scaling", scaling, ("auto", "none"))
        check_count("landmarks", landmarks)
        if gamma is not None:
            check_positive("gamma", gamma)
        self.kernel, self.gamma, self.scaling, self.landmarks = kernel, gamma, scaling, landmarks
        self.hellinger, self.standardize = Hellinger(), Standardize()  # saved models hold the state of both
        self.invariance: Invariance | None = None  # only a KernelRidge fits one

    @property
    def _standardizes(self) -> bool:
        return self.scaling == "auto" and self.kernel in ("rbf", "linear")

    def _scores(self, x: Tensor) -> Tensor:
        expand = self._expansion(x)
        return in_row_parts(lambda part: expand(part) @ self.weights, x) + self.bias

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        labels = self._required(y)
        classes, numbers = labels.cpu().unique(return_inverse=True)
        self.rooted = x.min() >= 0
        self._note_constants()
        self._fit_scaling(x, labels, groups)
        weights, offsets = self._solve(x, numbers, None if groups is None else groups.cpu())
        if self.kernel == "linear" and len(self.anchors):  # fold the landmarks into one weight per feature
            weights = F.pad(self.anchors, (0, 1), value=1).T.to(weights.dtype) @ weights
            self.anchors = x.new_empty(0)
        count, present = int(classes[-1]) + 1, sent(classes, x.device)
        self.weights = x.new_zeros(len(weights), count).index_copy_(1, present, weights.to(x.dtype))
        self.bias = x.new_full((count,), -torch.inf).index_copy_(0, present, x.new_zeros(len(classes)).add_(offsets))

    def _note_constants(self) -> None:
        self._takes_roots = self._standardizes and bool(self.rooted)

    def _fit_scaling(self, x: Tensor, y: Tensor, groups: Tensor | None) -> None:
        if self._standardizes:
            sample = sampled(x, ROWS_FOR_SCALING)
            self.standardize.fit(roots_of_shares(sample) if self._takes_roots else sample)

    def _solve(self, x: Tensor, y: Tensor, groups: Tensor | None) -> tuple[Tensor, Tensor | float]:
        """Weights on the landmarks, and offsets of the scores. ``y`` has no gaps; it and ``groups`` are on the CPU."""
        raise NotImplementedError

    def _rescaled(self, x: Tensor) -> Tensor:
        """Flat rows, from features that have been checked."""
        if self._standardizes:
            mean, scale = self.standardize.mean, self.standardize.scale
            return (roots_of_shares(x).sub_(mean) if self._takes_roots else x - mean).mul_(scale).flatten(1)
        return x.flatten(1) if self.scaling == "none" else shares(x).flatten(1) / (x.shape[1] if x.ndim > 2 else 1)

    def _scaled(self, x: Tensor) -> Tensor:
        """The rows that the kernel takes."""
        return self._rescaled(x) if self.invariance is None else self.invariance(self._rescaled(x))

    def _expansion(self, x: Tensor) -> Callable[[Tensor], Tensor]:
        """For parts of ``x``: the kernel of each row against the landmarks, or without any, the row and a 1."""
        if not len(self.anchors):
            return lambda part: F.pad(self._scaled(part), (0, 1), value=1)
        compare = self._comparison(x)
        return lambda part: self._to_kernel(compare(part)[1])

    def _comparison(self, x: Tensor) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """For parts of ``x``: the scaled rows, and how they compare with the landmarks."""
        invariance, anchors, scaled = self.invariance, self.anchors, self._scaled
        is_plain = x.is_cpu and not torch.compiler.is_compiling() and not may_have_gradient(x)
        if self.kernel == "rbf" and is_plain and len(x) >= _ROWS_WORTH_NARROWING:
            fixed = [anchors] if invariance is None else [anchors, invariance.directions]
            narrow = narrowing(*fixed)
            anchors, *directions = map(narrow, fixed)

            def scaled(x: Tensor) -> Tensor:
                rows = narrow(self._rescaled(x))
                return rows if invariance is None else invariance.along(directions[0], rows)

        return lambda part: (rows := scaled(part), self._compare(rows, anchors))

    def _compare(self, rows: Tensor, anchors: Tensor) -> Tensor:
        """A distance for the exponential kernels, and a similarity for the others."""
        if self.kernel == "intersection":
            return histogram_intersection(rows, anchors)
        if self.kernel == "chi2":
            return pairwise_distance(rows, anchors, metric="chi2")
        if self.kernel == "linear":
            return rows @ anchors.T
        own, theirs = (torch.linalg.vector_norm(side, dim=1).square() for side in (rows, anchors))
        return square_distances(rows @ anchors.T, own, theirs)

    def _distances(self, rows: Tensor, compared: Tensor) -> Tensor:
        """The distance from each row to each landmark, given what :meth:`_compare` made of them."""
        if self.kernel == "intersection":
            return (rows.sum(1, keepdim=True) + self.anchors.sum(1)) / 2 - compared
        return compared

    def _to_kernel(self, compared: Tensor) -> Tensor:
        return ((compared * -self.sharpness).exp_() if self.kernel in ("rbf", "chi2") else compared) + 1

    def _place_landmarks(self, x: Tensor) -> Tensor:
        """Make these rows the landmarks, and compare them with each other."""
        self.anchors = x.flatten(1).clone() if self.scaling == "none" else in_row_parts(self._scaled, x)
        if self.kernel in ("intersection", "chi2"):
            return self._compare(self.anchors, self.anchors)
        rows = narrowing(self.anchors)(self.anchors) if x.is_cpu else self.anchors
        return products(rows) if self.kernel == "linear" else square_distances_among(rows)

    def _kernel_among_landmarks(self, compared: Tensor, gamma: float) -> Tensor:
        """Also sets the kernel's width, to ``gamma`` over the mean distance between landmarks."""
        self.sharpness = gamma / compared.mean().clamp(min=1e-12)
        return self._to_kernel(compared)

    def _needs_no_landmarks(self, x: Tensor) -> bool:
        """Whether the kernel is linear, and the features themselves are fewer than the landmarks would be."""
        return self.kernel == "linear" and x[0].numel() < min(len(x), self.landmarks)

    def _system(self, x: Tensor, y: Tensor, kernel: Tensor | None, kept: Tensor) -> KernelSystem:
        """For all rows, given the ``kernel`` among the landmarks, or None to do without them."""
        if kernel is not None and len(kernel) == len(x):
            return KernelSystem.exact(kernel, y)

        def parts() -> Iterator[tuple[Tensor, Tensor]]:
            is_left = torch.ones(len(x), dtype=torch.bool, device=CPU)
            if kernel is not None:
                is_left[landmarks := sample_rows(len(x), self.landmarks, CPU)] = False
                yield from zip(landmarks.split(rows_at_once(x)), kernel.split(rows_at_once(x)), strict=True)
            expand = self._expansion(x)
            for rows in is_left.nonzero()[:, 0].split(rows_at_once(x)):
                yield rows, expand(x[sent(rows, x.device)])

        if kernel is None:
            self.anchors = x.new_empty(0)
        return KernelSystem.projected(parts(), y, kept, kernel)
