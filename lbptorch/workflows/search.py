"""Answers queries from a feature store, and scores one."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from lbptorch._utils.devices import CPU, Device, chosen_device
from lbptorch.data.describe import describe_items
from lbptorch.data.images import ImageError, joined_errors
from lbptorch.data.recognize import given_images
from lbptorch.data.store import INDEX_GLOB, FeatureStore
from lbptorch.functional.labels import sample_rows
from lbptorch.kernels.metrics import METRICS
from lbptorch.nn.descriptor import Join
from lbptorch.nn.files import PathLike
from lbptorch.nn.storage import to_settings
from lbptorch.patterns.options import check_choice, check_count
from lbptorch.retrieval.compact import ROWS_FOR_EMBEDDING, ClassAwareIndex, CompactIndex

RANKINGS = ("auto", "compact", "class-aware", *METRICS)

_MOST_CLASS_AWARE_ROWS = {"auto": 20_000, "class-aware": 200_000}
_LEAST_MEAN_CLASS_SIZE = 5
_QUERIES_AT_ONCE = 2048


class Hit(NamedTuple):
    path: str
    label: str | None
    distance: float


def search_store(
    store: PathLike | FeatureStore,
    queries: PathLike | Sequence[PathLike],
    k: int = 10,
    *,
    ranking: str = "auto",
    device: Device = None,
) -> dict[str, list[Hit]]:
    """For each query file, its k best rows, or all rows of a smaller store. Hits' paths are as the store has them.

    ``ranking`` is ``"compact"`` (:class:`CompactIndex`), ``"class-aware"`` (:class:`ClassAwareIndex`), or a metric
    to compare the stored histograms by. For the default descriptor ``"auto"`` is class-aware if all rows have
    labels, at least 5 a class on average and at most 20,000 in all, and compact otherwise. For a single
    descriptor it is ``"intersection"``. An index is built on first use and kept in the store's folder.
    """
    found, errors = search_readable(store, queries, k, ranking=ranking, device=device)
    if errors:
        raise joined_errors(errors)
    return found


def search_readable(
    store: PathLike | FeatureStore, queries: PathLike | Sequence[PathLike], k: int, *, ranking: str, device: Device
) -> tuple[dict[str, list[Hit]], list[ImageError]]:
    """As :func:`search_store` for the queries that can be used, if there are any, and the errors of the others."""
    check_count("k", k)
    store, target = _opened(store), chosen_device(device)
    ranking, images, k = _chosen_ranking(store, ranking, use_labels=True), given_images(queries), min(k, len(store))
    asked, errors = {}, []
    for query, described in zip(images.items, describe_items(images, store.descriptor, target), strict=True):
        if isinstance(described, ImageError):
            errors.append(described)
        else:
            asked[query.path] = described
    if not asked:
        raise joined_errors(errors)
    x, items = torch.stack(list(asked.values())).to(target), store.collection.items
    hits = store.nearest(x, k, metric=ranking) if ranking in METRICS else _index(store, ranking, target).search(x, k)
    found = {
        path: [Hit(items[row].path, items[row].label, away) for away, row in zip(distances, rows, strict=True)]
        for path, distances, rows in zip(asked, hits.distances.tolist(), hits.indices.tolist(), strict=True)
    }
    return found, errors


def evaluate_store(
    store: PathLike | FeatureStore, k: int = 10, *, ranking: str = "auto", depth: int = 1000, device: Device = None
) -> dict[str, Tensor]:
    """The :class:`RetrievalMetrics` of a labelled store, with each row as a query and itself left out.

    Labels only score: the ranking never sees them. ARR, mAP and the curves look at the first ``depth`` hits.
    """
    from lbptorch.retrieval.metrics import RetrievalMetrics  # torchmetrics would add seconds to every search

    store, target = _opened(store), chosen_device(device)
    store.check_whole()
    if len(store.collection.classes) < 2:
        raise ValueError(f"scoring needs at least two classes, and {store.path} has {list(store.collection.classes)}")
    ranking, labels = _chosen_ranking(store, ranking, use_labels=False), store.collection.labels.to(target)
    if k >= len(store):
        raise ValueError(f"k={k} is beyond the gallery: each query has {len(store) - 1} other images in {store.path}")
    depth = min(max(depth, k), len(store) - 1)
    metrics = RetrievalMetrics(len(store.collection.classes), k, depth, sync_on_compute=False).to(target)
    index = None if ranking in METRICS else _index(store, ranking, target)
    relevant = labels.bincount()[labels] - 1
    for start in range(0, len(store), _QUERIES_AT_ONCE):
        part = slice(start, start + _QUERIES_AT_ONCE)
        if index is None:
            rows = torch.arange(len(store))[part]
            hits = store.nearest(store.features(rows).to(target), depth, metric=ranking, exclude=rows)
        else:
            hits = index.leave_one_out(depth, part)
        metrics.update(labels[hits.indices], labels[part], relevant[part])
    return metrics.compute()


def _chosen_ranking(store: FeatureStore, ranking: str, use_labels: bool) -> str:
    check_choice("ranking", ranking, RANKINGS)
    most = _MOST_CLASS_AWARE_ROWS.get(ranking, 0)
    if ranking == "class-aware" and not use_labels:
        raise ValueError("an evaluation uses labels only for scoring, so it cannot rank by them")
    if ranking == "class-aware" and len(store) > most:
        raise ValueError(f"class-aware ranking takes at most {most} rows, and the store has {len(store)}")
    if ranking != "auto":
        return ranking
    if not isinstance(store.descriptor, Join):
        return "intersection"
    can_learn = use_labels and 2 <= len(store.manifest["classes"]) <= len(store) / _LEAST_MEAN_CLASS_SIZE
    if can_learn and len(store) <= most and all(item.label is not None for item in store.collection.items):
        return "class-aware"
    return "compact"


def _opened(store: PathLike | FeatureStore) -> FeatureStore:
    return store if isinstance(store, FeatureStore) else FeatureStore(store)


def _index(store: FeatureStore, ranking: str, device: torch.device) -> CompactIndex:
    index = ClassAwareIndex() if ranking == "class-aware" else CompactIndex()
    # Shards are named after their content, so an index is never used for other rows than its own.
    identity = to_settings(index), store.manifest["classes"], [shard["file"] for shard in store.manifest["shards"]]
    path = store.path / INDEX_GLOB.replace("*", hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:20])
    with suppress(OSError, ValueError):
        return type(index).load(path, device)
    sample = store.features(sample_rows(len(store), ROWS_FOR_EMBEDDING, CPU)).to(device)
    index.fit_in_batches(sample, store.shards(), store.collection.labels if ranking == "class-aware" else None)
    with suppress(OSError):  # a read-only store is searched all the same
        index.save(path)
    return index
