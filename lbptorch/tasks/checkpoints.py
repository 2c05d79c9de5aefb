"""The entry ``lbptorch`` of a checkpoint: the settings that rebuild a task, and that its weights belong to."""

from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from torch import Tensor, nn

from lbptorch._utils.files import blaming, check_seal, checked_version, sealed
from lbptorch._utils.modules import Configured
from lbptorch.learn.invariance import Invariance
from lbptorch.learn.look_alikes import LookAlikes
from lbptorch.learn.reading import Reading
from lbptorch.learn.storage import from_settings, to_settings

CHECKPOINT_VERSION = 3


def add_header(checkpoint: dict[str, Any], task: nn.Module, parts: dict[str, Any], state: dict[str, Any]) -> None:
    """``parts`` are the arguments of the task's constructor, and ``state`` the plain values that it has learnt."""
    settings = {}
    for name, part in parts.items():
        with suppress(TypeError):  # it has no settings, so the user will pass it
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


def saved_parts(path: Path, given: Container[str], dispensable: Container[str]) -> dict[str, Any]:
    """The constructor's arguments that a checkpoint rebuilds. The others must be among those ``given``."""
    saved = _header_at(path)
    if missing := [f"{name}=" for name in saved["foreign"] if name not in given and name not in dispensable]:
        raise ValueError(
            f"the checkpoint cannot rebuild modules that were not registered; pass {' and '.join(missing)} to "
            "load_from_checkpoint, or decorate their classes with @lbptorch.register before it is saved"
        )
    with blaming(path):
        return {name: from_settings(settings) for name, settings in saved["parts"].items() if name not in given}


def holds(path: Path, kind: type[nn.Module]) -> bool:
    """Whether a checkpoint has a module of this class."""
    return any(layer["type"] == kind.__name__ for layer in _header_at(path)["layers"].values())


def _header_at(path: Path) -> dict[str, Any]:
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True, mmap=True)
    except (UnpicklingError, RuntimeError) as error:
        raise ValueError(f"{path} is not an lbptorch checkpoint, or is damaged") from error
    return _header_of(checkpoint, path)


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
    made_by_fitting = {
        part for one in task.modules() if isinstance(one, Invariance | LookAlikes) for part in one.modules()
    }
    for name, module in task.named_modules(made_by_fitting):
        if isinstance(module, Configured) and not isinstance(module, Reading):
            left_out = *module._modules, "classes", "resizing", "batched"
            layers[name] = {"type": type(module).__name__}
            for key, value in module.stored_settings().items():
                with suppress(TypeError):  # a user's head may take anything, such as a function
                    layers[name] |= {} if key in left_out else {key: to_settings(value)}
    return layers
