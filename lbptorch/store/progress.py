"""Tells which parts of a source an earlier run has finished, without reading any image."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lbptorch._utils.files import check_seal, checked_version, sealed
from lbptorch._utils.paths import write_atomically
from lbptorch.data.items import Item
from lbptorch.data.memory import NO_MEMORY
from lbptorch.data.readers.base import Reader
from lbptorch.data.readers.files import Files
from lbptorch.store.manifest import MANIFEST, STORE_VERSION
from lbptorch.store.shards import is_whole, record_of, shard_name, short_hash
from lbptorch.store.writing import Done

RECEIPT_GLOB = "receipt-*.json"

IsSound = Callable[[str], bool]


def soundness(folder: Path, manifest: dict[str, Any]) -> IsSound:
    """A shard that nothing has touched since the manifest named it is not read again. The others are checked."""
    named, since = {shard["file"] for shard in manifest["shards"]}, (folder / MANIFEST).stat().st_mtime_ns

    def is_sound(file: str) -> bool:
        with suppress(OSError):
            status = (folder / file).stat()
            return (file in named and max(status.st_ctime_ns, status.st_mtime_ns) < since) or is_whole(folder / file)
        return False

    return is_sound


def finished_run(reader: Reader, run: Sequence[Item], scaling: Any, is_sound: IsSound) -> Done | None:
    """What an earlier run made of these files, if they are unchanged: their stamps give the name of their shard."""
    if not isinstance(reader, Files):
        return None
    file = shard_name([record_of(sample.item, sample.stamp) for sample in reader.read(run)], scaling)
    labels = sorted({item.label for item in run if item.label is not None})
    return Done([{"file": file, "rows": len(run)}], labels=labels) if is_sound(file) else None


def receipt_name(identity: Any) -> str:
    """The file that marks an archive as finished. Its shards' names cannot be known without reading it."""
    return RECEIPT_GLOB.replace("*", short_hash(identity))


def write_receipt(path: Path, done: Done) -> None:
    if not any(NO_MEMORY in failure["cause"] for failure in done.failures):  # which another run may have
        content = {"format": "receipt", "version": STORE_VERSION, "done": asdict(replace(done, computed=0))}
        write_atomically(path, json.dumps(sealed(content, {})).encode())


def finished_archive(receipt: Path, is_sound: IsSound) -> Done | None:
    try:
        content = checked_version(json.loads(receipt.read_bytes()), receipt, "receipt", STORE_VERSION)
        check_seal(content, {}, receipt)
    except (OSError, ValueError):
        return None
    done = Done(**content["done"])
    return done if all(is_sound(shard["file"]) for shard in done.shards) else None
