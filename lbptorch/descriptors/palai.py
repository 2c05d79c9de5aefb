"""The descriptors of Palai et al. Grey LBP, their other baseline, is ``LBPHistogram("gray")``."""

from collections.abc import Sequence

from torch import Tensor

from lbptorch._utils.checks import check_number
from lbptorch.color.convert import to_levels
from lbptorch.color.normalization import Statistic
from lbptorch.color.spaces import HALF_LEVEL
from lbptorch.descriptors.lbp import LBPHistogram
from lbptorch.engine.inputs import Images, map_to_rows
from lbptorch.engine.windows import Windows
from lbptorch.kernels.saliency_op import saliency


class LBPNZ(LBPHistogram):
    """Describe the texture of an image's colours by the non-zero LBP histograms of Palai et al.

    A Local Binary Pattern (LBP) is a number with one bit for each neighbour of a pixel, which is set if that neighbour
    is at least as large as the pixel. This layer rounds the a* and b* components of Lab and splits each at zero, which
    gives four planes of how green, red, blue and yellow the pixels are. It counts the patterns of each plane at the
    pixels that are not zero there, so a grey image gives only zeros.

    It is called on RGB images with the shape (N, 3, H, W) or (3, H, W), or on a list of (3, H, W) images of any sizes.
    They are uint8, uint16, or floats in the range [0, 1]. A second argument may be a bool mask with the shape (H, W) or
    (N, H, W), which selects the pixels that are counted.

    Args:
        points: The number of neighbours of a pixel, or one such number for each radius.
        radius: The distance of the neighbours in pixels. Several radii give four histograms each.
        shape: Whether the neighbours lie on a ``"square"``, which has 8 of them, or are interpolated on a ``"circle"``.
        mapping: Which patterns share a bin. ``"none"`` keeps all apart, ``"uniform"`` joins those whose bits change
            more than twice around the pixel, ``"ri"`` joins those that are rotations of each other, and ``"riu2"``
            does both.
        border: ``"valid"`` leaves out the pixels that lack a neighbour. ``"zeros"``, ``"replicate"``, ``"reflect"``
            and ``"circular"`` pad the image instead.
        grid: The rows and columns of cells into which the image is cut. Each cell has its own histograms.
        temperature: Makes each comparison a sigmoid of this width, as a share of the full range, so that the result is
            differentiable. None compares exactly.
        learn_temperature: Whether the temperature is a parameter, named ``log_temperature``.
        lean: What is added to each difference before the sigmoid, so that equal pixels tend to set their bit.
        straight_through: Whether to return the exact histograms with the gradient of the differentiable ones.
        normalize: Whether each histogram is divided by its sum. If not, it holds int64 counts.
        keep: The positions of the histograms to compute. None computes all.
        mean: The mean with which float images were normalised as ``(image - mean) / std``, which is then undone. It is
            one number, or one for each channel.
        std: The standard deviation that goes with ``mean``.
        check_values: Whether to refuse float images that hold NaN or infinity, or that do not lie in [0, 1].
        backend: ``"auto"``, or one of ``"numba"`` (CPU), ``"triton"`` (CUDA) and ``"reference"`` (plain torch).

    Returns:
        float32 histograms with the shape (N, 4, 256) for the default settings, or (4, 256) for one image. Each sums to
        1, or to 0 if no pixel has its colour. :class:`LBPCWIndex` needs the counts, from ``normalize=False``.

    Example:
        >>> import torch
        >>> layer = LBPNZ()
        >>> layer(torch.rand(2, 3, 16, 16)).shape
        torch.Size([2, 4, 256])
        >>> layer.names
        ['green', 'red', 'blue', 'yellow']
    """

    def __init__(
        self,
        *,
        points: int | Sequence[int] = 8,
        radius: float | Sequence[float] = 1,
        shape: str = "square",
        mapping: str = "none",
        border: str = "valid",
        grid: int | Sequence[int] = (1, 1),
        temperature: float | None = None,
        learn_temperature: bool = False,
        lean: float = HALF_LEVEL,
        straight_through: bool = False,
        normalize: bool = True,
        keep: Sequence[int] | None = None,
        mean: Statistic = None,
        std: Statistic = None,
        check_values: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            "lab_sides", "within", points=points, radius=radius, shape=shape, mapping=mapping, border=border,
            grid=grid, skip_zero=True, temperature=temperature, learn_temperature=learn_temperature, lean=lean,
            straight_through=straight_through, normalize=normalize, keep=keep, mean=mean, std=std,
            check_values=check_values, backend=backend,
        )  # fmt: skip

    def _pair_name(self, centre: str, neighbours: str) -> str:
        return neighbours


class LBPSM(LBPHistogram):
    """Describe the texture of the region that stands out in an image, as Palai et al. do.

    A Local Binary Pattern (LBP) is a number with one bit for each of a pixel's eight neighbours, which is set if that
    neighbour is at least as bright as the pixel. This layer makes the image grey and counts the patterns of the pixels
    whose :func:`saliency_map` reaches a threshold. The result has no gradient.

    It is called on RGB or grey images with the shape (N, C, H, W) or (C, H, W), or on a list of (C, H, W) images of any
    sizes. They are uint8, uint16, or floats in the range [0, 1]. A second argument may be a bool mask with the shape
    (H, W) or (N, H, W), outside which no pixel is counted.

    Args:
        threshold: The least saliency of a pixel that is counted, as a multiple of the image's mean saliency.
        normalize: Whether each histogram is divided by its sum. If not, it holds int64 counts.
        keep: The positions of the histograms to compute. None computes all.
        mean: The mean with which float images were normalised as ``(image - mean) / std``, which is then undone. It is
            one number, or one for each channel.
        std: The standard deviation that goes with ``mean``.
        check_values: Whether to refuse float images that hold NaN or infinity, or that do not lie in [0, 1].
        backend: ``"auto"``, or one of ``"numba"`` (CPU), ``"triton"`` (CUDA) and ``"reference"`` (plain torch).

    Returns:
        A float32 histogram for each image, with the shape (N, 1, 256), or (1, 256) for one image. It sums to 1, or to 0
        if no pixel is counted.

    Example:
        >>> import torch
        >>> LBPSM()(torch.rand(2, 3, 16, 16)).shape
        torch.Size([2, 1, 256])
    """

    def __init__(
        self,
        threshold: float = 1.0,
        *,
        normalize: bool = True,
        keep: Sequence[int] | None = None,
        mean: Statistic = None,
        std: Statistic = None,
        check_values: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            "gray", normalize=normalize, keep=keep, mean=mean, std=std, check_values=check_values, backend=backend
        )
        check_number("threshold", threshold)
        self.threshold = threshold

    @property
    def is_declared(self) -> bool:
        return False

    def _histograms(self, images: Images, mask: Images | None, windows: Windows | None, checks: bool) -> Tensor:
        return map_to_rows(lambda batch, selected: self._of_salient(batch, selected, windows, checks), images, mask)

    def _of_salient(self, batch: Tensor, mask: Tensor | None, windows: Windows | None, checks: bool) -> Tensor:
        grey = to_levels(batch, "gray", self.backend, checks)
        salient = saliency(grey, self.threshold, self.backend)[:, 0]
        return super()._histograms(grey, salient if mask is None else salient & mask, windows, checks)
