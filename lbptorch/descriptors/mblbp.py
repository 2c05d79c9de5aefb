"""Multi-block local binary patterns."""

from collections.abc import Sequence

from lbptorch._utils.checks import per_axis
from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.planes import PlaneDescriptor
from lbptorch.engine.counts import Code, Count
from lbptorch.engine.values import Value

_BLOCKS = (0, -1), (1, -1), (1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1)  # from bit 0, as in scikit-image
_FROM_THE_EAST = 4, 5, 6, 7, 0, 1, 2, 3


class MBLBP(PlaneDescriptor):
    """Multi-block LBP (Zhang et al. 2007), which compares blocks instead of pixels, and so sees coarse structure.

    At every position, 3 × 3 blocks give a code. A bit is 1 where a block's sum is at least that of the central block.
    The bits weigh ``128 64 32 / 1 . 16 / 2 4 8`` row by row, as in scikit-image's ``multiblock_lbp``.

    It takes images and a mask as every :class:`Descriptor` does, and gives (N, planes × cells, bins).

    Args:
        space: The colour space whose planes are described, by its name in :func:`convert_color`. None takes the images'
            own channels. Floats must lie in [0, 1], and hard counts round them to 8 bits.
        block: The (rows, columns) of pixels in one block, or one number for both.
        mapping: How codes become bins: ``"none"``, ``"uniform"``, ``"riu2"`` or ``"ri"``, as in :func:`lbp_codes`.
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
        >>> lbptorch.MBLBP(block=(2, 3), mapping="uniform")(torch.rand(2, 3, 16, 16)).shape
        torch.Size([2, 1, 59])
    """

    def __init__(
        self,
        space: str | None = "gray",
        block: int | Sequence[int] = (3, 3),
        *,
        mapping: str = "none",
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
        self.block, self.mapping = per_axis("block", block), mapping
        self._set_planes(space, in_channels, backend)
        self._set_counting(border, grid, normalize)

    def counts_of(self, values: Value) -> list[Count]:
        height, width = self.block
        block = values.box(height, width).kept()
        bits = [block.at(row * height, column * width) >= block for row, column in _BLOCKS]
        return [Count([Code.of_bits(bits, self.mapping, _FROM_THE_EAST)])]
