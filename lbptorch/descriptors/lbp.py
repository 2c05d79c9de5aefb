"""Plain LBP as layers: code maps, and histograms."""

from collections.abc import Sequence
from typing import overload

from torch import Tensor

from lbptorch._utils.checks import check_number
from lbptorch.color.normalization import Statistic
from lbptorch.color.spaces import HALF_LEVEL
from lbptorch.descriptors.base import Descriptor
from lbptorch.descriptors.operator import CountingOperator, Operator
from lbptorch.engine import run
from lbptorch.engine.inputs import Images, map_to_maps, with_nan_passed
from lbptorch.functional.soft import soft_maps
from lbptorch.patterns.pairs import Pairs
from lbptorch.patterns.pattern import Pattern


class LBP(Operator):
    """A layer that gives the Local Binary Pattern code of every pixel, in a colour space.

    A code has one bit for each neighbour, which is 1 where that neighbour is at least as large as the centre. The layer
    takes (N, 3, H, W) RGB images and gives (N, pairs, H', W') integer code maps. With a ``temperature``, each pixel has
    its expected code instead, as a differentiable float.

    Args:
        space: The colour space whose planes are compared, by its name in :func:`convert_color`. None converts nothing,
            and takes any channels with any finite values.
        pairs: Which planes give the centre and the neighbours: ``"within"``, ``"all"``, ``"opponent"``, or a list of
            (centre, neighbour) plane numbers. See :func:`lbp_codes`.
        points: The number of neighbours, P. The square has 8.
        radius: The distance of the neighbours in pixels. On the square it is a whole number.
        shape: Whether the neighbours lie on a ``"square"`` or on a ``"circle"``.
        mapping: How codes are numbered: ``"none"``, ``"uniform"``, ``"riu2"`` or ``"ri"``, as in :func:`lbp_codes`.
        border: ``"valid"`` leaves out the pixels that lack a neighbour. ``"zeros"``, ``"reflect"``, ``"replicate"`` and
            ``"circular"`` pad the planes instead.
        temperature: If given, each comparison is a sigmoid of this width, as a share of the full range, and gradients
            reach the images.
        learn_temperature: Whether the temperature is trained, as the parameter ``log_temperature``.
        lean: What a soft comparison adds to the neighbour, so that a tie tips towards 1. It is half an 8-bit level by
            default.
        straight_through: Whether a layer with a temperature gives the hard result, with the gradient of the soft one.
        mean: If float images come as ``(image - mean) / std``, give both, and the layer undoes that.
        std: The standard deviation that goes with ``mean``.
        check_values: Whether NaN, infinity and floats far outside [0, 1] are refused. The check waits for a GPU.
        backend: The kernels that do the work: ``"auto"``, ``"numba"``, ``"triton"`` or ``"reference"``.

    See Also:
        :func:`lbp_codes` is the function, and :class:`LBPHistogram` counts the codes.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> layer = lbptorch.LBP("hsv", border="reflect")
        >>> layer(torch.rand(2, 3, 8, 8)).shape, layer.names
        (torch.Size([2, 3, 8, 8]), ['H,H', 'S,S', 'V,V'])
    """

    def __init__(
        self,
        space: str | None = "rgb",
        pairs: Pairs = "within",
        *,
        points: int = 8,
        radius: float = 1,
        shape: str = "square",
        mapping: str = "none",
        border: str = "valid",
        temperature: float | None = None,
        learn_temperature: bool = False,
        lean: float = HALF_LEVEL,
        straight_through: bool = False,
        mean: Statistic = None,
        std: Statistic = None,
        check_values: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            temperature=temperature, learn_temperature=learn_temperature, straight_through=straight_through,
            mean=mean, std=std, check_values=check_values,
        )  # fmt: skip
        check_number("lean", lean)
        self.lean = lean
        self._set_planes(space, None, backend)
        self._set_operator(pairs, points, radius, shape, mapping, border)
        if len(self._patterns(self._trial_channels())) > 1:
            raise ValueError("an LBP layer has one radius and one mapping; use one layer for each")

    @property
    def names(self) -> list[str]:
        """The planes of the centre and of the neighbours for each code map, such as ``"R,G"``."""
        return [count.name for count in self.counts()]

    @overload
    def forward(self, images: Tensor) -> Tensor: ...
    @overload
    def forward(self, images: Sequence[Tensor]) -> list[Tensor]: ...
    def forward(self, images: Images) -> Tensor | list[Tensor]:
        """Compute the code maps.

        Args:
            images: A batch (N, C, H, W), one image (C, H, W), or a list of (C, H, W) of any sizes. For a colour space
                they are RGB, as uint8, uint16, or floats in [0, 1].

        Returns:
            The codes as (N, pairs, H', W'), as :func:`lbp_codes` gives them. There is no N for one image, and a list
            gives a list.
        """
        return map_to_maps(self._encode, self._restored(images))

    def _encode(self, batch: Tensor, _: object) -> Tensor:
        text = self._text(batch, self.check_values)
        if self.temperature is None:
            return run.maps(text, batch, self.backend)
        found = soft_maps(text, batch, self._softness(), self.backend)
        return found if self.check_values else with_nan_passed(found, batch)

    def _variant_name(self, pattern: Pattern) -> str:
        return ""


