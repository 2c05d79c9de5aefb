"""The features of an image's sliding windows, a tile at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product

import torch
from torch import Tensor, nn

from lbptorch._utils.checks import per_axis
from lbptorch._utils.modules import evaluating
from lbptorch.descriptors.base import Descriptor
from lbptorch.descriptors.crops import SummedCrops, adds_up
from lbptorch.engine.windows import Slide, Windows
from lbptorch.learn.large_images import InParts
from lbptorch.learn.resizing import Step, resized

Side = int | Sequence[int]

_TILE, _VALUES_IN_A_TILE = 2048, 2**23  # pixels a side, and bins of all its cells
_CROPS_A_SIDE = 8
_MOST_STRIDES = 32  # in a window; with more, the cells of even one would take much memory
_ROWS_AT_ONCE = 2048


@torch.no_grad()
def map_windows(
    judge: Callable[[Tensor], Tensor],
    features: nn.Module,
    resizing: Sequence[Step],
    image: InParts,
    windows: Windows,
    device: torch.device,
) -> Tensor:
    """(answers, rows, columns) on the CPU, where ``judge`` gives (N, answers) for the features of N windows."""
    if image.height < windows.down.size or image.width < windows.across.size:
        size = f"{windows.down.size}×{windows.across.size}"
        raise ValueError(f"an image of {image.height}×{image.width} is smaller than the window of {size}")
    shape, result = (windows.down.windows(image.height), windows.across.windows(image.width)), None
    with evaluating(features):
        for rows, columns, found in _tiles(features, resizing, image, windows, device):
            answers = torch.cat([judge(part) for part in found.flatten(0, 1).split(_ROWS_AT_ONCE)]).cpu()
            result = answers.new_empty(answers.shape[1], *shape) if result is None else result
            result[:, rows, columns] = answers.T.unflatten(1, found.shape[:2])
    assert result is not None
    return result


def sliding(window: Side, stride: Side | None) -> Windows:
    return Windows.of(per_axis("window", window), stride)


def _tiles(
    features: nn.Module, resizing: Sequence[Step], image: InParts, windows: Windows, device: torch.device
) -> Iterator[tuple[slice, slice, Tensor]]:
    """The rows and the columns of some windows, and their (rows, columns, …) features."""
    sizes, strides = [one.size for one in windows], [one.stride for one in windows]
    like, summed = image.read(slice(0, 1), slice(0, 1)).to(device), None
    is_coarse = all(one.size <= _MOST_STRIDES * one.stride for one in windows)
    if isinstance(features, Descriptor) and is_coarse and not resizing and adds_up(features, like):
        summed = SummedCrops(features, like, sizes, strides)
    most = _CROPS_A_SIDE if summed is None else math.isqrt(_VALUES_IN_A_TILE // summed.values_per_window)
    halo = 0 if summed is None else summed.halo
    spans = _spans(windows.down, image.height, most), _spans(windows.across, image.width, most)
    for (rows, top, bottom), (columns, left, right) in product(*spans):
        around = min(top, halo), min(left, halo), min(image.height - bottom, halo), min(image.width - right, halo)
        pixels = image.read(slice(top - around[0], bottom + around[2]), slice(left - around[1], right + around[3]))
        if summed is not None:
            yield rows, columns, summed(pixels.to(device), around)
        else:
            crops = pixels.to(device).unfold(1, sizes[0], strides[0]).unfold(2, sizes[1], strides[1]).movedim(0, 2)
            batch = resized(crops.flatten(0, 1), resizing) if resizing else crops.flatten(0, 1)
            yield rows, columns, features(batch).unflatten(0, crops.shape[:2])


def _spans(slide: Slide, length: int, most: int) -> list[tuple[slice, int, int]]:
    """Runs of about equally many windows, each with its first pixel and the one after its last."""
    total, most = slide.windows(length), max(min(most, _TILE // slide.stride), 1)
    together = math.ceil(total / math.ceil(total / most))
    runs = [slice(first, min(first + together, total)) for first in range(0, total, together)]
    return [(run, run.start * slide.stride, (run.stop - 1) * slide.stride + slide.size) for run in runs]
