"""The codes of the default descriptor. Stored models name this class, so what it counts must never change."""

from collections.abc import Sequence
from itertools import product

from lbptorch.descriptors.bands import BandDescriptor
from lbptorch.engine.counts import Code, Count
from lbptorch.engine.values import Value, mean_of, plane, spread_of

_LEAST_SIDE = 9
_CONTRASTS, _DETAILS = (3, 6, 12, 24, 48, 96), (-28, -14, -7, -3, 0, 3, 7, 14, 28)  # in levels
_SIDES, _DIAGONALS = ((0, 1), (-1, 0), (0, -1), (1, 0)), ((-1, 1), (-1, -1), (1, -1), (1, 1))


class RobustLBP(BandDescriptor):
    """Joint codes of brightness and colour at four scales, which turns, light and compression change little.

    It is the main part of the default descriptor, :func:`color_texture`. Like :class:`CLBP` and :class:`MRELBP` it
    counts riu2 codes together with their contrast, on planes that are smoothed to suit the radius. It needs no mean of
    the whole image, so the counts of cells and tiles add up to those of the image. One histogram, ``"Y r=2 uniform"``,
    does tell orientation.

    It takes images and a mask as every :class:`Descriptor` does, and gives (N, 29, 200) for RGB. Images need 9 pixels a
    side. The histograms of radius 4 are empty below 11 pixels, and those of radius 7 below 19.

    Args:
        in_channels: None for RGB. Otherwise the number of bands, which are taken as they are. Their mean stands for the
            brightness, which has 10 histograms, and each band adds one.
        normalize: Whether each histogram is scaled to sum 1. Otherwise it holds numbers of pixels.
        keep: The positions of the histograms to compute, or None for all. See :meth:`Descriptor.select`.
        mean: If float images come as ``(image - mean) / std``, give both, and the layer undoes that.
        std: The standard deviation that goes with ``mean``.
        check_values: Whether NaN, infinity and floats far outside [0, 1] are refused. The check waits for a GPU.
        backend: The kernels that do the work: ``"auto"``, ``"numba"``, ``"triton"`` or ``"reference"``.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> lbptorch.RobustLBP()(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 29, 200])
    """

    def counts(self) -> list[Count]:
        if self.in_channels is None:
            red, green, blue = (plane("rgb", name) for name in "RGB")
            luma = _Scales(mean_of([red, green, green, blue]))
            codes = _of_brightness(luma) | _of_colour(luma, red, green, blue)
        else:
            bands = [plane(None, number, self.in_channels) for number in range(self.in_channels)]
            codes = _of_brightness(_Scales(mean_of(bands)))
            codes |= {f"{number} r=2 contrast": _Scales(band).with_contrast(2) for number, band in enumerate(bands)}
        return [Count(own, name, normalize=self.normalize, least_side=_LEAST_SIDE) for name, own in codes.items()]


class _Scales:
    """A plane at several degrees of smoothing. Each is the mean of four pixels, rounded to ``1 / fineness`` levels."""

    def __init__(self, values: Value, fineness: int = 1) -> None:
        self.fineness, self.sharp = fineness, values.rounded().kept()
        self.corners = self._mean_at(self.sharp, (-1, 0))  # at the upper left corner of each pixel
        self.smooth = self._mean_at(self.corners, (0, 1))
        self.smoother = self._mean_at(self.smooth, (-1, 1))
        self.local = self._mean_at(self.smoother, (-3, 3))

    def centre(self, radius: int) -> Value:
        return self.sharp if radius < 4 else self.smooth if radius == 4 else self.smoother

    def ring(self, radius: int) -> list[Value]:
        """Eight neighbours, within a tenth of a pixel of the circle for each unit of its radius."""
        values, step = self.centre(radius), round(radius / 2**0.5)
        ring: list[Value] = []
        for (row, column), (down, across) in zip(_SIDES, _DIAGONALS, strict=True):
            diagonal = values.at(step * down, step * across)
            if radius == 1:
                diagonal = self._rounded((diagonal + self.corners.at(max(down, 0), max(across, 0))) / 2)
            elif radius == 2:
                diagonal = self.corners.at(max(2 * down, -1), max(2 * across, -1))
            ring += values.at(radius * row, radius * column), diagonal
        return ring

    def signs(self, radius: int, mapping: str = "riu2") -> Code:
        return Code.of_bits([neighbour >= self.centre(radius) for neighbour in self.ring(radius)], mapping)

    def contrast(self, radius: int) -> Value:
        return spread_of([self.centre(radius), *self.ring(radius)])

    def stands_out(self, radius: int) -> Code:
        return Code.of_bits([self.centre(radius) >= (self.smoother if radius < 4 else self.local)])

    def with_contrast(self, radius: int, gain: int = 1) -> list[Code]:
        return [self.signs(radius), _steps(self.contrast(radius) * gain, _CONTRASTS), self.stands_out(radius)]

    def _mean_at(self, values: Value, steps: tuple[int, int]) -> Value:
        return self._rounded(mean_of(values.at(*step) for step in product(steps, steps))).kept()

    def _rounded(self, values: Value) -> Value:
        return (values * self.fineness).rounded() / self.fineness


