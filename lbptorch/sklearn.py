"""lbptorch as scikit-learn estimators.

``X`` is a list or an array of images: (H, W) or (H, W, 3) arrays, PIL images, paths or (C, H, W) tensors, of any sizes.
"""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from lbptorch._utils.devices import Device, chosen_device, placed
from lbptorch._utils.extras import needing_extra
from lbptorch.data.describe import describe_collection
from lbptorch.data.feature_table import column_names, without_padding
from lbptorch.data.recognize import open_images
from lbptorch.data.survey import surveyed
from lbptorch.descriptors.base import Descriptor
from lbptorch.descriptors.recipe import color_texture
from lbptorch.learn.classifier import ImageClassifier
from lbptorch.learn.reading import Reading
from lbptorch.learn.selector import HistogramSelector

with needing_extra("sklearn", "lbptorch.sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
    from sklearn.utils import Tags
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d


class LBPTransformer(TransformerMixin, BaseEstimator):
    """Images to an (images, columns) array of their histograms, without padding.

    Fitting is needed only for 16-bit images, whose range of values it notes.

    Args:
        features: the descriptor; by default :func:`color_texture`.
        device: where the work is done; by default CUDA if there is one.

    >>> import numpy as np
    >>> from lbptorch import LBPHistogram
    >>> LBPTransformer(LBPHistogram("gray", mapping="riu2")).fit_transform([np.zeros((9, 9), np.uint8)]).shape
    (1, 10)
    """

    def __init__(self, features: Descriptor | None = None, device: Device = None) -> None:
        self.features, self.device = features, device

    def fit(self, X: Iterable[Any], y: ArrayLike | None = None) -> Self:
        self.reading_ = surveyed(Reading(), open_images(X))
        return self

    def transform(self, X: Iterable[Any]) -> NDArray[np.float32]:
        images, descriptor = replace(open_images(X), reading=getattr(self, "reading_", Reading())), self._descriptor()
        return without_padding(describe_collection(images, descriptor, self.device), descriptor).numpy()

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """The name of each column, such as ``"hsv H,H bin 3"``."""
        return np.array(column_names(self._descriptor()), object)

    def __sklearn_tags__(self) -> Tags:
        return replace(super().__sklearn_tags__(), requires_fit=False)

    def _descriptor(self) -> Descriptor:
        return color_texture() if self.features is None else self.features


class LBPClassifier(ClassifierMixin, BaseEstimator):
    """An :class:`ImageClassifier` for labels of any kind. The fitted one is ``model_``, and is on the CPU.

    Args:
        features: and ``head`` and ``selector``, as for :class:`ImageClassifier`. Fitting leaves them as they are.
        device: where the work is done; by default CUDA if there is one.

    >>> import numpy as np
    >>> images = [np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8), np.ones((16, 16), np.uint8)]
    >>> LBPClassifier().fit(images, ["noise", "flat"]).predict(images).tolist()
    ['noise', 'flat']
    """

    def __init__(
        self,
        features: nn.Module | None = None,
        head: nn.Module | None = None,
        selector: HistogramSelector | None = None,
        device: Device = None,
    ) -> None:
        self.features, self.head, self.selector, self.device = features, head, selector, device

    def fit(self, X: Iterable[Any], y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """``groups`` marks images that are not independent, such as crops of one photo."""
        check_classification_targets(y := column_or_1d(y, warn=True))
        self.classes_, numbers = np.unique(y, return_inverse=True)
        found, device = open_images(X), chosen_device(self.device)
        check_consistent_length(found.items, y, groups)
        reading = surveyed(Reading(), found)
        images = [image.to(device) for _, image in replace(found, reading=reading).images()]
        parts = deepcopy((self.features, self.head, self.selector))
        model = ImageClassifier(*parts, [str(name) for name in self.classes_], Reading(depth=None)).to(device)
        model.fit(
            images, numbers.tolist(), None if groups is None else np.unique(groups, return_inverse=True)[1].tolist()
        )
        model.reading = reading  # the images came read already
        self.model_ = model.cpu().eval()
        return self

    def predict(self, X: Iterable[Any]) -> NDArray[Any]:
        numbers = self._scores(X).argmax(1).numpy()
        return self.classes_[numbers]

    @available_if(lambda self: ImageClassifier(head=self.head).is_calibrated)
    def predict_proba(self, X: Iterable[Any]) -> NDArray[np.float64]:
        """(images, classes), in the order of ``classes_``."""
        return self._scores(X).double().softmax(1).numpy()

    def decision_function(self, X: Iterable[Any]) -> NDArray[np.float32]:
        """(images, classes) scores; for two classes, by how much the second leads."""
        scores = self._scores(X).numpy()
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """The name of each bin that the head takes."""
        check_is_fitted(self)
        return np.array(column_names(self.model_.kept_features()), object)

    def _scores(self, X: Iterable[Any]) -> Tensor:
        check_is_fitted(self)
        model = placed(self.model_, device := chosen_device(self.device))
        rows = describe_collection(replace(open_images(X), reading=model.reading), model.kept_features(), device)
        return model.head_scores(rows.to(device)).detach().cpu()
