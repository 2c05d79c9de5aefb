"""Modules that turn images into (N, histograms, bins), and the one that joins several."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lbptorch._utils.modules import Configured
from lbptorch.functional.batching import Images, map_to_rows
from lbptorch.functional.color import hard_planes, soft_planes
from lbptorch.kernels.ops import StripLayout

_VALUES_PER_THREAD = 2**21


class Planes:
    """A batch, or a strip with its layout. Each conversion is done once, however many descriptors ask for it."""

    def __init__(self, images: Tensor, layout: StripLayout | None = None) -> None:
        self.images, self.layout = images, layout
        self._converted: dict[tuple[str | None, str], Tensor] = {}

    def hard(self, space: str | None, backend: str) -> Tensor:
        if (space, "hard") not in self._converted:
            self._converted[space, "hard"] = hard_planes(self.images, space, backend)
        return self._converted[space, "hard"]

    def soft(self, space: str | None) -> Tensor:
        if (space, "soft") not in self._converted:
            self._converted[space, "soft"] = soft_planes(self.images, space)
        return self._converted[space, "soft"]


class HistogramLayer(Configured):
    """Gives float32, unless the module has been cast, as by ``half()``."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_cast", torch.empty(0, dtype=torch.float32), persistent=False)

    def _in_own_dtype(self, histograms: Tensor) -> Tensor:
        dtype = self._buffers["_cast"].dtype  # type: ignore[union-attr]  # the attribute takes microseconds
        return histograms.to(dtype) if dtype != torch.float32 and histograms.is_floating_point() else histograms


class Descriptor(HistogramLayer):
    """Named histograms of an image. ``keep`` lists the positions of those that are computed; None is all."""

    def __init__(self, keep: Sequence[int] | None) -> None:
        super().__init__()
        self.keep = None if keep is None else tuple(int(position) for position in keep)

    def forward(self, images: Images, mask: Images | None = None) -> Tensor:
        """(N, histograms, bins) for a batch or a list, and (histograms, bins) for one (C, H, W) image.

        ``mask`` is (H, W), (N, H, W) or a list, and selects the pixels that are counted.
        """
        return self._in_own_dtype(map_to_rows(self._describe_in_parts, images, mask, self.takes_strips()))

    def describe(self, planes: Planes, mask: Tensor | None, wanted: Sequence[int] | None) -> Tensor:
        """The histograms at the ``wanted`` positions of :meth:`all_names`, computing as few others as it can."""
        raise NotImplementedError

    def takes_strips(self) -> bool:
        """Whether :meth:`describe` heeds the layout of its planes."""
        return False

    def all_names(self) -> list[str]:
        raise NotImplementedError

    @property
    def bins(self) -> int:
        raise NotImplementedError

    @property
    def names(self) -> list[str]:
        """The name of each histogram."""
        names = self.all_names()
        return names if self.keep is None else [names[position] for position in self.keep]

    @property
    def out_features(self) -> int:
        """Histograms × bins."""
        return len(self.names) * self.bins

    def select(self, which: Tensor | Sequence[int | str]) -> Self:
        """A descriptor that computes only these histograms, given by position or by name."""
        names, positions = self.names, self.keep or range(len(self.names))
        chosen: list[Any] = which.tolist() if isinstance(which, Tensor) else list(which)
        for one in chosen:
            if one not in (names if isinstance(one, str) else range(len(names))):
                raise ValueError(f"there is no histogram {one!r} among the {len(names)} of this descriptor")
        narrowed = copy.copy(self)
        narrowed.keep = tuple(positions[names.index(one) if isinstance(one, str) else one] for one in chosen)
        narrowed._check_keep()
        return narrowed

    def _describe_in_parts(self, batch: Tensor, mask: Tensor | None, layout: StripLayout | None = None) -> Tensor:
        """On the CPU, a large batch is converted a part at a time, so that its planes stay in the cache."""
        is_large = not torch.compiler.is_compiling() and batch.numel() > _VALUES_PER_THREAD
        if not (is_large and layout is None and batch.is_cpu and self._converts(batch)):
            return self.describe(Planes(batch, layout), mask, self.keep)
        count = -(-batch.numel() // (_VALUES_PER_THREAD * torch.get_num_threads()))
        parts = batch.chunk(count)
        masks = [None] * len(parts) if mask is None else mask.chunk(count)
        return torch.cat(
            [self.describe(Planes(part), chosen, self.keep) for part, chosen in zip(parts, masks, strict=True)]
        )

    def _converts(self, batch: Tensor) -> bool:
        return batch.dtype not in (torch.uint8, torch.uint16) or getattr(self, "space", "several") not in ("rgb", None)

    def _check_keep(self) -> None:
        if self.keep is not None and not (self.keep and 0 <= min(self.keep) <= max(self.keep) < len(self.all_names())):
            raise ValueError(f"keep must list positions from 0 to {len(self.all_names()) - 1}, got {self.keep}")


class Join(Descriptor):
    """Several descriptors as one. They share colour conversions, and narrower histograms end in zeros.

    >>> from lbptorch import LBPHistogram
    >>> Join([LBPHistogram("gray"), LBPHistogram("hsv", "within")]).names
    ['gray Y,Y', 'hsv H,H', 'hsv S,S', 'hsv V,V']
    """

    def __init__(self, parts: Sequence[Descriptor], *, keep: Sequence[int] | None = None) -> None:
        super().__init__(keep)
        if not parts or not all(isinstance(part, Descriptor) for part in parts):
            raise ValueError("Join takes a list of descriptors, such as LBPHistogram")
        self.parts: Any = nn.ModuleList(parts)
        self._sizes = [len(part.names) for part in parts]
        self._bins = max(part.bins for part in parts)
        self._check_keep()

    @property
    def bins(self) -> int:
        return self._bins

    def takes_strips(self) -> bool:
        return all(part.takes_strips() for part in self.parts)

    def all_names(self) -> list[str]:
        return [f"{getattr(part, 'space', None) or ''} {name}".strip() for part in self.parts for name in part.names]

    def describe(self, planes: Planes, mask: Tensor | None, wanted: Sequence[int] | None) -> Tensor:
        results, computed, first = [], [], 0
        for part, size in zip(self.parts, self._sizes, strict=True):
            own = None if wanted is None else sorted({p - first for p in wanted if first <= p < first + size})
            if own is None:
                results.append(part.describe(planes, mask, part.keep))
            elif own:
                results.append(part.describe(planes, mask, [part.keep[p] for p in own] if part.keep else own))
                computed += [first + position for position in own]
            first += size
        return pick(side_by_side(results, self.bins), computed, wanted)


def side_by_side(histograms: list[Tensor], bins: int) -> Tensor:
    padded = [part if part.shape[2] == bins else F.pad(part, (0, bins - part.shape[2])) for part in histograms]
    return padded[0] if len(padded) == 1 else torch.cat(padded, dim=1)


def pick(histograms: Tensor, computed: Sequence[int], wanted: Sequence[int] | None) -> Tensor:
    """The ``wanted`` histograms, out of those at the positions ``computed``."""
    if wanted is None or list(wanted) == list(computed):
        return histograms
    # Indexing with a list would copy it from the host, and wait for that.
    return torch.stack([histograms[:, computed.index(position)] for position in wanted], dim=1)
