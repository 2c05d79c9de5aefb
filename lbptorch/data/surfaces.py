"""Good and defective images of one surface, in a plain folder or in MVTec's layout, and the masks of the defects."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch._utils.remarks import first_few, remark
from lbptorch.data.collection import SPLIT_KINDS, Collection
from lbptorch.data.excluding import as_patterns
from lbptorch.data.images import ImageError, find_images, read_image
from lbptorch.data.items import Item
from lbptorch.data.recognize import Source, open_dataset
from lbptorch.learn.resizing import Step, resized

GOOD, DEFECT = CLASSES = "good", "defect"
GOOD_NAMES = ("good", "ok", "normal")

_MASKS = "ground_truth"


@dataclass(frozen=True)
class Surface:
    """The ``images`` are labelled by :data:`CLASSES`, and split so that only good ones are for training."""

    images: Collection
    split: str  # "given", "validation" or "random"
    masks: Mapping[str, Path]  # by the path of a defective image; of all those that are tested, or of none

    def mask(self, item: Item, size: Sequence[int], resizing: Sequence[Step] | None = None) -> Tensor:
        """(H, W) bool, for the image as it is after ``resizing``, which by default is the collection's."""
        if item.label == GOOD:
            return torch.zeros(*size, dtype=torch.bool)
        levels = read_image(file := self.masks[item.path]).float().amax(0, keepdim=True)
        steps = self.images.resizing if resizing is None else resizing
        # A JPEG has faint noise around its marks, and other masks number their defects from 1.
        is_marked = levels > (levels.max() / 2 if file.suffix.lower() in (".jpg", ".jpeg") else 0)
        marks = resized(is_marked.float(), [step for step in steps if step[0] in ("Resize", "CenterCrop")])
        if abs(marks.shape[1] * size[1] / (marks.shape[2] * size[0]) - 1) > 0.02:
            shapes = f"{marks.shape[1]}×{marks.shape[2]}, and its image is {size[0]}×{size[1]}"
            raise ImageError(file, f"this mask is {shapes}")
        return F.interpolate(marks[None], tuple(size), mode="nearest-exact")[0, 0] >= 0.5


def open_surface(data: Source, test_fraction: float | None = None, seed: int = 0, **opening: Any) -> Surface:
    """Images are good if they have no labels, only one, or one of :data:`GOOD_NAMES`.

    Without a split of its own, data that has defects is tested on all those, and on ``test_fraction`` of the good.
    """
    folder = Path(data, _MASKS).expanduser() if isinstance(data, (str, os.PathLike)) else None
    if folder is not None and folder.is_dir():
        opening["exclude"] = [*as_patterns(opening.get("exclude", ())), _MASKS]
    found = data if isinstance(data, Collection) and not opening else open_dataset(data, **opening)
    found.check_fraction(test_fraction)
    found = found.subset(found.labelled_rows())
    good, given = _good_labels(found), found.given_split
    tested = [item for item in found.items if (item.split == given if given else item.label not in good)]
    learnt = [item for item in found.items if item.label in good and item.split in ("train", None)]
    if unused := len(found) - len(tested) - len(learnt):
        remark(f"{unused} images are neither good training images nor test images, so they are not used")
    masks = _masks(folder, [item for item in tested if item.label not in good]) if folder and folder.is_dir() else {}
    items = [item._replace(label=GOOD, split="train") for item in learnt]
    images = replace(found, items=items, classes=list(CLASSES))
    if given is None and (tested or test_fraction):
        images = images.with_files_compared().with_split(test_fraction, seed)
    items = [item._replace(label=GOOD if item.label in good else DEFECT, split="test") for item in tested]
    images = replace(images, items=[item._replace(content=None) for item in (*images.items, *items)])
    return Surface(images, SPLIT_KINDS[given], masks)


def is_good_name(label: str | None) -> bool:
    return label is not None and label.lower() in GOOD_NAMES


def _good_labels(found: Collection) -> set[str | None]:
    labels = {item.label for item in found.items}
    learnt = {item.label for item in found.items if item.split in ("train", None)}
    if named := set(filter(is_good_name, labels)):
        if None in labels and learnt != {None}:
            stray = next(item for item in found.items if item.label is None)
            raise ValueError(f"{found.file(stray)} has no label, so it may be good or not; move it, or exclude it")
        return named | {None}
    if len(learnt) == 1:
        return learnt
    raise ValueError(
        f"which of {first_few(sorted(map(repr, learnt)))} in {found.root} are good? Put the good images in a folder "
        "'good', which may hold further folders, or give them that label"
    )


def _masks(folder: Path, defective: Sequence[Item]) -> dict[str, Path]:
    """``<kind>/<name>_mask.png`` for ``<kind>/<name>.png``. The ``_mask`` may be missing."""

    def key(path: str) -> tuple[str, str]:
        return PurePosixPath(path).parent.name, PurePosixPath(path).stem.removesuffix("_mask")

    files = {key(name): folder / name for name in find_images(folder)}
    if missing := [item.path for item in defective if key(item.path) not in files]:
        remark(f"there is no pixel AUROC, since {folder} has no mask for {first_few(missing)}")
        return {}
    return {item.path: files[key(item.path)] for item in defective}
