"""Local ternary patterns."""

from collections.abc import Sequence

from lbptorch._utils.checks import check_number
from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.operator import FusedOperator, OperatorDescriptor
from lbptorch.engine.counts import Count
from lbptorch.engine.values import Value
from lbptorch.functional.lbp import neighbours, pattern_count
from lbptorch.patterns.pairs import Pairs
from lbptorch.patterns.pattern import Pattern


class LTP(FusedOperator, OperatorDescriptor):
    """Local ternary patterns (Tan and Triggs 2010), which noise in flat areas does not change.

    Each pair of planes gives two histograms: ``upper`` has a 1 where ``neighbour - centre >= threshold``, and
    ``lower`` where ``neighbour - centre <= -threshold``. The result is (N, 2 × pairs, bins).

    Args:
        space: a space of :func:`convert_color`, or None for the images' own channels. Floats are rounded to 8 bits.
        threshold: in 8-bit levels, whatever the dtype.
        pairs: this and the other arguments are those of :class:`LBPHistogram`.

    >>> LTP("rgb", mapping="uniform").names
    ['R,R upper', 'R,R lower', 'G,G upper', 'G,G lower', 'B,B upper', 'B,B lower']
    """

    def __init__(
        self,
        space: str | None = "gray",
        threshold: float = 5,
        *,
        pairs: Pairs = "within",
        points: int | Sequence[int] = 8,
        radius: float | Sequence[float] = 1,
        shape: str = "square",
        mapping: str | Sequence[str] = "none",
        border: str = "valid",
        grid: int | Sequence[int] = (1, 1),
        normalize: bool = True,
        in_channels: int | None = None,
        keep: Sequence[int] | None = None,
        temperature: float | None = None,
        learn_temperature: bool = False,
        straight_through: bool = False,
        mean: Statistic = None,
        std: Statistic = None,
        check_values: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            keep, temperature=temperature, learn_temperature=learn_temperature, straight_through=straight_through,
            mean=mean, std=std, check_values=check_values,
        )  # fmt: skip
        check_number("threshold", threshold, least=0)
        self.threshold = threshold
        self._set_planes(space, in_channels, backend)
        self._set_operator(pairs, points, radius, shape, mapping, border)
        self._set_cells(grid, normalize)

    def _pair_counts(self, pattern: Pattern, centre: Value, around: Value) -> list[Count]:
        ring = neighbours(pattern, around)
        upper = pattern_count(pattern, [neighbour >= centre + self.threshold for neighbour in ring], centre)
        lower = pattern_count(pattern, [neighbour <= centre - self.threshold for neighbour in ring], centre)
        return [upper._replace(name="upper"), lower._replace(name="lower")]

    def _comparisons(self) -> list[tuple[int, float]]:
        return [(1, self.threshold / 255), (-1, self.threshold / 255)]
