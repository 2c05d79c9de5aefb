"""Plain LBP as layers: code maps, and histograms."""

from collections.abc import Sequence
from typing import overload

from torch import Tensor

from lbptorch._utils.checks import check_number
from lbptorch.color.normalization import Statistic
from lbptorch.color.spaces import HALF_LEVEL
from lbptorch.descriptors.base import Descriptor
from lbptorch.descriptors.operator import CountingOperator, Operator
from lbptorch.engine import run
from lbptorch.engine.inputs import Images, map_to_maps, with_nan_passed
from lbptorch.functional.soft import soft_maps
from lbptorch.patterns.pairs import Pairs
from lbptorch.patterns.pattern import Pattern


class LBP(Operator):
    """Code maps, (N, pairs, H', W'), of images in a colour space; ``space=None`` converts nothing.

    With a ``temperature``, each pixel has its expected code, as a differentiable float. The arguments are those of
    :func:`lbp_codes` and :class:`Descriptor`.

    >>> import torch
    >>> LBP("hsv", border="reflect")(torch.rand(2, 3, 8, 8)).shape
    torch.Size([2, 3, 8, 8])
    """

    def __init__(
        self,
        space: str | None = "rgb",
        pairs: Pairs = "within",
        *,
        points: int = 8,
        radius: float = 1,
        shape: str = "square",
        mapping: str = "none",
        border: str = "valid",
        temperature: float | None = None,
        learn_temperature: bool = False,
        lean: float = HALF_LEVEL,
        straight_through: bool = False,
        mean: Statistic = None,
        std: Statistic = None,
        check_values: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            temperature=temperature, learn_temperature=learn_temperature, straight_through=straight_through,
            mean=mean, std=std, check_values=check_values,
        )  # fmt: skip
        check_number("lean", lean)
        self.lean = lean
        self._set_planes(space, None, backend)
        self._set_operator(pairs, points, radius, shape, mapping, border)
        if len(self._patterns(self._trial_channels())) > 1:
            raise ValueError("an LBP layer has one radius and one mapping; use one layer for each")

    @property
    def names(self) -> list[str]:
        """The pair of each code map, such as ``"R,G"``."""
        return [count.name for count in self.counts()]

    @overload
    def forward(self, images: Tensor) -> Tensor: ...
    @overload
    def forward(self, images: Sequence[Tensor]) -> list[Tensor]: ...
    def forward(self, images: Images) -> Tensor | list[Tensor]:
        return map_to_maps(self._encode, self._restored(images))

    def _encode(self, batch: Tensor, _: object) -> Tensor:
        text = self._text(batch, self.check_values)
        if self.temperature is None:
            return run.maps(text, batch, self.backend)
        found = soft_maps(text, batch, self._softness(), self.backend)
        return found if self.check_values else with_nan_passed(found, batch)

    def _variant_name(self, pattern: Pattern) -> str:
        return ""


class LBPHistogram(CountingOperator, Descriptor):
    """LBP histograms, (N, histograms, bins), ordered by radius, then mapping, then pair, then cell.

    Args:
        space: a space of :func:`convert_color`, or None to take any planes as they are.
        radius: one, or several. ``points`` is then one number or one per radius, and narrower histograms
            end in zeros.
        mapping: one, or several, which share a pass over the pixels.
        in_channels: with ``space=None``, lets ``names`` and ``out_features`` be known.
        keep: the positions of the histograms to compute; see :meth:`select`.
        mean: this, ``std``, ``check_values`` and ``learn_temperature`` are those of :class:`Descriptor`, and the other
            arguments those of :func:`lbp_histogram`.

    >>> layer = LBPHistogram("yuv", "opponent")
    >>> layer.names, layer.out_features
    (['Y,Y', 'Y,U', 'Y,V', 'U,U', 'U,V', 'V,V'], 1536)
    """

    def __init__(
        self,
        space: str | None = "rgb",
        pairs: Pairs = "all",
        *,
        points: int | Sequence[int] = 8,
        radius: float | Sequence[float] = 1,
        shape: str = "square",
        mapping: str | Sequence[str] = "none",
        border: str = "valid",
        grid: int | Sequence[int] = (1, 1),
        skip_zero: bool = False,
        temperature: float | None = None,
        learn_temperature: bool = False,
        lean: float = HALF_LEVEL,
        straight_through: bool = False,
        normalize: bool = True,
        in_channels: int | None = None,
        keep: Sequence[int] | None = None,
        mean: Statistic = None,
        std: Statistic = None,
        check_values: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            keep, temperature=temperature, learn_temperature=learn_temperature, straight_through=straight_through,
            mean=mean, std=std, check_values=check_values,
        )  # fmt: skip
        self._set_planes(space, in_channels, backend)
        self._set_operator(pairs, points, radius, shape, mapping, border)
        self._set_counting(grid, skip_zero, lean, normalize)
        self._check_keep()

    @property
    def bins(self) -> int:
        return max(pattern.bins for pattern in self._patterns(self._trial_channels()))
