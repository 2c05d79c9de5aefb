"""Kernel ridge regression on one-hot classes, tuned and calibrated by leave-one-out in closed form."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from lbptorch._utils.checks import check_positive
from lbptorch.functional.labels import Labels, sample_rows
from lbptorch.learn.base import ROWS_AT_ONCE, in_parts
from lbptorch.learn.blocks import WeightedBlocks
from lbptorch.learn.calibration import Calibration, calibrate, class_weights
from lbptorch.learn.invariance import Invariance
from lbptorch.learn.kernel_machine import KernelMachine, Spectrum
from lbptorch.learn.look_alikes import LookAlikes
from lbptorch.learn.novelty import doubted, left_out_distances, novelty
from lbptorch.learn.transforms import ROWS_FOR_SCALING

_STRENGTHS = (1e-4, 1e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 10.0)
_UNTUNED_STRENGTH, _UNTUNED_FACTOR = 0.01, 10.0
_GAMMAS, _NARROW_GAMMAS = (0.5, 0.25, 1.0), (1.0, 0.5, 2.0)  # the second suit distances that were reweighted
_WEAK_PULL = 0.1
_ROWS_FOR_GAMMA = 1500


class KernelRidge(KernelMachine):
    """The default head. Its scores are calibrated logits: their softmax is a probability.

    That falls towards equal chances for a row that is further from all training rows than they are from each other,
    except with the linear kernel.

    Tuning and calibration need a class with two images; without one, typical values stand in.

    Args:
        kernel: ``"rbf"``, ``"linear"``, ``"intersection"`` or ``"chi2"`` (exponential).
        strength: of the ridge. None chooses it by leave-one-out; the choice is ``chosen_strength``.
        gamma: of the RBF and chi-square kernels, relative to the mean distance. None chooses it likewise.
        scaling: ``"auto"`` takes histograms as they come: shares for the intersection and chi-square kernels,
            and :class:`Hellinger` (unless a feature is negative) then :class:`Standardize` for the others.
            ``"none"`` changes nothing.
        landmarks: past this many training rows, the kernel is approximated with this many.
        balanced: take every class to be equally likely, however few training rows it has.
        blocks: the sizes of consecutive blocks along the second axis, in histograms or else in features. Each is
            scaled apart, and gets a weight in the RBF kernel that is learnt by leave-one-out: ``block_weights``.

    >>> rows = torch.tensor([[1.0, 0.0], [0.9, 0.1], [0.0, 1.0], [0.1, 0.9]])
    >>> KernelRidge().fit(rows, [0, 0, 1, 1]).predict(torch.tensor([[0.2, 0.8]])).item()
    1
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
        self.register_buffer("chosen_strength", torch.empty(0))
        self.register_buffer("left_out", torch.empty(0))
        if blocks is not None and (kernel, scaling) != ("rbf", "auto"):
            raise ValueError(f"blocks need kernel='rbf' and scaling='auto', got {kernel!r} and {scaling!r}")
        self.blocks = None if blocks is None else tuple(blocks)
        self.by_block = None if blocks is None else WeightedBlocks(blocks)
        self.invariance: Invariance | None = None
        self.look_alikes: LookAlikes | None = None
        self._left_out_logits = torch.empty(0)

    def fit(
        self, x: Tensor, y: Labels | None = None, groups: Labels | None = None, changes: Tensor | None = None
    ) -> Self:
        """Learn from the features ``x`` and the class numbers ``y``. ``groups`` marks rows that belong together.

        ``changes``, from :class:`Jittered`, shows which changes of an image do not matter, and the kernel then all but
        ignores them. The copies are no training rows, so leaving an image out leaves nothing of it in. Classes that
        differ only in such a change are found by leave-one-out, and told apart by a second fit that ignores nothing.
        """
        if changes is not None and not self.takes_changes:
            raise ValueError("changes need the kernel 'rbf' or 'linear', and scaling='auto'")
        self._fit_leaving_out(x, y, groups, changes)
        return self

    @property
    def takes_changes(self) -> bool:
        return self.kernel in ("rbf", "linear") and self.scaling == "auto"

    @property
    def block_weights(self) -> Tensor:
        """Each block's share of the mean square distance. Without blocks, all features are one."""
        self.check_fitted()
        return self.template.new_ones(1) if self.by_block is None else self.by_block.weights

    @property
    def has_novelty(self) -> bool:
        return len(self.left_out) > 0

    def scores_and_novelty(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits, distances = self._logits_and_distances(self._like_fitted(x))
        return doubted(logits, distances, self.left_out), novelty(distances, self.left_out)

    def undoubted_scores(self, x: Tensor) -> Tensor:
        """As if every row were known to belong to one of the classes."""
        return self._logits(self._like_fitted(x))

    def _fit_leaving_out(
        self, x: Tensor, y: Labels | None, groups: Labels | None, changes: Tensor | None = None
    ) -> Tensor:
        """Returns the logits that each row gets when it is left out. They mean nothing for a class of one row."""
        with self._given(changes):
            super().fit(x, y, groups)
        logits, self._left_out_logits = self._left_out_logits, torch.empty(0)
        return logits

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        self.invariance = self.look_alikes = None
        super()._fit(x, y, groups)
        self._fit_novelty(x, groups)
        logits = x.new_full((len(x), len(self.bias)), -torch.inf)
        logits[:, self.bias > -torch.inf] = self._left_out_logits.to(logits)
        self._left_out_logits = logits
        if self.invariance is not None:
            exact = self._new_exact_head(x)
            self.look_alikes = LookAlikes.among(x, self._required(y), groups, logits, exact, exact._fit_leaving_out)
            exact.left_out = x.new_empty(0)  # it only divides a probability, so it has no say in doubting it

    def _new_exact_head(self, like: Tensor) -> "KernelRidge":
        """What tells look-alikes apart is often in one histogram of many, so each gets a weight."""
        blocks = self.blocks or ([1] * like.shape[1] if like.ndim > 2 else None)
        exact = KernelRidge(gamma=_GAMMAS[0], landmarks=self.landmarks, balanced=self.balanced, blocks=blocks)
        if exact.by_block is not None:
            exact.by_block.pull = _WEAK_PULL
        return exact

    def _fit_novelty(self, x: Tensor, groups: Tensor | None) -> None:
        self.left_out = x.new_empty(0)
        if self.kernel != "linear":  # which keeps no landmarks
            apart = None if groups is None else groups[sample_rows(len(x), self.landmarks, x.device)]
            self.left_out = left_out_distances(self._distances(self.anchors, self._compare(self.anchors)), apart)

    def _fit_scaling(self, x: Tensor, y: Tensor, groups: Tensor | None) -> None:
        if self.by_block is None:
            super()._fit_scaling(x, y, groups)
        else:
            self.by_block.balanced = self.balanced
            self.by_block.fit(x, y, groups)
        if self._changes is not None:
            rows = sample_rows(len(x), ROWS_FOR_SCALING, x.device) if len(x) > ROWS_FOR_SCALING else slice(None)
            self.invariance = Invariance.of(self._changes, self._scaled, x[rows], y[rows])

    def _scaled(self, x: Tensor) -> Tensor:
        rows = super()._scaled(x) if self.by_block is None else self.by_block(x)
        return rows if self.invariance is None else self.invariance(rows)

    def _scores(self, x: Tensor) -> Tensor:
        return doubted(*self._logits_and_distances(x), self.left_out) if self.has_novelty else self._logits(x)

    def _logits(self, x: Tensor) -> Tensor:
        return self._told_apart(x, super()._scores(x))

    def _logits_and_distances(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The distance is that to the nearest landmark."""

        def both(part: Tensor) -> Tensor:
            compared = self._compare(rows := self._scaled(part))
            nearest = self._distances(rows, compared).amin(1, keepdim=True)
            return torch.cat([self._to_kernel(compared) @ self.weights + self.bias, nearest], 1)

        found = in_parts(both, x)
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
        spectrum = self._spectrum(x, self.gamma or self._best_gamma(x, y, groups))
        strength, calibration, left_out = self._tune(spectrum, y, groups)
        self.chosen_strength, self._left_out_logits = (
            x.new_tensor(strength),
            left_out * calibration.factor + calibration.offsets,
        )
        weights = spectrum.to_weights @ (_projected(spectrum, y) / (spectrum.values[:, None] + strength))
        return weights * calibration.factor, calibration.offsets

    def _best_gamma(self, x: Tensor, y: Tensor, groups: Tensor | None) -> float:
        if self.kernel not in ("rbf", "chi2"):
            return 1.0
        rows, compared = self._place_landmarks(x, _ROWS_FOR_GAMMA)

        def loss(gamma: float) -> float:
            self._set_gamma(gamma, compared)
            return self._tune(self._exact_spectrum(compared), y[rows], None if groups is None else groups[rows])[1].loss

        return min(_GAMMAS if self.invariance is None and self.by_block is None else _NARROW_GAMMAS, key=loss)

    def _tune(self, spectrum: Spectrum, y: Tensor, groups: Tensor | None) -> tuple[float, Calibration, Tensor]:
        """The strength with the least left-out error, what calibrates its scores, and those of each row left out."""
        projected = _projected(spectrum, y)
        targets = spectrum.basis.new_zeros(len(y), projected.shape[1]).scatter_(1, y[:, None], 1)

        has_classmates = y.bincount()[y] > 1  # any other row is wrong whenever it is left out, and tells nothing
        if not has_classmates.any():
            return self.strength or _UNTUNED_STRENGTH, Calibration(_UNTUNED_FACTOR, 0.0, 0.0), targets

        def errors(strength: float) -> Tensor:
            shrinkage = spectrum.values / (spectrum.values + strength)
            residuals = targets - spectrum.basis @ (projected * shrinkage[:, None])
            return left_out_errors(spectrum.basis, shrinkage, residuals, groups)[has_classmates]

        labels = y[has_classmates]
        weights = class_weights(labels)[labels, None] if self.balanced else 1.0
        strength = self.strength or min(_STRENGTHS, key=lambda value: float((errors(value).square() * weights).sum()))
        targets[has_classmates] -= errors(strength)
        return strength, calibrate(targets[has_classmates], labels, self.balanced), targets


def left_out_errors(basis: Tensor, shrinkage: Tensor, residuals: Tensor, groups: Tensor | None) -> Tensor:
    """The error of each row under a fit without it, or without its group: ``(I - H)⁻¹ residuals``, where H is
    the group's own block of the hat matrix ``basis @ diag(shrinkage) @ basis.T``.
    """
    if groups is None:
        leverage = torch.cat([part.square() @ shrinkage for part in basis.split(ROWS_AT_ONCE)])
        return residuals / (1 - leverage).clamp(min=1e-9)[:, None]
    errors, sizes = torch.empty_like(residuals), groups.bincount()
    in_order = groups.argsort(stable=True)
    for size in sizes[sizes > 0].unique().tolist():  # groups of one size are solved together
        for rows in in_order[sizes[groups[in_order]] == size].view(-1, size).split(ROWS_AT_ONCE // size + 1):
            own = basis[rows] * shrinkage.sqrt()
            if size <= own.shape[2]:
                errors[rows] = torch.linalg.solve(_identity_minus(own @ own.mT), residuals[rows])
            else:  # the same through the smaller matrix, by Woodbury's identity
                inner = torch.linalg.solve(_identity_minus(own.mT @ own), own.mT @ residuals[rows])
                errors[rows] = residuals[rows] + own @ inner
    return errors


def _identity_minus(squares: Tensor) -> Tensor:
    return torch.eye(squares.shape[-1], dtype=squares.dtype, device=squares.device) - squares


def _projected(spectrum: Spectrum, y: Tensor) -> Tensor:
    """``basis.T`` times the one-hot classes."""
    return spectrum.basis.new_zeros(int(y.max()) + 1, len(spectrum.values)).index_add_(0, y, spectrum.basis).T
