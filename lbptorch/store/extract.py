"""Brings a feature store up to date with a set of images."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import filelock
from torch.utils.data import Dataset

from lbptorch._utils.devices import Device, chosen_device
from lbptorch._utils.paths import PathLike, writable_folder
from lbptorch.data.collection import Collection
from lbptorch.data.locations import origin_of
from lbptorch.data.readers.base import Stream
from lbptorch.data.readers.iterables import IterableStream
from lbptorch.data.recognize import Source, open_source
from lbptorch.data.survey import surveyed
from lbptorch.descriptors.base import Descriptor
from lbptorch.descriptors.recipe import default_features
from lbptorch.learn.reading import Reading
from lbptorch.learn.storage import from_settings, to_settings
from lbptorch.store import losses
from lbptorch.store.job import Job, Plan
from lbptorch.store.manifest import MANIFEST, SHARD_GLOB, STORE_VERSION, is_store, read_manifest, write_manifest
from lbptorch.store.processes import OneProcess, Processes, by_each, by_the_first
from lbptorch.store.writing import Done

_LOCK = ".lock"
_OF_READING = ("bands", "value_range", "depth")


class Extraction(NamedTuple):
    """What :func:`extract` did.

    Attributes:
        rows: How many rows the store has now.
        computed: How many of them this run computed. The others were there already.
        failures: The ``path`` and the ``cause`` of each image that has no row.
        removed: How many rows were dropped, since their images are no longer among those given.
    """

    rows: int
    computed: int
    failures: list[dict[str, str]]
    removed: int


def extract(
    images: Source,
    out: PathLike,
    features: Descriptor | None = None,
    *,
    device: Device = None,
    prune: bool = False,
    fabric: Processes | None = None,
    progress: bool = False,
    **opening: Any,
) -> Extraction:
    """Describe any number of images into a feature store, which is a folder that holds their histograms.

    A second run does only the images that are new or changed, and drops the rows of those that are gone. A run can be
    stopped at any moment and started again. An image that cannot be used gets no row, and is listed in the result.

    Args:
        images: Whatever :func:`open_dataset` takes or gives.
        out: The store's folder. It must be new, empty, or a store of these images.
        features: A descriptor without parameters. By default it is the store's own, or :func:`color_texture` for a new
            store.
        device: Where the work is done. By default that is the device of the ``fabric``, or else the current CUDA device
            if there is one.
        prune: Whether to allow a run that removes more than half of the stored rows.
        fabric: A launched ``lightning.Fabric``, to share the work among its processes. Each of them must make this
            call.
        progress: Whether to show a progress bar, if standard error is a terminal.
        **opening: Keywords of :func:`open_dataset`. The store remembers ``exclude``, ``columns``, ``bands``,
            ``value_range`` and ``depth`` for the next run.

    Returns:
        A named tuple of the store's ``rows``, how many were ``computed`` and ``removed``, and the ``failures``.

    Raises:
        OSError: If the source itself fails, as with a dropped connection or a cut-off shard. The store stays as it was.

    See Also:
        :class:`FeatureStore` reads the store. :func:`train`, :func:`search_store` and :func:`export` take it too.

    Example:
        >>> import lbptorch
        >>> lbptorch.extract("photos", "store", lbptorch.LBPHistogram("gray"))
        Extraction(rows=27, computed=27, failures=[], removed=0)
        >>> lbptorch.extract("photos", "store").computed
        0
    """
    processes, folder = fabric or OneProcess(), writable_folder(out)
    device = chosen_device(getattr(fabric, "device", None) if device is None else device)
    if features is not None and not isinstance(features, Descriptor):
        raise TypeError(f"features must be a descriptor, such as LBPHistogram(), got {type(features).__name__}")
    if features is not None and features.state_dict():
        raise TypeError("a store is described by its settings alone, so it takes a descriptor without parameters")
    earlier = _with_rows(folder)
    if isinstance(images, Collection) and opening:
        raise ValueError(f"{min(opening)} must be given where the images are opened, and that is done")
    if earlier is not None and not isinstance(images, Collection):
        columns = earlier["opening"].get("columns", {}) | (opening.get("columns") or {})
        opening = earlier["opening"] | opening | {"columns": columns}
    asked = Reading(**{name: opening.pop(name) for name in _OF_READING if name in opening})
    source = open_source(images, **opening)
    if isinstance(source, IterableStream) and processes.world_size > 1:
        raise ValueError("an iterable cannot be divided among processes; give shards, or a Dataset with a length")
    job, results, manifest = Job(source, folder), dict[int, Done](), dict[str, Any]()

    def prepare() -> Plan:
        reading = _reading(images.reading if isinstance(images, Collection) else None, asked, source, earlier)
        header = _header(source, features or _default_for(reading, earlier), reading, opening)
        manifest.update(lock.enter_context(_claim(folder, header)))
        losses.check_same_images(folder, manifest, header["root"], isinstance(images, Dataset))
        if header["root"] and header["root"] == manifest["root"]:
            losses.check_listed(folder, manifest["shards"], source, prune)
        plan, finished = job.plan(header, manifest)
        results.update(finished)
        return plan

    with ExitStack() as lock:
        plan = by_the_first(processes, prepare)
        own = plan.missing[processes.global_rank :: processes.world_size]
        descriptor = features or from_settings(plan.header["descriptor"])
        shows = progress and processes.global_rank == 0
        for share in by_each(processes, lambda: job.work(plan, own, descriptor, device, shows) if own else {}):
            results.update(share)
        in_order = [done for _, done in sorted(results.items())]
        rows, failures, removed = by_the_first(processes, lambda: job.commit(plan, in_order, manifest, prune))
    return Extraction(rows, sum(done.computed for done in in_order), failures, removed)


def _reading(own: Reading | None, asked: Reading, source: Collection | Stream, manifest: Any) -> Reading:
    """As the store's earlier images were read. A stream is surveyed only the first time, since that reads it."""
    earlier = from_settings(manifest["reading"]) if manifest is not None and manifest["version"] > 1 else None
    if earlier is None or isinstance(source, Collection):
        reading = surveyed(asked, source) if own is None else own
    else:
        reading = asked.but(bands=None) if asked.bands == "all" and earlier.band_count else asked
    if earlier is not None:
        reading = reading.continuing(earlier)
        if earlier.guessed and reading.can_guess:  # or adding images could change the rows of all the others
            reading = reading.but(value_range=earlier.value_range, guessed=True)
    reading.point_out_guess()
    return reading


