"""The language in which descriptors say what is compared."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from fractions import Fraction

from lbptorch._utils.checks import check_count, check_number
from lbptorch.color.spaces import SPACES, space_name
from lbptorch.engine.nodes import Node
from lbptorch.patterns.neighbourhood import Sample, check_ring, ring_order, sample_at, samples

_LARGEST_MEDIAN = 15


class Value(Node):
    """A number, or a bit, for every pixel. It is only a description; :func:`plane` gives one to start from.

    Values can be added, subtracted, scaled by a number, and passed to ``abs``. Comparing them with ``>=``, ``>``,
    ``<=`` or ``<`` gives a bit, and bits take ``~``, ``&`` and ``|``. A number that is added to or compared with
    a value is in 8-bit levels, whatever the images' dtype. All of this is computed in integers, without rounding. Only
    interpolation rounds unasked, and wherever that leaves a comparison in doubt, it is taken as a tie.

    >>> grey = plane("gray")
    >>> is_edge = abs(grey.at(0, 1) - grey.at(0, -1)) > 10
    """

    def at(self, rows: float, columns: float) -> Value:
        """The value so many rows further down and columns further right. Between pixels it is bilinear."""
        return sampled(self._shifted, sample_at(rows, columns))

    def ring(self, points: int = 8, radius: float = 1, shape: str = "circle") -> list[Value]:
        """The neighbours on a ``"circle"`` or a ``"square"``, from the east and counter-clockwise."""
        check_ring(shape, points, radius)
        around = samples(shape, points, radius)
        return [sampled(self._shifted, around[bit]) for bit in ring_order(shape, points)]

    def box(self, height: int, width: int | None = None) -> Value:
        """The mean of a window. One of an even size reaches further up and to the left."""
        return self._smoothed(height, 1, 0)._smoothed(height if width is None else width, 0, 1)

    def median(self, side: int) -> Value:
        """The median of a square window, whose side is odd and at most 15."""
        if side not in range(1, _LARGEST_MEDIAN + 1, 2):
            raise ValueError(f"the side of a median must be odd and at most {_LARGEST_MEDIAN}, got {side!r}")
        return self if side == 1 else Value("median", self, int(side))

    def image_mean(self, margin: int = 0) -> Value:
        """The mean over the image, to compare with. A mask does not change it.

        With ``border="valid"`` it leaves out ``margin`` pixels at each side, and those at which the value is unknown.
        """
        return Value("mean", self, int(margin))

    def rounded(self) -> Value:
        """To the nearest value that the image's own dtype has, with halves going up. Narrow values are quicker."""
        return Value("rounded", self)

    def kept(self) -> Value:
        """The same, but kept in memory. That is quicker for a costly value that several counts use."""
        return Value("kept", self)

    def is_nonzero(self) -> Value:
        return Value("nonzero", self)

    def minimum(self, other: Value | float) -> Value:
        return Value("minimum", self, _value(other))

    def maximum(self, other: Value | float) -> Value:
        return Value("maximum", self, _value(other))

    def __add__(self, other: Value | float) -> Value:
        return Value("sum", self, _value(other))

    __radd__ = __add__

    def __sub__(self, other: Value | float) -> Value:
        return self + -_value(other)

    def __rsub__(self, other: float) -> Value:
        return -self + other

    def __neg__(self) -> Value:
        return self * -1

    def __mul__(self, factor: float | Fraction) -> Value:
        return Value("scaled", self, *_fraction(factor).as_integer_ratio())

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Value:
        return self * (1 / _fraction(divisor))

    def __abs__(self) -> Value:
        return Value("abs", self)

    def __ge__(self, other: Value | float) -> Value:
        return Value("at_least", self, _value(other))

    def __le__(self, other: Value | float) -> Value:
        return _value(other) >= self

    def __gt__(self, other: Value | float) -> Value:
        return ~(self <= other)

    def __lt__(self, other: Value | float) -> Value:
        return ~(self >= other)

    def __invert__(self) -> Value:
        return Value("not", self)

    def __and__(self, other: Value) -> Value:
        return Value("and", self, other)

    def __or__(self, other: Value) -> Value:
        return ~(~self & ~other)

    def __bool__(self) -> bool:
        raise TypeError("a Value differs from pixel to pixel, so it is neither true nor false; use ~, & and |")

    def _shifted(self, rows: int, columns: int) -> Value:
        return Value("shifted", self, rows, columns) if rows or columns else self

    def _smoothed(self, length: int, down: int, across: int) -> Value:
        check_count("the side of a box", length)
        part = next((size for size in (3, 5) if length > 7 and length % size == 0), 1)  # a long sum is one of sums
        parts = self._smoothed(part, down, across) if part > 1 else self
        steps = range(part // 2 - length // 2, length - length // 2, part)
        return mean_of(parts._shifted(step * down, step * across) for step in steps)


def plane(space: str | None = "gray", component: int | str = 0, channels: int | None = None) -> Value:
    """One plane of an image, as a :class:`Value` to declare a descriptor with.

    Args:
        space: a space of :func:`convert_color`, or None for the image's own channels.
        component: its number, or its name, such as ``"V"``.
        channels: with ``space=None``, how many an image must have.

    >>> saturation = plane("hsv", "S")
    >>> bits = [neighbour >= saturation for neighbour in saturation.ring(8, 2)]
    """
    if space is None:
        if isinstance(component, str) or component < 0:
            raise ValueError(f"with space=None, the component is a channel's number from 0, got {component!r}")
        return Value("plane", None, int(component), channels)
    names = list(SPACES[space := space_name(space)].ranges)
    if component not in (names if isinstance(component, str) else range(len(names))):
        raise ValueError(f"the space {space!r} has the components {', '.join(names)}, and no {component!r}")
    return Value("plane", space, names.index(component) if isinstance(component, str) else int(component), None)


def spread_of(values: Iterable[Value]) -> Value:
    """The greatest less the least."""
    listed = list(values)
    return abs(Value("maximum", *listed) - Value("minimum", *listed))  # abs says that it cannot be negative


def mean_of(values: Iterable[Value]) -> Value:
    listed = list(values)
    return listed[0] if len(listed) == 1 else Value("sum", *listed) / len(listed)


def sampled(pixel: Callable[[int, int], Value], sample: Sample) -> Value:
    """A neighbour, given the value at each whole (row, column) step."""
    if sample.on_pixel:
        return pixel(*sample.offsets[0])
    return Value("mix", *[pixel(*offset) for offset in sample.offsets], *sample.weights, sample.spare)


def _value(given: Value | float) -> Value:
    return given if isinstance(given, Value) else Value("levels", *_fraction(given).as_integer_ratio())


def _fraction(number: float | Fraction) -> Fraction:
    """2.55 is meant as 51/20, and not as the nearest float."""
    check_number("a factor or a threshold", number)
    return number if isinstance(number, Fraction) else Fraction(float(number)).limit_denominator(2**16)
