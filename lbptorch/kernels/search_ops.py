"""The distance and nearest-neighbour ops. They work tile by tile, so no N × M × D temporary exists."""

import math
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from lbptorch._utils.checks import check_finite
from lbptorch.kernels.dispatch import choose_backend, define_op, kernels
from lbptorch.kernels.fallback import on_any_device
from lbptorch.kernels.metrics import MEASURES
from lbptorch.kernels.screening import screened
from lbptorch.kernels.self_check import check_distances
from lbptorch.kernels.top_k import Hits, least, tiled_top_k

_TILE = {"cpu": (512, 2**20), "cuda": (4096, 2**26)}  # most queries, most pairs
_GALLERY_VALUES_AT_ONCE = 2**26
_FEW_QUERIES = 2  # for which every GPU kernel reads the gallery in place, and needs many rows to be kept busy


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
    most_values = _GALLERY_VALUES_AT_ONCE * (16 if x.is_cuda and rows <= _FEW_QUERIES else 1)
    columns = max(min(most_pairs // rows, most_values // x.shape[1]), 1)
    return rows, columns


def _empty_distances(
    x: Tensor, y: Tensor, weights: Tensor | None, metric: str, backend: str, check: bool = True
) -> Tensor:
    return x.new_empty(x.shape[0], y.shape[0])


@on_any_device(check_distances)
def _distances(x: Tensor, y: Tensor, weights: Tensor | None, metric: str, backend: str, check: bool = True) -> Tensor:
    choose_backend(backend, x.device)
    if check:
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
    screens = choose_backend(backend, x.device) == "numba" and weights is None
    if not len(x):
        return _empty_nearest(x, y, weights, exclude, k, check_y, metric, backend)
    direct = partial(_direct_hits, weights=weights, metric=metric, backend=backend)
    find = partial(screened, direct, metric) if screens else direct
    return tiled_top_k(
        x, k, exclude, lambda some, wanted: [find(some.contiguous(), y, wanted)], _tile_size(x)[0], backend
    )


def _direct_hits(x: Tensor, y: Tensor, k: int, weights: Tensor | None, metric: str, backend: str) -> Hits:
    """Measure every pair, a tile of the gallery at a time."""

    def search(queries: Tensor, wanted: int) -> Iterator[Hits]:
        columns = max(_tile_size(queries)[1], 4 * wanted)
        for left in range(0, len(y), columns):
            tile = _tile_distances(queries, y[left : left + columns].contiguous(), weights, metric, backend)
            distances, places = least(tile, wanted, backend)
            yield distances, places + left if left else places

    return tiled_top_k(x, k, None, search, len(x), backend)


distances_op = define_op(
    "distances(Tensor x, Tensor y, Tensor? weights, str metric, str backend, bool check=True) -> Tensor",
    _distances,
    _empty_distances,
)
nearest_op = define_op(
    "nearest(Tensor x, Tensor y, Tensor? weights, Tensor? exclude, int k, bool check_y, str metric, str backend) "
    "-> (Tensor, Tensor)",
    _nearest,
    _empty_nearest,
)
