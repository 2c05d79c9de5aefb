"""Centre-symmetric local binary patterns."""

from collections.abc import Sequence

from lbptorch._utils.checks import check_number
from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.operator import OperatorDescriptor
from lbptorch.engine.counts import Code, Count
from lbptorch.engine.values import Value
from lbptorch.patterns.pattern import Pattern


class CSLBP(OperatorDescriptor):
    """Centre-symmetric LBP (Heikkilä, Pietikäinen and Schmid 2006): a short code of gradients, for describing patches.

    Bit i is 1 where neighbour i exceeds the opposite neighbour by more than ``threshold``. Neighbours are numbered from
    the east and counter-clockwise, on the square too.

    It takes images and a mask as every :class:`Descriptor` does, and gives (N, radii × planes × cells, 2^(P/2)).

    Args:
        space: The colour space whose planes are described, by its name in :func:`convert_color`. None takes the images'
            own channels. Floats must lie in [0, 1], and hard counts round them to 8 bits.
        threshold: The difference that must be exceeded, in 8-bit levels whatever the dtype. The default is the paper's
            1% of the range.
        points: The number of neighbours, P, which must be even: one number, or one for each radius. The square has 8.
        radius: The distance of the neighbours in pixels. Several radii give histograms for each.
        shape: Whether the neighbours lie on a ``"square"`` or on a ``"circle"``.
        border: ``"valid"`` leaves out the pixels that lack a neighbour. ``"zeros"``, ``"reflect"``, ``"replicate"`` and
            ``"circular"`` pad the planes instead.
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
        >>> lbptorch.CSLBP(grid=4)(torch.rand(2, 3, 32, 32)).shape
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
