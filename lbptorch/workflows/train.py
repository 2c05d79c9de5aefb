"""Learns and scores a classifier from files or from a feature store."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple, overload

import torch
from torch import Tensor

from lbptorch._utils.devices import Device, chosen_device, device_of
from lbptorch.data.collection import SPLIT_KINDS, Collection
from lbptorch.data.describe import describe_with_contents
from lbptorch.data.excluding import kept_rows
from lbptorch.data.recognize import Source, open_dataset
from lbptorch.descriptors.recipe import for_bands, is_default
from lbptorch.learn.backbone import WithBackbone
from lbptorch.learn.classifier import ImageClassifier
from lbptorch.learn.detector import DefectDetector
from lbptorch.learn.kernel_ridge import KernelRidge
from lbptorch.learn.storage import to_settings
from lbptorch.store.features import FeatureStore, as_store
from lbptorch.workflows.changes import changes_from_store, describe_changes
from lbptorch.workflows.defects import DetectorTraining, train_detector
from lbptorch.workflows.methods import method_named
from lbptorch.workflows.predict import likeliest

Features = Callable[[Sequence[int]], Tensor]  # of some rows
Changes = Callable[[Collection], Tensor | None]  # of jittered copies of some of these images


class Scored(NamedTuple):
    """A test image of :func:`train`.

    Attributes:
        path: Its path within the data.
        label: Its true class.
        predicted: The class that the model gave it.
        probability: That of the predicted class, or None if the head is not calibrated.
    """

    path: str
    label: str
    predicted: str
    probability: float | None


class Training(NamedTuple):
    """What :func:`train` found. Its scores are None, or empty, if there are no test images.

    Attributes:
        model: The classifier, in eval mode. It has learnt from the training images, or from all images after ``refit``
            or with ``folds``.
        data: The images that were used, with their split unless there were folds.
        confusion: The number of test images by true class (rows) and predicted class (columns).
        split: What was scored: the test images that were ``"given"``, the given ``"validation"`` images, a ``"random"``
            share, or all images in ``"folds"``.
        predictions: The ``path``, ``label``, ``predicted`` class and ``probability`` of each test image.
        fitted_images: How many images ``model`` has learnt from.
        copies: How many test images were not scored, since they are copies of training images.
    """

    model: ImageClassifier
    data: Collection
    confusion: Tensor
    split: str
    predictions: list[Scored]
    fitted_images: int
    copies: int

    @property
    def accuracy(self) -> float | None:
        """The share of the test images that were classified rightly, from 0 to 1."""
        return int(self.confusion.trace()) / int(self.confusion.sum()) if self.confusion.any() else None

    @property
    def class_recall(self) -> dict[str, float]:
        """The share of its test images that were recognised, for each class that has some."""
        counts = zip(self.data.classes, self.confusion.diagonal().tolist(), self.confusion.sum(1).tolist(), strict=True)
        return {name: right / total for name, right, total in counts if total}

    @property
    def balanced_accuracy(self) -> float | None:
        """The mean of ``class_recall``, which a large class cannot dominate."""
        recalls = self.class_recall.values()
        return sum(recalls) / len(recalls) if recalls else None


@overload
def train(data: Source, method: Literal["defects"] | DefectDetector, **options: Any) -> DetectorTraining: ...
@overload
def train(data: Source, method: str | ImageClassifier = "default", **options: Any) -> Training: ...
def train(
    data: Source,
    method: str | ImageClassifier | DefectDetector = "default",
    *,
    backbone: str | None = None,
    fixed_camera: bool = False,
    test_fraction: float | None = None,
    folds: int | None = None,
    seed: int = 0,
    balanced: bool = False,
    refit: bool = False,
    device: Device = None,
    progress: bool = False,
    **opening: Any,
) -> Training | DetectorTraining:
    """Fit an image classifier on the training images of a dataset, and score it on the test images.

    A split that the data comes with is used. Otherwise each class is split at random, and a group or the copies of an
    image stay on one side. The fit is in closed form, so there are no epochs, and it never sees a test image. An image
    that cannot be read or has no label is an error.

    Args:
        data: Whatever :func:`open_dataset` takes or gives, such as a folder with a folder for each class. It may also
            be a :class:`FeatureStore` or its path, whose descriptor then replaces the default one.
        method: ``"default"``, which is :func:`color_texture` with :class:`KernelRidge`; ``"selected"``, which keeps a
            quarter of those histograms; ``"porebski"`` or ``"palai"``, the methods of those papers; or an
            :class:`ImageClassifier` of your own, which is fitted in place. ``"defects"``, or a :class:`DefectDetector`,
            is passed on to :func:`train_detector`.
        backbone: The name of a timm network, such as ``"resnet50.a1_in1k"``. Its frozen features join those of the
            default method, and the weight of each side is chosen on the training images.
        fixed_camera: Whether the images come from a rig in which nothing turns and the light stays the same. The fit
            then learns to ignore no such change, and learns a weight for each histogram. The head must be
            :class:`KernelRidge`.
        test_fraction: The share of each class that is held out; half by default, and 0 learns from all. Data that has a
            split of its own refuses it.
        folds: Instead of ``test_fraction``, split all images into this many parts, and score each with a fit on the
            others. The model is then fitted on all images.
        seed: The seed of a split that is made here.
        balanced: Whether every class counts equally in the fit, however few images it has. The head must be
            :class:`KernelRidge`.
        refit: Whether to fit the model again on all images, after scoring a split that was made here.
        device: Where the work is done; by default CUDA if there is one. The model ends up on the CPU, or where your own
            classifier was.
        progress: Whether to show a progress bar, if standard error is a terminal.
        **opening: Keywords of :func:`open_dataset`. A store or a :class:`Collection` takes only ``exclude``.

    Returns:
        A named tuple with the ``model``, its ``accuracy``, ``balanced_accuracy``, ``class_recall`` and ``confusion``,
        and the ``predictions`` for the test images. For a detector, it is the result of :func:`train_detector`.

    See Also:
        :func:`save` keeps the model, :func:`predict_files` applies it, and :class:`Classifier` trains by gradient.

    Example:
        >>> import lbptorch
        >>> result = lbptorch.train("photos", "porebski")
        >>> result.split, result.fitted_images, result.model.classes
        ('random', 12, ['brick', 'grass', 'gravel'])
        >>> result.accuracy > 0.8
        True
    """
    if method == "defects" or isinstance(method, DefectDetector):
        if backbone or folds or balanced or fixed_camera:
            raise ValueError("backbone, folds, balanced and fixed_camera are for a classifier, not a defect detector")
        opening |= {"test_fraction": test_fraction, "seed": seed, "refit": refit, "device": device}
        return train_detector(data, None if isinstance(method, str) else method, progress=progress, **opening)
    if backbone is not None and not isinstance(method, str):
        raise ValueError("give a classifier of your own its backbone as ImageClassifier(WithBackbone(name, features))")
    model = method_named(method, backbone=backbone) if isinstance(method, str) else method
    if not isinstance(model, ImageClassifier):
        raise TypeError(f"method must be a name or an ImageClassifier(features, head), got {type(model).__name__}")
    if folds is not None and (test_fraction is not None or folds < 2):
        raise ValueError(f"give either a test fraction or at least 2 folds; got {test_fraction} and {folds}")
    for name in [name for name, is_asked in (("balanced", balanced), ("for a fixed camera", fixed_camera)) if is_asked]:
        if not isinstance(model.head, KernelRidge):
            raise ValueError(
                f"only a KernelRidge can be {name}, as in the default method, not a {type(model.head).__name__}"
            )
    if balanced:
        model.head.balanced = True
    target, home = chosen_device(device), device_of(model)
    found, features, changes = _described(data, opening, model, test_fraction, folds, target, progress)
    model.classes = list(found.classes)
    if fixed_camera:
        model.fix_camera()

    def fit(rows: Sequence[int]) -> int:
        images = found.subset(rows)
        changed = changes(images) if model.jitters else None
        model.fit_features(features(rows).to(target), found.labels[list(rows)], images.units, changed)
        return len(rows)

    if folds is None:
        parts = [found.with_split(test_fraction, seed).check_honest()]
        split = SPLIT_KINDS[found.given_split]
    else:
        parts, split = [found.with_fold(fold, folds, seed) for fold in range(folds)], "folds"
    answers: dict[int, tuple[int, float | None]] = {}
    for part in parts:
        tested, fitted = part.scored_rows(), fit(part.rows("train"))
        if tested:
            x = features(tested).to(target)
            x = x if model.selector is None else model.selector(x)
            answers.update(zip(tested, likeliest(model, x), strict=True))
    if split == "folds" or (refit and split == "random" and answers):
        fitted = fit(range(len(found)))

    confusion, predictions = torch.zeros(len(found.classes), len(found.classes), dtype=torch.int64), []
    for row, (number, chance) in sorted(answers.items()):
        confusion[found.labels[row], number] += 1
        predictions.append(Scored(found.items[row].name, str(found.items[row].label), found.classes[number], chance))
    copies = sum(len(part.rows("test")) for part in parts) - len(answers)
    return Training(model.to(home).eval(), found if folds else parts[0], confusion, split, predictions, fitted, copies)


def _described(
    data: Source,
    opening: dict[str, Any],
    model: ImageClassifier,
    test_fraction: float | None,
    folds: int | None,
    device: torch.device,
    progress: bool,
) -> tuple[Collection, Features, Changes]:
    """The images that are used, with their copies known, and their features. The model is told how they were made."""
    if (store := as_store(data)) is not None:
        data = store
    if not isinstance(data, (Collection, FeatureStore)):
        data, opening = open_dataset(data, **opening), {}
    if ignored := opening.keys() - {"exclude"}:
        raise ValueError(f"{min(ignored)} must be given where the images are opened or extracted, and that is done")
    everything = data if isinstance(data, Collection) else data.collection
    kept = kept_rows([item.path for item in everything.items], opening.get("exclude", ()))
    rows = [kept[row] for row in _usable_rows(everything.subset(kept), test_fraction, folds)]
    found = everything.subset(rows).without_empty_classes()
    if store is not None:
        store.check_whole()
        if isinstance(model.features, WithBackbone):
            raise ValueError(f"a backbone needs the images, and {store.path} holds only their histograms")
        if not is_default(model.features) and to_settings(model.features) != to_settings(store.descriptor):
            raise ValueError(f"{store.path} holds other features than this method's; extract with the same method")
        model.features, model.reading, model.resizing = store.descriptor, found.reading, store.resizing
        found = found.with_contents([store.contents[row] for row in rows])
        stored_changes = partial(changes_from_store, store, device=device, progress=progress)
        return found, lambda own: store.features([rows[r] for r in own]), stored_changes
    model.reading, model.resizing = found.reading.continuing(model.reading), tuple(found.resizing)
    found = replace(found, reading=model.reading)
    model.reading.point_out_guess()
    model.features = for_bands(model.features, model.reading.other_bands)
    x, contents = describe_with_contents(found, model.all_features(), device, progress)
    changes = partial(describe_changes, features=model.all_features(), device=device, progress=progress)
    return found.with_contents(contents), lambda own: x if len(own) == len(x) else x[list(own)], changes


def _usable_rows(found: Collection, test_fraction: float | None, folds: int | None) -> list[int]:
    """The rows that are learnt from or scored. Bad labels and splits are refused here, before any image is read."""
    found.check_fraction(test_fraction)
    rows = found.labelled_rows()
    labelled = found.subset(rows).without_empty_classes()
    if len(labelled.classes) < 2:
        raise ValueError(
            f"training needs at least two classes, and {found.root} has {len(labelled.classes)}: give the folder "
            "that holds a folder for each class, list them in a CSV file with a column 'label', or name the layout"
        )
    _ = labelled.labels  # raises if an image has none
    if folds is None and found.given_split is not None:
        labelled.check_honest()
    has_no_use_for_val = folds is None and found.given_split == "test"
    return [row for row in rows if not (has_no_use_for_val and found.items[row].split == "val")]
