"""What all stored files share: a versioned header, and a write that is whole or not at all."""

import json
import os
from pathlib import Path
from typing import Any
from uuid import uuid4

import safetensors
import safetensors.torch
from torch import Tensor

PathLike = str | os.PathLike[str]


def pack(tensors: dict[str, Tensor], header: dict[str, Any]) -> bytes:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(plain, {"lbptorch": json.dumps(header)})


def read_header(path: Path, kind: str, version: int) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f"there is no {kind} file {path}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["lbptorch"])
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not an lbptorch {kind}, or is damaged") from error
    return checked_version(header, path, kind, version)


def checked_version(header: dict[str, Any], source: object, kind: str, version: int) -> dict[str, Any]:
    if not isinstance(header, dict) or header.get("format") != kind:
        raise ValueError(f"{source} is not an lbptorch {kind}")
    if header["version"] > version:
        raise ValueError(
            f"{source} has {kind} format version {header['version']}, and this lbptorch reads up to {version}; "
            "upgrade lbptorch"
        )
    return header


def write_atomically(path: Path, content: bytes) -> None:
    """Whatever happens, ``path`` holds either all that it held or all of ``content``."""
    check_file_or_absent(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_file_or_absent(path: Path) -> None:
    """A rename would replace a device or a pipe, such as ``/dev/null``, instead of writing to it."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}; give a file's name")
