"""Describes jittered copies of a collection's images, for a fit that is to ignore such changes."""

import torch
from torch import Tensor, nn

from lbptorch._utils.remarks import remark
from lbptorch.data.collection import Collection
from lbptorch.data.describe import describe_collection
from lbptorch.learn.jitter import Jittered, rows_to_jitter
from lbptorch.store.features import FeatureStore


def describe_changes(images: Collection, features: nn.Module, device: torch.device, progress: bool = False) -> Tensor:
    rows, copies = rows_to_jitter(len(images))
    return describe_collection(images.subset(rows), Jittered(features, copies), device, progress)


def changes_from_store(
    store: FeatureStore, images: Collection, device: torch.device, progress: bool = False
) -> Tensor | None:
    """The features of jittered copies of a store's ``images``. If those cannot be read, it says so and gives None."""
    cause = "they came from a program" if not store.manifest["root"] else f"{store.manifest['root']} is not there"
    if store.has_images:
        try:
            return describe_changes(images, store.descriptor, device, progress)
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
    remark(
        f"the images of {store.path} cannot be read ({cause}), so no changed copies of them are learnt from: the "
        "result is less robust to turns, light and compression"
    )
    return None
