"""The base class of the modules that turn images into (N, histograms, bins)."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, Self, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.layer import HistogramLayer
from lbptorch.engine.counts import Count, Row
from lbptorch.engine.inputs import Images, map_to_rows
from lbptorch.engine.windows import Windows

T = TypeVar("T")


class Descriptor(HistogramLayer):
    """Named histograms of an image. Subclass it to make your own.

    A subclass keeps each argument of its constructor as an attribute of the same name, and does one of two things.

    - It declares :meth:`counts`. These run in one pass with those of other descriptors, exactly, on every back end.
    - It computes anything else in :meth:`describe`, and gives :meth:`all_names` and :meth:`all_widths`.

    Either way it takes lists and masks, and can be joined, pooled and selected from. With :func:`register` it can also
    be saved, and used for a feature store.

    Args:
        keep: the positions of the histograms that are computed; None is all. See :meth:`select`.
        temperature: makes each comparison a sigmoid of this width, and so the counts differentiable. It is a share of
            the full range.
        learn_temperature: make it a parameter, ``log_temperature``.
        straight_through: give the hard result, with the gradient of the soft one.
        mean: float images were normalised as ``(image - mean) / std``, which is undone. It is one number, or one for
            each channel. uint8 and uint16 images are taken as they are.
        std: goes with ``mean``.
        check_values: refuse NaN, infinity, and floats that are no image in [0, 1]. Without the check nothing waits for
            a device, and an image that holds NaN or infinity gives NaN. Either way, overshoot is clamped.

    >>> from lbptorch import Code, Count, plane
    >>> class Brighter(Descriptor):
    ...     def counts(self):
    ...         grey = plane("gray")
    ...         return [Count([Code.of_ones(neighbour > grey for neighbour in grey.ring(8, 2))], "brighter")]
    >>> Brighter()(torch.rand(2, 3, 16, 16)).shape
    torch.Size([2, 1, 9])
    """

    def __init__(
        self,
        keep: Sequence[int] | None = None,
        *,
        temperature: float | None = None,
        learn_temperature: bool = False,
        straight_through: bool = False,
        mean: Statistic = None,
        std: Statistic = None,
        check_values: bool = True,
    ) -> None:
        super().__init__(
            temperature=temperature, learn_temperature=learn_temperature, straight_through=straight_through,
            mean=mean, std=std, check_values=check_values,
        )  # fmt: skip
        self.keep = None if keep is None else tuple(int(position) for position in keep)

    def forward(self, images: Images, mask: Images | None = None) -> Tensor:
        """(N, histograms, bins) for a batch or a list, and (histograms, bins) for one (C, H, W) image.

        ``mask`` is (H, W), (N, H, W) or a list, and selects the pixels that are counted.
        """
        return self._in_own_dtype(self.histograms(images, mask, None))

    def describe(self, images: Tensor, mask: Tensor | None) -> Tensor:
        """All histograms of (N, C, H, W) images under an (N, H, W) bool mask, if :meth:`counts` declares none."""
        raise NotImplementedError(f"{type(self).__name__} must have a method counts() or describe(images, mask)")

    def all_names(self) -> list[str]:
        """The name of each histogram, whether it is kept or not."""
        return list(self._remembered("names", lambda: [n for count in self._declared() for n in count.names]))

    def all_widths(self) -> list[int]:
        """The number of bins of each histogram, whether it is kept or not."""
        return [count.bins for count in self._declared() for _ in range(count.grid[0] * count.grid[1])]

    @property
    def names(self) -> list[str]:
        """The name of each histogram."""
        return self._kept(self.all_names())

    @property
    def widths(self) -> list[int]:
        """How many bins each histogram has. It ends in zeros if that is fewer than ``bins``."""
        return self._kept(self.all_widths())

    @property
    def bins(self) -> int:
        return max(self.all_widths())

    @property
    def out_features(self) -> int:
        """Histograms × bins."""
        return len(self.names) * self.bins

    @property
    def is_declared(self) -> bool:
        is_plain = type(self).describe is Descriptor.describe and type(self).forward is Descriptor.forward
        return is_plain and self.temperature is None

    def select(self, which: Tensor | Sequence[int | str]) -> Self:
        """A descriptor that computes only these histograms, given by position or by name."""
        names, positions = self.names, self.keep or range(len(self.names))
        chosen: list[Any] = which.tolist() if isinstance(which, Tensor) else list(which)
        if any(isinstance(one, bool) for one in chosen):  # which would pass for the positions 0 and 1
            raise TypeError("select takes positions or names, and not a mask; pass mask.nonzero().flatten()")
        for one in chosen:
            if one not in (names if isinstance(one, str) else range(len(names))):
                raise ValueError(f"there is no histogram {one!r} among the {len(names)} of this descriptor")
        narrowed = copy.copy(self)
        narrowed.keep = tuple(positions[names.index(one) if isinstance(one, str) else one] for one in chosen)
        narrowed._check_keep()
        return narrowed

    def _histograms(self, images: Images, mask: Images | None, windows: Windows | None, checks: bool) -> Tensor:
        if type(self).describe is Descriptor.describe:
            return HistogramLayer._histograms(self, images, mask, windows, checks)
        if windows is None:
            return map_to_rows(self._described, images, mask)
        return map_to_rows(partial(windows.by_crops, self._described), images, mask)

    def _described(self, images: Tensor, mask: Tensor | None) -> Tensor:
        found = self.describe(images, mask)
        if not torch.compiler.is_compiling() and found.shape != (
            expected := (len(images), len(self.all_names()), self.bins)
        ):
            raise ValueError(f"{type(self).__name__}.describe must give the shape {expected}, got {tuple(found.shape)}")
        return picked(found, self.keep)

    def _declared(self) -> Sequence[Count]:
        if not (counts := self._remembered("counts", lambda: [count for count, cell in self._all_rows() if not cell])):
            raise NotImplementedError(f"{type(self).__name__} must have counts(), or all_names() and all_widths()")
        return counts

    def _rows(self, channels: int | None = None) -> tuple[Row, ...]:
        if not (rows := self._all_rows(channels)):
            raise NotImplementedError(f"{type(self).__name__} must have a method counts() or describe(images, mask)")
        return tuple(self._kept(list(rows)))

    def _kept(self, listed: list[T]) -> list[T]:
        return listed if self.keep is None else [listed[position] for position in self.keep]

    def stored_settings(self) -> dict[str, Any]:
        """With what :meth:`select` chose, also if the constructor does not take it."""
        return super().stored_settings() | ({} if self.keep is None else {"keep": self.keep})

    def _check_keep(self) -> None:
        if self.keep is not None and not (self.keep and 0 <= min(self.keep) <= max(self.keep) < len(self.all_names())):
            raise ValueError(f"keep must list positions from 0 to {len(self.all_names()) - 1}, got {self.keep}")


def side_by_side(histograms: list[Tensor], bins: int, dim: int = 1) -> Tensor:
    padded = [part if part.shape[-1] == bins else F.pad(part, (0, bins - part.shape[-1])) for part in histograms]
    return padded[0] if len(padded) == 1 else torch.cat(padded, dim)


def picked(histograms: Tensor, positions: Sequence[int] | None, dim: int = 1) -> Tensor:
    if positions is None:
        return histograms
    # Indexing with a list would copy it from the host, and wait for that.
    return torch.stack([histograms.select(dim, position) for position in positions], dim)
