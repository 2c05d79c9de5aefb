"""Histograms of the cells or windows of an image, as maps."""

from collections.abc import Hashable, Sequence
from itertools import groupby
from typing import Any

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
    def _set_windows(self, cell_size: int | Sequence[int], stride: int | Sequence[int] | None, ceil_mode: bool) -> None:
        down, across = Windows.of(cell_size, stride)
        self.cell_size, self.ceil_mode = (down.size, across.size), ceil_mode
        self.stride = None if stride is None else (down.stride, across.stride)

    @property
    def counted(self) -> HistogramLayer:
        """The layer that gives the histograms."""
        return self

    @property
    def windows(self) -> Windows:
        return Windows.of(self.cell_size, self.stride, 0, self.ceil_mode)

    @property
    def out_channels(self) -> int:
        return sum(self._widths(None))

    def forward(self, images: Images, mask: Images | None = None) -> Any:
        """(N, out_channels, rows, columns); without N for one image, and a list for a list."""
        return map_to_maps(self._pooled, images, mask)

    def _pooled(self, batch: Tensor, mask: Tensor | None) -> Tensor:
        return self._as_channels(self.histograms(batch, mask, self.windows), batch)

    def _as_channels(self, histograms: Tensor, batch: Tensor) -> Tensor:
        """Of (N, histograms, rows, columns, bins), without the zeros that narrower ones end in."""
        maps, first = [], 0
        runs = run.untraced(_runs_of_widths, self, self._channels(batch), self.counted._revision())
        for width, length in zip(runs[::2], runs[1::2], strict=True):
            maps.append(as_channels(histograms[:, first : first + length, :, :, :width]))
            first += length
        return self._in_own_dtype(maps[0] if len(maps) == 1 else torch.cat(maps, dim=1))

    def _widths(self, channels: int | None) -> list[int]:
        return [count.bins for count, _ in self._rows(channels)]


def _runs_of_widths(layer: Pooling, channels: int | None, version: Hashable) -> tuple[int, ...]:
    return tuple(number for width, same in groupby(layer._widths(channels)) for number in (width, len(list(same))))


class Pool2d(Pooling):
    """Any descriptor's histograms for each window of an image, as channels: (N, out_channels, rows, columns).

    Each pixel's code is computed and counted once, however much the windows overlap. A code near the edge of a window
    reads the pixels beyond it, so the counts of windows that tile an image add up to those of the image. A descriptor
    that has its own :meth:`Descriptor.describe` gets each window as a crop instead.

    Args:
        descriptor: whose histograms follow each other in the channels, without the zeros that narrower ones end in.
        cell_size: of a window, as one number or as (rows, columns).
        stride: from one window to the next; by default its size.
        ceil_mode: as in ``nn.AvgPool2d``, add a last window that is cut short, and so leave out no pixels.
        mean: this, ``std`` and ``check_values`` are those of :class:`Descriptor`.

    >>> from lbptorch import ColorHistogram
    >>> Pool2d(ColorHistogram("rgb", 4), 16, stride=8)(torch.rand(2, 3, 32, 40)).shape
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
    def counted(self) -> HistogramLayer:
        return self.descriptor

    def _histograms(self, images: Images, mask: Images | None, windows: Windows | None, checks: bool) -> Tensor:
        return self.descriptor.histograms(images, mask, windows, checks)

    def _channels(self, images: Images) -> int | None:
        return self.descriptor._channels(images)

    def _widths(self, channels: int | None) -> list[int]:
        return self.descriptor.widths if channels is None else [one.bins for one, _ in self.descriptor._rows(channels)]


class LBPPool2d(CountingOperator, Pooling):
    """An LBP histogram for each cell, as channels: (N, pairs × bins, H // cell, W // cell), to feed convolutions.

    ``cell_size``, ``stride`` and ``ceil_mode`` are those of :class:`Pool2d`, and the other arguments those of
    :class:`LBPHistogram`. With ``border="valid"`` the cells lie on the smaller code map.

    >>> LBPPool2d(8, mapping="riu2")(torch.rand(2, 3, 32, 40)).shape
    torch.Size([2, 30, 4, 5])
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
    def windows(self) -> Windows:
        pattern = self._patterns(self._trial_channels())[0]
        return Windows.of(self.cell_size, self.stride, pattern.margin - pattern.padding, self.ceil_mode)


@torch.no_grad()
def pool_in_tiles(
    layer: Pool2d | LBPPool2d, image: LargeImage, *, tile: int = 1024, device: torch.device | str = "cpu"
) -> Tensor:
    """``layer(image)`` for an image that is too large to process at once.

    Args:
        layer: that pools hard histograms, which a descriptor declares.
        image: (C, H, W), as a tensor, a NumPy array or a memory map.
        tile: about how many pixels a side are read at a time.
        device: where they are described.

    Returns:
        (out_channels, rows, columns), on the CPU.

    >>> layer, image = LBPPool2d(4), torch.rand(3, 20, 30)
    >>> torch.equal(pool_in_tiles(layer, image, tile=8), layer(image))
    True
    """
    if not isinstance(layer, Pooling) or not layer.counted.is_declared:
        raise ValueError("pool_in_tiles takes a Pool2d or an LBPPool2d of hard histograms that depend on nearby pixels")
    if image.ndim != 3:
        raise ValueError(f"pool_in_tiles takes one (C, H, W) image, got {tuple(image.shape)}")
    like, windows, result = torch.empty(image.shape[0], 0, 0), layer.windows, None
    restored = (layer.counted if layer.mean is None else layer)._restored
    tiles = windows_in_tiles(layer.counted._text(like), image, windows, tile, device, layer.counted.backend, restored)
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
