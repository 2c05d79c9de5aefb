"""Local ternary patterns."""

from collections.abc import Sequence

from lbptorch._utils.checks import check_number
from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.operator import FusedOperator, OperatorDescriptor
from lbptorch.engine.counts import Count
from lbptorch.engine.values import Value
from lbptorch.functional.lbp import neighbours, pattern_count
from lbptorch.patterns.pairs import Pairs
from lbptorch.patterns.pattern import Pattern


class LTP(FusedOperator, OperatorDescriptor):
    """Local ternary patterns (Tan and Triggs 2010): LBP with a threshold, so that noise in flat areas changes no code.

    Each pair of planes gives two histograms. The code of ``upper`` has a 1 where ``neighbour - centre >= threshold``,
    and that of ``lower`` where ``neighbour - centre <= -threshold``.

    It takes images and a mask as every :class:`Descriptor` does, and gives (N, 2 × pairs, bins) for each radius,
    mapping and cell.

    Args:
        space: The colour space whose planes are described, by its name in :func:`convert_color`. None takes the images'
            own channels. Floats must lie in [0, 1], and hard counts round them to 8 bits.
        threshold: The least difference that sets a bit, in 8-bit levels whatever the dtype.
        pairs: Which planes give the centre and the neighbours: ``"within"``, ``"all"``, ``"opponent"``, or a list of
            (centre, neighbour) plane numbers. See :func:`lbp_codes`.
        points: The number of neighbours, P: one number, or one for each radius. The square has 8.
        radius: The distance of the neighbours in pixels. Several radii give histograms for each.
        shape: Whether the neighbours lie on a ``"square"`` or on a ``"circle"``.
        mapping: How codes become bins: ``"none"``, ``"uniform"``, ``"riu2"`` or ``"ri"``, as in :func:`lbp_codes`.
            Several mappings give histograms for each.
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
        >>> layer = lbptorch.LTP(mapping="uniform")
        >>> layer(torch.rand(2, 3, 16, 16)).shape, layer.names
        (torch.Size([2, 2, 59]), ['Y,Y upper', 'Y,Y lower'])
    """

    def __init__(
        self,
        space: str | None = "gray",
        threshold: float = 5,
        *,
        pairs: Pairs = "within",
        points: int | Sequence[int] = 8,
        radius: float | Sequence[float] = 1,
        shape: str = "square",
        mapping: str | Sequence[str] = "none",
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
        self._set_operator(pairs, points, radius, shape, mapping, border)
        self._set_cells(grid, normalize)

    def _pair_counts(self, pattern: Pattern, centre: Value, around: Value) -> list[Count]:
        ring = neighbours(pattern, around)
        upper = pattern_count(pattern, [neighbour >= centre + self.threshold for neighbour in ring], centre)
        lower = pattern_count(pattern, [neighbour <= centre - self.threshold for neighbour in ring], centre)
        return [upper._replace(name="upper"), lower._replace(name="lower")]

    def _comparisons(self) -> list[tuple[int, float]]:
        return [(1, self.threshold / 255), (-1, self.threshold / 255)]
