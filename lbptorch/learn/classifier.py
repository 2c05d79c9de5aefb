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
    """Features, an optional selector and a head. The defaults are :func:`color_texture` and :class:`KernelRidge`.

    Once the selector is fitted, the histograms that it drops are no longer computed. The ``reading`` brings uint16
    images to 8 bits, as it does files. ``resizing`` is filled in by whatever trains the model on transformed images.
    ``batched`` says that the features take only tensors, as a network does, so that a list is stacked by size for them.

    With ``jitter``, the fit also describes changed copies of the training images, and learns to ignore those changes.
    It needs a :class:`KernelRidge`, and by default is done if the features are or include the default descriptor.

    >>> import torch
    >>> images = torch.stack([torch.rand(3, 16, 16), torch.ones(3, 16, 16)])
    >>> ImageClassifier().fit(images, [0, 1]).predict(images).tolist()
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
        """Whether the head is fitted. Any other is trained by gradient, and gets the features flattened."""
        return isinstance(self.head, ClosedForm)

    def fit(self, images: Images, labels: Labels, groups: Labels | None = None) -> Self:
        """``labels`` are class numbers. ``groups`` marks images that are not independent, such as crops of a photo."""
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
        """For a rig in which nothing changes: the next fit has no jitter, and learns a weight for each histogram."""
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
        """Fit on what ``self.features`` gave, and on the ``changes`` that :class:`Jittered` gave with them, if any."""
        if not self.closed_form:
            raise TypeError(f"{type(self.head).__name__} has no fit(x, y); lbptorch.Classifier trains it by gradient")
        grouping = () if groups is None else (groups,)  # a head need not know of groups
        if self.selector is not None:
            features = self.selector.fit(features, labels, groups)(features)
            changes = None if changes is None else changes[:, :, list(self.selector.kept_positions)]
        self.head.fit(features, labels, *grouping, **{} if changes is None else {"changes": changes})
        return self

    def all_features(self) -> nn.Module:
        """``features``, in a form that takes lists."""
        return _InBatches(self.features) if self.batched else self.features

    def kept_features(self) -> Any:
        """The module whose output the head takes."""
        if self.selector is None:
            return self.all_features()
        if isinstance(self.features, Descriptor) and self.selector.is_fitted:
            return self.features.select(self.selector.kept_positions)
        return nn.Sequential(self.all_features(), self.selector)

    def forward(self, images: Images) -> Tensor:
        """(N, classes) scores, or (classes,) for one (C, H, W) image."""
        return self.scores(self.prepared(images))

    def prepared(self, images: Images) -> Images:
        """Images as :func:`read_image` gives them, in the form that the model learnt from."""
        return prepare(images, self.reading, self.resizing)

    def scores(self, prepared: Images) -> Tensor:
        if isinstance(prepared, Tensor) and prepared.ndim == 3:
            return self.scores(prepared[None])[0]
        return self.head_scores(self.kept_features()(prepared))

    def head_scores(self, rows: Tensor) -> Tensor:
        """Of what :meth:`kept_features` gave."""
        if isinstance(self.head, Fitted):  # descriptors run wherever the images are, and the scores go there too
            return self.head(rows.to(self.head.template.device)).to(rows.device)
        return self.head(rows if self.closed_form else rows.flatten(1))

    def predict(self, images: Images) -> Tensor:
        """Class numbers; ``classes`` has their names."""
        return self(images).argmax(-1)

    def probabilities(self, images: Images) -> Tensor:
        """Of each class, if the head is calibrated."""
        if not self.is_calibrated:
            raise TypeError(f"{type(self.head).__name__} gives no calibrated probabilities; KernelRidge does")
        return self(images).softmax(-1)

    def novelty(self, images: Images) -> Tensor:
        """For each image, the share of left-out training images that look less strange: 1 if it is like none."""
        self.check_novelty()
        if isinstance(images, Tensor) and images.ndim == 3:
            return self.novelty(images[None])[0]
        rows = self.kept_features()(self.prepared(images))
        return self.head.scores_and_novelty(rows.to(self.head.template.device))[1].to(rows.device)

    def map(self, image: LargeImage, window: Side, stride: Side | None = None) -> Tensor:
        """The (classes, rows, columns) probabilities of each window of one image, which is taken a tile at a time.

        Each pixel is counted once, however much the windows overlap. A head that is not calibrated gives the softmax of
        its scores.

        Args:
            image: (C, H, W), as a tensor, a NumPy array or a memory map; or a :class:`LargeImageFile`.
            window: its side, or (height, width). That of the training images suits best.
            stride: from one window to the next; by default its size. The first is at the top left corner.

        >>> images = torch.stack([torch.rand(3, 32, 32), torch.ones(3, 32, 32)])
        >>> ImageClassifier().fit(images, [0, 1]).map(torch.cat(list(images), 2), 32).argmax(0).tolist()
        [[0, 1]]
        """
        is_tensor, parts = isinstance(image, Tensor), in_parts(image, self.reading)
        device = image.device if is_tensor and not image.is_cpu else device_of(self)
        how = self.kept_features(), self.resizing, parts, sliding(window, stride), device
        found = map_windows(lambda rows: self.head_scores(rows).softmax(1), *how)
        return found.to(image.device) if is_tensor else found

    @property
    def has_novelty(self) -> bool:
        return getattr(self.head, "has_novelty", False)

    def check_novelty(self) -> None:
        if isinstance(self.head, Fitted):
            self.head.check_fitted()
        if not self.has_novelty:
            raise ValueError(
                "this model gives no novelty; that needs a KernelRidge whose kernel is not linear, as in the default "
                "method, trained with lbptorch 0.4.0 or later"
            )

    @property
    def is_calibrated(self) -> bool:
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
