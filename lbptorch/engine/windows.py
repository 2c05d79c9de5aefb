"""Sliding windows. Each pixel is counted once, in a cell, and a window is the sum of its cells."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lbptorch._utils.autodiff import is_traced, may_have_gradient
from lbptorch._utils.checks import per_axis
from lbptorch.kernels.dispatch import define_op, kernels
from lbptorch.patterns.cells import Axis, Cells

_VALUES_WORTH_A_KERNEL = 2**15


class Slide(NamedTuple):
    """Windows along one axis, which keep ``before`` and ``after`` pixels from its ends."""

    size: int
    stride: int
    before: int = 0
    after: int = 0
    ceil_mode: int = 0  # whether the last window may be cut short

    def windows(self, length: int) -> int:
        room = length - self.before - self.after
        if not self.ceil_mode:
            return (room - self.size) // self.stride + 1
        # As in torch's pooling, but a window larger than the image is allowed; and each begins inside the image.
        last: Any = torch.sym_min(torch.sym_max(room - self.size + self.stride - 1, 0), room - 1)
        return last // self.stride + 1

    @property
    def cells_per_stride(self) -> int:
        """Two, if windows end inside a stride."""
        return 2 if self.size % self.stride else 1

    @property
    def cells_per_window(self) -> int:
        return self.size // self.stride * self.cells_per_stride + self.cells_per_stride - 1

    def slices(self, length: int) -> list[slice]:
        starts = range(self.before, self.before + self.windows(length) * self.stride, self.stride)
        return [slice(start, start + self.size) for start in starts]

    def axis(self, length: int) -> Axis:
        cells = (self.windows(length) - 1) * self.cells_per_stride + self.cells_per_window
        return Axis(self.before, self.after, cells, self.stride, self.size % self.stride)


class Windows(NamedTuple):
    down: Slide
    across: Slide

    @classmethod
    def of(
        cls, size: int | Sequence[int], stride: int | Sequence[int] | None, inset: int = 0, ceil_mode: bool = False
    ) -> "Windows":
        sizes = per_axis("cell_size", size)
        strides = sizes if stride is None else per_axis("stride", stride)
        return cls(*[Slide(sizes[axis], strides[axis], inset, inset, int(ceil_mode)) for axis in (0, 1)])

    @property
    def are_cells(self) -> bool:
        return self.down.size == self.down.stride and self.across.size == self.across.stride

    def check_fit(self, height: int, width: int) -> None:
        rows, columns = [
            one.before + one.after + (1 if one.ceil_mode else one.size) for one in (self.down, self.across)
        ]
        if height < rows or width < columns:
            raise ValueError(f"an image of {height}×{width} is too small: one of these cells needs {rows}×{columns}")

    def cells(self, height: int, width: int) -> Cells:
        return self.down.axis(height), self.across.axis(width)

    def by_crops(
        self, describe: Callable[[Tensor, Tensor | None], Tensor], images: Tensor, mask: Tensor | None
    ) -> Tensor:
        """(N, histograms, rows, columns, bins) from what ``describe`` gives for the crop of each window."""
        self.check_fit(*images.shape[2:])
        rows, columns = (slide.slices(length) for slide, length in zip(self, images.shape[2:], strict=True))
        crops = [(images[..., y, x], None if mask is None else mask[..., y, x]) for y in rows for x in columns]
        return torch.stack([describe(*crop) for crop in crops], 2).unflatten(2, (len(rows), len(columns)))

    def summed(self, counts: Tensor) -> Tensor:
        """(N, histograms, rows, columns, bins) of cells to the same of windows."""
        for dim, slide in ((2, self.down), (3, self.across)):
            if slide.size != slide.stride:
                counts = counts.unfold(dim, slide.cells_per_window, slide.cells_per_stride).sum(-1, dtype=counts.dtype)
        return counts


def as_channels(histograms: Tensor) -> Tensor:
    """(N, histograms, rows, columns, bins) to (N, histograms × bins, rows, columns)."""
    is_plain = histograms.is_cpu and not (is_traced() or may_have_gradient(histograms))
    if is_plain and histograms.numel() >= _VALUES_WORTH_A_KERNEL:
        return _channels_op(histograms)
    return _in_torch(histograms)


def _in_torch(histograms: Tensor) -> Tensor:
    return histograms.permute(0, 1, 4, 2, 3).flatten(1, 2)


def _on_cpu(histograms: Tensor) -> Tensor:
    maps = kernels("transpose", "auto", histograms.device).channels_first(histograms.flatten(0, 1))
    return maps.view(len(histograms), -1, *maps.shape[2:])


def _empty(histograms: Tensor) -> Tensor:
    return torch.empty_like(_in_torch(histograms), memory_format=torch.contiguous_format)


_channels_op = define_op("as_channels(Tensor histograms) -> Tensor", _on_cpu, _empty)


def as_numbers(windows: Windows | None) -> list[int]:
    return [] if windows is None else [*windows.down, *windows.across]


def from_numbers(numbers: Sequence[int]) -> Windows | None:
    half = len(Slide._fields)
    return Windows(Slide(*numbers[:half]), Slide(*numbers[half:])) if numbers else None
