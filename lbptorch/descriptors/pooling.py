"""Histograms of the cells or windows of an image, as maps."""

from collections.abc import Hashable, Sequence
from itertools import groupby
from typing import overload

import torch
from torch import Tensor

from lbptorch.color.normalization import Statistic
from lbptorch.color.spaces import HALF_LEVEL
from lbptorch.descriptors.base import Descriptor
from lbptorch.descriptors.layer import HistogramLayer
from lbptorch.descriptors.operator import CountingOperator
from lbptorch.engine import run
from lbptorch.engine.counts import to_text
from lbptorch.engine.inputs import Images, map_to_maps
from lbptorch.engine.tiles import LargeImage, windows_in_tiles
from lbptorch.engine.windows import Windows, as_channels
from lbptorch.patterns.pairs import Pairs


class Pooling(HistogramLayer):
    """What the layers share that give the histograms of windows as channels."""

    def _set_windows(self, cell_size: int | Sequence[int], stride: int | Sequence[int] | None, ceil_mode: bool) -> None:
        down, across = Windows.of(cell_size, stride)
        self.cell_size, self.ceil_mode = (down.size, across.size), ceil_mode
        self.stride = None if stride is None else (down.stride, across.stride)

    @property
    def _counted(self) -> HistogramLayer:
        """The layer that gives the histograms."""
        return self

    @property
    def _windows(self) -> Windows:
        return Windows.of(self.cell_size, self.stride, 0, self.ceil_mode)

    @property
    def out_channels(self) -> int:
        """The channels of the output: the bins of all histograms together, without padding."""
        return sum(self._widths(None))

    @overload
    def forward(self, images: Tensor, mask: Images | None = None) -> Tensor: ...
    @overload
    def forward(self, images: Sequence[Tensor], mask: Images | None = None) -> list[Tensor]: ...
    def forward(self, images: Images, mask: Images | None = None) -> Tensor | list[Tensor]:
        """Compute the histograms of each window.

        Args:
            images: A batch (N, C, H, W), one image (C, H, W), or a list of (C, H, W) of any sizes. They are uint8,
                uint16, or floats in [0, 1].
            mask: True at the pixels that are counted, as (H, W), (N, H, W) or a list with one for each image.

        Returns:
            A map (N, out_channels, rows, columns). There is no N for one image, and a list gives a list.
        """
        return map_to_maps(self._pooled, images, mask)

    def _pooled(self, batch: Tensor, mask: Tensor | None) -> Tensor:
        return self._as_channels(self.histograms(batch, mask, self._windows), batch)

    def _as_channels(self, histograms: Tensor, batch: Tensor) -> Tensor:
        """Turn (N, histograms, rows, columns, bins) into a map, without the zeros that narrower histograms end in."""
        maps, first = [], 0
        runs = run.untraced(_runs_of_widths, self, self._channels(batch), self._counted._revision())
        for width, length in zip(runs[::2], runs[1::2], strict=True):
            maps.append(as_channels(histograms[:, first : first + length, :, :, :width]))
            first += length
        return self._in_own_dtype(maps[0] if len(maps) == 1 else torch.cat(maps, dim=1))

    def _widths(self, channels: int | None) -> list[int]:
        return [count.bins for count, _ in self._rows(channels)]


def _runs_of_widths(layer: Pooling, channels: int | None, version: Hashable) -> tuple[int, ...]:
    """The widths as (width, how many in a row, width, …). It is flat, so that a compiler takes it as a constant."""
    return tuple(number for width, same in groupby(layer._widths(channels)) for number in (width, len(list(same))))


