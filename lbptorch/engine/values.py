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
    """An expression that has a number, or a bit, at every pixel. Descriptors are declared with these.

    It is only a description, and holds no pixels. Start from :func:`plane`, and never call the class itself.

    Values can be added, subtracted, multiplied or divided by a number, and passed to ``abs``. Comparing them with
    ``>=``, ``>``, ``<=`` or ``<`` gives a bit, and bits combine with ``~``, ``&`` and ``|``. A number that is added to
    or compared with a value is in 8-bit levels, whatever the images' dtype.

    All of this is computed in integers, without rounding. Only interpolation between pixels rounds by itself, and
    wherever that leaves a comparison in doubt, it is taken as a tie.

    Attributes:
        name: The last operation of the expression, such as ``"sum"``.
        arguments: The values and constants that this operation takes.

    See Also:
        :class:`Code` turns values into bins.

    Example:
        >>> import lbptorch
        >>> grey = lbptorch.plane("gray")
        >>> is_edge = abs(grey.at(0, 1) - grey.at(0, -1)) > 10
        >>> lbptorch.Code.of_bits([is_edge]).bins
        2
    """

    def at(self, rows: float, columns: float) -> Value:
        """Read the value at an offset from each pixel. Between pixels it is interpolated bilinearly.

        Args:
            rows: How far down, or up if it is negative.
            columns: How far to the right, or to the left if it is negative.

        Returns:
            The shifted value.
        """
        return sampled(self._shifted, sample_at(rows, columns))

    def ring(self, points: int = 8, radius: float = 1, shape: str = "circle") -> list[Value]:
        """Read the value at the neighbours around each pixel.

        Args:
            points: The number of neighbours. The square has 8.
            radius: Their distance in pixels. On the square it is a whole number.
            shape: ``"circle"``, which interpolates bilinearly, or ``"square"``.

        Returns:
            One value for each neighbour, from the east and counter-clockwise.
        """
        check_ring(shape, points, radius)
        around = samples(shape, points, radius)
        return [sampled(self._shifted, around[bit]) for bit in ring_order(shape, points)]

    def box(self, height: int, width: int | None = None) -> Value:
        """Take the mean of a window around each pixel. One of an even size reaches further up and to the left.

        Args:
            height: The rows of the window.
            width: Its columns; by default as many.

        Returns:
            The exact mean.
        """
        return self._smoothed(height, 1, 0)._smoothed(height if width is None else width, 0, 1)

    def median(self, side: int) -> Value:
        """Take the median of a square window around each pixel.

        Args:
            side: The side of the window, which is odd and at most 15.

        Returns:
            The median.
        """
        if side not in range(1, _LARGEST_MEDIAN + 1, 2):
            raise ValueError(f"the side of a median must be odd and at most {_LARGEST_MEDIAN}, got {side!r}")
        return self if side == 1 else Value("median", self, int(side))

    def image_mean(self, margin: int = 0) -> Value:
        """Take the mean over the whole image, to compare with. Masks, cells and tiles do not change it.

        Args:
            margin: With ``border="valid"``, how many pixels at each side are left out. So are those at which the value
                is unknown, since it would need pixels beyond the image.

        Returns:
            A value that is the same at every pixel.
        """
        return Value("mean", self, int(margin))

    def rounded(self) -> Value:
        """Round to the nearest value that the image's dtype has, with halves going up. Later steps get quicker."""
        return Value("rounded", self)

    def kept(self) -> Value:
        """The same value, but computed once and kept in memory. That is quicker if it is costly and used often."""
        return Value("kept", self)

    def is_nonzero(self) -> Value:
        """A bit that is 1 where the value is not zero, as for the ``where`` of a :class:`Count`."""
        return Value("nonzero", self)

    def minimum(self, other: Value | float) -> Value:
        """The smaller of this value and ``other`` at each pixel. A number is in 8-bit levels."""
        return Value("minimum", self, _value(other))

    def maximum(self, other: Value | float) -> Value:
        """The larger of this value and ``other`` at each pixel. A number is in 8-bit levels."""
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
    """Name one colour plane of the image, as the :class:`Value` from which a descriptor's declaration starts.

    Args:
        space: A colour space of :func:`convert_color`, or None for the image's own channels.
        component: The plane's number from 0, or in a colour space its name, such as ``"V"``.
        channels: With ``space=None``, how many channels an image must have; by default any number.

    Returns:
        The plane, whose full range is 0 to 255 levels.

    Example:
        >>> import lbptorch
        >>> saturation = lbptorch.plane("hsv", "S")
        >>> bits = [neighbour >= saturation for neighbour in saturation.ring(8, 2)]
        >>> lbptorch.Code.of_bits(bits, "uniform").bins
        59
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
    """The greatest of the values less the least."""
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
