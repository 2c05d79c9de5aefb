"""The settings of the LBP operator and of its soft form, which several layers share."""

from __future__ import annotations  # torch 2.9 cannot trace "|" in a nested function's annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from lbptorch._utils.checks import check_number, per_axis
from lbptorch.color.convert import to_shares
from lbptorch.descriptors.base import picked, side_by_side
from lbptorch.descriptors.layer import HistogramLayer
from lbptorch.descriptors.planes import OnPlanes, PlaneDescriptor
from lbptorch.engine.checks import check_channels
from lbptorch.engine.counts import Count
from lbptorch.engine.inputs import Images
from lbptorch.engine.soft import fused
from lbptorch.engine.values import Value
from lbptorch.engine.windows import Windows
from lbptorch.functional.lbp import lbp_count
from lbptorch.patterns.halves import check_affordable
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
        """The counts of one pair of planes. The pair's name will be put before their names."""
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
        return super()._channels(images) if self.space is None and isinstance(self.pairs, str) else None

    def _components(self, channels: int | None) -> list[str]:
        is_told_by_pairs = not isinstance(self.pairs, str) and self.space is None
        return super()._components(max(map(max, self.pairs)) + 1 if is_told_by_pairs else channels)  # type: ignore[operator]

    def _trial_channels(self) -> int | None:
        return super()._trial_channels() if isinstance(self.pairs, str) else None


class OperatorDescriptor(Operator, PlaneDescriptor):
    """A relative of LBP, which declares its own counts for each ring and pair."""


class FusedOperator(Operator, HistogramLayer):
    """An operator whose bits compare a neighbour with the centre, so that the kernels of soft LBP can count them."""

    keep: tuple[int, ...] | None = None

    def _comparisons(self) -> list[tuple[int, float]]:
        """For each count of a pair, s and t in ``s * (neighbour - centre) >= t``. t is a share of the full range."""
        return [(1, 0)]

    def _fused(self, batch: Tensor, mask: Tensor | None, windows: Windows | None, gain: Tensor, lean: Tensor) -> Tensor:
        """Computes only the pairs that are kept."""
        if self.space is None and self.in_channels is not None:
            check_channels(batch.shape[1:], expected=(self.in_channels,))
        if windows is not None and self.grid != (1, 1):
            raise ValueError("a descriptor with a grid has cells already, and cannot be pooled")
        planes, patterns = to_shares(batch, self.space), self._patterns(self._channels(batch))
        comparisons, cells, found, computed = self._comparisons(), self.grid[0] * self.grid[1], [], []
        for variant, pattern in enumerate(patterns):
            for side, (sign, threshold) in enumerate(comparisons):
                pairs = list(range(pattern.pair_count))
                firsts = [((variant * len(pairs) + pair) * len(comparisons) + side) * cells for pair in pairs]
                if self.keep is not None:
                    pairs = [pair for pair in pairs if firsts[pair] in [one - one % cells for one in self.keep]]
                if pairs:
                    options = pattern.with_pairs(pairs), windows or self.grid, self.normalize, self.backend
                    found.append(fused.histograms(planes, mask, sign * gain, lean - threshold * gain, *options))
                    computed += [firsts[pair] + cell for pair in pairs for cell in range(cells)]
        wanted = sorted(computed) if self.keep is None else list(self.keep)
        positions = None if wanted == computed else [computed.index(position) for position in wanted]
        return picked(side_by_side(found, max([pattern.bins for pattern in patterns])), positions)


class CountingOperator(FusedOperator):
    """Adds the arguments of :func:`lbp_histogram` that decide how codes are counted."""

    def _set_counting(self, grid: int | Sequence[int], skip_zero: bool, lean: float, normalize: bool) -> None:
        check_number("lean", lean)
        self.grid, self.skip_zero, self.lean, self.normalize = per_axis("grid", grid), skip_zero, lean, normalize
        for pattern in self._patterns(self._trial_channels()):
            check_bins(pattern.bins)
            if self.temperature is not None:
                check_affordable(pattern.mapping, pattern.points)
