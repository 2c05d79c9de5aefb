"""The distance and nearest-neighbour ops. They work tile by tile, so no N × M × D temporary exists."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from lbptorch._utils.checks import check_finite
from lbptorch.kernels.dispatch import choose_backend, define_op, kernels
from lbptorch.kernels.fallback import on_any_device
from lbptorch.kernels.metrics import MEASURES
from lbptorch.kernels.self_check import check_distances
from lbptorch.kernels.top_k import Hits, least, tiled_top_k

_TILE = {"cpu": (512, 2**20), "cuda": (4096, 2**26)}  # most queries, most pairs
_GALLERY_VALUES_AT_ONCE = 2**26
_SPARE_CANDIDATES = 6


def check_features(x: Tensor, y: Tensor, weights: Tensor | None, metric: str) -> None:
    for rows in (x,) if x is y else (x, y):
        if check_finite(rows, "a feature")[0] < 0 and not MEASURES[metric].takes_negatives:
            raise ValueError("this metric compares histograms, and a feature is negative; use metric='l1' or 'l2'")
    if weights is not None and check_finite(weights, "a weight")[0] < 0:
        raise ValueError("weights must not be negative")


def _tile_distances(x: Tensor, y: Tensor, weights: Tensor | None, metric: str, backend: str) -> Tensor:
    pair_sums, measure = kernels("distance", backend, x.device).pair_sums, MEASURES[metric]
    if not measure.needs_totals:
        return measure.finish(pair_sums(x, y, weights, measure.term))
    # A row's total is its sum of minima with infinity. Summed by the same loop, a copy is at exactly 0.
    infinity = x.new_full((1, x.shape[1]), math.inf)
    sums = pair_sums(torch.cat([x, infinity]), y, weights, measure.term)
    return measure.finish(sums[:-1], pair_sums(infinity, x, weights, measure.term).T, sums[-1:])


def _tile_size(x: Tensor) -> tuple[int, int]:
    most_rows, most_pairs = _TILE["cuda" if x.is_cuda else "cpu"]
    rows = max(min(len(x), most_rows), 1)
    columns = max(min(most_pairs // rows, _GALLERY_VALUES_AT_ONCE // x.shape[1]), 1)
    return rows, 1 << columns.bit_length() - 1  # matrix products slow down on ragged rows


def _empty_distances(x: Tensor, y: Tensor, weights: Tensor | None, metric: str, backend: str) -> Tensor:
    return x.new_empty(x.shape[0], y.shape[0])


@on_any_device(check_distances)
def _distances(x: Tensor, y: Tensor, weights: Tensor | None, metric: str, backend: str) -> Tensor:
    choose_backend(backend, x.device)
    check_features(x, y, weights, metric)
    distances, (rows, columns) = _empty_distances(x, y, weights, metric, backend), _tile_size(x)
    for top in range(0, len(x), rows):
        for left in range(0, len(y), columns):
            tile = x[top : top + rows].contiguous(), y[left : left + columns].contiguous()
            distances[top : top + rows, left : left + columns] = _tile_distances(*tile, weights, metric, backend)
    return distances


def _empty_nearest(
    x: Tensor,
    y: Tensor,
    weights: Tensor | None,
    exclude: Tensor | None,
    k: int,
    check_y: bool,
    metric: str,
    backend: str,
) -> Hits:
    return x.new_empty(x.shape[0], k), x.new_empty((x.shape[0], k), dtype=torch.int64)


@on_any_device(check_distances)
def _nearest(
    x: Tensor,
    y: Tensor,
    weights: Tensor | None,
    exclude: Tensor | None,
    k: int,
    check_y: bool,
    metric: str,
    backend: str,
) -> Hits:
    check_features(x, y if check_y else x, weights, metric)
    if exclude is not None and ((exclude < -1) | (exclude >= len(y))).any():
        raise ValueError(f"exclude must hold gallery rows from 0 to {len(y) - 1}, or -1 for none")
    measure = partial(_tile_distances, weights=weights, metric=metric, backend=backend)
    screens = choose_backend(backend, x.device) == "numba" and metric == "l2" and weights is None
    if not len(x):
        return _empty_nearest(x, y, weights, exclude, k, check_y, metric, backend)

    def search(queries: Tensor, wanted: int) -> list[Hits]:
        return [(_screened_least if screens else _least)(queries.contiguous(), y, wanted, measure, backend)]

    return tiled_top_k(x, k, exclude, search, _tile_size(x)[0], backend)


def _least(x: Tensor, y: Tensor, k: int, measure: Callable[[Tensor, Tensor], Tensor], backend: str) -> Hits:
    def search(queries: Tensor, wanted: int) -> Iterator[Hits]:
        columns = max(_tile_size(queries)[1], 4 * wanted)
        for left in range(0, len(y), columns):
            distances, places = least(measure(queries, y[left : left + columns].contiguous()), wanted, backend)
            yield distances, places + left if left else places

    return tiled_top_k(x, k, None, search, len(x), backend)


def _screened_least(x: Tensor, y: Tensor, k: int, measure: Callable[[Tensor, Tensor], Tensor], backend: str) -> Hits:
    """For L2: a matrix product, which is faster but inexact, names candidates, which are then measured."""
    is_precise = torch.backends.mkldnn.matmul.fp32_precision in ("none", "ieee")  # type: ignore[attr-defined]
    if len(x) < 16 or len(y) < 32 * (k + _SPARE_CANDIDATES) or not is_precise or not y.is_contiguous():
        return _least(x, y, k, measure, backend)
    longest = []

    def estimate(queries: Tensor, rows: Tensor) -> Tensor:
        squares = torch.linalg.vector_norm(rows, dim=1).square_()
        longest.append(squares.max())
        return torch.addmm(squares, queries, rows.T, alpha=-2)

    with torch.autocast("cpu", enabled=False):
        estimates, candidates = _least(x, y, k + _SPARE_CANDIDATES, estimate, backend)
    candidates = candidates.sort(dim=1).values
    squares = kernels("distance", backend, x.device).listed_squares(x, y, candidates)
    distances, places = least(squares.sqrt_(), k, backend)
    indices = candidates.gather(1, places)

    sizes = torch.linalg.vector_norm(x, dim=1).square_() + max(longest)
    rounding = sizes * (2 * (math.sqrt(x.shape[1]) + 2) * torch.finfo(x.dtype).eps)
    unsure = ~(estimates[:, -1] - estimates[:, k - 1] > rounding)
    if unsure.any():
        distances[unsure], indices[unsure] = _least(x[unsure], y, k, measure, backend)
    return distances, indices


distances_op = define_op(
    "distances(Tensor x, Tensor y, Tensor? weights, str metric, str backend) -> Tensor", _distances, _empty_distances
)
nearest_op = define_op(
    "nearest(Tensor x, Tensor y, Tensor? weights, Tensor? exclude, int k, bool check_y, str metric, str backend) "
    "-> (Tensor, Tensor)",
    _nearest,
    _empty_nearest,
)
