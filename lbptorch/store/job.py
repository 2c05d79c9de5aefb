"""One extraction: its plan, each process's share of the work, and the step that makes the result the store."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from lbptorch._utils.devices import Device
from lbptorch.data.collection import Collection
from lbptorch.data.items import Item
from lbptorch.data.labels import spellings
from lbptorch.data.readers.base import Stream
from lbptorch.data.readers.folders import archive_places
from lbptorch.data.readers.iterables import IterableStream
from lbptorch.descriptors.base import Descriptor
from lbptorch.learn.storage import from_settings
from lbptorch.store import losses, shards
from lbptorch.store.manifest import COLUMNS, INDEX_GLOB, SHARD_GLOB, write_manifest
from lbptorch.store.progress import RECEIPT_GLOB, finished_archive, finished_run, receipt_name, soundness, write_receipt
from lbptorch.store.writing import Done, Outdated, Writer, outdated_shards, scaling_of


class Plan(NamedTuple):
    """What the first process finds out for all. Parts are known by their numbers."""

    header: dict[str, Any]
    missing: list[int]
    receipts: list[str | None]  # for each part, if it can have one
    outdated: Outdated


@dataclass
class Job:
    source: Collection | Stream
    folder: Path

    @cached_property
    def parts(self) -> list[Any]:
        """Runs of a collection's items, or the parts of a stream."""
        return list(shards.cut(self.source.items)) if isinstance(self.source, Collection) else self.source.parts()

    def plan(self, header: dict[str, Any], manifest: dict[str, Any]) -> tuple[Plan, dict[int, Done]]:
        """Also the parts that are finished already."""
        source, is_sound = self.source, soundness(self.folder, manifest)
        scaling, receipts = scaling_of(from_settings(header["reading"])), list[str | None]([None] * len(self.parts))
        if isinstance(source, Collection):
            can_be_finished = source.transform is None and any(self.folder.glob(SHARD_GLOB))
            found = [
                finished_run(source.source, run, scaling, is_sound) if can_be_finished else None for run in self.parts
            ]
            first = 0
        else:
            settings = [header["root"], header["descriptor"], header["opening"], scaling]
            stamped = zip(self.parts, source.stamps(self.parts), strict=True)
            receipts = [stamp and receipt_name([settings, part.name, stamp]) for part, stamp in stamped]
            found = [finished_archive(self.folder / name, is_sound) if name else None for name in receipts]
            first = self.parts.index(source.first_part())  # which this process may have begun to read
        finished = {number: done for number, done in enumerate(found) if done is not None}
        missing = sorted(set(range(len(found))) - finished.keys(), key=lambda number: (number != first, number))
        current = {shard["file"] for done in finished.values() for shard in done.shards}
        return Plan(header, missing, receipts, outdated_shards(self.folder, current) if missing else {}), finished

    def work(self, plan: Plan, own: list[int], features: Descriptor, device: Device, progress: bool) -> dict[int, Done]:
        source, parts, reading = self.source, [self.parts[n] for n in own], from_settings(plan.header["reading"])
        writer = Writer(self.folder, features, reading, getattr(source, "transform", None), plan.outdated)
        if isinstance(source, Collection):
            items: list[Item] = [item for run in parts for item in run]
            samples = source.source.read(items)
            runs = (islice(samples, len(run)) for run in parts)
            written = writer.write(runs, device, progress, len(items), source.source.is_remote)
        else:
            total = sum(len(part.rows) for part in parts) or None
            written = writer.write(source.scan(parts), device, progress, total, is_remote=False)
        results = {}
        for number, done in zip(own, written, strict=True):
            done.classes = list(source.classes) if isinstance(source, Stream) else []
            if name := plan.receipts[number]:
                write_receipt(self.folder / name, done)
            results[number] = done
        return results

    def commit(
        self, plan: Plan, results: list[Done], earlier: dict[str, Any], prune: bool
    ) -> tuple[int, list[Any], int]:
        """Replace the manifest in one step, and only then remove what it no longer names.

        Gives the number of rows, the failures, and the number of rows that were removed.
        """
        root, failures = plan.header["root"], [failure for done in results for failure in done.failures]
        listing = [
            self._entry(one, part) for part, done in zip(self.parts, results, strict=True) for one in done.shards
        ]
        if not listing and not failures:
            raise ValueError(f"there are no images to extract{root and f' in {root}'}")
        if not listing:  # more likely a disk that is not mounted than a wish for an empty store
            raise ValueError(f"none of the images could be used; {failures[0]['path']}: {failures[0]['cause']}")
        is_same_place, failed = bool(root) and root == earlier["root"], (failure["path"] for failure in failures)
        removed = losses.removed_rows(self.folder, earlier["shards"], listing, failed, is_same_place, prune)
        content = {"complete": True, **self._labelling(root, results), "failures": failures, "shards": listing}
        write_manifest(self.folder, plan.header | content)

        kept = {*(shard["file"] for shard in listing), *plan.receipts}
        unnamed = [path for path in self.folder.glob(SHARD_GLOB) if path.name not in kept]
        stale = [path for path in self.folder.glob(RECEIPT_GLOB) if path.name not in kept]
        indexes = self.folder.glob(INDEX_GLOB) if unnamed else ()
        for path in (*unnamed, *stale, *self.folder.glob(".*.partial"), *indexes):
            path.unlink(missing_ok=True)
        return sum(shard["rows"] for shard in listing), failures, removed

    def _entry(self, shard: dict[str, Any], part: Any) -> dict[str, Any]:
        """The rows of archives and iterables are listed only in their shards, so that their number has no bound."""
        if isinstance(self.source, Collection):
            if part[0].shard is not None:
                return shard
        elif part.name is not None or isinstance(self.source, IterableStream):
            return shard | {"source": part.name}
        return shard | dict(
            zip(COLUMNS, zip(*shards.read_records(self.folder / shard["file"]), strict=True), strict=False)
        )

    def _labelling(self, root: str, results: list[Done]) -> dict[str, Any]:
        labels, places = {label for done in results for label in done.labels}, {}
        if not labels and getattr(self.source, "labels_by_folder", False):
            places = archive_places(root, {folder for done in results for folder in done.folders})
            better = spellings(label for label, _ in places.values())
            places = {folder: (better.get(label, label), split) for folder, (label, split) in places.items()}
            labels = {label for label, _ in places.values() if label is not None}
        is_listed = isinstance(self.source, Collection)
        order = dict.fromkeys(self.source.classes if is_listed else (name for done in results for name in done.classes))
        return {
            "classes": [name for name in order if name in labels] + sorted(labels - order.keys()),
            "folders": places,
        }
