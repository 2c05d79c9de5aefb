"""The LBP layers. Their arguments are those of :func:`lbp_codes` and :func:`lbp_histogram`."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor

from lbptorch._utils.modules import Configured
from lbptorch.color.spaces import HALF_LEVEL
from lbptorch.descriptors.base import Descriptor, Planes, pick, side_by_side
from lbptorch.descriptors.operator import CountingOperator, Operator
from lbptorch.functional.batching import Images, map_to_maps
from lbptorch.functional.color import hard_planes
from lbptorch.functional.lbp import batch_codes, takes_strips
from lbptorch.patterns.pairs import Pairs
from lbptorch.patterns.pattern import Pattern


class LBP(Operator, Configured):
    """Code maps, (N, pairs, H', W'), of images in a colour space; ``space=None`` converts nothing.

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
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self._set_operator(space, pairs, points, radius, shape, mapping, border, None, backend)
        if len(self._trial_patterns()) > 1:
            raise ValueError("an LBP layer has one radius and one mapping; use one layer for each")

    @property
    def names(self) -> list[str]:
        """The pair of each code map, such as ``"R,G"``."""
        return self._pair_names(self._patterns(len(self._components()))[0])

    def forward(self, images: Images) -> Any:
        return map_to_maps(self._encode, images)

    def _encode(self, batch: Tensor, _: object) -> Tensor:
        planes = hard_planes(batch, self.space, self.backend)
        return batch_codes(planes, self._patterns(planes.shape[1])[0], self.backend)


class LBPHistogram(CountingOperator, Descriptor):
    """LBP histograms, (N, histograms, bins), ordered by radius, then mapping, then pair, then cell.

    Args:
        space: a space of :func:`convert_color`, or None to take any planes as they are.
        radius: one, or several. ``points`` is then one number or one per radius, and narrower histograms
            end in zeros.
        mapping: one, or several, which share a pass over the pixels.
        learn_temperature: make the temperature a parameter, ``log_temperature``.
        in_channels: with ``space=None``, lets ``names`` and ``out_features`` be known.
        keep: the positions of the histograms to compute; see :meth:`select`.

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
        backend: str = "auto",
    ) -> None:
        super().__init__(keep)
        self._set_operator(space, pairs, points, radius, shape, mapping, border, in_channels, backend)
        patterns = self._trial_patterns(grid)
        self.grid = patterns[0].grid
        self._set_counting(patterns, skip_zero, temperature, learn_temperature, lean, straight_through, normalize)
        self._check_keep()

    @property
    def bins(self) -> int:
        return max(pattern.bins for pattern in self._trial_patterns())

    def takes_strips(self) -> bool:
        return takes_strips(self.temperature, self.backend)

    def all_names(self) -> list[str]:
        patterns = self._patterns(len(self._components()))
        cells = [f" cell={y},{x}" for y, x in product(*map(range, self.grid))] if self.grid != (1, 1) else [""]
        return [
            f"{pair}{self._variant_name(pattern)}{cell}"
            for pattern in patterns
            for pair in self._pair_names(pattern)
            for cell in cells
        ]

    def describe(self, planes: Planes, mask: Tensor | None, wanted: Sequence[int] | None) -> Tensor:
        patterns = self._patterns(self._channels_of(planes.images), self.grid, None, self.skip_zero)
        if wanted is None and len(patterns) == 1:
            return self._count(planes, mask, patterns[0])
        cells, needed, computed = self.grid[0] * self.grid[1], [], []
        for variant, pattern in enumerate(patterns):
            if wanted is not None:
                first = variant * pattern.pair_count
                pairs = sorted({p // cells - first for p in wanted if 0 <= p // cells - first < pattern.pair_count})
                computed += [(first + pair) * cells + cell for pair in pairs for cell in range(cells)]
                pattern = pattern.with_pairs(pairs)
            if pattern.centres:
                needed.append(pattern)
        results = self._count_all(planes, mask, needed)
        return pick(side_by_side(results, max([pattern.bins for pattern in patterns])), computed, wanted)

    def _variant_name(self, pattern: Pattern) -> str:
        points = f" p={pattern.points}" if isinstance(self.points, tuple) else ""
        radius = f" r={pattern.radius:g}" if self.radius != 1 else ""
        return points + radius + (f" {pattern.mapping}" if isinstance(self.mapping, tuple) else "")


class LBPPool2d(CountingOperator):
    """A histogram for each cell, as channels: (N, pairs × bins, H // cell, W // cell), to feed convolutions.

    The arguments are those of :class:`LBPHistogram`. As in pooling, a remainder of rows or columns is left
    out. With ``border="valid"`` the cells lie on the smaller code map.

    >>> LBPPool2d(8, mapping="riu2")(torch.rand(2, 3, 32, 40)).shape
    torch.Size([2, 30, 4, 5])
    """

    def __init__(
        self,
        cell_size: int | Sequence[int],
        space: str | None = "rgb",
        pairs: Pairs = "within",
        *,
        points: int | Sequence[int] = 8,
        radius: float | Sequence[float] = 1,
        shape: str = "square",
        mapping: str | Sequence[str] = "none",
        border: str = "replicate",
        skip_zero: bool = False,
        temperature: float | None = None,
        learn_temperature: bool = False,
        lean: float = HALF_LEVEL,
        straight_through: bool = False,
        normalize: bool = True,
        in_channels: int | None = None,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self._set_operator(space, pairs, points, radius, shape, mapping, border, in_channels, backend)
        patterns = self._trial_patterns(cell_size=cell_size)
        if border == "valid" and len({pattern.margin for pattern in patterns}) > 1:
            raise ValueError("with border='valid' the cells of several radii do not line up; choose another border")
        self.cell_size = patterns[0].cell_size
        self._set_counting(patterns, skip_zero, temperature, learn_temperature, lean, straight_through, normalize)

    @property
    def out_channels(self) -> int:
        return sum(pattern.pair_count * pattern.bins for pattern in self._patterns(len(self._components())))

    def patterns(self) -> tuple[Pattern, ...]:
        return self._trial_patterns(cell_size=self.cell_size)

    def forward(self, images: Images, mask: Images | None = None) -> Any:
        return map_to_maps(self._pool, images, mask)

    def _pool(self, batch: Tensor, mask: Tensor | None) -> Tensor:
        patterns = self._patterns(self._channels_of(batch), 1, self.cell_size, self.skip_zero)
        by_cell = (patterns[0].pair_count, *patterns[0].cells(*batch.shape[2:]))
        counted = self._count_all(Planes(batch), mask, patterns)
        maps = [histograms.unflatten(1, by_cell).permute(0, 1, 4, 2, 3).flatten(1, 2) for histograms in counted]
        return self._in_own_dtype(maps[0] if len(maps) == 1 else torch.cat(maps, dim=1))