def _of_brightness(luma: _Scales) -> dict[str, list[Code]]:
    codes = {}
    for radius in (1, 2, 4, 7):
        centre, contrast = luma.centre(radius), luma.contrast(radius)
        sizes = Code.of_bits([abs(one - centre) >= (contrast / 4).rounded() for one in luma.ring(radius)], "riu2")
        relative = Code.of_ones(contrast > (centre / 2**halvings).rounded() for halvings in range(6))
        codes[f"Y r={radius} sizes"] = [luma.signs(radius), sizes, luma.stands_out(radius)]
        codes[f"Y r={radius} contrast"] = [luma.signs(radius), relative, luma.stands_out(radius)]
    codes["Y r=1 by level"] = [luma.signs(1), _steps(luma.contrast(1), (5, 12, 30, 75)), Code.of_levels(luma.sharp, 4)]
    return codes | {"Y r=2 uniform": [luma.signs(2, "uniform")]}


def _of_colour(luma: _Scales, red: Value, green: Value, blue: Value) -> dict[str, list[Code]]:
    # Colours vary by fractions of a level, so their means are kept finer.
    opponents = {"U": _Scales(red - blue, 16), "V": _Scales(2 * green - red - blue, 16)}
    chroma = _Scales(spread_of([red, green, blue]))
    codes: dict[str, list[Code]] = {}
    for name, colour in opponents.items():
        codes |= {f"{name} r={radius} contrast": colour.with_contrast(radius, 4) for radius in (4, 7)}
        codes |= {f"Y,{name} r={radius}": [luma.signs(radius), colour.signs(radius)] for radius in (2, 4)}
        codes[f"Y,{name} detail"] = [_detail(luma, 1), _detail(colour, 4)]
        codes[name] = [Code.of_levels(colour.smooth / (1 if name == "U" else 2) + 128, 128)]
    codes |= {f"U,V r={radius}": [colour.signs(radius) for colour in opponents.values()] for radius in (1, 2)}
    codes |= {f"C r={radius} contrast": chroma.with_contrast(radius, 2) for radius in (1, 4)}
    codes["Y,C r=2"] = [luma.signs(2), chroma.signs(2)]
    codes["R,G,B r=3"] = [Code.of_ones(one >= green for one in side.ring(8, 3, "square")) for side in (red, blue)]
    return codes | {"R,G,B": [Code.of_levels(red, 6), Code.of_levels(green, 6), Code.of_levels(blue, 5)]}


def _detail(scales: _Scales, gain: int) -> Code:
    """How far a spot lies above or below its surroundings."""
    rise = (scales.smooth - scales.local) * gain
    return _steps((rise + 128).maximum(0), [128 + limit for limit in _DETAILS])


def _steps(value: Value, limits: Sequence[int]) -> Code:
    """How many of the limits it reaches. It is narrowed first, so that each comparison is one of bytes."""
    narrow = value.minimum(255).rounded()
    return Code.of_ones(narrow >= limit for limit in limits)
