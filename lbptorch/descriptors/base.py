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
    """The base class of the modules that describe an image by named histograms. Subclass it to make your own.

    Calling a descriptor gives (N, histograms, bins). Every descriptor takes lists and masks, and can be joined
    (:class:`Join`), pooled (:class:`Pool2d`) and narrowed (:meth:`select`). With :func:`register`, one of your own can
    also be saved, and used for a feature store.

    A subclass keeps each argument of its constructor as an attribute of the same name, and does one of two things:

    - It declares :meth:`counts`. These are exact on every back end, and run in one pass with those of other
      descriptors.
    - It computes anything else in :meth:`describe`, and overrides :meth:`all_names` and :meth:`all_widths`.

    Args:
        keep: The positions of the histograms to compute, or None for all. See :meth:`select`.
        temperature: If given, each comparison is a sigmoid of this width, which makes the counts differentiable. It is
            a share of the full range, so 0.01 is about 2.5 levels of 255. Without it, no gradient passes.
        learn_temperature: Whether the temperature is trained, as the parameter ``log_temperature``.
        straight_through: Whether a layer with a temperature gives the hard result, with the gradient of the soft one.
        mean: If float images were normalised as ``(image - mean) / std``, give both, and the layer undoes that. It is
            one number, or one for each channel. uint8 and uint16 images are taken as they are.
        std: The standard deviation that goes with ``mean``.
        check_values: Whether to refuse NaN, infinity, and floats too far outside [0, 1] to be an image. Without the
            check nothing waits for a GPU, and an image that holds NaN or infinity gives NaN. Either way, values a
            little outside the range are clamped.

    See Also:
        :func:`plane`, :class:`Code` and :class:`Count`, with which counts are declared.

    Example:
        >>> import torch
        >>> from lbptorch import Code, Count, Descriptor, plane
        >>> class Brighter(Descriptor):
        ...     def counts(self):  # how many of eight neighbours are brighter than the centre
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
        """Describe images.

        Args:
            images: A batch (N, C, H, W), one image (C, H, W), or a list of (C, H, W) of any sizes. They are uint8,
                uint16, or floats in [0, 1], and RGB unless the descriptor takes channels as they are.
            mask: True at the pixels that are counted, as (H, W), (N, H, W) or a list with one for each image. Their
                neighbours are read even where the mask is false.

        Returns:
            The histograms as (N, histograms, bins), without N for one image. They are float32 unless the module has
            been cast, and hard counts that are not normalised are int64.
        """
        return self._in_own_dtype(self.histograms(images, mask, None))

    def describe(self, images: Tensor, mask: Tensor | None) -> Tensor:
        """Compute the histograms in plain torch. Override it for what :meth:`counts` cannot declare.

        Args:
            images: A batch (N, C, H, W), in the dtype that the caller gave. A list is passed as batches of one size.
            mask: True at the pixels to count, as (N, H, W), or None for all.

        Returns:
            All histograms as (N, histograms, bins), also those that :meth:`select` has dropped.
        """
        raise NotImplementedError(f"{type(self).__name__} must have a method counts() or describe(images, mask)")

    def all_names(self) -> list[str]:
        """The name of each histogram, including those that :meth:`select` has dropped."""
        return list(self._remembered("names", lambda: [n for count in self._declared() for n in count.names]))

    def all_widths(self) -> list[int]:
        """The number of bins of each histogram, including those that :meth:`select` has dropped."""
        return [count.bins for count in self._declared() for _ in range(count.grid[0] * count.grid[1])]

    @property
    def names(self) -> list[str]:
        """The name of each histogram of the output, in order."""
        return self._kept(self.all_names())

    @property
    def widths(self) -> list[int]:
        """How many bins each histogram of the output uses. One that uses fewer than ``bins`` ends in zeros."""
        return self._kept(self.all_widths())

    @property
    def bins(self) -> int:
        """The size of the output's last axis: the widest histogram's number of bins, also if that one is not kept."""
        return max(self.all_widths())

    @property
    def out_features(self) -> int:
        """Histograms × bins: the ``in_features`` of a linear layer that takes the flattened output."""
        return len(self.names) * self.bins

    @property
    def is_declared(self) -> bool:
        is_plain = type(self).describe is Descriptor.describe and type(self).forward is Descriptor.forward
        return is_plain and self.temperature is None

    def select(self, which: Tensor | Sequence[int | str]) -> Self:
        """Make a descriptor that computes only some of these histograms, and so saves the work for the others.

        Args:
            which: Positions in the present output, or entries of ``names``, in the order in which they are wanted.

        Returns:
            A shallow copy, which shares any parameters. This descriptor stays as it is.

        Example:
            >>> import lbptorch
            >>> lbptorch.LBPHistogram("rgb").select(["G,B", 0]).names
            ['G,B', 'R,R']
        """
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
        """The settings that rebuild it, with what :meth:`select` chose, even if the constructor lacks ``keep``."""
        return super().stored_settings() | ({} if self.keep is None else {"keep": self.keep})

    def _check_keep(self) -> None:
        if self.keep is not None and not (self.keep and 0 <= min(self.keep) <= max(self.keep) < len(self.all_names())):
            raise ValueError(f"keep must list positions from 0 to {len(self.all_names()) - 1}, got {self.keep}")


def side_by_side(histograms: list[Tensor], bins: int, dim: int = 1) -> Tensor:
    """Concatenate histograms, after padding each with zeros to ``bins``."""
    padded = [part if part.shape[-1] == bins else F.pad(part, (0, bins - part.shape[-1])) for part in histograms]
    return padded[0] if len(padded) == 1 else torch.cat(padded, dim)


def picked(histograms: Tensor, positions: Sequence[int] | None, dim: int = 1) -> Tensor:
    if positions is None:
        return histograms
    # Indexing with a list would copy it from the host, and wait for that.
    return torch.stack([histograms.select(dim, position) for position in positions], dim)
