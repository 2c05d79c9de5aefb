"""Median robust extended local binary patterns."""

from collections.abc import Sequence

from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.planes import PlaneDescriptor
from lbptorch.engine.counts import Code, Count
from lbptorch.engine.values import Value, mean_of

_RADII, _POINTS = (2, 4, 6, 8), 8


class MRELBP(PlaneDescriptor):
    """Median robust extended LBP (Liu et al. 2016), which compares medians, and so withstands turns, noise and blur.

    At each radius r of 2, 4, 6 and 8, eight neighbours are read from the medians of windows of side r + 1. The centre
    is the median of 3 × 3 pixels. Three codes are counted jointly, in the bin ``(NI × 10 + RD) × 2 + CI``:

    - NI is the riu2 code of each neighbour being at least the mean of the eight.
    - RD is the riu2 code of each neighbour being at least the one in the same direction at the radius before. At r = 2
      it is compared with the centre.
    - CI is 1 where the centre is at least its mean over the pixels that have a code.

    It takes images and a mask as every :class:`Descriptor` does, and gives (N, 4 × planes × cells, 200).

    Args:
        space: The colour space whose planes are described, by its name in :func:`convert_color`. None takes the images'
            own channels. Floats must lie in [0, 1], and hard counts round them to 8 bits.
        border: ``"valid"`` leaves out 1.5 r pixels at each side, and so needs images of at least 25 × 25. ``"zeros"``,
            ``"reflect"``, ``"replicate"`` and ``"circular"`` pad the planes instead.
        grid: The (rows, columns) of cells into which the image is cut, or one number for both. Each cell gets its own
            histograms.
        normalize: Whether each histogram is scaled to sum 1. Otherwise it holds numbers of pixels.
        in_channels: With ``space=None``, how many channels the images have. ``names`` and ``out_features`` need it.
        keep: The positions of the histograms to compute, or None for all. See :meth:`Descriptor.select`.
        temperature: If given, each comparison is a sigmoid of this width, as a share of the full range, and gradients
            reach the images.
        learn_temperature: Whether the temperature is trained, as the parameter ``log_temperature``.
        straight_through: Whether a layer with a temperature gives the hard result, with the gradient of the soft one.
        mean: If float images come as ``(image - mean) / std``, give both, and the layer undoes that.
        std: The standard deviation that goes with ``mean``.
        check_values: Whether NaN, infinity and floats far outside [0, 1] are refused. The check waits for a GPU.
        backend: The kernels that do the work: ``"auto"``, ``"numba"``, ``"triton"`` or ``"reference"``.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> lbptorch.MRELBP()(torch.rand(2, 3, 32, 32)).shape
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
