"""Learns and scores a defect detector, and inspects files with it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lbptorch._utils.devices import Device, chosen_device, device_of, placed
from lbptorch._utils.files import digest
from lbptorch._utils.remarks import progress_bar, remark
from lbptorch.data.collection import Collection
from lbptorch.data.images import ImageError
from lbptorch.data.queries import each_query
from lbptorch.data.recognize import Source
from lbptorch.data.surfaces import CLASSES, DEFECT, GOOD, Surface, open_surface
from lbptorch.learn.defect_scores import auroc, pixel_step, share
from lbptorch.learn.detector import DefectDetector
from lbptorch.store.features import as_store


class Inspected(NamedTuple):
    """A test image of :func:`train_detector`.

    Attributes:
        path: Its path within the data.
        label: What it is: ``"good"`` or ``"defect"``.
        predicted: What the detector called it.
        score: The highest point of its map.
    """

    path: str
    label: str
    predicted: str
    score: float


class DetectorTraining(NamedTuple):
    """What :func:`train_detector` found. A score is None if the test images cannot give it.

    Attributes:
        model: The fitted detector, in eval mode.
        data: The images that were used, with their split and the classes ``"good"`` and ``"defect"``.
        split: What was scored: the test images that were ``"given"``, the given ``"validation"`` images, or all defects
            and a ``"random"`` share of the good images.
        predictions: The ``path``, ``label``, ``predicted`` label and ``score`` of each test image.
        image_auroc: The chance that a defective image scores higher than a good one.
        pixel_auroc: The same for pixels, if the data has masks of its defects.
        fitted_images: How many different images ``model`` has learnt from.
        copies: How many test images were not scored, since they are copies of training images.
    """

    model: DefectDetector
    data: Collection
    split: str
    predictions: list[Inspected]
    image_auroc: float | None
    pixel_auroc: float | None
    fitted_images: int
    copies: int

    @property
    def false_alarms(self) -> float | None:
        """The share of the good test images that were called defective."""
        return self._flagged(GOOD)

    @property
    def recall(self) -> float | None:
        """The share of the defective test images that were found."""
        return self._flagged(DEFECT)

    def _flagged(self, label: str) -> float | None:
        return share(torch.tensor([one.predicted == DEFECT for one in self.predictions if one.label == label]))


class Verdict(NamedTuple):
    """The answer of :func:`inspect_files` for one image.

    Attributes:
        path: The image's path, or its key in a Dataset.
        label: ``"defect"`` if the score is above the detector's threshold, and otherwise ``"good"``.
        score: The highest point of ``heat``.
        heat: How unlike the good images each pixel's surroundings are, as (H, W).
        image: The (C, H, W) image as the detector saw it.
    """

    path: str
    label: str
    score: float
    heat: Tensor
    image: Tensor


def train_detector(
    data: Source,
    detector: DefectDetector | None = None,
    *,
    test_fraction: float | None = None,
    seed: int = 0,
    refit: bool = False,
    device: Device = None,
    progress: bool = False,
    **opening: Any,
) -> DetectorTraining:
    """Fit a :class:`DefectDetector` on the good training images of a dataset, and score it on the test images.

    Images are good if they are labelled ``good``, ``ok`` or ``normal``, or if the training images have only one label
    or none. No defect is learnt from.

    Args:
        data: A folder of good images; a folder ``good`` beside folders of defects; MVTec's layout, whose masks give the
            pixel AUROC; or any other source of :func:`open_dataset` with such labels.
        detector: The detector, which is fitted in place; by default ``DefectDetector()``.
        test_fraction: The share of the good images that is held out, if the data has no split. By default it is half if
            there are defects to test on, and otherwise none.
        seed: The seed of a split that is made here.
        refit: Whether to fit again on all good images, after scoring a split that was made here.
        device: Where the work is done. By default that is the current CUDA device if there is one, and otherwise the
            CPU.
        progress: Whether to show a progress bar, if standard error is a terminal.
        **opening: Keywords of :func:`open_dataset`, such as ``exclude`` or ``bands``.

    Returns:
        A named tuple with the ``model``, its ``image_auroc``, ``pixel_auroc``, ``false_alarms`` and ``recall``, and the
        ``predictions`` for the test images.

    See Also:
        :func:`inspect_files` applies the detector.

    Example:
        >>> import lbptorch
        >>> result = lbptorch.train_detector("cloth")
        >>> result.fitted_images, result.image_auroc, result.recall
        (20, 1.0, 1.0)
    """
    if as_store(data) is not None:
        raise ValueError("a detector needs the images, and a feature store holds only the histograms of whole ones")
    model = DefectDetector() if detector is None else detector
    target, home, surface = chosen_device(device), device_of(model), open_surface(data, test_fraction, seed, **opening)
    model.follow(surface.images.reading.continuing(model.reading))
    model.resizing, found = tuple(surface.images.resizing), replace(surface.images, reading=model.reading)

    def fit(images: Collection) -> set[str]:
        cells, contents = {}, set()
        for row, image, own in _each(images, lambda one: model.cells_to_keep(one.to(target)), progress):
            cells[row] = own
            contents.add(digest(image))
        model.to(target).fit_cells([cells[row] for row in sorted(cells)], images.groups)
        return contents

    learnt = fit(found.part("train"))
    predictions, pixel_auroc = _scored(model, replace(surface, images=found.part("test")), learnt, target, progress)
    if copies := len(found.rows("test")) - len(predictions):
        remark(f"not scored: {copies} of the {len(found.rows('test'))} test images, as copies of training images")
    if refit and surface.split == "random" and predictions:
        learnt = fit(found.subset(row for row, item in enumerate(found.items) if item.label == GOOD))
    scores, truth = [one.score for one in predictions], [one.label == DEFECT for one in predictions]
    found_by = auroc(torch.tensor(scores), torch.tensor(truth)), pixel_auroc
    return DetectorTraining(model.to(home).eval(), found, surface.split, predictions, *found_by, len(learnt), copies)


def inspect_files(
    model: DefectDetector, paths: Source, device: Device = None, progress: bool = False, **choices: Any
) -> Iterator[Verdict | ImageError]:
    """Look for defects in image files with a fitted detector, going on past those that cannot be used.

    The files are read and resized as the detector's training images were. The work is done as the results are taken.

    Args:
        model: A fitted detector, as from :func:`train_detector` or :func:`load`. It stays on its own device.
        paths: An image file, any source that :func:`open_dataset` takes, or a list of paths to any of these.
        device: Where the work is done. By default that is the current CUDA device if there is one, and otherwise the
            CPU.
        progress: Whether to show a progress bar, if standard error is a terminal.
        **choices: ``exclude``, ``columns`` and ``workers``, as for :func:`open_dataset`; and ``bands`` and
            ``value_range``, for files that hold their pictures in another form than the earlier ones did.

    Returns:
        An iterator that gives, for each image in order, a named tuple of its ``path``, its ``label`` (``"good"`` or
        ``"defect"``), its ``score``, its (H, W) ``heat`` map and the ``image``. For one that cannot be used, it gives a
        ``ValueError`` with its ``name`` and the ``cause`` instead, and does not raise it.

    Example:
        >>> import lbptorch
        >>> model = lbptorch.train_detector("cloth/train/good").model
        >>> [one.label for one in lbptorch.inspect_files(model, "cloth/test/hole")]
        ['defect', 'defect', 'defect', 'defect']
    """
    if not isinstance(model, DefectDetector):
        raise ValueError(f"files are inspected by a DefectDetector, and this model is a {type(model).__name__}")
    model = placed(model, target := chosen_device(device))

    def verdict(name: str, image: Tensor) -> Verdict:
        score, heat, is_defective = model.inspect(image.to(target))
        return Verdict(name, CLASSES[int(is_defective)], float(score), heat.cpu(), image)

    return each_query(paths, model.reading, model.resizing, verdict, progress, **choices)


def _each(images: Collection, work: Callable[[Tensor], Any], progress: bool) -> Iterator[tuple[int, Tensor, Any]]:
    for row, image in progress_bar(images.images(), len(images), progress):
        try:
            yield row, image, work(image)
        except ValueError as error:
            raise ImageError(images.file(images.items[row]), str(error)) from None


def _scored(
    model: DefectDetector, tested: Surface, learnt: set[str], device: torch.device, progress: bool
) -> tuple[list[Inspected], float | None]:
    """The results of the test images that are no copies of those ``learnt``, and their pixel AUROC."""
    rows, heats, marks, step = {}, [], [], 0
    for row, image, found in _each(tested.images, lambda one: model.inspect(one.to(device)), progress):
        if digest(image) in learnt:
            continue
        item = tested.images.items[row]
        rows[row] = Inspected(item.name, str(item.label), CLASSES[int(found.defective)], float(found.scores))
        if tested.masks:
            step = step or pixel_step(found.maps.numel() * len(tested.images))
            heats.append(found.maps[::step, ::step].flatten().cpu())
            marks.append(tested.mask(item, found.maps.shape)[::step, ::step].flatten())
    return [rows[row] for row in sorted(rows)], auroc(torch.cat(heats), torch.cat(marks)) if heats else None
