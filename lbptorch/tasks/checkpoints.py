"""The entry ``lbptorch`` of a checkpoint: the settings that rebuild a task, and that its weights belong to."""

from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lbptorch.nn.base import Configured
from lbptorch.nn.files import checked_version
from lbptorch.nn.storage import from_settings, to_settings

CHECKPOINT_VERSION = 1


def header(task: nn.Module, parts: dict[str, Any]) -> dict[str, Any]:
    """``parts`` are the arguments of the task's constructor."""
    settings = {}
    for name, part in parts.items():
        with suppress(TypeError):  # not one of lbptorch's own, so the user will pass it
            settings[name] = to_settings(part)
    rebuilding = {"parts": settings, "foreign": [name for name in parts if name not in settings]}
    return {"format": "checkpoint", "version": CHECKPOINT_VERSION, "layers": _layers(task)} | rebuilding


def checked_header(checkpoint: dict[str, Any], task: nn.Module) -> dict[str, Any]:
    """LBP layers have no weights that could fail to load, so their settings are compared."""
    saved, own = _header_of(checkpoint, "the checkpoint"), _layers(task)
    for name in saved["layers"].keys() | own.keys():
        before, now = saved["layers"].get(name, {}), own.get(name, {})
        # A setting that the checkpoint lacks was added since, with a default that changes nothing.
        if not before or any(now.get(key) != value for key, value in before.items()):
            raise ValueError(f"the checkpoint was made with other settings: {name} was {before}, and is {now}")
    return saved


def saved_parts(path: Path, given: Container[str]) -> dict[str, Any]:
    """The constructor's arguments that a checkpoint rebuilds. The others must be among those ``given``."""
    saved = _header_of(torch.load(path, "cpu", weights_only=True, mmap=True), path)
    if missing := [f"{name}=" for name in saved["foreign"] if name not in given]:
        raise ValueError(f"the checkpoint cannot rebuild modules that are not lbptorch's; pass {' and '.join(missing)}")
    return {name: from_settings(settings) for name, settings in saved["parts"].items()}


def _header_of(checkpoint: dict[str, Any], source: object) -> dict[str, Any]:
    return checked_version(checkpoint.get("lbptorch", {}), source, "checkpoint", CHECKPOINT_VERSION)


def _layers(task: nn.Module) -> dict[str, Any]:
    """The own settings of each lbptorch module, wherever it sits."""
    layers = {}
    for name, module in task.named_modules():
        if isinstance(module, Configured):
            left_out = *module._modules, "backend", "classes"
            own = {key: to_settings(value) for key, value in module.settings().items() if key not in left_out}
            layers[name] = {"type": type(module).__name__} | own
    return layers
