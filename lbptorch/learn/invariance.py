"""Shrinks the directions in which changed copies of an image differ from it."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch.functional.labels import class_sums
from lbptorch.learn.base import Fitted, in_row_parts, rows_at_once
from lbptorch.learn.linear_algebra import products, random_mixes

_DIRECTIONS, _DIRECTIONS_WITHOUT_LABELS = 256, 512  # one image is harder to tell from the rest than a class is
_STEEPNESS = 1.25
_NOTICEABLE = 1e-4  # of the rows' total variance
_LEAST_FACTOR = 1e-4  # a smaller one would be lost in rounding


class Invariance(Fitted):
    """A linear map that shrinks those directions, for flat rows whose total variance is about 1. :meth:`of` fits it."""

    directions: Tensor
    shrinkage: Tensor

    def __init__(self) -> None:
        super().__init__("directions", "shrinkage")

    @classmethod
    def of(cls, changes: Tensor, scaled: Callable[[Tensor], Tensor], x: Tensor, y: Tensor | None) -> "Invariance":
        """``changes`` is (images, 1 + copies, …): the features of each original, and then those of its copies.

        With labels, a direction shrinks by how far the changes exceed what the images of a class differ by anyway.
        So little is lost on photographs, which vary in every way, and much is ignored on samples from a fixed rig.
        """
        if changes.ndim != x.ndim + 1 or changes.shape[1] < 2 or changes.shape[2:] != x.shape[1:]:
            raise ValueError(
                f"changes must have the shape (images, 1 + copies, {', '.join(map(str, x.shape[1:]))}), as Jittered "
                f"gives; got {tuple(changes.shape)}"
            )
        differences = x.new_empty(len(changes), changes.shape[1] - 1, scaled(x[:1]).shape[1])
        step = -(-rows_at_once(x) // changes.shape[1])
        for part, own in zip(changes.split(step), differences.split(step), strict=True):
            rows = scaled(part.flatten(0, 1).to(x)).unflatten(0, part.shape[:2])
            torch.sub(rows[:, 1:], rows[:, :1], out=own)
        found = cls()
        most = _DIRECTIONS_WITHOUT_LABELS if y is None else _DIRECTIONS
        found.directions, energies = _leading_directions(differences.flatten(0, 1), most)
        if y is not None and len(y) > len(y.unique()):
            usual = _variance_within_classes(in_row_parts(lambda part: scaled(part) @ found.directions.T, x), y)
            factors = (usual / energies).clamp(max=1) ** _STEEPNESS
        else:
            factors = (1 + energies / _NOTICEABLE).rsqrt()
        found.shrinkage = 1 - factors.clamp(min=_LEAST_FACTOR)
        found.template = differences.new_empty(0, differences.shape[2])
        return found

    def forward(self, rows: Tensor) -> Tensor:
        return self.along(self.directions, rows)

    def along(self, directions: Tensor, rows: Tensor) -> Tensor:
        """As calling the module, for rows and ``directions`` that were both narrowed to fewer columns."""
        return torch.addmm(rows, rows @ directions.T * self.shrinkage, directions, alpha=-1)


def _leading_directions(rows: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The directions in which the rows vary most, and the mean square along each. A rough answer is enough here."""
    spanning = torch.linalg.qr(rows @ (rows.T @ random_mixes(min(most, *rows.shape), rows))).Q.T @ rows
    squares, vectors = torch.linalg.eigh(products(spanning.double()))
    first = int((squares <= 1e-9 * squares[-1]).sum())
    return F.normalize(vectors[:, first:].T.to(rows) @ spanning), (squares[first:] / len(rows)).to(rows)


def _variance_within_classes(rows: Tensor, y: Tensor) -> Tensor:
    sizes = y.bincount()
    means = class_sums(rows, y, len(sizes)) / sizes.clamp(min=1)[:, None]
    return (rows - means[y]).square().sum(0) / (len(y) - sizes.count_nonzero())
