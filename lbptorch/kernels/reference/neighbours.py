"""The pixels around each centre, as views."""

from collections.abc import Sequence

from torch import Tensor

from lbptorch.kernels.reference.program import padded
from lbptorch.patterns.neighbourhood import WEIGHT_BITS, Sample
from lbptorch.patterns.pattern import Pattern


def neighbourhoods(planes: Tensor, pattern: Pattern) -> Tensor:
    """A (N, C, H', W', side, side) view of every neighbourhood."""
    side = 2 * pattern.margin + 1
    return padded(planes, pattern.padding, pattern.border).unfold(2, side, 1).unfold(3, side, 1)


def tap(around: Tensor, offset: tuple[int, int]) -> Tensor:
    """The pixel at ``offset`` from the centre of each window."""
    middle = around.shape[-1] // 2
    return around[..., middle + offset[0], middle + offset[1]]


def on_code_map(image_sized: Tensor, pattern: Pattern) -> Tensor:
    lost = pattern.margin - pattern.padding
    return image_sized[..., lost:-lost, lost:-lost] if lost else image_sized


def interpolated(around: Tensor, sample: Sample) -> Tensor:
    corners = [tap(around, offset) for offset in sample.offsets]
    return corners[0] if sample.on_pixel else bilinear(corners, sample.weights[1:])


def bilinear(corners: Sequence[Tensor], weights: Sequence[int]) -> Tensor:
    """From differences, so that a flat area stays exactly flat. The first corner takes the weight that is left."""
    first, *others = corners
    steps = [weight / 2**WEIGHT_BITS * (other - first) for weight, other in zip(weights, others, strict=True)]
    return first + (steps[0] + steps[1] + steps[2])
