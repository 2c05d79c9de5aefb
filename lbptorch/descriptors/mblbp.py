"""Multi-block local binary patterns."""

from collections.abc import Sequence

from lbptorch._utils.checks import per_axis
from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.planes import PlaneDescriptor
from lbptorch.engine.counts import Code, Count
from lbptorch.engine.values import Value

_BLOCKS = (0, -1), (1, -1), (1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1)  # from bit 0, as in scikit-image
_FROM_THE_EAST = 4, 5, 6, 7, 0, 1, 2, 3


class MBLBP(PlaneDescriptor):
    """Multi-block LBP (Zhang et al. 2007): the code of 3 × 3 blocks of pixels, at every position. (N, planes, bins).

    A bit is 1 where a block's sum is at least that of the central one. The weights are those of scikit-image's
    ``multiblock_lbp``: ``128 64 32 / 1 . 16 / 2 4 8``.

    Args:
        space: a space of :func:`convert_color`, or None for the images' own channels. Floats are rounded to 8 bits.
        block: the rows and columns of one block. The other arguments are those of :class:`LBPHistogram`.

    >>> import torch
    >>> MBLBP(block=(2, 3), mapping="uniform")(torch.rand(2, 3, 16, 16)).shape
    torch.Size([2, 1, 59])
    """

    def __init__(
        self,
        space: str | None = "gray",
        block: int | Sequence[int] = (3, 3),
        *,
        mapping: str = "none",
        border: str = "valid",
        grid: int | Sequence[int] = (1, 1),
        normalize: bool = True,
        in_channels: int | None = None,
        keep: Sequence[int] | None = None,
        temperature: float | None = None,
        learn_temperature: bool = False,
        straight_through: bool = False,
        mean: Statistic = None,
        std: Statistic = None,
        check_values: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            keep, temperature=temperature, learn_temperature=learn_temperature, straight_through=straight_through,
            mean=mean, std=std, check_values=check_values,
        )  # fmt: skip
        self.block, self.mapping = per_axis("block", block), mapping
        self._set_planes(space, in_channels, backend)
        self._set_counting(border, grid, normalize)

    def counts_of(self, values: Value) -> list[Count]:
        height, width = self.block
        block = values.box(height, width).kept()
        bits = [block.at(row * height, column * width) >= block for row, column in _BLOCKS]
        return [Count([Code.of_bits(bits, self.mapping, _FROM_THE_EAST)])]
