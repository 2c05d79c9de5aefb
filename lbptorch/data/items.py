"""What is known about an image besides its pixels."""

from typing import NamedTuple

from torch import Tensor


class Item(NamedTuple):
    path: str  # relative to the collection's root, unless it is absolute
    label: str | None = None
    split: str | None = None  # "train", "val", "test" or "predict"
    group: str | None = None  # items of one group are never parted by a split
    crop: tuple[int, int, int] | None = None  # top and left, from the image's centre, and the side
    content: str | None = None  # equal for copies of one image; None until they have been looked for
    shard: str | None = None  # the archive or Parquet file that holds it, relative to the root
    position: int | None = None  # where its reader finds it in that file, or in a Dataset

    @property
    def name(self) -> str:
        return self.path if self.crop is None else f"{self.path}#{self.crop[0]},{self.crop[1]}"

    def cropped(self, image: Tensor) -> Tensor:
        if self.crop is None:
            return image
        (top, left, side), (height, width) = self.crop, image.shape[1:]
        top, left = height // 2 + top, width // 2 + left
        if min(top, left) < 0 or top + side > height or left + side > width:
            raise ValueError(f"{self.path}: {height}×{width} is too small for its crops")
        return image[:, top : top + side, left : left + side]
