"""A small classification of real photographs that needs no download."""

from pathlib import Path

import skimage.data
import torch
from torch import Tensor

from lbptorch.data.images import read_image
from lbptorch.patterns.options import check_choice
from lbptorch.workflows.methods import method_named

_PHOTOS = {
    "brick": "brick.png",
    "cat": "chelsea.png",
    "coffee": "coffee.png",
    "grass": "grass.png",
    "gravel": "gravel.png",
    "space": "hubble_deep_field.jpg",
    "tissue": "ihc.png",
    "motorcycle": "motorcycle_left.png",
}
_SIDE, _MOST_CROPS = 64, 24


def photo_crops(side: str) -> tuple[Tensor, Tensor, list[str]]:
    """64 × 64 crops from the ``"left"`` or ``"right"`` half of eight of scikit-image's photos, with their classes."""
    check_choice("side", side, ("left", "right"))
    crops, labels = [], []
    for label, file in enumerate(_PHOTOS.values()):
        half = read_image(Path(skimage.data.__file__).with_name(file)).chunk(2, dim=2)[side == "right"]
        tiles = half.unfold(1, _SIDE, _SIDE).unfold(2, _SIDE, _SIDE).flatten(1, 2).transpose(0, 1)
        crops.append(tiles[:: -(-len(tiles) // _MOST_CROPS)])
        labels += [label] * len(crops[-1])
    return torch.cat(crops), torch.tensor(labels), list(_PHOTOS)


def demo() -> dict[str, float]:
    """The accuracy of two methods that learn on the left halves of the photos and classify the right halves."""
    (images, labels, _), (queries, truth, _) = photo_crops("left"), photo_crops("right")
    models = {name: method_named(name).fit(images, labels) for name in ("porebski", "default")}
    return {name: (model.predict(queries) == truth).double().mean().item() for name, model in models.items()}
