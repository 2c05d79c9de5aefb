"""The linear system that a kernel head solves, by Cholesky's method in float64."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch.functional.labels import sent
from lbptorch.learn.linear_algebra import add_products, cholesky_

_ROUNDING = 1e-7  # of a kernel's trace: how far below zero rounding can put its eigenvalues
_MOST_ATTEMPTS = 8


class KernelSystem(NamedTuple):
    """Ridge regression on one-hot classes, whose weights solve ``(matrix + strength * penalty) @ weights = targets``.

    If every row is a landmark, ``matrix`` is the kernel and ``targets`` are the classes. Otherwise each row has
    features, such as its kernel against the landmarks, and they are the products of ``features.T`` with the
    features and with the classes.
    """

    matrix: Tensor
    targets: Tensor
    penalty: Tensor | None = None  # None is the identity
    features: Tensor | None = None  # of the rows that were asked for; None if every row is a landmark

    @classmethod
    def exact(cls, kernel: Tensor, y: Tensor) -> "KernelSystem":
        """``y`` holds the class of each row, on the CPU."""
        return cls(kernel, F.one_hot(sent(y, kernel.device), int(y.max()) + 1).double())

    @classmethod
    def projected(
        cls, parts: Iterable[tuple[Tensor, Tensor]], y: Tensor, kept: Tensor, penalty: Tensor | None
    ) -> "KernelSystem":
        """Add up ``parts``, each some row numbers and their features, and hold on to those of the rows ``kept``.

        Row numbers and ``y`` are on the CPU. ``penalty`` is the kernel among the landmarks, if there are any.
        """
        places = torch.full_like(y, len(kept))  # the other rows all go to one spare place
        places[kept] = torch.arange(len(kept), device=kept.device)
        for number, (rows, part) in enumerate(parts):
            precise, width = part.double(), part.shape[1]
            if not number:
                matrix, sums = precise.new_zeros(width, width), precise.new_zeros(int(y.max()) + 1, width)
                features = part.new_empty(len(kept) + 1, width)
            add_products(matrix, precise.T)
            sums.index_add_(0, sent(y[rows], part.device), precise)
            features[sent(places[rows], part.device)] = part
        if penalty is not None:  # which is singular if two landmarks are equal
            penalty = penalty.clone()
            penalty.diagonal().add_(_ROUNDING * penalty.trace())
        return cls(matrix, sums.T, penalty, features[:-1])

    def try_factor(self, strength: float) -> tuple[Tensor, Tensor]:
        """The lower Cholesky factor, and whether there is one."""
        padded = self.matrix.to(torch.float64, copy=True)
        if self.penalty is None:
            padded.diagonal().add_(strength)
        else:
            padded.add_(self.penalty, alpha=strength)
        return cholesky_(padded)

    def factor(self, strength: float) -> tuple[Tensor, float]:
        """The lower Cholesky factor and its strength, which is raised if rounding in the kernel outweighs it."""
        for _ in range(_MOST_ATTEMPTS):
            lower, exists = self.try_factor(strength)
            if exists & lower.trace().isfinite():
                return lower, strength
            rounding = torch.finfo(self.matrix.dtype).eps * self.matrix.trace().double()
            least = rounding if self.penalty is None else rounding / (_ROUNDING * self.penalty.trace())
            strength = max(10 * strength, float(least.nan_to_num(0, 0)))
        raise ValueError("the features are too large for this kernel; scale them, or use scaling='auto'")