class LBPHistogram(CountingOperator, Descriptor):
    """A layer that describes an image by histograms of its Local Binary Patterns, in a colour space.

    Each pixel gets a code with one bit for each neighbour, which is 1 where that neighbour is at least as large as the
    centre. The centre and the neighbours may come from different colour planes, and each such pair has its own
    histogram. The default is the nine pairs of RGB, with 256 bins each.

    The layer takes (N, 3, H, W) RGB images, one image or a list, and a mask; see :meth:`Descriptor.forward`. It gives
    (N, histograms, bins), ordered by radius, then mapping, then pair, then cell. Histograms with fewer bins than the
    widest end in zeros. Several mappings share one pass over the pixels.

    Args:
        space: The colour space whose planes are compared, by its name in :func:`convert_color`. None converts nothing,
            and takes any channels with any finite values, such as a network's activations.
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
        skip_zero: Whether to count only the pixels whose centre value is not zero.
        temperature: If given, each comparison is a sigmoid of this width, as a share of the full range, and gradients
            reach the images.
        learn_temperature: Whether the temperature is trained, as the parameter ``log_temperature``.
        lean: What a soft comparison adds to the neighbour, so that a tie tips towards 1. It is half an 8-bit level by
            default.
        straight_through: Whether a layer with a temperature gives the hard result, with the gradient of the soft one.
        normalize: Whether each histogram is scaled to sum 1. Otherwise it holds numbers of pixels.
        in_channels: With ``space=None``, how many channels the images have. ``names`` and ``out_features`` need it.
        keep: The positions of the histograms to compute, or None for all. See :meth:`Descriptor.select`.
        mean: If float images come as ``(image - mean) / std``, give both, and the layer undoes that.
        std: The standard deviation that goes with ``mean``.
        check_values: Whether NaN, infinity and floats far outside [0, 1] are refused. The check waits for a GPU.
        backend: The kernels that do the work: ``"auto"``, ``"numba"``, ``"triton"`` or ``"reference"``.

    See Also:
        :func:`lbp_histogram` is the function, and :class:`LBPPool2d` keeps where in the image each pattern lies.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> layer = lbptorch.LBPHistogram("yuv", "opponent")
        >>> layer.names
        ['Y,Y', 'Y,U', 'Y,V', 'U,U', 'U,V', 'V,V']
        >>> layer(torch.rand(2, 3, 16, 16)).shape, layer.out_features
        (torch.Size([2, 6, 256]), 1536)
    """

    def __init__(
        self,
        space: str | None = "rgb",
        pairs: Pairs = "all",
        *,
        points: int | Sequence[int] = 8,
        radius: float | Sequence[float] = 1,
        shape: str = "square",
        mapping: str | Sequence[str] = "none",
        border: str = "valid",
        grid: int | Sequence[int] = (1, 1),
        skip_zero: bool = False,
        temperature: float | None = None,
        learn_temperature: bool = False,
        lean: float = HALF_LEVEL,
        straight_through: bool = False,
        normalize: bool = True,
        in_channels: int | None = None,
        keep: Sequence[int] | None = None,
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
        self._set_operator(pairs, points, radius, shape, mapping, border)
        self._set_counting(grid, skip_zero, lean, normalize)
        self._check_keep()

    @property
    def bins(self) -> int:
        return max(pattern.bins for pattern in self._patterns(self._trial_channels()))
