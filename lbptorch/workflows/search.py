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
    """A stored image that :func:`search_store` found.

    Attributes:
        path: Its path as the store has it, which is relative to the folder that was extracted.
        label: Its class, or None if it has none.
        distance: How far it is from the query under the ranking. Smaller is more alike.
    """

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
    """Find the images in a feature store that are most like each query image.

    An index is built on first use, and kept in the store's folder. For the default descriptor, the compact index also
    learns from changed copies of some stored images, if those can still be read, so that it finds a query that was
    turned or compressed.

    Args:
        store: A :class:`FeatureStore`, or the path of its folder.
        queries: An image file, any source that :func:`open_dataset` takes, or a list of paths to any of these. They are
            read as the store's images were.
        k: The number of hits for each query. A smaller store gives all its rows.
        ranking: ``"compact"`` for a :class:`CompactIndex`; ``"class-aware"`` for a :class:`ClassAwareIndex`, which uses
            the labels; or a metric of :func:`pairwise_distance`, to compare the stored histograms exactly. ``"auto"``
            is ``"compact"`` for a :class:`Join`, such as the default descriptor, and otherwise ``"intersection"``.
        device: Where the work is done. By default that is the current CUDA device if there is one, and otherwise the
            CPU.
        **choices: ``exclude``, ``columns`` and ``workers``, as for :func:`open_dataset`; and ``bands`` and
            ``value_range``, for files that hold their pictures in another form than the earlier ones did.

    Returns:
        For the path of each query, its hits with the best first. A hit is a named tuple of ``path``, ``label`` and
        ``distance``, and its path is relative to the folder that was extracted.

    Raises:
        ValueError: If any query cannot be used.

    Example:
        >>> import lbptorch
        >>> _ = lbptorch.extract("photos", "store", lbptorch.LBPHistogram("gray"))
        >>> lbptorch.search_store("store", ["photos/grass/0.png"], k=1)
        {'photos/grass/0.png': [Hit(path='grass/0.png', label='grass', distance=0.0)]}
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
    """Score how well a labelled feature store can be searched, by asking with each of its images in turn.

    A hit is right if it has the query's class. The query itself, its group and its copies are left out. The labels only
    score: the ranking never sees them.

    Args:
        store: A :class:`FeatureStore` with at least two classes, or the path of its folder.
        k: The number of hits at which precision, recall and F1 are taken.
        ranking: As for :func:`search_store`, but not ``"class-aware"``.
        depth: The number of hits that the average retrieval rate, the mean average precision and the curves look at.
        device: Where the work is done. By default that is the current CUDA device if there is one, and otherwise the
            CPU.

    Returns:
        The results of :class:`RetrievalMetrics`, such as ``"precision"``, ``"recall"``, ``"arr"`` and ``"map"``, each
        from 0 to 1.

    Example:
        >>> import lbptorch
        >>> _ = lbptorch.extract("photos", "store", lbptorch.LBPHistogram("gray"))
        >>> lbptorch.evaluate_store("store", k=3)["precision"].item() > 0.8
        True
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
