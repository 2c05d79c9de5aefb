"""Support vector machines: one against the rest, with the squared hinge loss, all classes solved together."""

import torch
from torch import Tensor

from lbptorch._utils.checks import check_positive
from lbptorch.learn.kernel_machine import KernelMachine

_MOST_STEPS, _TOLERANCE, _RELAXATION = 1000, 2e-3, 1.8


class KernelSVM(KernelMachine):
    """An SVM with the ``"intersection"``, ``"chi2"``, ``"rbf"`` or ``"linear"`` kernel.

    ``C`` is the cost of a margin violation. The other arguments are those of :class:`KernelRidge`.

    >>> KernelSVM("chi2").fit(torch.eye(3), [0, 1, 2]).predict(torch.eye(3)).tolist()
    [0, 1, 2]
    """

    precision = torch.float32  # the solver stops far short of it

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
        spectrum = self._spectrum(x, self.gamma or 1.0)
        basis, values = spectrum.basis.to(x.dtype), spectrum.values.to(x.dtype)
        signs = x.new_full((len(y), int(y.max()) + 1), -1).scatter_(1, y[:, None], 1)
        ridge = 1 / (2 * self.C)
        penalty = 2.5 * float(((values.median() + ridge) * (values.mean() + ridge)).sqrt())

        # With a full basis, one product with the whole matrix is cheaper than two with its factors.
        shrunk = basis * (values / (values + ridge + penalty))
        whole = shrunk @ basis.T if len(basis) < 2 * len(values) else None

        feasible, dual = torch.zeros_like(signs), torch.zeros_like(signs)
        enough = _TOLERANCE * signs.numel() ** 0.5
        for step in range(1, _MOST_STEPS + 1):
            pull = signs + penalty * (feasible - dual)
            explained = shrunk @ (basis.T @ pull) if whole is None else whole @ pull
            free = (pull - explained) / (ridge + penalty)
            dual += torch.lerp(feasible, free, _RELAXATION)
            previous, feasible = feasible, (dual * signs).clamp_(min=0).mul_(signs)
            dual -= feasible
            # Both residuals are in the units of the margin, which is 1.
            if step % 5 == 0 and penalty * max((free - feasible).norm(), (feasible - previous).norm()) < enough:
                break
        # ``free`` has the right scores to within the tolerance; rounding it to ``feasible`` would disturb them.
        return spectrum.to_weights.to(x.dtype) @ (basis.T @ pull / (values[:, None] + ridge + penalty)), 0.0


class LinearSVM(KernelSVM):
    """The linear SVM. With ``scaling="none"`` it solves the problem of scikit-learn's ``LinearSVC``."""

    def __init__(self, C: float = 10.0, *, scaling: str = "auto", landmarks: int = 4096) -> None:
        super().__init__("linear", C=C, scaling=scaling, landmarks=landmarks)
