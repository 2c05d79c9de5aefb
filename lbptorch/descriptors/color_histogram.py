"""Plain colour histograms, which see what LBP is blind to."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lbptorch._utils.checks import check_choice, check_count
from lbptorch.color.spaces import SPACES, space_name
from lbptorch.descriptors.base import Descriptor, Planes
from lbptorch.functional.lbp import takes_strips
from lbptorch.kernels import ops
from lbptorch.kernels.dispatch import BACKENDS

_LEVELS = torch.uint8, torch.uint16


class ColorHistogram(Descriptor):
    """(N, components, levels): the share of the pixels in each equal step of each component's full range.

    ``space=None`` takes ``in_channels`` bands of uint8 or uint16 as they are.

    >>> ColorHistogram("hsv", 16)(torch.rand(2, 3, 8, 8)).shape
    torch.Size([2, 3, 16])
    """

    def __init__(
        self,
        space: str | None = "rgb",
        levels: int = 64,
        *,
        in_channels: int | None = None,
        keep: Sequence[int] | None = None,
        backend: str = "auto",
    ) -> None:
        super().__init__(keep)
        check_choice("backend", backend, BACKENDS)
        if levels not in (2, 4, 8, 16, 32, 64, 128, 256):
            raise ValueError(f"levels must be a power of two from 2 to 256, got {levels!r}")
        if space is None:
            check_count("with space=None, in_channels", in_channels)
        self.space = None if space is None else space_name(space)
        self.levels, self.in_channels, self.backend = levels, in_channels, backend
        self._check_keep()

    @property
    def bins(self) -> int:
        return self.levels

    def takes_strips(self) -> bool:
        return takes_strips(None, self.backend)

    def all_names(self) -> list[str]:
        return list(map(str, range(self.in_channels or 0)) if self.space is None else SPACES[self.space].ranges)

    def describe(self, planes: Planes, mask: Tensor | None, wanted: Sequence[int] | None) -> Tensor:
        values = planes.hard(self.space, self.backend)
        if self.space is None and (values.shape[1] != self.in_channels or values.dtype not in _LEVELS):
            got = f"{values.shape[1]} of {values.dtype}"
            raise ValueError(f"expected in_channels={self.in_channels} of uint8 or uint16, got {got}")
        if wanted is not None:
            values = torch.stack([values[:, position] for position in wanted], dim=1)
        if values.dtype == torch.uint16:
            values = (values.int() // 256).to(torch.uint8)
        if planes.layout is not None:
            return ops.strip_value_histograms(values, mask, planes.layout, self.levels)
        return ops.value_histograms(values, mask, self.levels, self.backend)
