"""What ridge regression predicts for a row that it has not seen, without fitting again."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch._utils.devices import CPU
from lbptorch.functional.labels import rows_by_label, sample_rows, sent
from lbptorch.learn.calibration import balancing_weights
from lbptorch.learn.kernel_system import KernelSystem
from lbptorch.learn.linear_algebra import inverse_of_lower, solve_with

STRENGTHS = (1e-4, 1e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 10.0)

_ROWS_IN_A_RUN = 256
_LEAST_OF_A_CLASS = 16


class LeftOut(NamedTuple):
    """The (rows, classes) scores that some rows get when each is left out of the fit, and their true classes."""

    scores: Tensor
    labels: Tensor


class Trial:
    """The rows that are left out in turn to score a fit, each with its group.

    A row without a classmate is wrong whenever it is left out, so it is not scored.

    Args:
        y: the class of each row, on the CPU.
        groups: the group of each row, on the CPU, or None if each stands alone.
        balanced: whether all classes weigh the same in the loss.
        device: that of the systems which are scored.
        most: about how many groups are left out. A rare class gets more than its share of them.
    """

    def __init__(self, y: Tensor, groups: Tensor | None, balanced: bool, device: torch.device, most: int) -> None:
        self.rows = _rows_to_leave_out(y, groups, most)
        self.runs = None if groups is None else _runs(groups[self.rows])
        self.groups = None if groups is None else sent(groups[self.rows], device)
        scored = (y.bincount()[y[self.rows]] > 1).nonzero()[:, 0]
        self.scored, self.labels = sent(scored, device), sent(y[self.rows][scored], device)
        self.one_hot = F.one_hot(sent(y[self.rows], device), int(y.max()) + 1).double()
        self.importance = balancing_weights(self.labels, self.one_hot.shape[1])[:, None] if balanced else 1.0

    def left_out(self, system: KernelSystem, lower: Tensor, weights: Tensor) -> LeftOut:
        """``lower`` is the system's Cholesky factor, and ``weights`` are its solution."""
        if system.features is None:
            errors = self._exact_errors(inverse_of_lower(lower.to(system.matrix.dtype)), weights)
        else:
            errors = self._projected_errors(system.features, lower, weights)
        return LeftOut((self.one_hot - errors)[self.scored], self.labels)

    def best_strength(self, system: KernelSystem, start: float, is_fixed: bool = False) -> tuple[float, LeftOut]:
        """Walk from ``start`` through ``STRENGTHS`` for as long as the square error of the left-out rows falls."""
        truth = self.one_hot[self.scored]

        @cache
        def tried(strength: float) -> tuple[float, LeftOut]:
            lower, exists = system.try_factor(strength)
            found = self.left_out(system, lower, solve_with(lower, system.targets))
            loss = ((found.scores - truth).square() * self.importance).sum()
            return float(loss.where(exists, math.inf).nan_to_num(math.inf, math.inf)), found

        best = start if is_fixed else _downhill(lambda strength: tried(strength)[0], STRENGTHS.index(start))
        return best, tried(best)[1]

    def _exact_errors(self, root: Tensor, weights: Tensor) -> Tensor:
        """A group's errors are its weights, divided by its own block of the system's inverse, ``root.T @ root``."""
        if self.runs is None or self.groups is None:
            return weights / root.square_().sum(0)[:, None]
        errors = []
        for rows, groups in zip(
            sent(self.rows, root.device).split(self.runs), self.groups.split(self.runs), strict=True
        ):
            own = root[:, rows].double()
            errors.append(solve_by_group(own.T @ own, weights[rows], groups))
        return torch.cat(errors)

    def _projected_errors(self, features: Tensor, lower: Tensor, weights: Tensor) -> Tensor:
        """A group's errors are its residuals, divided by its own block of the identity less the hat matrix."""
        errors, start = [], 0
        for part in features.split(self.runs or 4 * _ROWS_IN_A_RUN):
            run, start, precise = slice(start, start + len(part)), start + len(part), part.double()
            residuals = self.one_hot[run] - precise @ weights
            own = torch.linalg.solve_triangular(lower, precise.T, upper=False)  # the hat matrix is own.T @ own
            if self.groups is None:
                errors.append(residuals / (1 - own.square_().sum(0)).clamp(min=1e-9)[:, None])
            elif len(part) <= max(len(own), _ROWS_IN_A_RUN):
                errors.append(solve_by_group(_identity_minus(own.T @ own), residuals, self.groups[run]))
            else:  # one large group, through the smaller matrix by Woodbury's identity
                inner = torch.linalg.solve_ex(_identity_minus(own @ own.T), own @ residuals).result
                errors.append(residuals + own.T @ inner)
        return torch.cat(errors)


def solve_by_group(matrix: Tensor, values: Tensor, groups: Tensor) -> Tensor:
    """Solve each group's rows of ``values`` with its own block of ``matrix``."""
    return torch.linalg.solve_ex(matrix * (groups[:, None] == groups), values).result


def _downhill(loss: Callable[[float], float], place: int) -> float:
    for step in (-1, 1):
        while 0 <= place + step < len(STRENGTHS):
            here = loss(STRENGTHS[place])
            if loss(STRENGTHS[place + step]) >= here and (here < math.inf or step < 0):
                break
            place += step
    return STRENGTHS[place]


def _rows_to_leave_out(y: Tensor, groups: Tensor | None, most: int) -> Tensor:
    """In rising order, or group by group if there are groups."""
    numbers = torch.arange(len(y), device=CPU) if groups is None else groups.unique(return_inverse=True)[1]
    is_chosen = torch.zeros(int(numbers.max()) + 1, dtype=torch.bool, device=CPU)
    is_chosen[sample_rows(len(is_chosen), most, CPU)] = True
    if not is_chosen.all():
        for rows in rows_by_label(y):
            if is_chosen[numbers[rows]].sum() < _LEAST_OF_A_CLASS:
                is_chosen[numbers[rows[sample_rows(len(rows), _LEAST_OF_A_CLASS, CPU)]]] = True
    in_order = numbers.argsort(stable=True)
    return in_order[is_chosen[numbers[in_order]]]


def _runs(groups: Tensor) -> list[int]:
    """The lengths of runs of whole groups that are solved together. One above ``_ROWS_IN_A_RUN`` is a single group."""
    lengths: list[int] = []
    for size in groups.unique_consecutive(return_counts=True)[1].tolist():
        if lengths and lengths[-1] + size <= _ROWS_IN_A_RUN:
            lengths[-1] += size
        else:
            lengths.append(size)
    return lengths


def _identity_minus(square: Tensor) -> Tensor:
    return torch.eye(len(square), dtype=square.dtype, device=square.device) - square
