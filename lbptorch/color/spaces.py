"""The colour spaces. To add one, add a row to ``SPACES``."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from lbptorch._utils.autodiff import is_traced, may_have_gradient
from lbptorch._utils.checks import check_choice
from lbptorch.color.modes import ConstantsWithoutWaiting

HALF_LEVEL = 0.5 / 255


class Space(NamedTuple):
    from_rgb: Callable[[Tensor], Tensor]
    ranges: dict[str, tuple[float, float]]  # each component's name and its own full range

    def shares(self, rgb: Tensor) -> Tensor:
        """Float RGB in [0, 1] to components in [0, 1], each as a share of its full range."""
        components = zip(self.from_rgb(rgb).unbind(-3), self.ranges.values(), strict=True)
        return torch.stack([(values - low) / (high - low) for values, (low, high) in components], dim=-3)


def _kornia(name: str) -> Callable[..., Tensor]:
    def convert(rgb: Tensor, **options: Tensor) -> Tensor:
        from kornia import color  # takes a second, which RGB need not wait for

        with ConstantsWithoutWaiting() if rgb.is_cuda and not is_traced() else nullcontext():
            return getattr(color, f"rgb_to_{name}")(rgb, **options)

    return convert


def _with_hue(name: str) -> Callable[[Tensor], Tensor]:
    def convert(rgb: Tensor) -> Tensor:
        # kornia's own epsilon decides some roundings, and ONNX export would drop it if it were a constant.
        is_exporting = torch.onnx.is_in_onnx_export()
        components = _kornia(name)(rgb, **{"eps": (rgb[:, 0] > -1).to(rgb.dtype) * 1e-8} if is_exporting else {})
        if not may_have_gradient(rgb):
            return components
        # Hue and saturation mean nothing within half a level of grey, and their gradients explode there.
        is_grey = rgb.amax(-3, keepdim=True) - rgb.amin(-3, keepdim=True) < HALF_LEVEL
        is_brightness = torch.arange(3, device=rgb.device).view(3, 1, 1) == (2 if name == "hsv" else 1)
        return torch.where(is_grey & ~is_brightness, components.detach(), components)

    return convert


def _i1i2i3(rgb: Tensor) -> Tensor:
    red, green, blue = rgb.unbind(-3)
    return torch.stack([(red + green + blue) / 3, (red - blue) / 2, (2 * green - red - blue) / 4], dim=-3)


def _lab_sides(rgb: Tensor) -> Tensor:
    _, a, b = _kornia("lab")(rgb).unbind(-3)
    sides = torch.stack([-a, a, -b, b], dim=-3)
    return sides * (sides >= 0.5)  # what rounds to zero is on neither side


def _gray(pixels: Tensor) -> Tensor:
    return pixels if pixels.shape[-3] == 1 else _kornia("grayscale")(pixels)


_UNIT, _CENTRED, _CIRCLE = (0.0, 1.0), (-0.5, 0.5), (0.0, 2 * math.pi)

SPACES = {
    "rgb": Space(lambda rgb: rgb, {"R": _UNIT, "G": _UNIT, "B": _UNIT}),
    "gray": Space(_gray, {"Y": _UNIT}),
    # In thousandths, because ONNX export rounds a Python number such as 0.436 to float32.
    "yuv": Space(lambda rgb: _kornia("yuv")(rgb) * 1000, {"Y": (0, 1000), "U": (-436, 436), "V": (-615, 615)}),
    "i1i2i3": Space(_i1i2i3, {"I1": _UNIT, "I2": _CENTRED, "I3": _CENTRED}),
    "hsv": Space(_with_hue("hsv"), {"H": _CIRCLE, "S": _UNIT, "V": _UNIT}),
    "hls": Space(_with_hue("hls"), {"H": _CIRCLE, "L": _UNIT, "S": _UNIT}),
    "lab": Space(_kornia("lab"), {"L": (0, 100), "a": (-128, 127), "b": (-128, 127)}),
    "luv": Space(_kornia("luv"), {"L": (0, 100), "u": (-134, 220), "v": (-140, 122)}),
    "xyz": Space(_kornia("xyz"), {"X": (0, 0.950456), "Y": _UNIT, "Z": (0, 1.088754)}),
    "ycbcr": Space(_kornia("ycbcr"), {"Y": _UNIT, "Cb": _UNIT, "Cr": _UNIT}),
    "lab_sides": Space(_lab_sides, dict.fromkeys(("green", "red", "blue", "yellow"), (0, 255))),
}


def space_name(space: str) -> str:
    """The key in ``SPACES`` for a name in any case and either spelling of grey."""
    name = space.lower().replace("grey", "gray") if isinstance(space, str) else space
    check_choice("colour space", name, SPACES)
    return name
