"""Several descriptors as one."""

from collections.abc import Hashable, Sequence
from typing import Any

from torch import Tensor, nn

from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.base import Descriptor, picked, side_by_side
from lbptorch.engine import run
from lbptorch.engine.counts import Row
from lbptorch.engine.inputs import Images
from lbptorch.engine.windows import Windows


class Join(Descriptor):
    """The histograms of several descriptors, one after the other. Narrower ones end in zeros.

    The parts run in one pass, and share their colour conversions and whatever else they have in common.

    Args:
        parts: the descriptors. The name of each histogram begins with its part's colour space.
        keep: the positions of the histograms that are computed; see :meth:`select`.
        mean: this, ``std`` and ``check_values`` are those of :class:`Descriptor`, for all the parts at once.

    >>> from lbptorch import LBPHistogram
    >>> Join([LBPHistogram("gray"), LBPHistogram("hsv", "within")]).names
    ['gray Y,Y', 'hsv H,H', 'hsv S,S', 'hsv V,V']
    """

    def __init__(
        self,
        parts: Sequence[Descriptor],
        *,
        keep: Sequence[int] | None = None,
        mean: Statistic = None,
        std: Statistic = None,
        check_values: bool = True,
    ) -> None:
        super().__init__(keep, mean=mean, std=std, check_values=check_values)
        if not parts or not all(isinstance(part, Descriptor) for part in parts):
            raise ValueError("Join takes a list of descriptors, such as LBPHistogram")
        self.parts: Any = nn.ModuleList(parts)
        self.all_names()  # which every part must know without an image
        self._check_keep()
        self._check_one_mean()

    @property
    def bins(self) -> int:
        return self._remembered("bins", lambda: max(part.bins for part in self.parts))

    @property
    def is_declared(self) -> bool:
        return run.untraced(_runs_as_one, self, self._revision())

    @property
    def backend(self) -> str:  # type: ignore[override]
        return self._modules["parts"]._modules["0"].backend  # type: ignore[union-attr, return-value]

    def all_names(self) -> list[str]:
        def prefixed() -> list[str]:
            return [
                f"{getattr(part, 'space', None) or ''} {name}".strip() for part in self.parts for name in part.names
            ]

        return list(self._remembered("names", prefixed))

    def all_widths(self) -> list[int]:
        return [width for part in self.parts for width in part.widths]

    def _histograms(self, images: Images, mask: Images | None, windows: Windows | None, checks: bool) -> Tensor:
        if self.is_declared:
            return super()._histograms(images, mask, windows, checks)
        dim, sizes = -2 if windows is None else -4, run.untraced(_sizes, self, self._revision())
        computed: list[int] = []
        found, first = [], 0
        for part, size in zip(self.parts, sizes[1:], strict=True):
            if self.keep is None or any([first <= position < first + size for position in self.keep]):  # noqa: C419
                is_custom = windows is None and type(part).forward is not Descriptor.forward
                found.append(part(images, mask) if is_custom else part.histograms(images, mask, windows, checks))
                computed += range(first, first + size)
            first += size
        positions = None if self.keep is None else [computed.index(position) for position in self.keep]
        return picked(side_by_side(found, sizes[0], dim), positions, dim)

    def _revision(self) -> Hashable:
        parts: Any = self._modules["parts"]  # the attribute takes microseconds
        return self._changes, *[part._revision() for part in parts._modules.values()]

    def _all_rows(self, channels: int | None = None) -> tuple[Row, ...]:
        return tuple(row for part in self.parts for row in part._rows())

    def _bins_for(self, channels: int | None) -> int:
        return self.bins


def _runs_as_one(join: Join, version: Hashable) -> bool:
    def can_share(part: Descriptor) -> bool:
        return part.is_declared and part.backend == join.backend and part.mean is None and part.check_values

    return join._remembered("as one", lambda: all(map(can_share, join.parts)))


def _sizes(join: Join, version: Hashable) -> tuple[int, ...]:
    """The bins, and then the number of histograms of each part."""
    return join.bins, *[len(part.names) for part in join.parts]
