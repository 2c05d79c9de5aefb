"""Plain colour histograms, which see what LBP is blind to."""

from collections.abc import Sequence

from lbptorch._utils.checks import check_count
from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.planes import PlaneDescriptor
from lbptorch.engine.counts import Code, Count
from lbptorch.engine.values import Value


class ColorHistogram(PlaneDescriptor):
    """A plain histogram of each colour component. It sees the colours themselves, to which LBP is blind.

    Each component's full range is cut into ``levels`` equal steps. The layer takes images and a mask as every
    :class:`Descriptor` does, and gives (N, components, levels).

    Args:
        space: The colour space whose planes are described, by its name in :func:`convert_color`. None takes the images'
            own channels. Floats must lie in [0, 1], and hard counts round them to 8 bits.
        levels: The number of bins: a power of two from 2 to 256.
        normalize: Whether each histogram is scaled to sum 1. Otherwise it holds numbers of pixels.
        in_channels: How many channels the images have. ``space=None`` requires it.
        keep: The positions of the histograms to compute, or None for all. See :meth:`Descriptor.select`.
        temperature: If given, each edge between two steps is a sigmoid of this width, as a share of the full range, and
            gradients reach the images.
        learn_temperature: Whether the temperature is trained, as the parameter ``log_temperature``.
        straight_through: Whether a layer with a temperature gives the hard result, with the gradient of the soft one.
        mean: If float images come as ``(image - mean) / std``, give both, and the layer undoes that.
        std: The standard deviation that goes with ``mean``.
        check_values: Whether NaN, infinity and floats far outside [0, 1] are refused. The check waits for a GPU.
        backend: The kernels that do the work: ``"auto"``, ``"numba"``, ``"triton"`` or ``"reference"``.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> red = torch.tensor([1.0, 0.0, 0.0]).view(3, 1, 1)
        >>> lbptorch.ColorHistogram("rgb", 2)(red).tolist()
        [[0.0, 1.0], [1.0, 0.0], [1.0, 0.0]]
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