class Pool2d(Pooling):
    """A layer that gives any descriptor's histograms for each window of an image, as the channels of a map.

    It takes (N, C, H, W) images and gives (N, out_channels, rows, columns), with as many rows and columns as
    ``nn.AvgPool2d`` would. The histograms follow each other in the channels, without the zeros that narrower ones end
    in.

    Each pixel's code is computed and counted once, however much the windows overlap. A code near the edge of a window
    reads the pixels beyond it, so the counts of windows that tile an image add up to those of the image. A descriptor
    that has its own :meth:`Descriptor.describe` gets each window as a crop instead.

    Args:
        descriptor: The descriptor to pool. It must not have a ``grid``.
        cell_size: The size of a window in pixels, as one number or as (rows, columns).
        stride: The step from one window to the next, in the same form. By default it is ``cell_size``.
        ceil_mode: Whether to add a last window that is cut short, as ``nn.AvgPool2d`` does, so that no pixel is left
            out.
        mean: If float images come as ``(image - mean) / std``, give both here or to the descriptor, and that is undone.
        std: The standard deviation that goes with ``mean``.
        check_values: Whether NaN, infinity and floats far outside [0, 1] are refused. The check waits for a GPU.

    See Also:
        :func:`pool_in_tiles` for an image that is too large to process at once.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> layer = lbptorch.Pool2d(lbptorch.ColorHistogram("rgb", 4), 16, stride=8)
        >>> layer(torch.rand(2, 3, 32, 40)).shape
        torch.Size([2, 12, 3, 4])
    """

    def __init__(
        self,
        descriptor: Descriptor,
        cell_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        *,
        ceil_mode: bool = False,
        mean: Statistic = None,
        std: Statistic = None,
        check_values: bool = True,
    ) -> None:
        super().__init__(mean=mean, std=std, check_values=check_values)
        if not isinstance(descriptor, Descriptor):
            raise TypeError(f"Pool2d takes a descriptor, such as LBPHistogram(), got {type(descriptor).__name__}")
        self.descriptor = descriptor
        self._check_one_mean()
        self._set_windows(cell_size, stride, ceil_mode)

    @property
    def _counted(self) -> HistogramLayer:
        return self.descriptor

    def _histograms(self, images: Images, mask: Images | None, windows: Windows | None, checks: bool) -> Tensor:
        return self.descriptor.histograms(images, mask, windows, checks)

    def _channels(self, images: Images) -> int | None:
        return self.descriptor._channels(images)

    def _widths(self, channels: int | None) -> list[int]:
        return self.descriptor.widths if channels is None else [one.bins for one, _ in self.descriptor._rows(channels)]


class LBPPool2d(CountingOperator, Pooling):
    """A layer that gives LBP histograms for each cell of an image, as the channels of a map that convolutions can take.

    It takes (N, 3, H, W) RGB images and gives (N, pairs × bins, H // cell_size, W // cell_size), unless ``stride`` or
    ``ceil_mode`` change the last two as in ``nn.AvgPool2d``. The histograms are those of :class:`LBPHistogram`.

    Args:
        cell_size: The size of a window in pixels, as one number or as (rows, columns).
        space: The colour space whose planes are compared, by its name in :func:`convert_color`. None converts nothing,
            and takes any channels with any finite values, such as a network's activations.
        pairs: Which planes give the centre and the neighbours: ``"within"``, ``"all"``, ``"opponent"``, or a list of
            (centre, neighbour) plane numbers. See :func:`lbp_codes`.
        stride: The step from one window to the next, in the same form. By default it is ``cell_size``.
        ceil_mode: Whether to add a last window that is cut short, as ``nn.AvgPool2d`` does, so that no pixel is left
            out.
        points: The number of neighbours, P: one number, or one for each radius. The square has 8.
        radius: The distance of the neighbours in pixels. Several radii give histograms for each.
        shape: Whether the neighbours lie on a ``"square"`` or on a ``"circle"``.
        mapping: How codes become bins: ``"none"``, ``"uniform"``, ``"riu2"`` or ``"ri"``, as in :func:`lbp_codes`.
            Several mappings give histograms for each.
        border: ``"zeros"``, ``"reflect"``, ``"replicate"`` and ``"circular"`` pad the planes. With ``"valid"``, the
            cells lie on the smaller map of the pixels that have all their neighbours.
        skip_zero: Whether to count only the pixels whose centre value is not zero.
        temperature: If given, each comparison is a sigmoid of this width, as a share of the full range, and gradients
            reach the images.
        learn_temperature: Whether the temperature is trained, as the parameter ``log_temperature``.
        lean: What a soft comparison adds to the neighbour, so that a tie tips towards 1. It is half an 8-bit level by
            default.
        straight_through: Whether a layer with a temperature gives the hard result, with the gradient of the soft one.
        normalize: Whether each histogram is scaled to sum 1. Otherwise it holds numbers of pixels.
        in_channels: With ``space=None``, how many channels the images have. ``out_channels`` needs it.
        mean: If float images come as ``(image - mean) / std``, give both, and the layer undoes that.
        std: The standard deviation that goes with ``mean``.
        check_values: Whether NaN, infinity and floats far outside [0, 1] are refused. The check waits for a GPU.
        backend: The kernels that do the work: ``"auto"``, ``"numba"``, ``"triton"`` or ``"reference"``.

    See Also:
        :class:`Pool2d` pools any descriptor.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> layer = lbptorch.LBPPool2d(8, mapping="riu2")
        >>> layer(torch.rand(2, 3, 32, 40)).shape, layer.out_channels
        (torch.Size([2, 30, 4, 5]), 30)
    """

    def __init__(
        self,
        cell_size: int | Sequence[int],
        space: str | None = "rgb",
        pairs: Pairs = "within",
        *,
        stride: int | Sequence[int] | None = None,
        ceil_mode: bool = False,
        points: int | Sequence[int] = 8,
        radius: float | Sequence[float] = 1,
        shape: str = "square",
        mapping: str | Sequence[str] = "none",
        border: str = "replicate",
        skip_zero: bool = False,
        temperature: float | None = None,
        learn_temperature: bool = False,
        lean: float = HALF_LEVEL,
        straight_through: bool = False,
        normalize: bool = True,
        in_channels: int | None = None,
        mean: Statistic = None,
        std: Statistic = None,
        check_values: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            temperature=temperature, learn_temperature=learn_temperature, straight_through=straight_through,
            mean=mean, std=std, check_values=check_values,
        )  # fmt: skip
        self._set_planes(space, in_channels, backend)
        self._set_operator(pairs, points, radius, shape, mapping, border)
        self._set_windows(cell_size, stride, ceil_mode)
        if border == "valid" and len({pattern.margin for pattern in self._patterns(self._trial_channels())}) > 1:
            raise ValueError("with border='valid' the cells of several radii do not line up; choose another border")
        self._set_counting(1, skip_zero, lean, normalize)

    @property
    def _windows(self) -> Windows:
        pattern = self._patterns(self._trial_channels())[0]
        return Windows.of(self.cell_size, self.stride, pattern.margin - pattern.padding, self.ceil_mode)


