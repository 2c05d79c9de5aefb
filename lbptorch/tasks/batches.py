"""What a task takes from the loaders that users bring."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lightning.pytorch.utilities import CombinedLoader
from torch import Tensor

from lbptorch.engine.inputs import Images

_KEYS = {
    "images": ("image", "images", "pixel_values", "img", "input", "x"),
    "labels": ("label", "labels", "target", "targets", "y"),
    "groups": ("group", "groups"),
}


class Batch(NamedTuple):
    images: Images
    labels: Tensor | None = None
    groups: Tensor | None = None

    def required_labels(self) -> Tensor:
        if self.labels is None:
            raise ValueError(f"a batch needs labels: give (images, labels), or a dict with one of {_KEYS['labels']}")
        return self.labels


def unpacked(batch: Any) -> Batch:
    """From (images, labels, groups), which may end early; from a dict; or from images, as a tensor or a list."""
    if not isinstance(batch, Mapping):
        return Batch(batch) if isinstance(batch, Tensor) or getattr(batch[0], "ndim", None) == 3 else Batch(*batch[:3])
    found = {}
    for purpose, keys in _KEYS.items():
        present = [key for key in keys if key in batch]
        if len(present) > 1:
            raise ValueError(f"the batch has both {present[0]!r} and {present[1]!r}; keep one for the {purpose}")
        if present:
            found[purpose] = batch[present[0]]
    if "images" not in found:
        raise ValueError(f"a batch needs its images under one of {_KEYS['images']}, and has {tuple(batch)}")
    return Batch(**found)


def each_loader(loaders: Any) -> list[Any]:
    """One loader, or a list or dict of them, in the order of Lightning's ``dataloader_idx``."""
    return CombinedLoader(loaders).flattened
