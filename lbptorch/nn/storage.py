"""Modules as plain settings, and as files that hold no code."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

import lbptorch
from lbptorch.nn.base import Configured
from lbptorch.nn.files import PathLike, pack, read_header, write_atomically

MODEL_VERSION = 1


def save(module: nn.Module, path: PathLike) -> None:
    """Write an lbptorch module, with its settings and its fitted state, to one safetensors file."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"save takes a module, such as train(…).model, and then a path; got {type(module).__name__}")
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
        return value.tolist() if hasattr(value, "tolist") else value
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
    arguments = {key: from_settings(item) for key, item in value.items() if key != "type"}
    if unknown := arguments.keys() - kind.defaults().keys():
        raise ValueError(f"this lbptorch's {kind.__name__} has no setting {min(unknown)!r}; upgrade lbptorch")
    return kind(**arguments)