def _default_for(reading: Reading, manifest: Any) -> Descriptor:
    """A store goes on with the descriptor that it was begun with."""
    return default_features(reading.other_bands) if manifest is None else from_settings(manifest["descriptor"])


def _header(source: Collection | Stream, features: Descriptor, reading: Reading, opening: Any) -> dict[str, Any]:
    root = source.root if isinstance(source, Stream) else "" if source.transform else source.source.root
    return {
        "format": "feature store",
        "version": STORE_VERSION,
        "descriptor": to_settings(features),
        "histograms": features.names,
        "root": root and origin_of(root),
        "reading": to_settings(reading),
        "resizing": list(source.resizing),
        "opening": {name: opening[name] for name in ("exclude", "columns") if opening.get(name)},
    }


@contextmanager
def _claim(folder: Path, header: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Hold the store's lock, and refuse to mix other files or settings into it. Gives its manifest."""
    if folder.exists() and not is_store(folder) and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise ValueError(f"{folder} holds other files; extract into a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout as error:
        raise RuntimeError(f"another extraction is writing to {folder}") from error
    with lock:
        if (manifest := _with_rows(folder)) is None:  # a run that stored nothing binds no later one to its settings
            write_manifest(folder, header | {"complete": False})
            manifest = read_manifest(folder)
        reads_alike = all(manifest["reading"][key] == header["reading"][key] for key in ("bands", "depth"))
        if manifest["descriptor"] != header["descriptor"] or not (reads_alike or manifest["version"] == 1):
            raise ValueError(
                f"{folder} was extracted with other settings, which its {MANIFEST} lists; use another folder"
            )
        yield manifest


def _with_rows(folder: Path) -> dict[str, Any] | None:
    """The manifest, if there is a store that holds anything."""
    if not is_store(folder):
        return None
    manifest = read_manifest(folder)
    return manifest if manifest["complete"] or any(folder.glob(SHARD_GLOB)) else None
