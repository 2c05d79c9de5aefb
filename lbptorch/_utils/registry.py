"""The classes that a file may name. A file imports nothing, so a user's class is known only once it is registered."""

from typing import TypeVar

from torch import nn

import lbptorch

Kind = TypeVar("Kind", bound=type[nn.Module])

TORCH_PREFIX = "torch.nn."

_REGISTERED: dict[str, type[nn.Module]] = {}


def register(kind: Kind) -> Kind:
    """Let a module class of your own be saved in models, checkpoints and feature stores. Use it as a decorator.

    A file holds the name of the class, the arguments of its constructor and its state dict, and never its code. Whoever
    loads the file must first import the module that defines the class.

    Args:
        kind: A subclass of :class:`Head`, of :class:`Descriptor`, or of any ``nn.Module``. It must keep each argument
            of its constructor as an attribute of the same name. Arguments may be None, numbers, strings, modules that
            can be saved, and lists or dicts of those. Tuples come back as lists.

    Returns:
        The class, unchanged.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> @lbptorch.register
        ... class Scale(torch.nn.Module):
        ...     def __init__(self, factor=2.0):
        ...         super().__init__()
        ...         self.factor = factor
        >>> lbptorch.save(Scale(3.0), "scale.safetensors")
        >>> lbptorch.load("scale.safetensors").factor
        3.0
    """
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise TypeError(f"register decorates a subclass of torch.nn.Module, got {kind!r}")
    _REGISTERED[_full_name(kind)] = kind
    return kind


def stored_name(kind: type[nn.Module]) -> str:
    """Only lbptorch's own names have no dot, so a class that a later release adds never replaces a user's."""
    if getattr(lbptorch, kind.__name__, None) is kind:
        return kind.__name__
    if getattr(nn, kind.__name__, None) is kind:
        return TORCH_PREFIX + kind.__name__
    if _full_name(kind) not in _REGISTERED:
        raise TypeError(f"{kind.__name__} cannot be saved until its class is decorated with @lbptorch.register")
    return _full_name(kind)


def class_named(name: str) -> type[nn.Module]:
    """The inverse of :func:`stored_name`."""
    home, _, short = name.rpartition(".")
    if not home or f"{home}." == TORCH_PREFIX:
        kind = getattr(nn if home else lbptorch, short, None)
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise ValueError(f"{name!r} is not {'a torch' if home else 'an lbptorch'} module")
        return kind
    if name in _REGISTERED:
        return _REGISTERED[name]
    moved = [known for known, kind in _REGISTERED.items() if kind.__name__ == short]  # as from a script to a module
    if len(moved) > 1:
        raise ValueError(f"it needs the class {name}, which could be {' or '.join(moved)}; import only one of those")
    if not moved:
        source = "the module that defines it" if home == "__main__" else home
        raise ValueError(
            f"it needs the class {name}, which is not registered; first import {source} (in a command, with "
            f"--import), or decorate {short} with @lbptorch.register"
        )
    return _REGISTERED[moved[0]]


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"
