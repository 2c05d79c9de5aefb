"""Kernel ridge regression on one-hot classes, tuned and calibrated by leave-one-out in closed form."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from lbptorch._utils.checks import check_positive
from lbptorch.functional.labels import Labels, sample_by_class, sampled, sent
from lbptorch.learn.base import in_row_parts
from lbptorch.learn.blocks import WeightedBlocks
from lbptorch.learn.calibration import calibrate
from lbptorch.learn.invariance import Invariance
from lbptorch.learn.kernel_machine import KernelMachine
from lbptorch.learn.kernel_system import KernelSystem
from lbptorch.learn.leaving_out import LeftOut, Trial
from lbptorch.learn.linear_algebra import solve_with
from lbptorch.learn.look_alikes import LookAlikes
from lbptorch.learn.novelty import doubted, left_out_distances, novelty
from lbptorch.learn.transforms import ROWS_FOR_SCALING

_TYPICAL_STRENGTH, _TYPICAL_FACTOR = 0.01, 10.0
_GAMMAS, _NARROW_GAMMAS = (0.5, 0.25, 1.0), (1.0, 0.5, 2.0)  # the second suit distances that were reweighted
_WEAK_PULL = 0.1
_ROWS_FOR_TUNING = 768
_GROUPS_FOR_CALIBRATION = 2048  # once there are more rows than landmarks


class KernelRidge(KernelMachine):
    """A classifier by kernel ridge regression on one-hot classes, which tunes and calibrates itself.

    It is the default head. Its scores are logits whose softmax is a probability. Except with the linear kernel, that
    falls towards equal chances for a row which is further from all training rows than they are from each other.

    The strength and the kernel's width are chosen by leave-one-out on at most 768 training rows. Tuning and calibration
    need a class with two rows; without one, typical values stand in.

    Args:
        kernel: ``"rbf"``, ``"linear"``, ``"intersection"`` or ``"chi2"``, which is the exponential chi-square kernel.
        strength: The positive number that is added to the kernel's diagonal. None chooses one from 0.0001 to 10.
        gamma: How narrow the RBF or chi-square kernel is: the kernel is ``exp(-gamma * distance / mean distance)``.
            None chooses among three values.
        scaling: ``"auto"`` takes histograms as counts or shares. The intersection and chi-square kernels get shares,
            and the others get :class:`Hellinger` (unless a feature is negative) and then :class:`Standardize`.
            ``"none"`` changes nothing.
        landmarks: The most training rows that the kernel is measured against. Up to this many the solution is exact,
            and past it a fixed sample of the rows approximates the kernel.
        balanced: Whether to take every class to be equally likely, however few training rows it has.
        blocks: The sizes of consecutive blocks along the second axis, in histograms or else in features. Each block is
            scaled apart, and gets a weight in the RBF kernel that is learnt by leave-one-out.

    Attributes:
        chosen_strength: The strength that the fit used. It is raised if rounding in the kernel would outweigh it.

    Example:
        >>> rows = torch.tensor([[1.0, 0.0], [0.9, 0.1], [0.0, 1.0], [0.1, 0.9]])
        >>> head = KernelRidge().fit(rows, [0, 0, 1, 1])
        >>> head(torch.tensor([[0.05, 0.95]])).softmax(1)[0, 1].item() > 0.5
        True
    """

    is_calibrated = True
    chosen_strength: Tensor
    left_out: Tensor  # the distance from each landmark to the nearest other, in rising order

    def __init__(
        self,
        kernel: str = "rbf",
        *,
        strength: float | None = None,
        gamma: float | None = None,
        scaling: str = "auto",
        landmarks: int = 4096,
        balanced: bool = False,
        blocks: Sequence[int] | None = None,
    ) -> None:
        super().__init__(kernel, gamma, scaling, landmarks)
        if strength is not None:
            check_positive("strength", strength)
        self.strength, self.balanced = strength, balanced
        self._declare("chosen_strength", "left_out")
        if blocks is not None and (kernel, scaling) != ("rbf", "auto"):
            raise ValueError(f"blocks need kernel='rbf' and scaling='auto', got {kernel!r} and {scaling!r}")
        self.blocks = None if blocks is None else tuple(blocks)
        self.by_block = None if blocks is None else WeightedBlocks(blocks)
        self.look_alikes: LookAlikes | None = None
        self._left_out_logits: LeftOut | None = None  # only during a fit

    def fit(
        self, x: Tensor, y: Labels | None = None, groups: Labels | None = None, changes: Tensor | None = None
    ) -> Self:
        """Learn to tell the classes apart, and forget any earlier fit.

        With ``changes``, the kernel all but ignores the ways in which copies differ from their originals. The copies
        are not training rows, so leaving an image out leaves nothing of it in. Classes that differ only in such a
        change are found by leave-one-out, and told apart by a second fit that ignores nothing.

        Args:
            x: The features, as (N, histograms, bins) or (N, features).
            y: The class of each row, as (N,) integers from 0.
            groups: A number for each row, which is equal for rows that are not independent, such as crops of one photo.
                They are left out together.
            changes: Features of some images and of changed copies of them, as (images, 1 + copies, …) from
                :class:`Jittered`. The head must be one that ``takes_changes``.

        Returns:
            The head itself, fitted and on the device of ``x``.

        Example:
            >>> rows = torch.tensor([[1.0, 0.0], [0.9, 0.1], [0.0, 1.0], [0.1, 0.9]])
            >>> KernelRidge().fit(rows, [0, 0, 1, 1], changes=torch.stack([rows, 2 * rows], 1)).predict(rows).tolist()
            [0, 0, 1, 1]
        """
        if changes is not None and not self.takes_changes:
            raise ValueError("changes need the kernel 'rbf' or 'linear', and scaling='auto'")
        self._fit_leaving_out(x, y, groups, changes)
        return self

    @property
    def takes_changes(self) -> bool:
        """Whether ``fit`` accepts ``changes``, which needs the RBF or linear kernel and ``scaling="auto"``."""
        return self._standardizes

    @property
    def block_weights(self) -> Tensor:
        """The (blocks,) weights that were learnt, which sum to 1. Without blocks, all features are one block."""
        self.check_fitted()
        return self.template.new_ones(1) if self.by_block is None else self.by_block.weights

    @property
    def has_novelty(self) -> bool:
        """Whether it gives novelty, which needs a kernel that is not linear and two different training rows."""
        return len(self.left_out) > 0

    def scores_and_novelty(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Score each row, and say how far it is from the nearest training row.

        Args:
            x: Features in the shape, and on the device, that were fitted: (N, histograms, bins) or (N, features).

        Returns:
            The (N, classes) scores, and the (N,) novelty from 0 to 1. That is the share of the training rows which look
                less strange when each is left out.

        Example:
            >>> rows = torch.tensor([[1.0, 0.0], [0.9, 0.1], [0.0, 1.0], [0.1, 0.9]])
            >>> KernelRidge().fit(rows, [0, 0, 1, 1]).scores_and_novelty(torch.tensor([[9.0, 9.0]]))[1]
            tensor([1.])
        """
        logits, distances = self._logits_and_distances(self._like_fitted(x))
        return doubted(logits, distances, self.left_out), novelty(distances, self.left_out)

    def undoubted_scores(self, x: Tensor) -> Tensor:
        """Score each row as if it were known to belong to one of the classes, however strange it is.

        Args:
            x: Features in the shape, and on the device, that were fitted: (N, histograms, bins) or (N, features).

        Returns:
            (N, classes) logits, which rank the classes as calling the head does.

        Example:
            >>> rows = torch.tensor([[1.0, 0.0], [0.9, 0.1], [0.0, 1.0], [0.1, 0.9]])
            >>> KernelRidge().fit(rows, [0, 0, 1, 1]).undoubted_scores(rows).argmax(1).tolist()
            [0, 0, 1, 1]
        """
        return self._logits(self._like_fitted(x))

    def _fit_leaving_out(
        self, x: Tensor, y: Labels | None, groups: Labels | None, changes: Tensor | None = None
    ) -> LeftOut:
        """Fit, and return the logits that rows get when they are left out."""
        with self._given(changes):
            super().fit(x, y, groups)
        found, self._left_out_logits = self._left_out_logits, None
        assert found is not None
        return found

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        self.invariance = self.look_alikes = None
        super()._fit(x, y, groups)
        assert self._left_out_logits is not None
        found, classes = self._left_out_logits, self.bias.isfinite().nonzero()[:, 0]
        logits = x.new_full((len(found.scores), len(self.bias)), -torch.inf).index_copy_(1, classes, found.scores.to(x))
        self._left_out_logits = found = LeftOut(logits, classes[found.labels])
        if self.invariance is not None:
            exact = self._new_exact_head(x)
            self.look_alikes = LookAlikes.among(x, self._required(y), groups, found, exact, exact._fit_leaving_out)
            exact.left_out = x.new_empty(0)  # it only divides a probability, so it has no say in doubting it

    def _new_exact_head(self, like: Tensor) -> "KernelRidge":
        """The head for look-alike classes. They often differ in one histogram of many, so each gets a weight."""
        blocks = self.blocks or ([1] * like.shape[1] if like.ndim > 2 else None)
        exact = KernelRidge(gamma=_GAMMAS[0], landmarks=self.landmarks, balanced=self.balanced, blocks=blocks)
        if exact.by_block is not None:
            exact.by_block.pull = _WEAK_PULL
        return exact

    def _note_constants(self) -> None:
        super()._note_constants()
        self._takes_roots &= self.by_block is None  # blocks decide that for themselves

    def _fit_scaling(self, x: Tensor, y: Tensor, groups: Tensor | None) -> None:
        if self.by_block is None:
            super()._fit_scaling(x, y, groups)
        else:
            self.by_block.balanced = self.balanced
            self.by_block.fit(x, y, groups)
        if self._changes is not None:
            self._check_values(self._changes)
            sample = sampled(x, ROWS_FOR_SCALING), sampled(y, ROWS_FOR_SCALING)
            self.invariance = Invariance.of(self._changes, self._rescaled, *sample)

    def _rescaled(self, x: Tensor) -> Tensor:
        return super()._rescaled(x) if self.by_block is None else self.by_block.unchecked(x)

    def _scores(self, x: Tensor) -> Tensor:
        return doubted(*self._logits_and_distances(x), self.left_out) if self.has_novelty else self._logits(x)

    def _logits(self, x: Tensor) -> Tensor:
        return self._told_apart(x, super()._scores(x))

    def _logits_and_distances(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The undoubted logits of each row, and its distance to the nearest landmark."""
        compare = self._comparison(x)

        def both(part: Tensor) -> Tensor:
            rows, compared = compare(part)
            nearest = self._distances(rows, compared).amin(1, keepdim=True)
            return torch.cat([self._to_kernel(compared) @ self.weights + self.bias, nearest], 1)

        found = in_row_parts(both, x)
        return self._told_apart(x, found[:, :-1]), found[:, -1]

    def _told_apart(self, x: Tensor, logits: Tensor) -> Tensor:
        return logits if self.look_alikes is None else self.look_alikes(x, logits)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        state_dict.setdefault(f"{prefix}left_out", torch.empty(0))  # which formats 1 and 2 lack
        self.invariance = self.look_alikes = None  # unless they were fitted
        if f"{prefix}invariance.template" in state_dict:
            self.invariance = Invariance().to(self.template.device)
        if (like := state_dict.get(f"{prefix}look_alikes.template")) is not None:
            self.look_alikes = LookAlikes(self._new_exact_head(like)).to(self.template.device)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _solve(self, x: Tensor, y: Tensor, groups: Tensor | None) -> tuple[Tensor, Tensor | float]:
        kernel, strength, self.left_out = None, self.strength or _TYPICAL_STRENGTH, x.new_empty(0)
        if not self._needs_no_landmarks(x):
            kernel, strength = self._tuned_kernel(x, y, groups)
        is_exact = kernel is not None and len(kernel) == len(x)
        trial = Trial(y, groups, self.balanced, x.device, len(x) if is_exact else _GROUPS_FOR_CALIBRATION)
        system = self._system(x, y, kernel, trial.rows)
        is_cheap = kernel is None or (not is_exact and len(kernel) <= _ROWS_FOR_TUNING)
        if is_cheap and self.strength is None and len(trial.labels):
            strength = trial.best_strength(system, strength)[0]

        lower, strength = system.factor(strength)
        weights = solve_with(lower, system.targets)
        scores, labels = trial.left_out(system, lower, weights)
        factor, offsets = calibrate(scores, labels, self.balanced)[:2] if len(labels) else (_TYPICAL_FACTOR, 0.0)
        self.chosen_strength, self._left_out_logits = (
            x.new_full((), strength),
            LeftOut(scores * factor + offsets, labels),
        )
        return weights * factor, offsets

    def _tuned_kernel(self, x: Tensor, y: Tensor, groups: Tensor | None) -> tuple[Tensor, float]:
        """Place the landmarks. Return the kernel among them and a strength, both tuned on a sample of the rows."""
        rows = sample_by_class(y, _ROWS_FOR_TUNING)
        sample, on_device = (y[rows], None if groups is None else groups[rows]), sent(rows, x.device)
        if len(x) <= self.landmarks:
            compared = self._place_landmarks(x)
            gamma, strength = self._tune(compared[on_device[:, None], on_device], *sample)
        else:
            gamma, strength = self._tune(self._place_landmarks(x[on_device]), *sample)
            compared = self._place_landmarks(sampled(x, self.landmarks))
        if self.kernel != "linear":  # which keeps no landmarks
            apart = None if groups is None else sent(sampled(groups, self.landmarks), x.device)
            self.left_out = left_out_distances(self._distances(self.anchors, compared), apart)
        return self._kernel_among_landmarks(compared, gamma), strength

    def _tune(self, compared: Tensor, y: Tensor, groups: Tensor | None) -> tuple[float, float]:
        """The gamma whose left-out probabilities are best, each with the strength of the least square error."""
        gammas = _GAMMAS if self.invariance is None and self.by_block is None else _NARROW_GAMMAS
        tried = [self.gamma] if self.gamma else gammas if self.kernel in ("rbf", "chi2") else [1.0]
        y, strength = y.unique(return_inverse=True)[1], self.strength or _TYPICAL_STRENGTH
        trial, found = Trial(y, groups, self.balanced, compared.device, len(y)), []
        if not len(trial.labels) or (self.strength and len(tried) == 1):
            return tried[0], strength
        for gamma in tried:
            system = KernelSystem.exact(self._kernel_among_landmarks(compared, gamma), y)
            strength, left_out = trial.best_strength(system, strength, is_fixed=self.strength is not None)
            found.append((calibrate(*left_out, self.balanced).loss, strength))
        best = int(torch.stack([loss for loss, _ in found]).nan_to_num(torch.inf).argmin())
        return tried[best], found[best][1]
