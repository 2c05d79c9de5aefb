"""The file that lists a feature store's settings and rows."""

import json
from pathlib import Path
from typing import Any

from lbptorch._utils.files import blaming, check_seal, checked_version, sealed
from lbptorch._utils.paths import PathLike, write_atomically
from lbptorch.descriptors.base import Descriptor
from lbptorch.learn.reading import Reading
from lbptorch.learn.storage import from_settings, to_settings

STORE_VERSION = 3
MANIFEST, SHARD_GLOB, INDEX_GLOB = "manifest.json", "shard-*.safetensors", "index-*.safetensors"
COLUMNS = ("paths", "labels", "splits", "groups")


def is_store(path: PathLike) -> bool:
    """Whether a folder has a store's manifest, if perhaps a damaged one, and not merely a file of that name."""
    folder = Path(path).expanduser()
    try:
        is_beside_shards = (folder / MANIFEST).is_file() and any(folder.glob(SHARD_GLOB))
        return is_beside_shards or json.loads((folder / MANIFEST).read_bytes())["format"] == "feature store"
    except (OSError, ValueError, LookupError, TypeError):
        return False


def read_manifest(folder: Path) -> dict[str, Any]:
    """In today's form, whatever its ``version``."""
    path = folder / MANIFEST
    if not is_store(folder):
        raise FileNotFoundError(f"{folder} is not a feature store; make one with `lbptorch extract`")
    try:
        manifest = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}); extract into a new folder") from error
    check_seal(checked_version(manifest, folder, "feature store", STORE_VERSION), {}, path)
    with blaming(path):
        return _completed(manifest)


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    write_atomically(folder / MANIFEST, json.dumps(sealed(manifest, {})).encode())


def _completed(manifest: dict[str, Any]) -> dict[str, Any]:
    if manifest["version"] == 1:
        manifest |= {"reading": to_settings(Reading(depth=None)), "resizing": [], "opening": {}}
    if not manifest["complete"]:
        manifest |= {"classes": [], "failures": [], "shards": [], "folders": {}}
    if manifest["version"] < 3:
        manifest |= {"folders": {}, "shards": [one | {"rows": len(one["paths"])} for one in manifest["shards"]]}
    descriptor = from_settings(manifest["descriptor"])
    texts = [
        manifest["root"],
        *manifest["classes"],
        *(one[key] for one in manifest["failures"] for key in ("path", "cause")),
    ]
    if not (isinstance(descriptor, Descriptor) and _are_text(texts) and all(map(_is_listing, manifest["shards"]))):
        raise TypeError("an entry is not of its kind")
    if manifest["version"] == 1:  # it has no checksum to vouch for its classes
        labels = {label for shard in manifest["shards"] for label in shard["labels"]} - {None}
        classes = [name for name in dict.fromkeys(manifest["classes"]) if name in labels]
        manifest |= {"classes": classes + sorted(labels.difference(classes))}
    return manifest | {"descriptor": to_settings(descriptor)}  # with the settings that have been added since


def _is_listing(shard: dict[str, Any]) -> bool:
    if "paths" not in shard:  # which only versions with a checksum allow
        return True
    columns = [shard[name] for name in COLUMNS]
    are_even = all(isinstance(column, list) and len(column) == len(shard["paths"]) for column in columns)
    others = {cell for column in columns[1:] for cell in column} - {None}
    return are_even and _are_text([shard["file"], *shard["paths"], *others])


def _are_text(values: list[Any]) -> bool:
    return set(map(type, values)) <= {str}
