"""Kernel ridge regression on one-hot classes, tuned and calibrated by leave-one-out in closed form."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lbptorch._utils.checks import check_positive
from lbptorch.learn.base import ROWS_AT_ONCE
from lbptorch.learn.blocks import WeightedBlocks
from lbptorch.learn.calibration import Calibration, calibrate, class_weights
from lbptorch.learn.kernel_machine import KernelMachine, Spectrum

_STRENGTHS = (1e-4, 1e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 10.0)
_UNTUNED_STRENGTH, _UNTUNED_FACTOR = 0.01, 10.0
_GAMMAS = (0.5, 0.25, 1.0)
_ROWS_FOR_GAMMA = 1500


class KernelRidge(KernelMachine):
    """The default head. Its scores are calibrated logits: their softmax is a probability.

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
        if blocks is not None and (kernel, scaling) != ("rbf", "auto"):
            raise ValueError(f"blocks need kernel='rbf' and scaling='auto', got {kernel!r} and {scaling!r}")
        self.blocks = None if blocks is None else tuple(blocks)
        self.by_block = None if blocks is None else WeightedBlocks(blocks)

    @property
    def block_weights(self) -> Tensor:
        """Each block's share of the mean square distance. Without blocks, all features are one."""
        self.check_fitted()
        return self.template.new_ones(1) if self.by_block is None else self.by_block.weights

    def _fit_scaling(self, x: Tensor, y: Tensor, groups: Tensor | None) -> None:
        if self.by_block is None:
            super()._fit_scaling(x, y, groups)
        else:
            self.by_block.balanced = self.balanced
            self.by_block.fit(x, y, groups)

    def _scaled(self, x: Tensor) -> Tensor:
        return super()._scaled(x) if self.by_block is None else self.by_block(x)

    def _solve(self, x: Tensor, y: Tensor, groups: Tensor | None) -> tuple[Tensor, Tensor | float]:
        spectrum = self._spectrum(x, self.gamma or self._best_gamma(x, y, groups))
        strength, calibration = self._tune(spectrum, y, groups)
        self.chosen_strength = x.new_tensor(strength)
        weights = spectrum.to_weights @ (_projected(spectrum, y) / (spectrum.values[:, None] + strength))
        return weights * calibration.factor, calibration.offsets

    def _best_gamma(self, x: Tensor, y: Tensor, groups: Tensor | None) -> float:
        if self.kernel not in ("rbf", "chi2"):
            return 1.0
        rows, compared = self._place_landmarks(x, _ROWS_FOR_GAMMA)

        def loss(gamma: float) -> float:
            self._set_gamma(gamma, compared)
            return self._tune(self._exact_spectrum(compared), y[rows], None if groups is None else groups[rows])[1].loss

        return min(_GAMMAS, key=loss)

    def _tune(self, spectrum: Spectrum, y: Tensor, groups: Tensor | None) -> tuple[float, Calibration]:
        """The strength with the least left-out error, and what calibrates its scores."""
        projected = _projected(spectrum, y)
        targets = spectrum.basis.new_zeros(len(y), projected.shape[1]).scatter_(1, y[:, None], 1)

        has_classmates = y.bincount()[y] > 1  # any other row is wrong whenever it is left out, and tells nothing
        if not has_classmates.any():
            return self.strength or _UNTUNED_STRENGTH, Calibration(_UNTUNED_FACTOR, 0.0, 0.0)

        def errors(strength: float) -> Tensor:
            shrinkage = spectrum.values / (spectrum.values + strength)
            residuals = targets - spectrum.basis @ (projected * shrinkage[:, None])
            return left_out_errors(spectrum.basis, shrinkage, residuals, groups)[has_classmates]

        labels = y[has_classmates]
        weights = class_weights(labels)[labels, None] if self.balanced else 1.0
        strength = self.strength or min(_STRENGTHS, key=lambda value: float((errors(value).square() * weights).sum()))
        return strength, calibrate(targets[has_classmates] - errors(strength), labels, self.balanced)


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
