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
    """Several descriptors as one, whose output has the histograms of each in turn.

    The parts run in one pass where they can, and share their colour conversions and whatever else they have in common.
    The output is (N, histograms, bins) with the bins of the widest part, and narrower histograms end in zeros. Each
    name begins with its part's colour space, if the part has one.

    Args:
        parts: The descriptors. One with ``space=None`` needs its ``in_channels``.
        keep: The positions of the histograms to compute, or None for all. See :meth:`Descriptor.select`.
        mean: If float images come as ``(image - mean) / std``, give both here or to the parts, and that is undone.
        std: The standard deviation that goes with ``mean``.
        check_values: Whether NaN, infinity and floats far outside [0, 1] are refused. The check waits for a GPU.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> both = lbptorch.Join([lbptorch.LBPHistogram("gray"), lbptorch.ColorHistogram("hsv", 16)])
        >>> both.names, both.widths
        (['gray Y,Y', 'hsv H', 'hsv S', 'hsv V'], [256, 16, 16, 16])
        >>> both(torch.rand(2, 3, 16, 16)).shape
        torch.Size([2, 4, 256])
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
        """The back end of the first part."""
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
