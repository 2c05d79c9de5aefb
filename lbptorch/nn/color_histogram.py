"""Plain colour histograms, which see what LBP is blind to."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lbptorch.color.spaces import SPACES, space_name
from lbptorch.functional.lbp import takes_strips
from lbptorch.kernels import ops
from lbptorch.kernels.dispatch import BACKENDS
from lbptorch.nn.descriptor import Descriptor, Planes
from lbptorch.patterns.options import check_choice


class ColorHistogram(Descriptor):
    """(N, components, levels): the share of the pixels in each equal step of each component's full range.

    >>> ColorHistogram("hsv", 16)(torch.rand(2, 3, 8, 8)).shape
    torch.Size([2, 3, 16])
    """

    def __init__(
        self, space: str = "rgb", levels: int = 64, *, keep: Sequence[int] | None = None, backend: str = "auto"
    ) -> None:
        super().__init__(keep)
        check_choice("backend", backend, BACKENDS)
        if levels not in (2, 4, 8, 16, 32, 64, 128, 256):
            raise ValueError(f"levels must be a power of two from 2 to 256, got {levels!r}")
        self.space, self.levels, self.backend = space_name(space), levels, backend
        self._check_keep()

    @property
    def bins(self) -> int:
        return self.levels

    def takes_strips(self) -> bool:
        return takes_strips(None, self.backend)

    def all_names(self) -> list[str]:
        return list(SPACES[self.space].ranges)

    def describe(self, planes: Planes, mask: Tensor | None, wanted: Sequence[int] | None) -> Tensor:
        values = planes.hard(self.space, self.backend)
        if wanted is not None:
            values = torch.stack([values[:, position] for position in wanted], dim=1)
        if values.dtype == torch.uint16:
            values = (values.int() // 256).to(torch.uint8)
        if planes.layout is not None:
            return ops.strip_value_histograms(values, mask, planes.layout, self.levels)
        return ops.value_histograms(values, mask, self.levels, self.backend)
