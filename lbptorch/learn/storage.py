"""Modules as plain settings, and as files that hold no code."""

from typing import Any

import torch
from torch import nn

import lbptorch
from lbptorch._utils.files import blaming, pack, read_whole
from lbptorch._utils.modules import Configured
from lbptorch._utils.paths import PathLike, local_path, write_atomically
from lbptorch.learn.reading import Reading
from lbptorch.learn.resizing import check_repeatable

MODEL_VERSION = 2


def save(module: nn.Module, path: PathLike) -> None:
    """Write an lbptorch module, with its settings and its fitted state, to one safetensors file."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"save takes a module, such as train(…).model, and then a path; got {type(module).__name__}")
    check_repeatable(getattr(module, "resizing", ()))
    header = {"format": "model", "version": MODEL_VERSION, "module": to_settings(module)}
    write_atomically(path, pack(module.state_dict(), header))


def load(path: PathLike, device: torch.device | str = "cpu") -> Any:
    """Read what :func:`save` wrote. No pickled code runs, and a file that has changed since is refused."""
    header, tensors = read_whole(local_path(path), "model", MODEL_VERSION)
    with blaming(path):
        module = from_settings(header["module"])
        module.load_state_dict(tensors)  # which copies them, so that the module outlives changes to the file
    if header["version"] == 1 and hasattr(module, "reading"):
        module.reading = Reading(depth=None)  # it learnt from 16-bit files as they are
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
