"""Learns and scores a classifier from files or from a feature store."""

import os
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lbptorch._utils.devices import Device, chosen_device, device_of
from lbptorch.data.collection import Collection
from lbptorch.data.describe import describe_collection
from lbptorch.data.recognize import open_dataset
from lbptorch.data.store import FeatureStore, is_store
from lbptorch.nn.classifier import ImageClassifier
from lbptorch.nn.files import PathLike
from lbptorch.nn.recipe import color_texture
from lbptorch.nn.storage import to_settings
from lbptorch.workflows.methods import method_named


class Training(NamedTuple):
    model: ImageClassifier  # fitted on the training images only
    data: Collection
    confusion: Tensor  # test images by true class (rows) and predicted class (columns)

    @property
    def accuracy(self) -> float | None:
        """On the test images; None if there are none."""
        return int(self.confusion.trace()) / int(self.confusion.sum()) if self.confusion.any() else None


def train(
    data: PathLike | Collection | FeatureStore,
    method: str | ImageClassifier = "default",
    *,
    test_fraction: float = 0.5,
    seed: int = 0,
    device: Device = None,
    progress: bool = False,
) -> Training:
    """Fit on the training images of a dataset or a feature store, and score on its test images.

    Args:
        data: whatever :func:`open_dataset` takes or gives, or a store, whose descriptor replaces the default one.
        method: ``"default"``; ``"selected"``, which keeps a quarter of its histograms; ``"porebski"``;
            ``"palai"``; or a classifier of your own.
        test_fraction: of each class, held out with ``seed`` if the data has no split of its own.
        device: where the work is done; by default CUDA if there is one. The model ends up on the CPU, or where
            your own classifier was.
    """
    model = method_named(method) if isinstance(method, str) else method
    if not isinstance(model, ImageClassifier):
        raise TypeError(f"method must be a name or an ImageClassifier(features, head), got {type(model).__name__}")
    target, home = chosen_device(device), device_of(model)
    found, store = _opened(data)
    if store is not None:
        store.check_whole()
        if to_settings(model.features) not in map(to_settings, (store.descriptor, color_texture())):
            raise ValueError(f"{store.path} holds other features than this method's; extract with the same method")
        model.features = store.descriptor
    if len(found.classes) < 2:
        raise ValueError(
            f"training needs at least two classes, and {found.root} has {len(found.classes)}: put each class in a "
            "folder of its own, list them in a CSV file with a column 'label', or name the layout"
        )
    truth = found.labels
    found = found.with_split(test_fraction, seed).check_honest()
    model.classes = list(found.classes)

    def describe(rows: list[int], features: nn.Module) -> Tensor:
        if store is None:
            return describe_collection(found.subset(rows), features, target, progress).to(target)
        stored = store.features(rows).to(target)
        return stored if features is model.features or model.selector is None else model.selector(stored)

    train_rows = found.rows("train")
    model.fit_features(describe(train_rows, model.features), truth[train_rows], found.subset(train_rows).groups)
    confusion = torch.zeros(len(found.classes), len(found.classes), dtype=torch.int64)
    if test_rows := found.rows("test"):
        predicted = model.head.predict(describe(test_rows, model.kept_features())).cpu()
        confusion.index_put_((truth[test_rows], predicted), torch.tensor(1), accumulate=True)
    return Training(model.to(home).eval(), found, confusion)


def _opened(data: PathLike | Collection | FeatureStore) -> tuple[Collection, FeatureStore | None]:
    if isinstance(data, (str, os.PathLike)):
        data = FeatureStore(data) if is_store(data) else open_dataset(data)
    if not isinstance(data, (Collection, FeatureStore)):
        raise TypeError(f"train takes a path, a Collection or a FeatureStore, got {type(data).__name__}")
    return (data.collection, data) if isinstance(data, FeatureStore) else (data, None)
