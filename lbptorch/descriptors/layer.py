"""What all the layers that declare counts have in common."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from lbptorch._utils.modules import Configured
from lbptorch.color.normalization import Statistic, checked_statistics, restored
from lbptorch.color.spaces import HALF_LEVEL
from lbptorch.engine import run
from lbptorch.engine.counts import Count, Row, every_cell, to_text
from lbptorch.engine.inputs import Images, map_each, map_to_rows, with_nan_passed
from lbptorch.engine.windows import Windows
from lbptorch.functional.soft import Softness, check_softness, soft_histograms

T = TypeVar("T")


class _Memo(dict[Hashable, Any]):
    """Not a plain dict, since torch 2.9 refuses to export a module in which one grows."""


class Declaring(Configured):
    """A module that says what to count. Its declaration is remembered until one of its attributes is set.

    :class:`Descriptor` describes the arguments.
    """

    backend, lean = "auto", HALF_LEVEL
    _image_axes = 3  # of one image, whose channels come first
    _known: _Memo
    _changes: int

    def __init__(
        self,
        *,
        temperature: float | None = None,
        learn_temperature: bool = False,
        straight_through: bool = False,
        mean: Statistic = None,
        std: Statistic = None,
        check_values: bool = True,
    ) -> None:
        if torch.compiler.is_compiling():  # a layer must exist before it can declare anything
            from lbptorch.engine.constants import leave_the_graph

            leave_the_graph()
        super().__init__()
        self._known, self._changes = _Memo(), 0
        check_softness(temperature, straight_through)
        if learn_temperature and temperature is None:
            raise ValueError("learn_temperature needs a temperature to start from")
        self.temperature, self.learn_temperature = temperature, learn_temperature
        self.straight_through, self.check_values = straight_through, bool(check_values)
        self.mean, self.std = checked_statistics(mean, std)
        self.log_temperature = nn.Parameter(torch.empty(())) if learn_temperature else None
        Declaring.reset_parameters(self)

    def counts(self) -> Sequence[Count]:
        """Declare what is counted, as a list of :class:`Count`. It may depend on the module's settings alone."""
        return ()

    def reset_parameters(self) -> None:
        """Set a learnt temperature back to the value that it started from."""
        if self.log_temperature is not None and self.temperature is not None:
            nn.init.constant_(self.log_temperature, math.log(self.temperature))

    def current_temperature(self) -> float | Tensor | None:
        """The temperature now: a scalar tensor if it is learnt, a float if it is fixed, and None for a hard layer."""
        if self.log_temperature is None:
            return self.temperature
        return self.log_temperature.to(torch.promote_types(self.log_temperature.dtype, torch.float32)).exp()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name != "training":
            vars(self).update(_known=_Memo(), _changes=vars(self).get("_changes", 0) + 1)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_known": _Memo()}

    def _check_one_mean(self) -> None:
        """Refuse a normalisation that both this layer and one of its parts would undo."""
        if self.mean is not None and len(layers_with_mean(self)) > 1:
            raise ValueError(f"give mean and std to this {type(self).__name__} or to its parts, and not to both")

    def _restored(self, images: Any) -> Any:
        mean, std, axes = self.mean, self.std, self._image_axes
        if mean is None or std is None:
            return images
        return map_each(lambda one: restored(one, mean, std, -axes), images, axes)

    def _softness(self) -> Softness:
        temperature = self.current_temperature()
        assert temperature is not None
        return Softness(temperature, self.lean, self.straight_through)

    def _counts_for(self, channels: int | None) -> Sequence[Count]:
        return self.counts()

    def _channels(self, images: Images) -> int | None:
        """The number of channels of the images if the counts depend on it, and otherwise None."""
        return None

    def _revision(self) -> Hashable:
        return self._changes

    def _all_rows(self, channels: int | None = None) -> tuple[Row, ...]:
        return self._remembered(("rows", channels), lambda: every_cell(self._counts_for(channels)))

    def _rows(self, channels: int | None = None) -> tuple[Row, ...]:
        """The histograms that are computed, which a selection may have narrowed."""
        return self._all_rows(channels)

    def _text(self, images: Images, checks: bool = True) -> str:
        return run.untraced(_text_of, self, self._channels(images), checks, self._revision())

    def _bins_for(self, channels: int | None) -> int:
        return max(count.bins for count, _ in self._all_rows(channels))

    def _remembered(self, what: Hashable, make: Callable[[], T]) -> T:
        if (key := (what, self._revision())) not in self._known:
            self._known[key] = make()
        return self._known[key]


def layers_with_mean(module: nn.Module) -> list[Declaring]:
    """The layers that undo a normalisation, among a module and its parts."""
    return [one for one in module.modules() if isinstance(one, Declaring) and one.mean is not None]


def _text_of(layer: Declaring, channels: int | None, checks: bool, version: Hashable) -> str:
    """The layer's counts as text. ``version`` is an argument so that a compiler notices a change of the settings."""
    if (text := layer._known.get(key := (channels, checks, version))) is None:
        text = layer._known[key] = to_text(layer._rows(channels), layer._bins_for(channels), checks)
    return text


class HistogramLayer(Declaring):
    """A layer whose result is histograms. They are float32, unless the module has been cast, as by ``half()``."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register_buffer("_cast", torch.empty(0, dtype=torch.float32), persistent=False)

    @property
    def is_declared(self) -> bool:
        """Whether its result is just its declared hard counts, which can run in one pass with those of other layers."""
        return self.temperature is None

    def histograms(self, images: Images, mask: Images | None, windows: Windows | None, checks: bool = True) -> Tensor:
        """The result before it is cast, for the layers that wrap this one.

        With ``windows``, the images are one batch, and the result is (N, histograms, rows, columns, bins). ``checks``
        is False if a layer around this one has ``check_values=False``.
        """
        images = images if self.mean is None else self._restored(images)
        if self.check_values:
            return self._histograms(images, mask, windows, checks)
        return with_nan_passed(self._histograms(images, mask, windows, False), images, self._image_axes)

    def _histograms(self, images: Images, mask: Images | None, windows: Windows | None, checks: bool) -> Tensor:
        """As :meth:`histograms`, for images whose normalisation has been undone."""
        if self.temperature is None:
            return run.histograms(self._text(images, checks), images, mask, self.backend, windows)

        def soft(batch: Tensor, selected: "Tensor | None") -> Tensor:  # torch 2.9 cannot trace the union
            text = self._text(batch, checks)
            return soft_histograms(text, batch, selected, windows, self._softness(), self.backend, self._fused)

        return map_to_rows(soft, images, mask)

    def _fused(
        self, batch: Tensor, mask: Tensor | None, windows: Windows | None, gain: Tensor, lean: Tensor
    ) -> Tensor | None:
        """The soft histograms, if kernels can compute them."""
        return None

    def _in_own_dtype(self, histograms: Tensor) -> Tensor:
        dtype = self._buffers["_cast"].dtype  # type: ignore[union-attr]  # the attribute takes microseconds
        return histograms.to(dtype) if dtype != torch.float32 and histograms.is_floating_point() else histograms
