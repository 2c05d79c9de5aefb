"""Modules as plain settings, and as files that hold no code."""

from collections import OrderedDict
from contextlib import suppress
from inspect import Parameter, signature
from typing import Any, overload

import torch
from torch import Tensor, nn

from lbptorch._utils.devices import Module
from lbptorch._utils.files import blaming, pack, read_whole
from lbptorch._utils.modules import Configured, constructor_defaults, read_settings
from lbptorch._utils.paths import PathLike, local_path, write_atomically
from lbptorch._utils.registry import TORCH_PREFIX, class_named, stored_name
from lbptorch.descriptors.base import Descriptor
from lbptorch.learn.reading import Reading
from lbptorch.learn.resizing import check_repeatable

MODEL_VERSION = 3


def save(module: nn.Module, path: PathLike) -> None:
    """Write a module, with its settings and its state, to one safetensors file.

    Unlike a state dict, the file is enough for :func:`load` to rebuild the module. Unlike a pickle, it holds no code.

    Args:
        module: A module that is made of lbptorch's modules, the layers of ``torch.nn``, and classes that you
            :func:`register`. Any other part is a ``TypeError``.
        path: The file. One that exists is replaced only once the new one is whole.

    Example:
        >>> from lbptorch import NaiveBayes
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     save(NaiveBayes().fit(torch.eye(2), [0, 1]), f"{folder}/head.safetensors")
        ...     type(load(f"{folder}/head.safetensors")).__name__
        'NaiveBayes'
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"save takes a module, such as train(…).model, and then a path; got {type(module).__name__}")
    check_repeatable(getattr(module, "resizing", ()))
    header = {"format": "model", "version": MODEL_VERSION, "module": to_settings(module)}
    write_atomically(path, pack(module.state_dict(), header))


@overload
def load(path: PathLike, device: torch.device | str = "cpu") -> nn.Module: ...
@overload
def load(path: PathLike, device: torch.device | str = "cpu", *, kind: type[Module]) -> Module: ...
def load(path: PathLike, device: torch.device | str = "cpu", *, kind: type[nn.Module] = nn.Module) -> nn.Module:
    """Rebuild a module from a file that :func:`save` wrote, in this release or an earlier one.

    No pickled code runs, and a damaged file is refused.

    Args:
        path: The file.
        device: Where the module is put.
        kind: The class that you expect, which type checkers then know. Any other is a ``TypeError``.

    Returns:
        The module, in eval mode.

    Example:
        >>> from lbptorch import NaiveBayes
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     save(NaiveBayes().fit(torch.eye(2), [0, 1]), f"{folder}/head.safetensors")
        ...     head = load(f"{folder}/head.safetensors", kind=NaiveBayes)
        >>> head.predict(torch.eye(2)).tolist()
        [0, 1]
    """
    header, tensors = read_whole(local_path(path), "model", MODEL_VERSION)
    with blaming(path):
        module = from_settings(header["module"])
        module.load_state_dict(tensors)  # which copies them, so that the module outlives changes to the file
    if not isinstance(module, kind):
        raise TypeError(f"{path} holds a {type(module).__name__}, not a {kind.__name__}")
    if header["version"] == 1 and hasattr(module, "reading"):
        module.reading = Reading(depth=None)  # it learnt from 16-bit files as they are
    return module.to(device).eval()


def to_settings(value: Any) -> Any:
    """A module as JSON values: the name of its class, and its arguments. What has no such form is a TypeError."""
    if isinstance(value, (nn.ModuleList, list, tuple)):
        return [to_settings(item) for item in value]
    if isinstance(value, (nn.ModuleDict, dict)):
        return {"type": "dict", "items": to_settings(list(value.items()))}
    if isinstance(value, nn.Module):
        return _module_settings(value)
    plain = value.tolist() if hasattr(value, "tolist") else value
    if plain is not None and type(plain) not in (bool, int, float, str, list):
        raise TypeError(f"a setting must be a number, a string, a module, or a list or dict of those; got {value!r}")
    return plain


def from_settings(value: Any) -> Any:
    if isinstance(value, list):
        return [from_settings(item) for item in value]
    if not isinstance(value, dict):
        return value
    name, arguments = value["type"], {key: from_settings(item) for key, item in value.items() if key != "type"}
    if name == "dict":
        return dict(arguments["items"])
    kind = class_named(name)
    if kind is nn.Sequential:
        return nn.Sequential(OrderedDict(arguments["layers"]))
    if issubclass(kind, Descriptor) and "keep" in arguments and "keep" not in kind.defaults():
        return from_settings({key: item for key, item in value.items() if key != "keep"}).select(arguments["keep"])
    if unknown := arguments.keys() - constructor_defaults(kind).keys():
        if "." in name:
            raise ValueError(f"{name} was saved with the setting {min(unknown)!r}, which it no longer has")
        raise ValueError(f"this lbptorch's {name} has no setting {min(unknown)!r}; upgrade lbptorch")
    if name.startswith(TORCH_PREFIX):
        arguments = {key: tuple(item) if isinstance(item, list) else item for key, item in arguments.items()}
    return kind(**arguments)


def _module_settings(module: nn.Module) -> dict[str, Any]:
    name = stored_name(type(module))
    if type(module) is nn.Sequential:
        return {"type": name, "layers": to_settings(list(module._modules.items()))}
    if name.startswith(TORCH_PREFIX):
        return _layer_settings(module, name)
    kinds = {one.kind for one in signature(type(module)).parameters.values()}
    if Parameter.VAR_KEYWORD in kinds and type(module).__init__ is not nn.Module.__init__:
        raise TypeError(f"{type(module).__name__} cannot be saved, since its constructor must name all its arguments")
    settings = module.stored_settings() if isinstance(module, Configured) else read_settings(module)
    if "type" in settings:
        raise TypeError(f"{type(module).__name__} cannot be saved with an argument named 'type'; call it 'kind'")
    return {"type": name} | {key: to_settings(item) for key, item in settings.items()}


def _layer_settings(layer: nn.Module, name: str) -> dict[str, Any]:
    """torch's layers keep nearly all their arguments as attributes, so each is rebuilt to see that it did."""

    def outline(module: nn.Module) -> tuple[str, dict[str, torch.Size]]:
        return repr(module), {key: tensor.shape for key, tensor in module.state_dict().items()}

    settings = {"type": name}
    refusal = f"this {type(layer).__name__} cannot be rebuilt from its attributes; make it in a class that you register"
    for key, default in constructor_defaults(type(layer)).items():
        value = getattr(layer, key, default)
        if isinstance(default, bool) and not isinstance(value, bool):  # such as bias, which became the parameter
            value = value is not None
        if isinstance(value, Tensor):
            raise TypeError(refusal)
        if value != default:  # other releases of torch have other arguments
            settings[key] = to_settings(value)
    with suppress(TypeError), torch.device("meta"):
        if outline(from_settings(settings)) == outline(layer):
            return settings
    raise TypeError(refusal)
