"""The soft meaning of each value: nothing is rounded, and a comparison gives the logit of its bit."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from lbptorch.engine import terms
from lbptorch.engine.lowering import reach_of
from lbptorch.engine.nodes import in_order
from lbptorch.engine.values import Value
from lbptorch.kernels.reference.neighbours import bilinear
from lbptorch.kernels.reference.program import padded, within
from lbptorch.patterns.borders import Margins

_CERTAIN = 200.0  # as a logit
_OF_TWO: dict[str, Callable[..., Tensor]] = {"sum": torch.add, "minimum": torch.minimum, "maximum": torch.maximum}


class _Map(NamedTuple):
    values: Tensor  # (N, H, W), less the margins, which are negative where it is padded
    margins: Margins | None  # None if it is the same at all pixels

    def inside(self, margins: Margins) -> Tensor:
        return self.values if self.margins is None else within(self.values, self.margins, margins)


class SoftValues:
    """The ``wanted`` values under one border. A bit is ``sigmoid((a - b) * gain + lean)``.

    ``planes`` are the (N, C, H, W) images in each space, as shares of the full range.
    """

    def __init__(
        self, wanted: Sequence[Value], planes: dict[str | None, Tensor], border: str, gain: Tensor, lean: Tensor
    ) -> None:
        self.planes, self.border, self.gain, self.lean = planes, border, gain, lean
        averaged = [value.parts[0] for value in in_order(wanted) if value.name == "mean"]
        self.padding = 0 if border == "valid" else max(reach_of([*wanted, *averaged]))
        self.known: dict[Value, _Map] = {}

    def numbers(self, value: Value, margins: Margins) -> Tensor:
        """(N, H, W), less the margins."""
        return self._spread(self._map(value).inside(margins), margins)

    def logits(self, bit: Value, margins: Margins) -> Tensor:
        match bit.name, bit.arguments:
            case "at_least", (left, right):
                return (self.numbers(left, margins) - self.numbers(right, margins)) * self.gain + self.lean
            case "nonzero", (inner,):
                return (self.numbers(inner, margins).bool().to(self.gain.dtype) - 0.5) * _CERTAIN
            case "not", (inner,):
                return -self.logits(inner, margins)
            case "and", (left, right):  # the odds against both are the sum of those of each, and their product
                first, second = -self.logits(left, margins), -self.logits(right, margins)
                return -torch.stack([first, second, first + second]).logsumexp(0)
        raise TypeError("a bit must be a comparison, such as neighbour >= centre")

    def _spread(self, values: Tensor, margins: Margins) -> Tensor:
        count, _, height, width = next(iter(self.planes.values())).shape
        return values.expand(count, height - margins[0] - margins[2], width - margins[1] - margins[3])

    def _map(self, value: Value) -> _Map:
        for one in in_order([value]):
            if one not in self.known:
                self.known[one] = self._made(one, [self.known[part] for part in one.parts])
        return self.known[value]

    def _made(self, value: Value, parts: list[_Map]) -> _Map:
        match value.name, value.arguments[len(parts) :]:
            case "plane", (space, channel, _):
                return _Map(padded(self.planes[space][:, channel], self.padding, self.border), (-self.padding,) * 4)
            case "levels", (numerator, denominator):
                return _Map(self.gain.new_full((), numerator / denominator / 255), None)
            case "shifted" | "median" | "mean", _ if parts[0].margins is None:
                return parts[0]
            case "kept" | "rounded", _:
                return parts[0]
            case "shifted", (rows, columns):
                return _Map(parts[0].values, _moved(parts[0], -rows, -columns, rows, columns))
            case "median", (side,):
                windows = parts[0].values.unfold(1, side, 1).unfold(2, side, 1).flatten(3)
                return _Map(windows.sort(3).values[..., side**2 // 2], _moved(parts[0], *[side // 2] * 4))
            case "mean", (margin,):
                valid = terms.widest([reach_of(value.parts), (margin,) * 4])
                return _Map(parts[0].inside(valid if self.border == "valid" else (0,) * 4).mean((1, 2), True), None)
            case "scaled", (numerator, denominator):
                return _by_pixel(lambda one: one * (numerator / denominator), parts)
            case "sum" | "minimum" | "maximum", _:
                return _by_pixel(lambda *operands: reduce(_OF_TWO[value.name], operands), parts)
            case "abs", _:
                return _by_pixel(torch.abs, parts)
            case "mix", (_, *weights, _):
                return _by_pixel(lambda *corners: bilinear(corners, weights), parts)
        raise TypeError("a bit cannot be used as a number; Code.of_ones counts bits")


def _moved(known: _Map, *steps: int) -> Margins:
    top, left, bottom, right = (margin + step for margin, step in zip(known.margins or (), steps, strict=True))
    return top, left, bottom, right


def _by_pixel(function: Callable[..., Tensor], parts: list[_Map]) -> _Map:
    """Wherever all the parts are known."""
    if not (margins := [part.margins for part in parts if part.margins is not None]):
        return _Map(function(*[part.values for part in parts]), None)
    top, left, bottom, right = map(max, zip(*margins, strict=True))
    shared = top, left, bottom, right
    return _Map(function(*[part.inside(shared) for part in parts]), shared)
