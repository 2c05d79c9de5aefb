"""The settings of the LBP operator and of its soft form, which several layers share."""

from __future__ import annotations  # torch 2.9 cannot trace "|" in a nested function's annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lbptorch._utils.checks import check_number, per_axis
from lbptorch.color.convert import to_shares
from lbptorch.descriptors.base import picked, side_by_side
from lbptorch.descriptors.layer import HistogramLayer
from lbptorch.descriptors.planes import OnPlanes, PlaneDescriptor
from lbptorch.engine.checks import check_channels
from lbptorch.engine.counts import Count
from lbptorch.engine.inputs import Images, map_to_rows
from lbptorch.engine.values import Value
from lbptorch.engine.windows import Windows
from lbptorch.functional.lbp import lbp_count
from lbptorch.functional.soft import check_softness, soft_histograms, straight_through_to
from lbptorch.kernels.soft_ops import check_affordable
from lbptorch.patterns.mapping import check_bins
from lbptorch.patterns.pairs import Pairs, channel_pairs
from lbptorch.patterns.pattern import Pattern, make_patterns

_ANY_CHANNELS = 2**31


class Operator(OnPlanes):
    """Holds and checks the arguments of :func:`lbp_codes`, for one scale or several."""

    skip_zero, normalize, grid = False, True, (1, 1)

    def _set_operator(
        self,
        pairs: Pairs,
        points: int | Sequence[int],
        radius: float | Sequence[float],
        shape: str,
        mapping: str | Sequence[str],
        border: str,
    ) -> None:
        self.pairs: Pairs = pairs if isinstance(pairs, str) else tuple(channel_pairs(pairs, _ANY_CHANNELS))
        self.points = tuple(points) if isinstance(points, Sequence) else points
        self.radius = tuple(radius) if isinstance(radius, Sequence) else radius
        self.mapping: Any = tuple(mapping) if isinstance(mapping, (list, tuple)) else mapping
        self.shape, self.border = shape, border
        self._patterns(self._trial_channels())

    def _patterns(self, channels: int | None) -> tuple[Pattern, ...]:
        options = self.pairs, self.shape, self.points, self.radius, self.mapping, self.border
        return make_patterns(len(self._components(channels)), *options, self.skip_zero)

    def _pair_counts(self, pattern: Pattern, centre: Value, around: Value) -> list[Count]:
        """For one pair of planes. The pair's name is put before theirs."""
        return [lbp_count(pattern, centre, around)]

    def _counts_for(self, channels: int | None) -> Sequence[Count]:
        names, counts = self._components(channels), []
        shared: Any = {"border": self.border, "grid": self.grid, "normalize": self.normalize}
        for pattern in self._patterns(channels):
            for centre, around in zip(pattern.centres, pattern.neighbours, strict=True):
                name = self._pair_name(names[centre], names[around]) + self._variant_name(pattern)
                own = self._pair_counts(pattern, self._plane(centre, channels), self._plane(around, channels))
                counts += [count._replace(name=f"{name} {count.name}".strip(), **shared) for count in own]
        return counts

    def _pair_name(self, centre: str, neighbours: str) -> str:
        return f"{centre},{neighbours}"

    def _variant_name(self, pattern: Pattern) -> str:
        points = f" p={pattern.points}" if isinstance(self.points, tuple) else ""
        radius = f" r={pattern.radius:g}" if self.radius != 1 else ""
        return points + radius + (f" {pattern.mapping}" if isinstance(self.mapping, tuple) else "")

    def _channels(self, images: Images) -> int | None:
        return super()._channels(images) if isinstance(self.pairs, str) else None

    def _components(self, channels: int | None) -> list[str]:
        is_told_by_pairs = not isinstance(self.pairs, str) and self.space is None
        return super()._components(max(map(max, self.pairs)) + 1 if is_told_by_pairs else channels)  # type: ignore[arg-type, operator]

    def _trial_channels(self) -> int | None:
        return super()._trial_channels() if isinstance(self.pairs, str) else None


class OperatorDescriptor(Operator, PlaneDescriptor):
    """A relative of LBP, which declares its own counts for each ring and pair."""


class CountingOperator(Operator, HistogramLayer):
    """Adds the arguments of :func:`lbp_histogram` that decide how codes are counted."""

    keep: tuple[int, ...] | None = None

    def _set_counting(
        self,
        grid: int | Sequence[int],
        skip_zero: bool,
        temperature: float | None,
        learn_temperature: bool,
        lean: float,
        straight_through: bool,
        normalize: bool,
    ) -> None:
        check_softness(temperature, straight_through)
        check_number("lean", lean)
        if learn_temperature and temperature is None:
            raise ValueError("learn_temperature needs a temperature to start from")
        self.grid, self.skip_zero, self.normalize = per_axis("grid", grid), skip_zero, normalize
        self.temperature, self.learn_temperature = temperature, learn_temperature
        self.lean, self.straight_through = lean, straight_through
        for pattern in self._patterns(self._trial_channels()):
            check_bins(pattern.bins)
            if temperature is not None:
                check_affordable(pattern)
        self.log_temperature = nn.Parameter(torch.empty(())) if learn_temperature else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.log_temperature is not None and self.temperature is not None:
            nn.init.constant_(self.log_temperature, math.log(self.temperature))

    def current_temperature(self) -> float | Tensor | None:
        """The learnt temperature, or the fixed one."""
        if self.log_temperature is None:
            return self.temperature
        return self.log_temperature.to(torch.promote_types(self.log_temperature.dtype, torch.float32)).exp()

    @property
    def is_declared(self) -> bool:
        return self.temperature is None

    def histograms(self, images: Images, mask: Images | None, windows: Windows | None) -> Tensor:
        if self.temperature is None:
            return HistogramLayer.histograms(self, images, mask, windows)
        soft = map_to_rows(lambda batch, selected: self._soft(batch, selected, windows), images, mask)
        if not self.straight_through:
            return soft
        return straight_through_to(soft, HistogramLayer.histograms(self, images, mask, windows))

    def _soft(self, batch: Tensor, mask: Tensor | None, windows: Windows | None) -> Tensor:
        """Computes only the pairs that are kept."""
        if self.space is None and self.in_channels is not None:
            check_channels(batch.shape[1:], expected=(self.in_channels,))
        if windows is not None and self.grid != (1, 1):
            raise ValueError("a descriptor with a grid has cells already, and cannot be pooled")
        planes, patterns = to_shares(batch, self.space), self._patterns(self._channels(batch))
        options = windows or self.grid, self.backend, self.normalize, self.current_temperature(), self.lean
        cells, found, computed = self.grid[0] * self.grid[1], [], []
        for variant, pattern in enumerate(patterns):
            first, pairs = variant * pattern.pair_count, list(range(pattern.pair_count))
            if self.keep is not None:
                pairs = [pair for pair in pairs if first + pair in [position // cells for position in self.keep]]
            if pairs:
                found.append(soft_histograms(planes, mask, pattern.with_pairs(pairs), *options))
                computed += [(first + pair) * cells + cell for pair in pairs for cell in range(cells)]
        positions = None if self.keep is None else [computed.index(position) for position in self.keep]
        return picked(side_by_side(found, max([pattern.bins for pattern in patterns])), positions)
