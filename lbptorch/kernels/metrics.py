"""The metrics. Each is a sum over bins of one term, which every back end implements, and a last step."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from lbptorch._utils.autodiff import may_have_gradient


class Metric(NamedTuple):
    term: str
    finish: Callable[..., Tensor] = lambda sums: sums
    takes_negatives: bool = False
    needs_totals: bool = False  # whether the last step also takes the total of each row
    bounding_term: str | None = None  # whose growing sum lets a single query give up on a row, on the CPU


def _unshared(sums: Tensor, x_totals: Tensor, y_totals: Tensor) -> Tensor:
    larger = torch.maximum(x_totals, y_totals)
    if may_have_gradient(sums):
        return (larger - sums).clamp(min=0) / larger.where(larger > 0, 1)
    return sums.neg_().add_(larger).clamp_(min=0).div_(larger.clamp_(min=torch.finfo(sums.dtype).tiny))


def safe_root(x: Tensor) -> Tensor:
    """The square root, with a gradient of 0 rather than infinity at 0."""
    return x.where(x > 0, 1).sqrt().where(x > 0, 0) if may_have_gradient(x) else x.sqrt()


METRICS = {
    "intersection": Metric("minimum", _unshared, needs_totals=True, bounding_term="excess"),
    "l1": Metric("absolute", takes_negatives=True, bounding_term="absolute"),
    "l2": Metric("squared", safe_root, takes_negatives=True, bounding_term="squared"),
    "chi2": Metric("chi2", bounding_term="chi2"),
    "canberra": Metric("canberra", takes_negatives=True),
    "extended_canberra": Metric("extended_canberra"),
}

# Not a distance: the plain sum of minima that histogram_intersection returns.
SIMILARITY = "sum_of_minima"
MEASURES = {**METRICS, SIMILARITY: Metric("minimum")}
