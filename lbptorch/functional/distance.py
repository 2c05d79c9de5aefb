"""Distances between histograms, and nearest neighbours. Every metric is a distance: smaller is closer."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lbptorch._utils.autodiff import is_transformed, may_have_gradient
from lbptorch._utils.checks import check_choice, check_count
from lbptorch.kernels.metrics import MEASURES, METRICS, SIMILARITY
from lbptorch.kernels.reference.distance import paired_sums, tiles
from lbptorch.kernels.search_ops import check_features, distances_op, nearest_op
from lbptorch.kernels.top_k import least

Weights = Tensor | Sequence[float] | Sequence[Sequence[float]] | None


class Neighbours(NamedTuple):
    """The hits of a search: their distances and their row numbers, each (N, k) and nearest first."""

    distances: Tensor
    indices: Tensor


def histogram_intersection(x: Tensor, y: Tensor, *, weights: Weights = None, backend: str = "auto") -> Tensor:
    """Measure how much each row of ``x`` overlaps each row of ``y``, as the sum of their bin-wise minima.

    This is a similarity, so larger is more alike. The features must not be negative.

    Args:
        x: The first rows, as (N, histograms, bins) or (N, features).
        y: The second rows, as (M, histograms, bins) or (M, features), of the same width and on the same device.
        weights: A weight of 0 or more for each histogram, or for each feature if there are no histograms. It multiplies
            that one's terms in every sum. For a descriptor with a ``grid``, it may be a (rows, columns) table of the
            cells' weights.
        backend: Which kernels run: ``"auto"``, ``"numba"`` on the CPU, ``"triton"`` on CUDA, or ``"reference"``, which
            is plain torch.

    Returns:
        (N, M) sums, which are differentiable. For rows that sum to 1 they run from 0 to 1.

    Example:
        >>> histogram_intersection(torch.tensor([[0.5, 0.5, 0.0]]), torch.tensor([[0.25, 0.25, 0.5]]))
        tensor([[0.5000]])
    """
    return _all_pairs(*_rows(x, y, weights), SIMILARITY, backend)


def pairwise_distance(
    x: Tensor, y: Tensor, *, metric: str = "intersection", weights: Weights = None, backend: str = "auto"
) -> Tensor:
    """Measure the distance from each row of ``x`` to each row of ``y``.

    Unlike ``torch.cdist``, it has the metrics that suit histograms, and a copy of a row is at exactly 0. A term of 0/0
    counts as 0. Only L1, L2 and Canberra take negative features.

    Args:
        x: The first rows, as (N, histograms, bins) or (N, features).
        y: The second rows, as (M, histograms, bins) or (M, features), of the same width and on the same device.
        metric: ``"intersection"`` is ``1 - sum(min(x, y)) / max(sum(x), sum(y))``, from 0 to 1. ``"l1"`` and ``"l2"``
            are the usual ones. ``"chi2"`` is ``sum((x - y)² / (x + y))``, ``"canberra"`` is ``sum(|x - y| / (|x| +
            |y|))``, and ``"extended_canberra"`` is ``sum(|x - y| / (x + mean(x) + y + mean(y)))``.
        weights: A weight of 0 or more for each histogram, or for each feature if there are no histograms. It multiplies
            that one's terms in every sum. For a descriptor with a ``grid``, it may be a (rows, columns) table of the
            cells' weights.
        backend: Which kernels run: ``"auto"``, ``"numba"`` on the CPU, ``"triton"`` on CUDA, or ``"reference"``, which
            is plain torch.

    Returns:
        (N, M) distances, which are differentiable. They are float64 if either side is, and otherwise float32.

    Example:
        >>> pairwise_distance(torch.tensor([[0.5, 0.5]]), torch.tensor([[0.5, 0.5], [1.0, 0.0]]), metric="l1")
        tensor([[0., 1.]])
    """
    check_choice("metric", metric, METRICS)
    return _all_pairs(*_rows(x, y, weights), metric, backend)


def paired_distance(x: Tensor, y: Tensor, *, metric: str = "intersection", weights: Weights = None) -> Tensor:
    """Measure the distance from each row of ``x`` to the same row of ``y``, as a loss does.

    Args:
        x: The first rows, as (N, histograms, bins) or (N, features).
        y: Their partners, in the same shape, or a single row that serves them all.
        metric: One of the metrics that :func:`pairwise_distance` defines.
        weights: A weight of 0 or more for each histogram, or for each feature if there are no histograms. It multiplies
            that one's terms in every sum. For a descriptor with a ``grid``, it may be a (rows, columns) table of the
            cells' weights.

    Returns:
        (N,) distances, which are differentiable.

    Example:
        >>> paired_distance(torch.tensor([[0.5, 0.5], [1.0, 0.0]]), torch.tensor([[1.0, 0.0]]))
        tensor([0.5000, 0.0000])
    """
    check_choice("metric", metric, METRICS)
    x, y, factors = _rows(x, y, weights)
    if y.shape[0] not in (1, x.shape[0]):
        raise ValueError(f"{x.shape[0]} rows need as many partners, or one; got {y.shape[0]}")
    _check_eagerly(x, y, factors, metric)
    return measured(x, y, factors, metric)


def nearest(
    x: Tensor,
    y: Tensor,
    k: int,
    *,
    metric: str = "intersection",
    exclude: Tensor | Sequence[int] | None = None,
    weights: Weights = None,
    check_gallery: bool = True,
    backend: str = "auto",
) -> Neighbours:
    """Find the ``k`` rows of a gallery that are nearest to each query.

    The search is exact, and equal distances rank by lower index. It never holds all N × M distances at once.

    Args:
        x: The queries, as (N, histograms, bins) or (N, features).
        y: The gallery, as (M, histograms, bins) or (M, features), of the same width and on the same device.
        k: How many rows to find for each query, from 1 to M.
        metric: One of the metrics that :func:`pairwise_distance` defines.
        exclude: For each query, the number of one gallery row to leave out, or -1 for none.
        weights: A weight of 0 or more for each histogram, or for each feature if there are no histograms. It multiplies
            that one's terms in every sum. For a descriptor with a ``grid``, it may be a (rows, columns) table of the
            cells' weights.
        check_gallery: Whether to check ``y`` for NaN and negative values, which takes longer than one query.
        backend: Which kernels run: ``"auto"``, ``"numba"`` on the CPU, ``"triton"`` on CUDA, or ``"reference"``, which
            is plain torch.

    Returns:
        ``distances`` and int64 ``indices``, each (N, k) and nearest first. The distances are differentiable.

    Example:
        >>> rows = torch.tensor([[1.0, 0.0], [0.0, 1.0], [0.9, 0.1]])
        >>> nearest(rows, rows, 1, exclude=torch.arange(3)).indices.flatten().tolist()
        [2, 2, 0]
    """
    check_choice("metric", metric, METRICS)
    x, y, factors = _rows(x, y, weights)
    left_out = checked_exclusions(exclude, k, x, y.shape[0])
    if torch.onnx.is_in_onnx_export():
        distances = _all_pairs(x, y, factors, metric, backend)
        if left_out is not None:
            distances = distances.masked_fill(left_out[:, None] == torch.arange(y.shape[0]).to(left_out), torch.inf)
        return Neighbours(*least(distances, k))
    plain = x.detach(), y.detach(), None if factors is None else factors.detach()
    distances, indices = nearest_op(*plain, left_out, k, check_gallery, metric, backend)
    if may_have_gradient(x, y, factors):
        again = measured(x[:, None], y[indices], factors, metric)
        distances = distances + (again - again.detach())
    return Neighbours(distances, indices)


def checked_exclusions(exclude: Tensor | Sequence[int] | None, k: int, x: Tensor, gallery: int) -> Tensor | None:
    """Check that a gallery of this size has k hits for each query; return ``exclude`` as a tensor."""
    check_count("k", k)
    if k > gallery - (exclude is not None):
        without = "" if exclude is None else ", one of which is left out"
        raise ValueError(f"k={k} is beyond the gallery, which has {gallery} rows{without}")
    if exclude is None:
        return None
    rows = torch.as_tensor(exclude, device=x.device)
    if rows.shape != x.shape[:1] or rows.is_floating_point() or rows.dtype == torch.bool:
        raise ValueError(
            f"exclude must hold one row number for each of the {x.shape[0]} queries, "
            f"got {rows.dtype} of shape {tuple(rows.shape)}"
        )
    return rows.long()


def as_features(x: Tensor) -> Tensor:
    """Check that x has a row per image, and make it float32 unless it is float64."""
    if not isinstance(x, Tensor):
        raise TypeError(f"features must be a tensor, got {type(x).__name__}")
    if x.ndim < 2 or 0 in x.shape[1:]:
        raise ValueError(f"features must have the shape (N, histograms, bins) or (N, features), got {tuple(x.shape)}")
    return x if x.dtype == torch.float64 else x.float()


def shares(x: Tensor) -> Tensor:
    """Each histogram scaled to sum 1. Flat features, whose histograms are not marked, stay as they are."""
    if x.ndim == 2:
        return x
    totals = x.sum(-1, keepdim=True)
    return x / totals.where(totals > 0, 1)


def _rows(x: Tensor, y: Tensor, weights: Weights) -> tuple[Tensor, Tensor, Tensor | None]:
    """Flat rows of one dtype, and a weight per bin."""
    x, y = as_features(x), as_features(y)
    dtype = torch.promote_types(x.dtype, y.dtype)
    flat_x, flat_y = x.flatten(1).to(dtype), y.flatten(1).to(dtype)
    if flat_x.shape[1] != flat_y.shape[1] or (x.ndim == y.ndim and x.shape[1:] != y.shape[1:]):
        raise ValueError(f"the features differ in width: {tuple(x.shape[1:])} against {tuple(y.shape[1:])}")
    if x.device != y.device:
        raise ValueError(f"the features are on different devices: {x.device} and {y.device}")
    if weights is None:
        return flat_x, flat_y, None
    factors, histograms = (torch.as_tensor(weights, dtype=dtype, device=x.device), (x if x.ndim > 2 else y).shape[1])
    if factors.ndim > 1 and factors.numel() and histograms % factors.numel() == 0 and max(x.ndim, y.ndim) > 2:
        factors = factors.flatten().repeat(histograms // factors.numel())  # the cells of a pair lie together
    if factors.shape != (histograms,):
        raise ValueError(
            f"{histograms} histograms need as many weights, or a table of one for each cell of their grid; "
            f"got the shape {tuple(factors.shape)}"
        )
    return flat_x, flat_y, factors.repeat_interleave(flat_x.shape[1] // histograms)


def _all_pairs(x: Tensor, y: Tensor, weights: Tensor | None, metric: str, backend: str) -> Tensor:
    if torch.onnx.is_in_onnx_export():
        return measured(x[:, None], y, weights, metric)
    if not may_have_gradient(x, y, weights):
        return distances_op(x.detach(), y.detach(), None if weights is None else weights.detach(), metric, backend)
    _check_eagerly(x, y, weights, metric)
    if torch.compiler.is_compiling() or is_transformed(x, y, weights):  # which fuses the terms, or takes no checkpoint
        return measured(x[:, None], y, weights, metric)
    distances = x.new_empty(len(x), len(y))
    for rows, columns in tiles(x, y):  # a tile's terms are computed again for the backward pass, not kept
        distances[rows, columns] = checkpoint(measured, x[rows, None], y[columns], weights, metric, use_reentrant=False)
    return distances


def _check_eagerly(x: Tensor, y: Tensor, weights: Tensor | None, metric: str) -> None:
    if not torch.compiler.is_compiling() and not x.is_meta:
        check_features(x, y, weights, metric)


def measured(x: Tensor, y: Tensor, weights: Tensor | None, metric: str) -> Tensor:
    """Between flat rows that broadcast against each other, unchecked."""
    measure = MEASURES[metric]
    totals = [paired_sums(rows, rows, weights, "minimum") for rows in (x, y) if measure.needs_totals]
    return measure.finish(paired_sums(x, y, weights, measure.term), *totals)
