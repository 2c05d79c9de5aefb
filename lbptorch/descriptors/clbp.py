"""Completed local binary patterns."""

from collections.abc import Sequence

from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.operator import OperatorDescriptor
from lbptorch.engine.counts import Code, Count
from lbptorch.engine.values import Value, mean_of
from lbptorch.patterns.pattern import Pattern


class CLBP(OperatorDescriptor):
    """Completed LBP (Guo, Zhang and Zhang 2010): the joint histogram of three codes on the circle, for each plane.

    With d for a neighbour less the centre, S is the riu2 code of ``d >= 0``, and M that of ``|d| >=`` the mean of |d|
    over all pixels that have a code. C is 1 where the centre is at least the image's mean. A pixel's bin is
    ``(S × (P + 2) + M) × 2 + C``, so the result is (N, scales × planes, 2 (P + 2)²). A turn changes it little.

    Args:
        space: a space of :func:`convert_color`, or None for the images' own channels. Floats are rounded to 8 bits.
        points: P; one number, or one for each radius.
        radius: one, or several. The other arguments are those of :class:`LBPHistogram`.

    >>> import torch
    >>> CLBP(points=(8, 16), radius=(1, 2))(torch.rand(2, 3, 16, 16)).shape
    torch.Size([2, 2, 648])
    """

    def __init__(
        self,
        space: str | None = "gray",
        points: int | Sequence[int] = 8,
        radius: float | Sequence[float] = 1,
        *,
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
        self._set_planes(space, in_channels, backend)
        self._set_operator("within", points, radius, "circle", "riu2", border)
        self._set_cells(grid, normalize)

    def _pair_counts(self, pattern: Pattern, centre: Value, around: Value) -> list[Count]:
        ring = around.ring(pattern.points, pattern.radius)
        sizes = [abs(neighbour - centre) for neighbour in ring]
        usual_size = mean_of(sizes).image_mean(pattern.margin)
        signs = Code.of_bits([neighbour >= centre for neighbour in ring], "riu2")
        magnitudes = Code.of_bits([size >= usual_size for size in sizes], "riu2")
        return [Count([signs, magnitudes, Code.of_bits([centre >= centre.image_mean()])], margin=pattern.margin)]

    def _pair_name(self, centre: str, neighbours: str) -> str:
        return centre
