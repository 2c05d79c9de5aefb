"""Median robust extended local binary patterns."""

from collections.abc import Sequence

from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.planes import PlaneDescriptor
from lbptorch.engine.counts import Code, Count
from lbptorch.engine.values import Value, mean_of

_RADII, _POINTS = (2, 4, 6, 8), 8


class MRELBP(PlaneDescriptor):
    """Median robust extended LBP (Liu et al. 2016), which withstands turns, noise and blur: (N, 4 × planes, 200).

    At each radius r of 2, 4, 6 and 8, eight neighbours are read from the medians of windows of side r + 1. NI is the
    riu2 code of a neighbour being at least their mean, and RD that of it being at least its like at the radius before.
    The centre is the median of 3 × 3 pixels, and stands in for that ring at r = 2. CI is 1 where the centre is at least
    its mean over the pixels that have a code. A pixel's bin is ``(NI × 10 + RD) × 2 + CI``.

    Args:
        space: a space of :func:`convert_color`, or None for the images' own channels. Floats are rounded to 8 bits.
        border: ``"valid"`` leaves out 1.5 r pixels at each side, and so needs images of 25 × 25. This and the other
            arguments are those of :class:`LBPHistogram`.

    >>> import torch
    >>> MRELBP()(torch.rand(2, 3, 32, 32)).shape
    torch.Size([2, 4, 200])
    """

    def __init__(
        self,
        space: str | None = "gray",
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
        self._set_counting(border, grid, normalize)

    def counts_of(self, values: Value) -> list[Count]:
        centre, counts = values.median(3), []
        inner = [centre] * _POINTS
        for radius in _RADII:
            ring = values.median(radius + 1).ring(_POINTS, radius)
            level = mean_of(ring)
            neighbours = Code.of_bits([one >= level for one in ring], "riu2")
            radial = Code.of_bits([one >= nearer for one, nearer in zip(ring, inner, strict=True)], "riu2")
            central = Code.of_bits([centre >= centre.image_mean(radius + radius // 2)])
            counts.append(Count([neighbours, radial, central], f"r={radius}"))
            inner = ring
        return counts
