"""The settings of a fixed recipe, which reads RGB or any number of bands."""

from collections.abc import Sequence

from lbptorch._utils.checks import check_choice, check_count
from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.base import Descriptor
from lbptorch.kernels.dispatch import BACKENDS


class BandDescriptor(Descriptor):
    """A descriptor without a choice of codes. It reads RGB, or ``in_channels`` bands as they are."""

    def __init__(
        self,
        in_channels: int | None = None,
        *,
        normalize: bool = True,
        keep: Sequence[int] | None = None,
        mean: Statistic = None,
        std: Statistic = None,
        check_values: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__(keep, mean=mean, std=std, check_values=check_values)
        check_choice("backend", backend, BACKENDS)
        if in_channels is not None:
            check_count("in_channels", in_channels)
        self.in_channels, self.normalize, self.backend = in_channels, normalize, backend
        self._check_keep()
