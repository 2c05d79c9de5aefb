"""Modules as plain settings, and as files that hold no code."""

import json
import os
from pathlib import Path
from typing import Any
from uuid import uuid4

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

import lbptorch
from lbptorch.nn.base import Configured

MODEL_VERSION = 1

PathLike = str | os.PathLike[str]


def save(module: nn.Module, path: PathLike) -> None:
    """Write an lbptorch module, with its settings and its fitted state, to one safetensors file."""
    header = {"format": "model", "version": MODEL_VERSION, "module": to_settings(module)}
    write_atomically(Path(path), pack(module.state_dict(), header))


def load(path: PathLike, device: torch.device | str = "cpu") -> Any:
    """Read what :func:`save` wrote. No pickled code runs."""
    header = read_header(Path(path), "model", MODEL_VERSION)
    module = from_settings(header["module"])
    # Copied, so that the module outlives changes to the file.
    module.load_state_dict(safetensors.torch.load(Path(path).read_bytes()))
    return module.to(device)


def to_settings(value: Any) -> Any:
    """A module as JSON values: its public name and all its arguments, but the back end, which changes nothing."""
    if isinstance(value, (nn.ModuleList, list, tuple)):
        return [to_settings(item) for item in value]
    if not isinstance(value, nn.Module):
        return value.item() if hasattr(value, "item") else value
    name = type(value).__name__
    if not isinstance(value, Configured) or getattr(lbptorch, name, None) is not type(value):
        raise TypeError(f"only lbptorch's own modules can be saved with their settings, not {name}")
    return {"type": name} | {key: to_settings(item) for key, item in value.settings().items() if key != "backend"}


def from_settings(value: Any) -> Any:
    if isinstance(value, list):
        return [from_settings(item) for item in value]
    if not isinstance(value, dict):
        return value
    kind = getattr(lbptorch, value["type"], None)
    if not (isinstance(kind, type) and issubclass(kind, Configured)):
        raise ValueError(f"{value['type']!r} is not an lbptorch module")
    return kind(**{key: from_settings(item) for key, item in value.items() if key != "type"})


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
