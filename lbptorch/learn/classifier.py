"""From images to classes, as one torch module."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from lbptorch._utils.devices import device_of
from lbptorch._utils.modules import Configured
from lbptorch.descriptors.base import Descriptor
from lbptorch.descriptors.recipe import color_texture, suits_jitter
from lbptorch.engine.inputs import Images
from lbptorch.engine.tiles import LargeImage
from lbptorch.functional.labels import Labels
from lbptorch.learn.backbone import WithBackbone
from lbptorch.learn.base import ClosedForm, Fitted
from lbptorch.learn.batches import map_in_batches
from lbptorch.learn.class_maps import Side, map_windows, sliding
from lbptorch.learn.jitter import Jittered, rows_to_jitter
from lbptorch.learn.kernel_ridge import KernelRidge
from lbptorch.learn.large_images import in_parts
from lbptorch.learn.prepared import prepare
from lbptorch.learn.reading import Reading, guess_range
from lbptorch.learn.resizing import Step
from lbptorch.learn.selector import HistogramSelector

_IMAGES_IN_A_BATCH = 32


class ImageClassifier(Configured):
    """A whole classifier of images as one module: features, an optional selector of histograms, and a head.

    ``fit(images, labels)`` learns in one call, without gradients, and calling the model then gives a score for each
    class. The defaults suit textures and photographs alike.

    Args:
        features: A module that turns images into rows, such as a descriptor. None is :func:`color_texture`.
        head: A module that turns rows into scores. None is a :class:`KernelRidge`.
        selector: A :class:`HistogramSelector`. Once it is fitted, the histograms that it drops are no longer computed.
        classes: The name of each class, which is saved with the model.
        reading: How the values of images are scaled to levels. None brings uint16 images to 8 bits, as is done for
            files.
        resizing: The resizing, cropping and normalising that is applied to every image first. Whatever trains the model
            on transformed images fills it in.
        batched: Whether the features take only tensors, as a network does, so that a list must be stacked by size for
            them.
        jitter: Whether the fit also describes changed copies of the training images, and learns to ignore those
            changes. That needs a :class:`KernelRidge`. None does it if the features are or include the default
            descriptor.

    Example:
        >>> from lbptorch import ColorHistogram
        >>> images = torch.stack([torch.rand(3, 32, 32), torch.ones(3, 32, 32)])
        >>> model = ImageClassifier(ColorHistogram()).fit(images, [0, 1])
        >>> model.predict(images).tolist()
        [0, 1]
    """

    def __init__(
        self,
        features: nn.Module | None = None,
        head: nn.Module | None = None,
        selector: HistogramSelector | None = None,
        classes: Sequence[str] | None = None,
        reading: Reading | None = None,
        resizing: Sequence[Step] = (),
        batched: bool = False,
        jitter: bool | None = None,
    ) -> None:
        super().__init__()
        for part in (features, head, selector, reading):
            if isinstance(part, type):
                raise TypeError(f"expected a module and got its class; write {part.__name__}()")
            if part is not None and not callable(part):
                raise TypeError(f"expected a module, got {type(part).__name__}")
        self.features: Any = color_texture() if features is None else features
        blocks = features.blocks if isinstance(features, WithBackbone) else None
        if blocks is not None and selector is not None:
            raise ValueError("a selector takes only histograms; give WithBackbone a texture.select(…) instead")
        self.head: Any = KernelRidge(blocks=blocks) if head is None else head
        self.selector, self.batched, self.jitter = selector, batched, jitter
        self.classes = None if classes is None else list(classes)
        self.reading, self.resizing = Reading() if reading is None else reading, tuple(resizing)

    @property
    def closed_form(self) -> bool:
        """Whether the head has a ``fit``. Any other is trained by gradient, and gets the features flattened."""
        return isinstance(self.head, ClosedForm)

    def fit(self, images: Images, labels: Labels, groups: Labels | None = None) -> Self:
        """Describe the images, and fit the selector and the head on them.

        Args:
            images: A (N, C, H, W) batch or a list of images of any sizes, as uint8, uint16 or floats in [0, 1].
            labels: The class of each image, as (N,) integers from 0.
            groups: A number for each image, which is equal for images that are not independent, such as crops of one
                photo.

        Returns:
            The model itself.

        Example:
            >>> from lbptorch import ColorHistogram
            >>> images = torch.stack([torch.rand(3, 32, 32), torch.ones(3, 32, 32)])
            >>> model = ImageClassifier(ColorHistogram()).fit(images, [0, 1])
            >>> model.head.is_fitted
            True
        """
        if self.reading.can_guess:
            self.reading = guess_range(self.reading, (one for one in images if one.dtype == torch.uint16))
        prepared, changes = self.prepared(images), None
        features = self.all_features()(prepared)
        if self.jitters:
            rows, copies = rows_to_jitter(len(features))
            with torch.no_grad():
                changes = Jittered(self.all_features(), copies)([prepared[row] for row in rows])
        return self.fit_features(features, labels, groups, changes)

    def fix_camera(self) -> Self:
        """Prepare for images whose camera, light and pose never change.

        The head, which must be a :class:`KernelRidge`, is replaced by an unfitted one that learns a weight for each
        histogram. The next fit makes no changed copies.

        Returns:
            The model itself.

        Example:
            >>> ImageClassifier().fix_camera().jitters
            False
        """
        if not isinstance(self.head, KernelRidge):
            raise ValueError(f"only a KernelRidge can weigh histograms, not a {type(self.head).__name__}")
        settings = self.head.settings()
        if self.head.blocks is None and self.selector is None and isinstance(self.features, Descriptor):
            settings["blocks"] = [1] * len(self.features.names)
        self.jitter, self.head = False, KernelRidge(**settings)
        return self

    @property
    def jitters(self) -> bool:
        """Whether a fit on images also describes changed copies of them."""
        can = isinstance(self.head, KernelRidge) and self.head.takes_changes
        if self.jitter and not can:
            raise ValueError("jitter needs a KernelRidge with the kernel 'rbf' or 'linear', as in the default method")
        return can and (suits_jitter(self.features) if self.jitter is None else self.jitter)

    def fit_features(
        self, features: Tensor, labels: Labels, groups: Labels | None = None, changes: Tensor | None = None
    ) -> Self:
        """Fit the selector and the head on images that have been described already.

        Args:
            features: What ``self.features`` gave for the images.
            labels: The class of each image, as (N,) integers from 0.
            groups: A number for each image, which is equal for images that are not independent, such as crops of one
                photo.
            changes: Features of some images and of changed copies of them, as (images, 1 + copies, …) from
                :class:`Jittered`.

        Returns:
            The model itself.

        Example:
            >>> from lbptorch import ColorHistogram
            >>> images = torch.stack([torch.rand(3, 32, 32), torch.ones(3, 32, 32)])
            >>> model = ImageClassifier(ColorHistogram())
            >>> model.fit_features(model.features(images), [0, 1]).predict(images).tolist()
            [0, 1]
        """
        if not self.closed_form:
            raise TypeError(f"{type(self.head).__name__} has no fit(x, y); lbptorch.Classifier trains it by gradient")
        grouping = () if groups is None else (groups,)  # a head need not know of groups
        if self.selector is not None:
            features = self.selector.fit(features, labels, groups)(features)
            changes = None if changes is None else changes[:, :, list(self.selector.kept_positions)]
        self.head.fit(features, labels, *grouping, **{} if changes is None else {"changes": changes})
        return self

    def all_features(self) -> nn.Module:
        """Give the features as they are before selection.

        Returns:
            A module that takes a batch or a list of prepared images, and gives a row for each.
        """
        return _InBatches(self.features) if self.batched else self.features

    def kept_features(self) -> nn.Module:
        """Give the features that the head takes, which are those that the selector keeps.

        Returns:
            A module that takes a batch or a list of prepared images. It is a descriptor if ``features`` is one and any
                selector is fitted.
        """
        if self.selector is None:
            return self.all_features()
        if isinstance(self.features, Descriptor) and self.selector.is_fitted:
            return self.features.select(self.selector.kept_positions)
        return nn.Sequential(self.all_features(), self.selector)

    def forward(self, images: Images) -> Tensor:
        """Score each image for each class.

        Args:
            images: A (N, C, H, W) batch, one (C, H, W) image, or a list of images of any sizes, as uint8, uint16 or
                floats in [0, 1].

        Returns:
            (N, classes) scores, or (classes,) for one image. Larger is likelier.

        Example:
            >>> from lbptorch import ColorHistogram
            >>> images = torch.stack([torch.rand(3, 32, 32), torch.ones(3, 32, 32)])
            >>> model = ImageClassifier(ColorHistogram()).fit(images, [0, 1])
            >>> model(images).shape
            torch.Size([2, 2])
        """
        return self.scores(self.prepared(images))

    def prepared(self, images: Images) -> Images:
        """Scale and resize images as the model does before it describes them.

        Args:
            images: A batch, one image or a list, as :func:`read_image` gives them.

        Returns:
            The images in the same arrangement, in the form that the model learnt from.
        """
        return prepare(images, self.reading, self.resizing)

    def scores(self, prepared: Images) -> Tensor:
        """Score images that have been prepared already.

        Args:
            prepared: What :meth:`prepared` gave.

        Returns:
            (N, classes) scores, or (classes,) for one image.
        """
        if isinstance(prepared, Tensor) and prepared.ndim == 3:
            return self.scores(prepared[None])[0]
        return self.head_scores(self.kept_features()(prepared))

    def head_scores(self, rows: Tensor) -> Tensor:
        """Score images that have been described already.

        Args:
            rows: What the module from :meth:`kept_features` gave, on any device.

        Returns:
            (N, classes) scores, on the device of the rows.
        """
        if isinstance(self.head, Fitted):  # descriptors run wherever the images are, and the scores go there too
            return self.head(rows.to(self.head.template.device)).to(rows.device)
        return self.head(rows if self.closed_form else rows.flatten(1))

    def predict(self, images: Images) -> Tensor:
        """Find the likeliest class of each image.

        Args:
            images: A (N, C, H, W) batch, one (C, H, W) image, or a list of images of any sizes, as uint8, uint16 or
                floats in [0, 1].

        Returns:
            (N,) class numbers, or a single one for one image. ``classes`` has their names.

        Example:
            >>> from lbptorch import ColorHistogram
            >>> images = torch.stack([torch.rand(3, 32, 32), torch.ones(3, 32, 32)])
            >>> model = ImageClassifier(ColorHistogram()).fit(images, [0, 1])
            >>> model.predict(images[1])
            tensor(1)
        """
        return self(images).argmax(-1)

    def probabilities(self, images: Images) -> Tensor:
        """Give the probability of each class. A head that is not calibrated is a ``TypeError``.

        Args:
            images: A (N, C, H, W) batch, one (C, H, W) image, or a list of images of any sizes, as uint8, uint16 or
                floats in [0, 1].

        Returns:
            (N, classes) probabilities that sum to 1 for each image, or (classes,) for one image.

        Example:
            >>> from lbptorch import ColorHistogram
            >>> images = torch.stack([torch.rand(3, 32, 32), torch.ones(3, 32, 32)])
            >>> model = ImageClassifier(ColorHistogram()).fit(images, [0, 1])
            >>> model.probabilities(images).sum(1)
            tensor([1., 1.])
        """
        if not self.is_calibrated:
            raise TypeError(f"{type(self.head).__name__} gives no calibrated probabilities; KernelRidge does")
        return self(images).softmax(-1)

    def novelty(self, images: Images) -> Tensor:
        """Say how unlike the training images each image is. The model must be one that ``has_novelty``.

        Args:
            images: A (N, C, H, W) batch, one (C, H, W) image, or a list of images of any sizes, as uint8, uint16 or
                floats in [0, 1].

        Returns:
            (N,) values from 0 to 1: the share of the training images that look less strange when each is left out.
                Familiar images spread evenly over that range, and strange ones get 1.

        Example:
            >>> from lbptorch import ColorHistogram
            >>> images = torch.stack([torch.rand(3, 32, 32), torch.ones(3, 32, 32)])
            >>> model = ImageClassifier(ColorHistogram()).fit(images, [0, 1])
            >>> model.novelty(images)
            tensor([0., 0.])
        """
        self.check_novelty()
        if isinstance(images, Tensor) and images.ndim == 3:
            return self.novelty(images[None])[0]
        rows = self.kept_features()(self.prepared(images))
        return self.head.scores_and_novelty(rows.to(self.head.template.device))[1].to(rows.device)

    def map(self, image: LargeImage, window: Side, stride: Side | None = None) -> Tensor:
        """Classify each window of one image, which may be far larger than memory.

        The image is taken a tile at a time, and each pixel is counted once, however much the windows overlap.

        Args:
            image: A (C, H, W) tensor, NumPy array or memory map, or a :class:`LargeImageFile`.
            window: The side of a window in pixels, or its (height, width). That of the training images suits best.
            stride: The pixels from one window to the next, by default its size. The first is at the top left corner.

        Returns:
            (classes, rows, columns) probabilities. A head that is not calibrated gives the softmax of its scores.

        Example:
            >>> from lbptorch import ColorHistogram
            >>> images = torch.stack([torch.rand(3, 32, 32), torch.ones(3, 32, 32)])
            >>> model = ImageClassifier(ColorHistogram()).fit(images, [0, 1])
            >>> model.map(torch.cat(list(images), 2), 32).argmax(0).tolist()
            [[0, 1]]
        """
        is_tensor, parts = isinstance(image, Tensor), in_parts(image, self.reading)
        device = image.device if is_tensor and not image.is_cpu else device_of(self)
        how = self.kept_features(), self.resizing, parts, sliding(window, stride), device
        found = map_windows(lambda rows: self.head_scores(rows).softmax(1), *how)
        return found.to(image.device) if is_tensor else found

    @property
    def has_novelty(self) -> bool:
        """Whether :meth:`novelty` can be called, as it can with a fitted :class:`KernelRidge` that is not linear."""
        return getattr(self.head, "has_novelty", False)

    def check_novelty(self) -> None:
        """Raise an error that says why, unless the model ``has_novelty``."""
        if isinstance(self.head, Fitted):
            self.head.check_fitted()
        if not self.has_novelty:
            raise ValueError(
                "this model gives no novelty; that needs a KernelRidge whose kernel is not linear, as in the default "
                "method, trained with lbptorch 0.4.0 or later"
            )

    @property
    def is_calibrated(self) -> bool:
        """Whether the softmax of the scores is a probability, so that :meth:`probabilities` can be called."""
        return getattr(self.head, "is_calibrated", False)


class _InBatches(nn.Module):
    """Gives a network the images of a list as batches of one size."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Images) -> Tensor:
        if isinstance(images, Tensor) or (self.network.training and torch.is_grad_enabled()):
            return self.network(images)  # in training, small batches would spoil batch normalisation
        return torch.stack(map_in_batches(self.network, images, lambda image: _IMAGES_IN_A_BATCH))
