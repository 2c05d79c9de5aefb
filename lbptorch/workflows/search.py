"""Answers queries from a feature store, and scores one."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lbptorch._utils.checks import check_choice, check_count
from lbptorch._utils.devices import CPU, Device, chosen_device
from lbptorch._utils.paths import PathLike
from lbptorch.data.collection import Collection
from lbptorch.data.images import ImageError, joined_errors
from lbptorch.data.queries import describe_queries
from lbptorch.data.recognize import Source
from lbptorch.descriptors.join import Join
from lbptorch.descriptors.recipe import suits_jitter
from lbptorch.functional.distance import Neighbours
from lbptorch.functional.labels import sample_rows
from lbptorch.kernels.metrics import METRICS
from lbptorch.learn.storage import MODEL_VERSION, to_settings
from lbptorch.retrieval.compact import ROWS_FOR_EMBEDDING, ClassAwareIndex, CompactIndex
from lbptorch.retrieval.groups import Apart
from lbptorch.store.features import FeatureStore, open_store
from lbptorch.store.manifest import INDEX_GLOB
from lbptorch.store.shards import short_hash
from lbptorch.workflows.changes import changes_from_store

RANKINGS = ("auto", "compact", "class-aware", *METRICS)

_MOST_CLASS_AWARE_ROWS = 200_000
_STRETCHES, _ROWS_IN_A_STRETCH = 32, 256


class Hit(NamedTuple):
    path: str
    label: str | None
    distance: float


def search_store(
    store: PathLike | FeatureStore,
    queries: Source,
    k: int = 10,
    *,
    ranking: str = "auto",
    device: Device = None,
    **choices: Any,
) -> dict[str, list[Hit]]:
    """For each query, its k best rows, or all rows of a smaller store. Hits' paths are as the store has them.

    ``ranking`` is ``"compact"`` (:class:`CompactIndex`), ``"class-aware"`` (:class:`ClassAwareIndex`), or a metric
    to compare the stored histograms by. ``"auto"`` uses no labels: it is compact for a :class:`Join`, such as the
    default descriptor, and ``"intersection"`` otherwise. An index is built on first use and kept in the store's
    folder. For the default descriptor it also learns from changed copies of some images, if they can still be read.
    The ``queries`` and ``choices`` are as for :func:`predict_files`.
    """
    found, errors = search_readable(store, queries, k, ranking=ranking, device=device, **choices)
    if errors:
        raise joined_errors(errors)
    return found


def search_readable(
    store: PathLike | FeatureStore, queries: Source, k: int, *, ranking: str, device: Device, **choices: Any
) -> tuple[dict[str, list[Hit]], list[ImageError]]:
    """As :func:`search_store` for the queries that can be used, if there are any, and the errors of the others."""
    check_count("k", k)
    store, target = open_store(store), chosen_device(device)
    ranking, k = chosen_ranking(store, ranking), min(k, len(store))
    asked, errors = {}, []
    for described in describe_queries(queries, store.reading, store.resizing, store.descriptor, target, **choices):
        if isinstance(described, ImageError):
            errors.append(described)
        else:
            asked[described[0]] = described[1]
    if not asked:
        raise joined_errors(errors) if errors else ValueError("there are no images among the queries")
    x = torch.stack(list(asked.values())).to(target)
    hits = store.nearest(x, k, metric=ranking) if ranking in METRICS else _index(store, ranking, target).search(x, k)
    items = iter(store.items_at(hits.indices.flatten().tolist()))
    found = {
        path: [Hit(item.name, item.label, away) for away, item in zip(distances, items, strict=False)]
        for path, distances in zip(asked, hits.distances.tolist(), strict=True)
    }
    return found, errors


def evaluate_store(
    store: PathLike | FeatureStore, k: int = 10, *, ranking: str = "auto", depth: int = 1000, device: Device = None
) -> dict[str, Tensor]:
    """The :class:`RetrievalMetrics` of a labelled store, with each row as a query.

    The query's group and its copies are left out. Labels only score: the ranking never sees them. ARR, mAP and
    the curves look at the first ``depth`` hits.
    """
    from lbptorch.retrieval.metrics import RetrievalMetrics  # torchmetrics would add seconds to every search

    store, target = open_store(store), chosen_device(device)
    store.check_whole()
    if ranking == "class-aware":
        raise ValueError("an evaluation uses labels only for scoring, so it cannot rank by them")
    found, ranking = store.collection.with_contents(store.contents), chosen_ranking(store, ranking)
    if len(found.classes) < 2:
        raise ValueError(f"scoring needs at least two classes, and {store.path} has {list(found.classes)}")
    labels = found.labels.to(target)
    groups = (torch.arange(len(store)) if found.units is None else found.units).to(target)
    if k > (others := len(store) - int(groups.bincount().max())):
        raise ValueError(f"k={k} is beyond the gallery: a query has {others} images outside its group in {store.path}")
    index = None if ranking in METRICS else _index(store, ranking, target)

    def search(rows: Tensor, depth: int) -> Neighbours:
        if index is not None:
            return index.leave_one_out(depth, rows)
        x = store.features(rows.cpu()).to(target)
        return Apart(groups[rows], groups).hits(lambda wanted: store.nearest(x, wanted, metric=ranking), depth)

    if index is not None:
        index.groups = groups
    metrics = RetrievalMetrics(len(found.classes), k, min(max(depth, k), len(store) - 1), sync_on_compute=False)
    metrics.to(target).leave_out(search, labels, groups)
    return metrics.compute()


def chosen_ranking(store: FeatureStore, ranking: str) -> str:
    """What ``"auto"`` stands for in this store."""
    check_choice("ranking", ranking, RANKINGS)
    if ranking == "class-aware" and len(store) > _MOST_CLASS_AWARE_ROWS:
        raise ValueError(
            f"class-aware ranking takes at most {_MOST_CLASS_AWARE_ROWS} rows, and the store has {len(store)}"
        )
    if ranking != "auto":
        return ranking
    return "compact" if isinstance(store.descriptor, Join) else "intersection"


def _index(store: FeatureStore, ranking: str, device: torch.device) -> CompactIndex:
    index = ClassAwareIndex() if ranking == "class-aware" else CompactIndex()

    def path(has_changes: bool) -> Path:
        # Shards are named after their content, so an index is never used for other rows than its own.
        files = [shard["file"] for shard in store.manifest["shards"]]
        identity = MODEL_VERSION, to_settings(index), store.classes, files, has_changes
        return store.path / INDEX_GLOB.replace("*", short_hash(identity))

    jitters = ranking == "compact" and suits_jitter(store.descriptor)
    with suppress(OSError, ValueError):  # one that is damaged is built again
        return type(index).load(path(jitters), device)
    changes = changes_from_store(store, _some_images(store), device) if jitters else None
    if jitters and changes is None:
        with suppress(OSError, ValueError):
            return type(index).load(path(False), device)
    sample = store.features(sample_rows(len(store), ROWS_FOR_EMBEDDING, CPU)).to(device)
    index.fit_in_batches(sample, store.shards(), store.collection.labels if ranking == "class-aware" else None, changes)
    with suppress(OSError, ValueError):  # a read-only store is searched all the same
        index.save(path(changes is not None))
    return index


def _some_images(store: FeatureStore) -> Collection:
    """Of a large store only some stretches, since an archive is read from its start."""
    if len(store) <= _STRETCHES * _ROWS_IN_A_STRETCH:
        return store.collection
    starts = [stretch * len(store) // _STRETCHES for stretch in range(_STRETCHES)]
    return store.collection_at([start + row for start in starts for row in range(_ROWS_IN_A_STRETCH)])
