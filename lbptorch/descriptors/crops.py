"""The histograms that the crop of each window would have, from counts that are computed once."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lbptorch.descriptors.base import Descriptor
from lbptorch.engine import run
from lbptorch.engine.counts import to_text
from lbptorch.engine.plan import declared
from lbptorch.engine.windows import Slide, Windows
from lbptorch.patterns.borders import Margins

_STRIDES_FOR_ROUNDING = 4


def adds_up(features: nn.Module, image: Tensor) -> bool:
    """Whether each code depends on nearby pixels alone, and is counted in the same place wherever the crop begins."""
    if not isinstance(features, Descriptor) or not features.is_declared:
        return False
    counts = declared(features._text(image))
    return not counts.has_means and all(one.grid == (1, 1) and one.border != "circular" for one in counts.counts)


class SummedCrops:
    """The histograms of windows as sums of cells, for a descriptor that :func:`adds_up`.

    ``like`` is any image with the right channels. With ``border="valid"`` a window leaves out the margin that its crop
    would, and so agrees with it exactly, unless the stride is a quarter of the window or less. Then the margin is
    rounded to whole strides, which saves three cells in four. With another border, a window reads up to ``halo`` pixels
    around it, where a crop would be padded.
    """

    def __init__(self, descriptor: Descriptor, like: Tensor, size: Sequence[int], stride: Sequence[int]) -> None:
        self.descriptor, self.size, self.stride, self.halo = descriptor, size, stride, 0
        rows = descriptor._rows(descriptor._channels(like))
        alike: dict[Margins, list[int]] = defaultdict(list)
        for place, (row, reach) in enumerate(zip(rows, declared(to_text(rows)).reaches, strict=True)):
            margins = reach if row[0].border == "valid" else (0, 0, 0, 0)
            alike[self._in_whole_strides(margins) if row[0].normalize else margins].append(place)
            self.halo = max(self.halo, *reach)
        self.shape = descriptor(like.new_zeros(1, len(like), *size)).shape[1:]  # which refuses too small a window
        self._parts = [(one, own, to_text(tuple(rows[p] for p in own), self.shape[1])) for one, own in alike.items()]

    @property
    def values_per_window(self) -> int:
        """How many more bins must be held for each further window."""
        slides = [self._windows(margins, (0, 0, 0, 0)) for margins, _, _ in self._parts]
        return self.shape.numel() * max(down.cells_per_stride * across.cells_per_stride for down, across in slides)

    def __call__(self, pixels: Tensor, around: Margins) -> Tensor:
        """(rows, columns, histograms, bins) of the windows that keep ``around`` pixels from the edges."""
        result, pixels = None, self.descriptor._restored(pixels)
        for margins, places, text in self._parts:
            found = run.histograms(text, pixels, None, self.descriptor.backend, self._windows(margins, around))
            if result is None:
                result = found.new_empty(*found.shape[1:3], *self.shape, dtype=torch.float32)
            for place, histograms in zip(places, found, strict=True):
                result[:, :, place] = histograms
        assert result is not None
        return result

    def _in_whole_strides(self, margins: Margins) -> Margins:
        rounded = list(margins)
        for axis, (size, stride) in enumerate(zip(self.size, self.stride, strict=True)):
            inner = size - margins[axis] - margins[axis + 2]
            if inner >= 2 * stride and size >= _STRIDES_FOR_ROUNDING * stride:
                left_out = size - min(round(inner / stride), size // stride) * stride
                rounded[axis], rounded[axis + 2] = left_out // 2, left_out - left_out // 2
        return rounded[0], rounded[1], rounded[2], rounded[3]

    def _windows(self, margins: Margins, around: Margins) -> Windows:
        def slide(axis: int) -> Slide:
            before, after = margins[axis], margins[axis + 2]
            size = self.size[axis] - before - after
            return Slide(size, self.stride[axis], around[axis] + before, around[axis + 2] + after)

        return Windows(slide(0), slide(1))
