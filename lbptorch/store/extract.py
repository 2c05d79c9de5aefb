"""Brings a feature store up to date with a set of images."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import filelock
import torch
from torch.utils.data import Dataset

from lbptorch._utils.devices import Device, chosen_device
from lbptorch._utils.paths import PathLike, writable_folder
from lbptorch.data.collection import Collection
from lbptorch.data.recognize import open_dataset
from lbptorch.data.sources import DatasetSource, FileSource, Source
from lbptorch.descriptors.base import Descriptor
from lbptorch.descriptors.recipe import default_features
from lbptorch.learn.reading import Reading
from lbptorch.learn.resizing import steps_in
from lbptorch.learn.storage import from_settings, to_settings
from lbptorch.store import shards
from lbptorch.store.features import INDEX_GLOB, SHARD_GLOB
from lbptorch.store.manifest import MANIFEST, STORE_VERSION, is_store, read_manifest, write_manifest

_LOCK = ".lock"


class Extraction(NamedTuple):
    rows: int
    computed: int  # the other rows were there already
    failures: list[dict[str, str]]  # the path and cause of each image that has no row
    removed: int  # rows whose images are no longer among those given


class Team(Protocol):
    """The processes that share an extraction: what it needs of a launched ``lightning.Fabric``."""

    @property
    def global_rank(self) -> int: ...

    @property
    def world_size(self) -> int: ...

    @property
    def device(self) -> torch.device: ...

    def broadcast(self, obj: Any, src: int = 0) -> Any: ...


class _Alone:
    global_rank, world_size = 0, 1

    def broadcast(self, obj: Any, src: int = 0) -> Any:
        return obj


def extract(
    images: PathLike | Dataset[Any],
    out: PathLike,
    features: Descriptor | None = None,
    *,
    device: Device = None,
    prune: bool = False,
    fabric: Team | None = None,
    progress: bool = False,
    **opening: Any,
) -> Extraction:
    """Describe a folder, a CSV list or a Dataset into the store ``out``, doing only new and changed images.

    It can be stopped at any moment and run again. An image that cannot be used is reported and gets no row.

    Args:
        features: the descriptor; by default :func:`color_texture`.
        device: by default the ``fabric``'s, or else the current CUDA device if there is one.
        prune: allow a run that removes more than half of the stored rows.
        fabric: a launched ``lightning.Fabric``, to share the work among its processes.
        opening: keywords of :func:`open_dataset`, for a path. The store remembers all but the layout for a rerun.
    """
    team, folder = fabric or _Alone(), writable_folder(out)
    device = chosen_device(fabric.device if device is None and fabric is not None else device)
    if features is not None and not isinstance(features, Descriptor):
        raise TypeError(f"features must be a descriptor, such as LBPHistogram(), got {type(features).__name__}")
    if features is not None and features.state_dict():
        raise TypeError("a store is described by its settings alone, so it takes a descriptor without parameters")
    earlier = read_manifest(folder) if _has_rows(folder) else None
    if earlier is not None and isinstance(images, (str, os.PathLike)):
        columns = earlier["opening"].get("columns", {}) | (opening.get("columns") or {})
        opening = earlier["opening"] | opening | {"columns": columns}
    source, reading, resizing = _opened(images, opening, earlier)
    features = default_features(reading.other_bands) if features is None else features
    header = {"format": "feature store", "version": STORE_VERSION, "descriptor": to_settings(features)}
    header |= {"histograms": features.names, "root": source.root, "reading": to_settings(reading), "resizing": resizing}
    header |= {"opening": {name: opening[name] for name in ("exclude", "columns") if opening.get(name)}}
    scaling = to_settings([reading.bands, reading.value_range, reading.depth])

    with _claim(folder, header, source, prune) if team.global_rank == 0 else nullcontext(0) as removed:
        runs = list(shards.cut(source.items))
        found = _survey(folder, source, runs, scaling) if team.global_rank == 0 else None
        names, missing, outdated = team.broadcast(found)
        own = missing[team.global_rank :: team.world_size]
        progress = progress and team.global_rank == 0
        written = shards.write_shards(
            source, [runs[n] for n in own], folder, outdated, scaling, features, device, progress
        )
        own_results, results = dict(zip(own, written, strict=True)), {}
        for rank in range(team.world_size):
            results.update(team.broadcast(own_results, rank))

        files = [results[number].file if number in results else name for number, name in enumerate(names)]
        failures = [failure for number in sorted(results) for failure in results[number].failures]
        if not any(files):  # more likely a disk that is not mounted than a wish for an empty store
            raise ValueError(f"none of the images could be used; {failures[0]['path']}: {failures[0]['cause']}")
        if team.global_rank == 0:
            _commit(folder, header, source, [file for file in files if file], failures, prune)
        removed = team.broadcast(removed)  # also, nobody returns before the store can be opened
    computed = sum(result.computed for result in results.values())
    return Extraction(len(source.items) - len(failures), computed, failures, removed)


def _opened(images: PathLike | Dataset[Any], opening: dict[str, Any], manifest: Any) -> tuple[Source, Reading, Any]:
    """The source, which reads as the store's earlier images were read; that reading; and the source's transforms."""
    if isinstance(images, (str, os.PathLike)):
        images = open_dataset(images, **opening)
    elif opening:
        raise ValueError(f"{min(opening)} can be given only with a path")
    reading = Reading(depth=None)  # a Dataset's tensors are described as they are
    if isinstance(images, Collection):
        reading = images.reading
        if manifest is not None and manifest["version"] > 1:
            earlier = from_settings(manifest["reading"])
            reading = reading.continuing(earlier)
            if earlier.guessed and reading.can_guess:  # or adding images could change the rows of all the others
                reading = reading.but(value_range=earlier.value_range, guessed=True)
        images = replace(images, reading=reading)
        reading.point_out_guess()
    source = FileSource(images) if isinstance(images, Collection) and not images.transform else DatasetSource(images)
    if not source.items:
        raise ValueError("there are no images to extract")
    return source, reading, steps_in(images)


@contextmanager
def _claim(folder: Path, header: dict[str, Any], source: Source, prune: bool) -> Iterator[int]:
    """Hold the store's lock, and refuse to mix anything else into it. Gives the number of rows that will go."""
    if folder.exists() and not is_store(folder) and any(not path.name.startswith(".") for path in folder.iterdir()):
        with suppress(FileNotFoundError):
            read_manifest(folder)  # which says so if it is damaged
        raise ValueError(f"{folder} holds other files; extract into a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout as error:
        raise RuntimeError(f"another extraction is writing to {folder}") from error
    with lock:
        if not _has_rows(folder):  # a run that stored nothing binds no later one to its settings
            write_manifest(folder, header | {"complete": False})
        yield _check_same_job(folder, header, source, prune)


def _has_rows(folder: Path) -> bool:
    return is_store(folder) and (any(folder.glob(SHARD_GLOB)) or read_manifest(folder)["complete"])


def _check_same_job(folder: Path, header: dict[str, Any], source: Source, prune: bool) -> int:
    manifest = read_manifest(folder)
    reads_alike = all(manifest["reading"][key] == header["reading"][key] for key in ("bands", "depth"))
    if manifest["descriptor"] != header["descriptor"] or not (reads_alike or manifest["version"] == 1):
        raise ValueError(f"{folder} was extracted with other settings, which its {MANIFEST} lists; use another folder")
    has_moved = manifest["root"] != source.root and bool(manifest["root"]) and not Path(manifest["root"]).exists()
    if manifest["root"] != source.root and not has_moved:
        origin = manifest["root"] or "a Dataset"
        raise ValueError(f"{folder} holds other images, from {origin}, and they would be lost; use another folder")
    return _check_mostly_kept(folder, _paths(manifest["shards"]), (item.name for item in source.items), prune)


def _check_mostly_kept(folder: Path, before: Iterable[Any], after: Iterable[Any], prune: bool) -> int:
    stored = set(before)
    lost = len(stored.difference(after))
    if 2 * lost > len(stored) and not prune:
        raise ValueError(
            f"{lost} of the {len(stored)} images in {folder} are gone or cannot be read, and their rows would be lost; "
            "use another folder, or allow it with prune"
        )
    return lost


def _survey(folder: Path, source: Source, runs: list[Any], scaling: Any) -> tuple[list[str], list[int], list[Path]]:
    """The name that each run's shard has if nothing has changed, the runs without one, and all other shards."""
    names = [shards.shard_name([source.record(item) for item in run], scaling) for run in runs]
    missing = [number for number, name in enumerate(names) if not shards.is_whole(folder / name)]
    current = set(names)
    outdated = [shard for shard in folder.glob(SHARD_GLOB) if shard.name not in current]
    return names, missing, sorted(outdated, key=lambda shard: shard.stat().st_mtime_ns)


def _commit(
    folder: Path, header: dict[str, Any], source: Source, files: list[str], failures: list[Any], prune: bool
) -> None:
    """Replace the manifest in one step, and only then remove what it no longer names."""
    listed = []
    labels: set[Any] = set()
    for file in files:
        paths, own_labels, splits, groups, *_ = zip(*shards.read_records(folder / file), strict=True)
        listed.append({"file": file, "paths": paths, "labels": own_labels, "splits": splits, "groups": groups})
        labels.update(own_labels)
    _check_rows_kept(folder, source, listed, prune)
    classes = [name for name in source.classes if name in labels] + sorted(labels - {None, *source.classes})
    write_manifest(folder, header | {"complete": True, "classes": classes, "failures": failures, "shards": listed})
    kept = set(files)
    unnamed = [shard for shard in folder.glob(SHARD_GLOB) if shard.name not in kept]
    for path in (*unnamed, *folder.glob(".*.partial"), *(folder.glob(INDEX_GLOB) if unnamed else ())):
        path.unlink(missing_ok=True)


def _check_rows_kept(folder: Path, source: Source, listed: list[Any], prune: bool) -> None:
    """Only now is it known which of the images could be read, and what they hold."""
    manifest = read_manifest(folder)
    earlier = manifest["shards"]
    if source.root and source.root == manifest["root"]:
        _check_mostly_kept(folder, _paths(earlier), _paths(listed), prune)
    else:  # after a move, and in a Dataset, equal names do not show that these are the same images
        _check_mostly_kept(folder, _checksums(folder, earlier), _checksums(folder, listed), prune)


def _paths(listed: Iterable[Any]) -> Iterator[str]:
    return (path for shard in listed for path in shard["paths"])


def _checksums(folder: Path, listed: Iterable[Any]) -> Iterator[int | None]:
    return (record.checksum for shard in listed for record in shards.read_records(folder / shard["file"]))
