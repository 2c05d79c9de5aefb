"""Support vector machines: one against the rest, with the squared hinge loss, all classes solved together."""

from collections.abc import Callable

import torch
from torch import Tensor

from lbptorch._utils.checks import check_positive
from lbptorch._utils.devices import CPU
from lbptorch.functional.labels import sampled, sent
from lbptorch.learn.base import rows_at_once
from lbptorch.learn.kernel_machine import KernelMachine
from lbptorch.learn.kernel_system import KernelSystem
from lbptorch.learn.linear_algebra import cholesky_, inverse_of_lower, products

Map = Callable[[Tensor], Tensor]

_MOST_STEPS, _TOLERANCE, _RELAXATION = 1000, 2e-3, 1.8


class KernelSVM(KernelMachine):
    """A support vector machine with a kernel, which sets each class against the rest under the squared hinge loss.

    Its (N, classes) scores are margins, and not probabilities: about 1 or more for a row's own class, and −1 or less
    for the others.

    Args:
        kernel: ``"intersection"``, ``"chi2"``, which is the exponential chi-square kernel, ``"rbf"`` or ``"linear"``.
        C: The positive cost of a row on the wrong side of the margin. A larger one fits the training rows more closely.
        gamma: How narrow the RBF or chi-square kernel is: the kernel is ``exp(-gamma * distance / mean distance)``.
        scaling: ``"auto"`` takes histograms as counts or shares. The intersection and chi-square kernels get shares,
            and the others get :class:`Hellinger` (unless a feature is negative) and then :class:`Standardize`.
            ``"none"`` changes nothing.
        landmarks: The most training rows that the kernel is measured against. Up to this many the solution is exact,
            and past it a fixed sample of the rows approximates the kernel.

    Example:
        >>> KernelSVM("chi2").fit(torch.eye(3), [0, 1, 2]).predict(torch.eye(3)).tolist()
        [0, 1, 2]
    """

    def __init__(
        self,
        kernel: str = "intersection",
        *,
        C: float = 100.0,
        gamma: float = 0.5,
        scaling: str = "auto",
        landmarks: int = 4096,
    ) -> None:
        super().__init__(kernel, gamma, scaling, landmarks)
        check_positive("C", C)
        self.C = C

    def _solve(self, x: Tensor, y: Tensor, groups: Tensor | None) -> tuple[Tensor, Tensor | float]:
        """Minimise ``b.T (K + I / 2C) b / 2 - signs.T b`` over ``signs * b >= 0``, the dual, by ADMM."""
        kernel = None
        if not self._needs_no_landmarks(x):
            kernel = self._kernel_among_landmarks(self._place_landmarks(sampled(x, self.landmarks)), self.gamma or 1.0)
        system, ridge = self._system(x, y, kernel, torch.arange(len(x), device=CPU)), 1 / (2 * self.C)
        penalty = _quick_penalty(system, ridge, len(x))
        solve, to_weights = _solver(system, ridge + penalty)

        signs = x.new_full((len(y), int(y.max()) + 1), -1).scatter_(1, sent(y, x.device)[:, None], 1)
        feasible, dual = torch.zeros_like(signs), torch.zeros_like(signs)
        enough, next_check = _TOLERANCE * signs.numel() ** 0.5 / penalty, 5
        for step in range(1, _MOST_STEPS + 1):
            pull = signs.add(feasible - dual, alpha=penalty)
            free = solve(pull)
            dual += torch.lerp(feasible, free, _RELAXATION)
            previous, feasible = feasible, (dual * signs).clamp_(min=0).mul_(signs)
            dual -= feasible
            if step == next_check:  # ever more rarely, since each check waits for a GPU
                if (free - feasible).norm().maximum((feasible - previous).norm()) < enough:
                    break
                next_check += max(5, step // 4)
        # ``free`` has the right scores to within the tolerance; rounding it to ``feasible`` would disturb them.
        return to_weights(pull), 0.0


class LinearSVM(KernelSVM):
    """A linear support vector machine, which sets each class against the rest under the squared hinge loss.

    Its (N, classes) scores are margins, and not probabilities. With ``scaling="none"`` it solves the problem of
    scikit-learn's ``LinearSVC``.

    Args:
        C: The positive cost of a row on the wrong side of the margin. A larger one fits the training rows more closely.
        scaling: ``"auto"`` applies :class:`Hellinger` (unless a feature is negative) and then :class:`Standardize`.
            ``"none"`` changes nothing.
        landmarks: If there are more rows and more features than this, the weights are sought only among the
            combinations of this many rows.

    Example:
        >>> LinearSVM().fit(torch.eye(3), [0, 1, 2]).predict(torch.eye(3)).tolist()
        [0, 1, 2]
    """

    def __init__(self, C: float = 10.0, *, scaling: str = "auto", landmarks: int = 4096) -> None:
        super().__init__("linear", C=C, scaling=scaling, landmarks=landmarks)


def _quick_penalty(system: KernelSystem, ridge: float, rows: int) -> float:
    """ADMM's penalty, which affects only its speed: between the geometric and the plain mean of the eigenvalues."""
    logs = system.factor(ridge)[0].diagonal().log()
    if system.penalty is None:
        mean = system.matrix.diagonal().mean()
    else:
        logs = logs - cholesky_(system.penalty.to(torch.float64, copy=True))[0].diagonal().log()
        mean = system.penalty.diagonal().mean() * rows / len(logs)
    return 2.5 * float(logs.mean().exp() * (mean + ridge).sqrt())


def _solver(system: KernelSystem, strength: float) -> tuple[Map, Map]:
    """Two maps of (rows, classes) values: to ``(K + strength I)⁻¹`` times them, and to the weights that this means."""
    lower, strength = system.factor(strength)
    if (features := system.features) is None:
        inverse = products(inverse_of_lower(lower.to(system.matrix.dtype)).T)
        return inverse.mm, inverse.mm
    for part in features.split(rows_at_once(features)):  # in place, since this is the largest matrix
        part.copy_(torch.linalg.solve_triangular(lower, part.T.double(), upper=False).T)
    return (
        lambda values: torch.addmm(values, features, features.T @ values, alpha=-1).div_(strength),
        lambda values: torch.linalg.solve_triangular(lower.T, (features.T @ values).double(), upper=True),
    )
