"""The entry ``lbptorch`` of a checkpoint: the settings that rebuild a task, and that its weights belong to."""

from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lbptorch._utils.files import check_seal, checked_version, sealed
from lbptorch._utils.modules import Configured
from lbptorch.learn.reading import Reading
from lbptorch.learn.storage import from_settings, to_settings

CHECKPOINT_VERSION = 2


def add_header(checkpoint: dict[str, Any], task: nn.Module, parts: dict[str, Any], state: dict[str, Any]) -> None:
    """``parts`` are the arguments of the task's constructor, and ``state`` the plain values that it has learnt."""
    settings = {}
    for name, part in parts.items():
        with suppress(TypeError):  # not one of lbptorch's own, so the user will pass it
            settings[name] = to_settings(part)
    rebuilding = {"parts": settings, "foreign": [name for name in parts if name not in settings]}
    header = {"format": "checkpoint", "version": CHECKPOINT_VERSION, "layers": _layers(task)} | rebuilding | state
    checkpoint["lbptorch"] = sealed(header | {"checked": list(tensors := _tensors(checkpoint))}, tensors)


def checked_header(checkpoint: dict[str, Any], task: nn.Module) -> dict[str, Any]:
    """LBP layers have no weights that could fail to load, so their settings are compared."""
    saved, own = _header_of(checkpoint, "the checkpoint"), _layers(task)
    tensors = _tensors(checkpoint)
    if saved.get("checked") == list(tensors):  # a strategy that shards the model hands its weights over elsewhere
        check_seal(saved, tensors, "the checkpoint")
    if saved["version"] == 1:
        saved = saved | {"reading": to_settings(Reading(depth=None)), "resizing": []}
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


def _tensors(checkpoint: dict[str, Any]) -> dict[str, Tensor]:
    """The weights that are there whole, and not as one process's part."""
    state = checkpoint.get("state_dict", {})
    return {
        name: value for name, value in state.items() if isinstance(value, Tensor) and not hasattr(value, "to_local")
    }


def _layers(task: nn.Module) -> dict[str, Any]:
    """The own settings of each lbptorch module, wherever it sits."""
    layers = {}
    for name, module in task.named_modules():
        if isinstance(module, Configured) and not isinstance(module, Reading):
            left_out = *module._modules, "backend", "classes", "resizing"
            own = {key: to_settings(value) for key, value in module.settings().items() if key not in left_out}
            layers[name] = {"type": type(module).__name__} | own
    return layers
