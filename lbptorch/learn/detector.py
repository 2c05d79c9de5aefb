"""Finds what good images do not show."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Generic, NamedTuple, Self, TypeVar, overload

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._pytree import _register_namedtuple

from lbptorch._utils.checks import check_count, check_positive
from lbptorch._utils.devices import CPU
from lbptorch._utils.files import digest
from lbptorch._utils.remarks import remark
from lbptorch.descriptors.base import Descriptor
from lbptorch.descriptors.pooling import cell_counts
from lbptorch.descriptors.surface import SurfaceTexture
from lbptorch.engine.inputs import Images, channels_of, map_to_maps
from lbptorch.functional.labels import Labels, group_numbers, sample_rows, sent
from lbptorch.learn.base import Learnt
from lbptorch.learn.batches import batches_by_shape, map_in_batches
from lbptorch.learn.good_windows import GoodWindows
from lbptorch.learn.prepared import prepare
from lbptorch.learn.reading import Reading, guess_range
from lbptorch.learn.resizing import Step

WINDOWS = ((2, 2), (4, 4), (1, 8), (8, 1))
DRIFT = 3.5

_FOLDS = 5
_IMAGES_PREPARED_AT_ONCE = 64
_CELLS_FOR_A_FIT, _LEAST_IMAGES_FOR_A_FIT = 2**19, 8
_VALUES_AT_ONCE = 2**21  # of the images of a batch on the CPU, so that their windows stay in the cache


Maps = TypeVar("Maps", bound=Tensor | list[Tensor])


class Inspection(NamedTuple, Generic[Maps]):
    """What a :class:`DefectDetector` finds in some images. For one (C, H, W) image there is no axis N.

    Attributes:
        scores: (N,): the highest point of each map, from 0 up.
        maps: (N, H, W), or a list of (H, W) for a list of images: how unusual the surface is around each pixel.
        defective: (N,) bool: whether the score is above the detector's threshold.

    Example:
        >>> found = Inspection(torch.tensor([0.4, 2.5]), torch.zeros(2, 8, 8), torch.tensor([False, True]))
        >>> found.scores[found.defective]
        tensor([2.5000])
    """

    scores: Tensor
    maps: Maps
    defective: Tensor


# Or torch.export.save could not write a program that returns one. torch has no public way to say this.
_register_namedtuple(Inspection, serialized_type_name="lbptorch.Inspection")


class DefectDetector(Learnt):
    """Learns a surface from good images alone, and finds where other images differ from it.

    ``fit(good_images)`` learns how texture histograms vary from window to window. Calling the detector then gives an
    :class:`Inspection`, with a map, a score and a verdict for each image. A pixel is suspect where its map is above
    ``threshold``. It suits a texture that is alike all over, and not a part with edges, holes or print.

    Args:
        features: Any descriptor. None is :class:`SurfaceTexture`.
        false_alarms: The share of good images that may be called defective, between 0 and 1. You can change it after
            the fit.
        cell_size: The side of the cells in which codes are counted, in pixels.
        windows: The (rows, columns) of cells that are judged together, each 1 or even. The map is the mean over these
            shapes.
        drift: How far an image as a whole may be from the good ones, in units of how far their windows vary. With None,
            only what stands out within an image counts, so that even a blank one is good.
        reading: How the values of images are scaled to levels. None brings uint16 images to 8 bits, as is done for
            files.
        resizing: The resizing, cropping and normalising that is applied to every image first. Whatever trains the model
            on transformed images fills it in.

    Example:
        >>> images = torch.rand(21, 3, 48, 48)
        >>> images[20, :, 20:28, 20:28] = 0
        >>> found = DefectDetector().fit(images[:20])(images[20])
        >>> found.defective.item(), found.maps.shape
        (True, torch.Size([48, 48]))
    """

    left_out_scores: Tensor  # of the good images, each by a fit without it, in rising order

    def __init__(
        self,
        features: Descriptor | None = None,
        false_alarms: float = 0.05,
        *,
        cell_size: int = 8,
        windows: Sequence[Sequence[int]] = WINDOWS,
        drift: float | None = DRIFT,
        reading: Reading | None = None,
        resizing: Sequence[Step] = (),
    ) -> None:
        super().__init__("left_out_scores")
        if features is not None and not isinstance(features, Descriptor):
            raise TypeError(f"a DefectDetector takes a descriptor, such as LBPHistogram(), got {features!r}")
        check_count("cell_size", cell_size)
        if not windows or not all(map(_is_window, windows)):
            raise ValueError(f"windows must list (rows, columns) of cells, each 1 or even; got {windows!r}")
        if drift is not None:
            check_positive("drift", drift)
        self.features, self.drift = SurfaceTexture() if features is None else features, drift
        self.false_alarms, self.cell_size, self.windows = false_alarms, cell_size, tuple(map(tuple, windows))
        self.reading, self.resizing = Reading() if reading is None else reading, tuple(resizing)
        self.good: Any = nn.ModuleList(GoodWindows(shape, drift) for shape in self.windows)

    @property
    def false_alarms(self) -> float:
        """The share of good images that may be called defective. Setting it moves the threshold without a new fit."""
        return self._false_alarms

    @false_alarms.setter
    def false_alarms(self, rate: float) -> None:
        check_positive("false_alarms", rate)
        if rate >= 1:
            raise ValueError(f"false_alarms is a share below 1, such as 0.05; got {rate}")
        self._false_alarms = rate

    @property
    def threshold(self) -> Tensor:
        """The score that a new good image exceeds with a chance of ``false_alarms``."""
        self.check_fitted()
        scores, count = self.left_out_scores, len(self.left_out_scores)
        allowed = self.false_alarms * (count + 1)  # a new image is as likely to take any rank among them
        if allowed >= 1:
            return scores[count - math.floor(allowed)]
        middle = (count - 1) // 2  # too few to tell, so their upper half is continued as an exponential tail
        return scores[-1] - (scores[middle + 1 :].mean() - scores[middle]) * math.log(allowed)

    def fit(self, images: Images, groups: Labels | None = None) -> Self:
        """Learn the surface and the threshold from good images, and forget any earlier fit.

        The threshold comes from scoring each image by a fit without it. A rate of 5% needs 19 images to be more than an
        estimate.

        Args:
            images: A (N, C, H, W) batch or a list of images of any sizes, as uint8, uint16 or floats in [0, 1]. At
                least two must differ.
            groups: A number for each image, which is equal for images that are not independent, such as crops of one
                photo.

        Returns:
            The detector itself, on the device of the images.

        Example:
            >>> DefectDetector(false_alarms=0.25).fit(torch.rand(3, 3, 32, 32)).is_fitted
            True
        """
        if isinstance(images, Tensor) and images.ndim != 4:
            raise ValueError(f"fit takes (N, C, H, W) or a list of good images, got the shape {tuple(images.shape)}")
        channels_of(images)  # which checks a list
        if self.reading.can_guess:
            self.reading = guess_range(self.reading, (one for one in images if one.dtype == torch.uint16))
        cells: list[Tensor] = []
        for start in range(0, len(images), _IMAGES_PREPARED_AT_ONCE):
            some = [image for one in images[start : start + _IMAGES_PREPARED_AT_ONCE] for image in self.prepared([one])]
            cells += map_in_batches(self._kept_counts, some, lambda image: _batch_size(image, image.device))
        return self.to(images[0].device if cells else None).fit_cells(cells, groups)

    def follow(self, reading: Reading) -> None:
        """Scale images in another way from now on. Call it before the fit, since the default descriptor adapts.

        Args:
            reading: Which bands of a file are used, and how their values are scaled.
        """
        self.reading = reading
        reading.point_out_guess()
        if reading.other_bands and self._has_rgb_default:
            self.features = SurfaceTexture(reading.other_bands)

    def cells_to_keep(self, image: Tensor) -> Tensor:
        """Count the codes of one good image, so that :meth:`fit_cells` can do without the image itself.

        Args:
            image: One (C, H, W) image, as :meth:`prepared` gives it.

        Returns:
            (histograms, rows, columns, bins) counts of its cells, on the CPU and in as small a dtype as holds them.
        """
        return self._kept_counts(image[None])[0]

    @torch.no_grad()
    def fit_cells(self, cells: Sequence[Tensor], groups: Labels | None = None) -> Self:
        """Fit as :meth:`fit` does, for good images that come one at a time.

        Args:
            cells: What :meth:`cells_to_keep` gave for each.
            groups: A number for each image, which is equal for images that are not independent, such as crops of one
                photo.

        Returns:
            The detector itself.

        Example:
            >>> detector = DefectDetector(false_alarms=0.25)
            >>> detector.fit_cells([detector.cells_to_keep(torch.rand(3, 32, 32)) for _ in range(3)]).is_fitted
            True
        """
        folds, scores = _folds(cells, groups), []
        self.template = self.template.new_empty(0)
        with torch.autocast(self.template.device.type, enabled=False):
            for held in folds:
                self._fit_windows([one for fold in folds if fold is not held for one in fold])
                scores += [self._cell_maps(batch).amax((1, 2, 3)) for batch in self._in_batches(held)]
            self._fit_windows([one for fold in folds for one in fold])
        self.left_out_scores, self.template = torch.cat(scores).sort().values, self.good[0].template.clone()
        if (count := len(self.left_out_scores)) < (needed := math.ceil(1 / self.false_alarms) - 1):
            remark(f"the threshold is an estimate: its rate needs {needed} good images, and there are {count}")
        return self

    def forward(self, images: Images) -> Inspection[Tensor] | Inspection[list[Tensor]]:
        """Look for defects.

        Args:
            images: A (N, C, H, W) batch, one (C, H, W) image, or a list of images of any sizes, as uint8, uint16 or
                floats in [0, 1].

        Returns:
            The scores, the maps and the verdicts, on the device of the images.
        """
        return self.inspect(self.prepared(images))

    def prepared(self, images: Images) -> Images:
        """Scale and resize images as the model does before it describes them.

        Args:
            images: A batch, one image or a list, as :func:`read_image` gives them.

        Returns:
            The images in the same arrangement, in the form that the model learnt from.
        """
        return prepare(images, self.reading, self.resizing)

    @overload
    def inspect(self, images: Tensor) -> Inspection[Tensor]: ...
    @overload
    def inspect(self, images: Sequence[Tensor]) -> Inspection[list[Tensor]]: ...
    def inspect(self, images: Images) -> Inspection[Tensor] | Inspection[list[Tensor]]:
        """Look for defects in images that have been prepared already.

        Args:
            images: What :meth:`prepared` gave.

        Returns:
            The scores, the maps and the verdicts, on the device of the images.
        """
        self.check_fitted()
        maps = map_to_maps(lambda batch, _: self._maps(batch), images)
        scores = maps.amax((-2, -1)) if isinstance(maps, Tensor) else torch.stack([one.amax() for one in maps])
        return Inspection(scores, maps, scores > self.threshold.to(scores.device))

    @property
    def _has_rgb_default(self) -> bool:
        return isinstance(self.features, SurfaceTexture) and self.features.in_channels is None

    def _counts(self, batch: Tensor) -> Tensor:
        is_grey = batch.shape[1] == 1 and self._has_rgb_default
        return cell_counts(self.features, batch.expand(-1, 3, -1, -1) if is_grey else batch, self.cell_size)

    @torch.no_grad()
    def _kept_counts(self, batch: Tensor) -> Tensor:
        counts = self._counts(batch)
        return (counts.byte() if not counts.is_floating_point() and self.cell_size < 16 else counts.float()).cpu()

    def _in_batches(self, cells: Sequence[Tensor]) -> Iterator[Tensor]:
        device = self.template.device
        return (sent(batch, device) for _, batch in batches_by_shape(cells, lambda one: _batch_size(one, device, 4)))

    def _maps(self, batch: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and len(batch) > 1:
            together = _batch_size(batch[0], batch.device)
            if len(batch) > together:
                return torch.cat([self._maps(part) for part in batch.split(together)])
        with torch.autocast(self.template.device.type, enabled=False):
            coarse = self._cell_maps(self._counts(batch).to(self.template.device))
            return self._on_pixels(coarse, batch.shape[2], batch.shape[3]).to(batch.device)

    def _cell_maps(self, counts: Tensor) -> Tensor:
        cells = counts.to(self.template.dtype)
        return torch.stack([windows(cells) for windows in self.good]).mean(0)

    def _on_pixels(self, coarse: Tensor, height: int, width: int) -> Tensor:
        padded = F.pad(coarse, (0, 1, 0, 1), "replicate")  # for pixels past the last whole cell
        return F.interpolate(padded, scale_factor=float(self.cell_size), mode="bilinear")[:, 0, :height, :width]

    def _fit_windows(self, cells: Sequence[Tensor]) -> None:
        each = sum(one.shape[1] * one.shape[2] for one in cells) / len(cells)
        rows = sample_rows(len(cells), max(int(_CELLS_FOR_A_FIT / each), _LEAST_IMAGES_FOR_A_FIT), CPU)
        batches = list(self._in_batches([cells[row] for row in rows.tolist()]))
        for windows in self.good:
            windows.fit(batches)


def _batch_size(one: Tensor, device: torch.device, growth: int = 1) -> int:
    """How many like this ``one`` are taken at once, if each takes ``growth`` times as much memory on the way."""
    return max(_VALUES_AT_ONCE * (1 if device.type == "cpu" else 256) // max(growth * one.numel(), 1), 1)


def _is_window(shape: object) -> bool:
    if not isinstance(shape, Sequence) or len(shape) != 2:
        return False
    return all(isinstance(side, int) and (side == 1 or (side > 0 and side % 2 == 0)) for side in shape)


def _folds(cells: Sequence[Tensor], groups: Labels | None) -> list[list[Tensor]]:
    """Split the images into runs of neighbours, which often show one piece. Groups stay whole, and copies go."""
    numbers = group_numbers(groups, torch.empty(len(cells)), None).tolist()
    distinct = list({digest(one): (number, one) for number, one in zip(numbers, cells, strict=True)}.values())
    if len(distinct) < 2:
        raise ValueError(f"a detector needs at least 2 different good images, got {len(distinct)}; cut a large one up")
    if len({number for number, _ in distinct}) == 1:
        distinct = [(place, one) for place, (_, one) in enumerate(distinct)]
    ranks = {number: rank for rank, number in enumerate(sorted({number for number, _ in distinct}))}
    folds: list[list[Tensor]] = [[] for _ in range(min(_FOLDS, len(ranks)))]
    for number, one in distinct:
        folds[ranks[number] * len(folds) // len(ranks)].append(one)
    return folds
