"""Completed local binary patterns."""

from collections.abc import Sequence

from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.operator import OperatorDescriptor
from lbptorch.engine.counts import Code, Count
from lbptorch.engine.values import Value, mean_of
from lbptorch.patterns.pattern import Pattern


class CLBP(OperatorDescriptor):
    """Completed LBP (Guo, Zhang and Zhang 2010), which adds contrast and brightness, and suits textures that turn.

    It counts three codes jointly, for P neighbours on a circle. Let d be a neighbour less the centre. S is the riu2
    code of ``d >= 0``. M is the riu2 code of |d| being at least its mean over all pixels that have a code. C is 1 where
    the centre is at least the image's mean. A pixel's bin is ``(S × (P + 2) + M) × 2 + C``.

    It takes images and a mask as every :class:`Descriptor` does, and gives (N, radii × planes × cells, 2 (P + 2)²).

    Args:
        space: The colour space whose planes are described, by its name in :func:`convert_color`. None takes the images'
            own channels. Floats must lie in [0, 1], and hard counts round them to 8 bits.
        points: The number of neighbours, P: one number, or one for each radius.
        radius: The distance of the neighbours in pixels. Several radii give histograms for each.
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
        >>> lbptorch.CLBP(points=(8, 16), radius=(1, 2))(torch.rand(2, 3, 16, 16)).shape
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
