"""Searches on the CPU that rule out most rows by a cheap lower bound, and measure only the rest.

The bounds allow for rounding, so the hits are exactly those of a direct search, to which they fall back.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from lbptorch.kernels.dispatch import kernels
from lbptorch.kernels.metrics import MEASURES, Metric
from lbptorch.kernels.top_k import Hits, least

Direct = Callable[[Tensor, Tensor, int], Hits]  # the k nearest of some rows, for each query

_FEW_QUERIES, _MANY_QUERIES = 2, 24
_LEAST_VALUES, _LEAST_BINS = 2**21, 512  # of a gallery that is worth screening for one query
_SPARE_CANDIDATES, _MOST_HITS = 14, 256


def screened(direct: Direct, metric: str, x: Tensor, y: Tensor, k: int) -> Hits:
    """What ``direct(x, y, k)`` gives for an unweighted ``metric``."""
    if y.is_contiguous() and k <= _MOST_HITS and len(y) >= 32 * (k + _SPARE_CANDIDATES):
        if metric == "l2" and len(x) >= _MANY_QUERIES:
            return _by_rounding(direct, x, y, k)
        is_large = y.numel() >= _LEAST_VALUES and y.shape[1] >= _LEAST_BINS
        if MEASURES[metric].bounding_term is not None and len(x) <= _FEW_QUERIES and is_large:
            distances, indices = zip(*(_by_giving_up(direct, MEASURES[metric], one, y, k) for one in x), strict=True)
            return torch.cat(distances), torch.cat(indices)
    return direct(x, y, k)


def _by_rounding(direct: Direct, x: Tensor, y: Tensor, k: int) -> Hits:
    """The rows with the least bounds are measured. That settles a query if the last bound is beyond its k-th hit."""
    bounds, candidates = _cpu("rounded_l2").least_bounds(x, y, k + _SPARE_CANDIDATES)
    candidates = candidates.sort(dim=1).values
    distances, places = least(_cpu("distance").listed_squares(x, y, candidates).sqrt_(), k)
    indices, (share, underflow) = candidates.gather(1, places), _rounding(x)
    is_open = ~(bounds[:, -1] > distances[:, -1] * (1 + share) + math.sqrt(underflow))
    if is_open.any():
        distances[is_open], indices[is_open] = direct(x[is_open], y, k)
    return distances, indices


def _by_giving_up(direct: Direct, metric: Metric, query: Tensor, y: Tensor, k: int) -> Hits:
    """Each row is read only until its sum passes those of k others.

    An intersection distance times the query's total is at least the query's excess over the row, and at most the
    larger of the two's excesses over each other. It is a difference of totals, so its rounding grows with those.
    """
    share, slack = _rounding(y)
    slack += 2 * share * float(query.sum()) if metric.needs_totals else 0
    rows = _cpu("partial_sums").possible_hits(query, y, k, metric.bounding_term, 1 + 2 * share, slack)
    if len(rows) > len(y) // 8:  # too many to copy
        return direct(query[None], y, k)
    distances, places = direct(query[None], y[rows], k)
    return distances, rows[places]


def _rounding(rows: Tensor) -> tuple[float, float]:
    """How far two sums over the bins of these rows can disagree: as a share of them, and by underflow."""
    floats, terms = torch.finfo(rows.dtype), rows.shape[1] + 16
    return terms * floats.eps, terms * floats.tiny


_cpu = partial(kernels, backend="numba", device=torch.device("cpu"))
