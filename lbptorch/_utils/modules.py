"""Modules whose settings can be read back."""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any

from torch import nn


def constructor_defaults(kind: type[nn.Module]) -> dict[str, Any]:
    """The default of each named argument. ``*args`` and ``**kwargs`` are left out, so inheriting them does no harm."""
    arguments = signature(kind).parameters.values()
    return {one.name: one.default for one in arguments if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)}


def read_settings(module: nn.Module) -> dict[str, Any]:
    """The arguments that a module was made with, from its attributes of the same names."""
    names = constructor_defaults(type(module))
    if missing := [name for name in names if not hasattr(module, name)]:
        raise TypeError(f"{type(module).__name__} must keep its argument {missing[0]!r} as self.{missing[0]}")
    return {name: getattr(module, name) for name in names}


class Configured(nn.Module):
    """A module that keeps each argument of its constructor as an attribute of the same name."""

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """The default of each argument of the constructor, by name."""
        return constructor_defaults(cls)

    def settings(self) -> dict[str, Any]:
        """The present value of each argument of the constructor, by name."""
        return read_settings(self)

    def stored_settings(self) -> dict[str, Any]:
        """The settings that a file keeps, to rebuild the module. The back end changes no result, and is left out."""
        return {name: value for name, value in self.settings().items() if name != "backend"}

    def extra_repr(self) -> str:
        """The first setting, and the others that are not at their default."""
        defaults = self.defaults()
        shown = [
            f"{name}={value!r}"
            for place, (name, value) in enumerate(self.settings().items())
            if name not in self._modules and (place == 0 or value != defaults[name])
        ]
        return ", ".join(shown)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Eval mode for a while: batch normalisation would mix the images of a batch, and learn from them."""
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode
