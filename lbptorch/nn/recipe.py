"""The default descriptor."""

from torch import nn

from lbptorch.nn.color_histogram import ColorHistogram
from lbptorch.nn.descriptor import Descriptor, Join
from lbptorch.nn.lbp import LBPHistogram
from lbptorch.nn.reading import Reading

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


def default_features(reading: Reading) -> Join:
    """:func:`color_texture`; or, for bands that make no picture, those of its histograms that need no colour space."""
    if not reading.has_other_bands:
        return color_texture()
    count = len(reading.bands or ())
    within = LBPHistogram(None, "within", radius=_RADII, mapping=_MAPPINGS, in_channels=count)
    return Join([within, ColorHistogram(None, 64, in_channels=count)])


def is_default(features: nn.Module) -> bool:
    return repr(features) == repr(color_texture())