@torch.no_grad()
def pool_in_tiles(
    layer: Pool2d | LBPPool2d, image: LargeImage, *, tile: int = 1024, device: torch.device | str = "cpu"
) -> Tensor:
    """Apply a pooling layer to one very large image, a tile at a time. The result is exactly ``layer(image)``.

    Args:
        layer: A :class:`Pool2d` or an :class:`LBPPool2d`. It must have no temperature, and its descriptor must declare
            its counts.
        image: One (C, H, W) image, as a tensor, a NumPy array or a memory map.
        tile: About how many pixels a side are read at a time.
        device: Where the tiles are described.

    Returns:
        The map (out_channels, rows, columns), on the CPU.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> layer, image = lbptorch.LBPPool2d(4), torch.rand(3, 20, 30)
        >>> torch.equal(lbptorch.pool_in_tiles(layer, image, tile=8), layer(image))
        True
    """
    if not isinstance(layer, Pooling) or not layer._counted.is_declared:
        raise ValueError("pool_in_tiles takes a Pool2d or an LBPPool2d of hard histograms that depend on nearby pixels")
    if image.ndim != 3:
        raise ValueError(f"pool_in_tiles takes one (C, H, W) image, got {tuple(image.shape)}")
    like, windows, result = torch.empty(image.shape[0], 0, 0), layer._windows, None
    restored = (layer._counted if layer.mean is None else layer)._restored
    tiles = windows_in_tiles(layer._counted._text(like), image, windows, tile, device, layer._counted.backend, restored)
    for rows, columns, histograms in tiles:
        maps = layer._as_channels(histograms[None], like)[0].cpu()
        if result is None:
            result = maps.new_empty(
                len(maps), *[slide.windows(n) for slide, n in zip(windows, image.shape[1:], strict=True)]
            )
        result[:, rows, columns] = maps
    assert result is not None  # an image without a window is refused
    return result


def cell_counts(descriptor: Descriptor, batch: Tensor, side: int) -> Tensor:
    """(N, histograms, rows, columns, bins) of square cells, in pixels even if the descriptor gives shares."""
    if descriptor.is_declared:
        text = run.untraced(_text_of_counts, descriptor, descriptor._channels(batch), descriptor._revision())
        cells = Windows.of(side, None, ceil_mode=True)
        return run.histograms(text, descriptor._restored(batch), None, descriptor.backend, cells)
    found = descriptor.histograms(batch, None, Windows.of(side, None)).detach().float()
    return found / found.sum(-1, keepdim=True).clamp(min=1e-12) * side**2


def _text_of_counts(descriptor: Descriptor, channels: int | None, revision: Hashable) -> str:
    def text() -> str:
        return to_text(tuple((count._replace(normalize=False), cell) for count, cell in descriptor._rows(channels)))

    return descriptor._remembered(("counts in pixels", channels), text)
