"""The default descriptor."""

from torch import nn

from lbptorch.descriptors.base import Descriptor
from lbptorch.descriptors.color_histogram import ColorHistogram
from lbptorch.descriptors.join import Join
from lbptorch.descriptors.lbp import LBPHistogram

_RADII, _MAPPINGS = (1, 2, 4), ("uniform", "ri")


def color_texture() -> Join:
    """135 histograms of 64 bins, in RGB, YUV, I1I2I3, HSV and Lab. Images need 9 pixels a side.

    Each space gives uniform and rotation-invariant LBP within each plane at radii 1, 2 and 4, uniform LBP
    between planes at radius 2, and the histogram of each plane.

    >>> color_texture().out_features
    8640
    """
    between = [(centre, neighbour) for centre in range(3) for neighbour in range(3) if centre != neighbour]
    parts: list[Descriptor] = []
    for space in ("rgb", "yuv", "i1i2i3", "hsv", "lab"):
        parts += [
            LBPHistogram(space, "within", radius=_RADII, mapping=_MAPPINGS),
            LBPHistogram(space, between, radius=2, mapping="uniform"),
            ColorHistogram(space, 64),
        ]
    return Join(parts)


def default_features(bands: int | None) -> Join:
    """:func:`color_texture`; or, for ``bands`` that make no picture, its histograms that need no colour space."""
    if bands is None:
        return color_texture()
    within = LBPHistogram(None, "within", radius=_RADII, mapping=_MAPPINGS, in_channels=bands)
    return Join([within, ColorHistogram(None, 64, in_channels=bands)])


def is_default(features: nn.Module) -> bool:
    return repr(features) == repr(color_texture())
