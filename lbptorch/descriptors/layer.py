"""What all the layers that declare counts have in common."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from lbptorch._utils.modules import Configured
from lbptorch.engine import run
from lbptorch.engine.counts import Count, Row, every_cell, to_text
from lbptorch.engine.inputs import Images
from lbptorch.engine.windows import Windows

T = TypeVar("T")


class Declaring(Configured):
    """A module that says what to count. Its declaration is remembered until one of its attributes is set."""

    backend = "auto"
    _known: dict[Hashable, Any]
    _changes: int

    def __init__(self) -> None:
        if torch.compiler.is_compiling():  # a layer must exist before it can declare anything
            from lbptorch.engine.constants import leave_the_graph

            leave_the_graph()
        super().__init__()
        self._known, self._changes = {}, 0

    def counts(self) -> Sequence[Count]:
        """What is counted. It may depend on the module's settings, and on nothing else."""
        return ()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name != "training":
            vars(self).update(_known={}, _changes=vars(self).get("_changes", 0) + 1)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_known": {}}

    def _counts_for(self, channels: int | None) -> Sequence[Count]:
        return self.counts()

    def _channels(self, images: Images) -> int | None:
        """Of the images, if the counts depend on that."""
        return None

    def _revision(self) -> Hashable:
        return self._changes

    def _all_rows(self, channels: int | None = None) -> tuple[Row, ...]:
        return self._remembered(("rows", channels), lambda: every_cell(self._counts_for(channels)))

    def _rows(self, channels: int | None = None) -> tuple[Row, ...]:
        """Those that are computed."""
        return self._all_rows(channels)

    def _text(self, images: Images) -> str:
        return run.untraced(_text_of, self, self._channels(images), self._revision())

    def _bins_for(self, channels: int | None) -> int:
        return max(count.bins for count, _ in self._all_rows(channels))

    def _remembered(self, what: Hashable, make: Callable[[], T]) -> T:
        if (key := (what, self._revision())) not in self._known:
            self._known[key] = make()
        return self._known[key]


def _text_of(layer: Declaring, channels: int | None, version: Hashable) -> str:
    """The ``version`` makes a compiler notice a change of the settings."""
    if (text := layer._known.get((channels, version))) is None:
        text = layer._known[channels, version] = to_text(layer._rows(channels), layer._bins_for(channels))
    return text


class HistogramLayer(Declaring):
    """Gives float32, unless the module has been cast, as by ``half()``."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_cast", torch.empty(0, dtype=torch.float32), persistent=False)

    @property
    def is_declared(self) -> bool:
        """Whether its counts are all there is to it, so that they can be run together with others."""
        return True

    def histograms(self, images: Images, mask: Images | None, windows: Windows | None) -> Tensor:
        """As the engine gives them. In ``windows``, the images are one batch."""
        return run.histograms(self._text(images), images, mask, self.backend, windows)

    def _in_own_dtype(self, histograms: Tensor) -> Tensor:
        dtype = self._buffers["_cast"].dtype  # type: ignore[union-attr]  # the attribute takes microseconds
        return histograms.to(dtype) if dtype != torch.float32 and histograms.is_floating_point() else histograms
