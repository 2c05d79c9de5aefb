"""The one loop behind every search: tiles of queries, and a running top k over the parts of a gallery."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from lbptorch.kernels.dispatch import kernels

Hits = tuple[Tensor, Tensor]  # (queries, k) distances in rising order, and their gallery rows
Search = Callable[[Tensor, int], Iterable[Hits]]


def tiled_top_k(
    queries: Tensor, k: int, exclude: Tensor | None, search: Search, queries_at_once: int, backend: str = "auto"
) -> Hits:
    """The k best hits of each query, without the gallery row that ``exclude`` gives for it.

    ``search(some_queries, wanted)`` gives up to that many hits in each part of the gallery, earlier rows first.
    Those kept so far precede each new part's, so equal distances rank by lower index.
    """
    wanted, results = k + (exclude is not None), []
    for top in range(0, max(len(queries), 1), queries_at_once):
        tile = slice(top, top + queries_at_once)
        parts = iter(search(queries[tile], wanted))
        distances, indices = next(parts)
        for new_distances, new_indices in parts:
            distances, places = least(torch.cat([distances, new_distances], dim=1), wanted, backend)
            indices = torch.cat([indices, new_indices], dim=1).gather(1, places)
        results.append((distances, indices) if exclude is None else _without(distances, indices, exclude[tile]))
    if len(results) == 1:
        return results[0]
    return torch.cat([hits[0] for hits in results]), torch.cat([hits[1] for hits in results])


def least(values: Tensor, k: int, backend: str = "auto") -> Hits:
    """Up to k least values of each row in rising order, and their columns. Equal ones keep their order."""
    k = min(k, values.shape[1])
    if torch.compiler.is_compiling():
        columns = stable_order(values)[:, :k]
        return values.gather(1, columns), columns
    return kernels("select", backend, values.device).least(values, k)


def stable_order(values: Tensor) -> Tensor:
    """The columns that sort each row, with equal values in their order."""
    if torch.onnx.is_in_onnx_export():  # whose TopK, unlike torch's, promises that
        return values.topk(values.shape[1], largest=False).indices
    return values.argsort(dim=1, stable=True)


def _without(distances: Tensor, indices: Tensor, exclude: Tensor) -> Hits:
    """Drop each row's excluded hit, or else its last."""
    is_past = (indices[:, :-1] == exclude[:, None]).cumsum(1) > 0
    return distances[:, 1:].where(is_past, distances[:, :-1]), indices[:, 1:].where(is_past, indices[:, :-1])
