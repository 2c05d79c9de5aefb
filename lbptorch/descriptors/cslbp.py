"""Centre-symmetric local binary patterns."""

from collections.abc import Sequence

from lbptorch._utils.checks import check_number
from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.operator import OperatorDescriptor
from lbptorch.engine.counts import Code, Count
from lbptorch.engine.values import Value
from lbptorch.patterns.pattern import Pattern


class CSLBP(OperatorDescriptor):
    """Centre-symmetric LBP (Heikkilä, Pietikäinen and Schmid 2006), a short code of gradients: (N, planes, 2^(P/2)).

    Bit i is 1 where neighbour i exceeds the opposite one by more than ``threshold``. Neighbours are numbered from the
    east and counter-clockwise, on the square too.

    Args:
        space: a space of :func:`convert_color`, or None for the images' own channels. Floats are rounded to 8 bits.
        threshold: in 8-bit levels, whatever the dtype. The default is the paper's 1% of the range.
        points: P, which is even. This and the other arguments are those of :class:`LBPHistogram`.

    >>> import torch
    >>> CSLBP(grid=4)(torch.rand(2, 3, 32, 32)).shape
    torch.Size([2, 16, 16])
    """

    def __init__(
        self,
        space: str | None = "gray",
        threshold: float = 2.55,
        *,
        points: int | Sequence[int] = 8,
        radius: float | Sequence[float] = 1,
        shape: str = "square",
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
        check_number("threshold", threshold, least=0)
        self.threshold = threshold
        self._set_planes(space, in_channels, backend)
        self._set_operator("within", points, radius, shape, "riu2", border)  # the mapping that takes the most points
        self._set_cells(grid, normalize)

    def _pair_counts(self, pattern: Pattern, centre: Value, around: Value) -> list[Count]:
        if pattern.points % 2:
            raise ValueError(f"opposite neighbours need an even number of points, got {pattern.points}")
        ring, half = around.ring(pattern.points, pattern.radius, pattern.shape), pattern.points // 2
        bits = [ring[i] > ring[i + half] + self.threshold for i in range(half)]
        return [Count([Code.of_bits(bits)], margin=pattern.margin)]

    def _pair_name(self, centre: str, neighbours: str) -> str:
        return centre
