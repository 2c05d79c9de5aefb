"""A small classification of real photographs that needs no download."""

import skimage.data
import torch
from torch import Tensor

from lbptorch._utils.checks import check_choice
from lbptorch.workflows.methods import method_named

_PHOTOS = {
    "brick": skimage.data.brick,
    "cat": skimage.data.chelsea,
    "coffee": skimage.data.coffee,
    "grass": skimage.data.grass,
    "gravel": skimage.data.gravel,
    "space": skimage.data.hubble_deep_field,
    "tissue": skimage.data.immunohistochemistry,
    "motorcycle": lambda: skimage.data.stereo_motorcycle()[0],
}
_SIDE, _MOST_CROPS = 64, 24


def photo_crops(side: str) -> tuple[Tensor, Tensor, list[str]]:
    """Make a small labelled set of images that needs no download.

    The images are crops of eight photographs that come with scikit-image, and each photograph is a class. The two
    sides share no pixels, so one can serve for training and the other for testing. Every call gives the same crops.

    Args:
        side: ``"left"`` or ``"right"``, the half of each photograph from which up to 24 crops are taken.

    Returns:
        The uint8 RGB crops with the shape (N, 3, 64, 64), their int64 labels from 0 to 7 with the shape (N,), and the
        names of the eight classes.

    Example:
        >>> images, labels, classes = photo_crops("left")
        >>> images.shape[1:], classes[labels[0]]
        (torch.Size([3, 64, 64]), 'brick')
    """
    check_choice("side", side, ("left", "right"))
    crops, labels = [], []
    for label, photo in enumerate(_PHOTOS.values()):
        pixels = torch.atleast_3d(torch.from_numpy(photo())).permute(2, 0, 1)[:3].expand(3, -1, -1)
        half = pixels.chunk(2, dim=2)[side == "right"]
        tiles = half.unfold(1, _SIDE, _SIDE).unfold(2, _SIDE, _SIDE).flatten(1, 2).transpose(0, 1)
        crops.append(tiles[:: -(-len(tiles) // _MOST_CROPS)])
        labels += [label] * len(crops[-1])
    return torch.cat(crops).contiguous(), torch.tensor(labels), list(_PHOTOS)


def demo() -> dict[str, float]:
    """The accuracy of two methods that learn on the left halves of the photos and classify the right halves."""
    (images, labels, _), (queries, truth, _) = photo_crops("left"), photo_crops("right")
    models = {name: method_named(name).fit(images, labels) for name in ("porebski", "default")}
    return {name: (model.predict(queries) == truth).double().mean().item() for name, model in models.items()}
