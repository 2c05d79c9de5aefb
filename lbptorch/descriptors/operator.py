"""The settings of the LBP operator and of its soft form, which several layers share."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lbptorch._utils.checks import check_choice, check_count, check_number
from lbptorch.color.spaces import SPACES, space_name
from lbptorch.descriptors.base import HistogramLayer, Planes
from lbptorch.functional.lbp import check_softness, hard_histograms, soft_histograms
from lbptorch.kernels import ops
from lbptorch.kernels.dispatch import BACKENDS
from lbptorch.kernels.soft_ops import check_affordable
from lbptorch.patterns.pairs import Pairs, channel_pairs
from lbptorch.patterns.pattern import Pattern, make_patterns

_ANY_CHANNELS = 2**31


class Operator(nn.Module):
    """Holds and checks the arguments of :func:`lbp_codes`, for one scale or several."""

    def _set_operator(
        self,
        space: str | None,
        pairs: Pairs,
        points: int | Sequence[int],
        radius: float | Sequence[float],
        shape: str,
        mapping: str | Sequence[str],
        border: str,
        in_channels: int | None,
        backend: str,
    ) -> None:
        check_choice("backend", backend, BACKENDS)
        if in_channels is not None:
            check_count("in_channels", in_channels)
        self.space = None if space is None else space_name(space)
        self.pairs: Pairs = pairs if isinstance(pairs, str) else tuple(channel_pairs(pairs, _ANY_CHANNELS))
        self.points = tuple(points) if isinstance(points, Sequence) else points
        self.radius = tuple(radius) if isinstance(radius, Sequence) else radius
        self.mapping: Any = tuple(mapping) if isinstance(mapping, (list, tuple)) else mapping
        self.shape, self.border = shape, border
        self.in_channels, self.backend = in_channels, backend
        self._trial_patterns()

    def _patterns(
        self,
        channels: int,
        grid: int | Sequence[int] = 1,
        cell_size: int | Sequence[int] | None = None,
        skip_zero: bool = False,
    ) -> tuple[Pattern, ...]:
        options = channels, self.pairs, self.shape, self.points, self.radius, self.mapping, self.border
        return make_patterns(*options, grid, cell_size, skip_zero)

    def _trial_patterns(
        self, grid: int | Sequence[int] = 1, cell_size: int | Sequence[int] | None = None
    ) -> tuple[Pattern, ...]:
        """Patterns to check the settings with, before the channels of the input are known."""
        if self.space is None and self.in_channels is None:
            return self._patterns(1 if isinstance(self.pairs, str) else _ANY_CHANNELS, grid, cell_size)
        return self._patterns(len(self._components()), grid, cell_size)

    def _channels_of(self, images: Tensor) -> int:
        if self.space is not None:
            return len(SPACES[self.space].ranges)
        if self.in_channels is not None and images.shape[1] != self.in_channels:
            raise ValueError(f"expected in_channels={self.in_channels}, got {images.shape[1]} channels")
        return images.shape[1]

    def _pair_names(self, pattern: Pattern) -> list[str]:
        names = self._components()
        return [f"{names[c]},{names[k]}" for c, k in zip(pattern.centres, pattern.neighbours, strict=True)]

    def _components(self) -> list[str]:
        if self.space is not None:
            return list(SPACES[self.space].ranges)
        if self.in_channels is not None:
            return [str(plane) for plane in range(self.in_channels)]
        if isinstance(self.pairs, str):
            raise ValueError("with space=None, give in_channels to know the histograms before the first image")
        return [str(plane) for plane in range(max(max(pair) for pair in self.pairs) + 1)]


class CountingOperator(Operator, HistogramLayer):
    """Adds the arguments of :func:`lbp_histogram` that decide how codes are counted."""

    def _set_counting(
        self,
        patterns: Sequence[Pattern],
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
        for pattern in patterns:
            pattern.check_countable()
            if temperature is not None:
                check_affordable(pattern)
        self.skip_zero, self.normalize = skip_zero, normalize
        self.temperature, self.learn_temperature = temperature, learn_temperature
        self.lean, self.straight_through = lean, straight_through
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

    def _count_all(self, planes: Planes, mask: Tensor | None, patterns: Sequence[Pattern]) -> list[Tensor]:
        """The histograms of each pattern. Those that differ only in their mapping share one pass."""
        if not isinstance(self.mapping, tuple):
            return [self._count(planes, mask, pattern) for pattern in patterns]
        results, unmapped = [], [pattern.unmapped() for pattern in patterns]
        counted: tuple[Pattern, Tensor] | None = None
        for pattern, plain in zip(patterns, unmapped, strict=True):
            if self.temperature is not None or pattern.points > 8 or unmapped.count(plain) == 1:
                results.append(self._count(planes, mask, pattern))
                continue
            if counted is None or counted[0] != plain:
                hard = planes.hard(self.space, self.backend)
                counted = plain, hard_histograms(hard, mask, planes.layout, plain, self.backend, normalize=False)
            results.append(ops.mapped(counted[1], self.normalize, self.backend, pattern))
        return results

    def _count(self, planes: Planes, mask: Tensor | None, pattern: Pattern) -> Tensor:
        temperature = self.current_temperature()
        options = pattern, self.backend, self.normalize
        if temperature is None:
            return hard_histograms(planes.hard(self.space, self.backend), mask, planes.layout, *options)
        hard = planes.hard(self.space, self.backend) if self.straight_through else None
        return soft_histograms(planes.soft(self.space), mask, *options, temperature, self.lean, hard)
