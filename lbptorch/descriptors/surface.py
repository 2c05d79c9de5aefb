"""The descriptor with which defects are found."""

from lbptorch.descriptors.bands import BandDescriptor
from lbptorch.engine.counts import Code, Count
from lbptorch.engine.values import Value, mean_of, plane

# In levels. The steps grow, so that a surface of any contrast fills a few bins and leaves the next ones empty.
_STEPS = (1, 2.5, 5, 9, 15, 25, 40)
_SIZES = (1, 2, 3, 4, 6, 8, 11, 15, 20, 26, 34, 44, 57, 74, 96)


class SurfaceTexture(BandDescriptor):
    """Histograms of what a flaw in a surface disturbs. It is the default descriptor of :class:`DefectDetector`.

    Three histograms are of binary patterns, which see the weave or grain. The others count how far a pixel, a spot, or
    a short or long line stands out from its surroundings, how steep the edges are, and how far the colour is from the
    image's.

    It takes images and a mask as every :class:`Descriptor` does, and gives (N, 12, 16). Images need 15 pixels a side.

    Args:
        in_channels: None for RGB. Otherwise the number of bands, whose mean is then taken as grey. A single band has no
            colour, and so gives 11 histograms.
        normalize: Whether each histogram is scaled to sum 1. Otherwise it holds numbers of pixels.
        keep: The positions of the histograms to compute, or None for all. See :meth:`Descriptor.select`.
        mean: If float images come as ``(image - mean) / std``, give both, and the layer undoes that.
        std: The standard deviation that goes with ``mean``.
        check_values: Whether NaN, infinity and floats far outside [0, 1] are refused. The check waits for a GPU.
        backend: The kernels that do the work: ``"auto"``, ``"numba"``, ``"triton"`` or ``"reference"``.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> lbptorch.SurfaceTexture()(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 12, 16])
    """

    def counts(self) -> list[Count]:
        bands = self.in_channels
        planes = [plane(None if bands else "rgb", number, bands) for number in range(bands or 3)]
        grey = mean_of(planes).kept() if bands else plane("gray")
        spot, near, wide = grey.box(3), grey.box(9), grey.box(15)
        tints = [one - planes[len(planes) // 2] for number, one in enumerate(planes) if number != len(planes) // 2]
        codes = {
            "pattern 1": Code.of_bits([neighbour >= grey for neighbour in grey.ring(8, 1, "square")], "riu2"),
            "pattern 2": _opposites(grey, 2),
            "pattern 4": _opposites(grey, 4),
            "edge across": _size(abs(grey.at(0, 1) - grey)),
            "edge down": _size(abs(grey.at(1, 0) - grey)),
            "pixel": _signed(grey - spot, 1.5),
            "spot": _signed(spot - grey.image_mean(), 1.5),
            "short line across": _signed(grey.box(1, 9) - near, 1),
            "short line down": _signed(grey.box(9, 1) - near, 1),
            "long line across": _signed(grey.box(3, 15) - wide, 0.5),
            "long line down": _signed(grey.box(15, 3) - wide, 0.5),
        }
        if tints:
            codes["tint"] = _size(mean_of(abs(tint.box(3) - tint.image_mean()) for tint in tints))
        return [Count([code], name, normalize=self.normalize) for name, code in codes.items()]


def _opposites(grey: Value, radius: int) -> Code:
    ring = grey.ring(8, radius, "square")
    return Code.of_bits([ring[place] >= ring[place + 4] for place in range(4)])


def _signed(value: Value, unit: float) -> Code:
    return Code.of_ones(value >= step * unit for step in (0, *_STEPS, *[-step for step in _STEPS]))


def _size(value: Value) -> Code:
    return Code.of_ones(value >= size for size in _SIZES)
