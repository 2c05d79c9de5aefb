"""Plain colour histograms, which see what LBP is blind to."""

from collections.abc import Sequence

from lbptorch._utils.checks import check_count
from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.planes import PlaneDescriptor
from lbptorch.engine.counts import Code, Count
from lbptorch.engine.values import Value


class ColorHistogram(PlaneDescriptor):
    """(N, components, levels): the share of the pixels in each equal step of each component's full range.

    ``space=None`` takes ``in_channels`` bands as they are, and ``normalize=False`` gives counts. With a
    ``temperature``, each edge between two steps is a sigmoid; that and the rest are as in :class:`Descriptor`.

    >>> import torch
    >>> ColorHistogram("hsv", 16)(torch.rand(2, 3, 8, 8)).shape
    torch.Size([2, 3, 16])
    """

    def __init__(
        self,
        space: str | None = "rgb",
        levels: int = 64,
        *,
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
        if levels not in (2, 4, 8, 16, 32, 64, 128, 256):
            raise ValueError(f"levels must be a power of two from 2 to 256, got {levels!r}")
        if space is None:
            check_count("with space=None, in_channels", in_channels)
        self._set_planes(space, in_channels, backend)
        self.levels = levels
        self._set_counting("valid", 1, normalize)

    def counts_of(self, values: Value) -> list[Count]:
        return [Count([Code.of_levels(values, self.levels)])]
