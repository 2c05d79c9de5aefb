"""Modules whose settings can be read back."""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any

from torch import nn


class Configured(nn.Module):
    """A module that keeps each argument of its constructor as an attribute of the same name."""

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """The constructor's named arguments. ``*buffers`` is none, so a subclass need not have a constructor."""
        arguments = signature(cls).parameters.values()
        return {one.name: one.default for one in arguments if one.kind is not one.VAR_POSITIONAL}

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.defaults()}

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
