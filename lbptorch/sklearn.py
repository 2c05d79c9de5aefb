"""lbptorch as scikit-learn estimators, for pipelines and cross-validation. They need the extra ``sklearn``."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self, cast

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
    """A scikit-learn transformer that turns images into rows of histogram features.

    Each bin is a column, and the zeros that pad narrower histograms are left out. Fitting is needed only for 16-bit
    images, whose range of values it notes.

    Args:
        features: The descriptor; by default :func:`color_texture`.
        device: Where the work is done. By default that is the current CUDA device if there is one, and otherwise the
            CPU.

    Example:
        >>> import numpy as np
        >>> import lbptorch
        >>> from lbptorch.sklearn import LBPTransformer
        >>> transformer = LBPTransformer(lbptorch.LBPHistogram("gray", mapping="riu2"))
        >>> transformer.fit_transform([np.zeros((9, 9), np.uint8), "query.jpg"]).shape
        (2, 10)
    """

    def __init__(self, features: Descriptor | None = None, device: Device = None) -> None:
        self.features, self.device = features, device

    def fit(self, X: Iterable[Any], y: ArrayLike | None = None) -> Self:
        """Note the range of the images' values, if they have more than 8 bits.

        Args:
            X: The images, of any sizes, as a list or an array. Each is an (H, W) or (H, W, 3) array, a PIL image, a
                path, or a (C, H, W) tensor.
            y: Ignored.

        Returns:
            The transformer.
        """
        self.reading_ = surveyed(Reading(), open_images(X))
        return self

    def transform(self, X: Iterable[Any]) -> NDArray[np.float32]:
        """Describe images.

        Args:
            X: The images, of any sizes, as a list or an array. Each is an (H, W) or (H, W, 3) array, a PIL image, a
                path, or a (C, H, W) tensor.

        Returns:
            An array of (images, columns).
        """
        images, descriptor = replace(open_images(X), reading=getattr(self, "reading_", Reading())), self._descriptor()
        return without_padding(describe_collection(images, descriptor, self.device), descriptor).numpy()

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Name the columns of :meth:`transform`.

        Args:
            input_features: Ignored. scikit-learn passes it.

        Returns:
            An array of names such as ``"H,H bin 3"``.
        """
        return np.array(column_names(self._descriptor()), object)

    def __sklearn_tags__(self) -> Tags:
        return replace(super().__sklearn_tags__(), requires_fit=False)

    def _descriptor(self) -> Descriptor:
        return color_texture() if self.features is None else self.features


class LBPClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier of images. It is an :class:`ImageClassifier` that takes labels of any kind.

    Fitting works on copies of the parts, and so leaves them as they are.

    Args:
        features: The module that describes the images; by default :func:`color_texture`.
        head: The :class:`Head` that is fitted on the features; by default :class:`KernelRidge`.
        selector: Chooses which histograms are kept; by default all are.
        device: Where the work is done. By default that is the current CUDA device if there is one, and otherwise the
            CPU.

    Attributes:
        classes_: The labels that were fitted, sorted.
        model_: The fitted :class:`ImageClassifier`, on the CPU.

    Example:
        >>> import numpy as np
        >>> import lbptorch
        >>> from lbptorch.sklearn import LBPClassifier
        >>> noise = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
        >>> images = [noise, np.ones((16, 16), np.uint8)]
        >>> LBPClassifier(lbptorch.LBPHistogram("gray")).fit(images, ["noise", "flat"]).predict(images).tolist()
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
        """Learn from labelled images, which are all held in memory.

        Args:
            X: The images, of any sizes, as a list or an array. Each is an (H, W) or (H, W, 3) array, a PIL image, a
                path, or a (C, H, W) tensor.
            y: The label of each image.
            groups: Equal for images that are not independent, such as the crops of one photo. Tuning leaves them out
                together.

        Returns:
            The classifier.
        """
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
        """Classify images.

        Args:
            X: The images, of any sizes, as a list or an array. Each is an (H, W) or (H, W, 3) array, a PIL image, a
                path, or a (C, H, W) tensor.

        Returns:
            The likeliest of ``classes_`` for each image.
        """
        numbers = self._scores(X).argmax(1).numpy()
        return self.classes_[numbers]

    @available_if(lambda self: ImageClassifier(head=self.head).is_calibrated)
    def predict_proba(self, X: Iterable[Any]) -> NDArray[np.float64]:
        """Give the probability of each class. The method exists only if the head is calibrated, as the default is.

        Args:
            X: The images, of any sizes, as a list or an array. Each is an (H, W) or (H, W, 3) array, a PIL image, a
                path, or a (C, H, W) tensor.

        Returns:
            An array of (images, classes), in the order of ``classes_``. Each row sums to 1.
        """
        return self._scores(X).double().softmax(1).numpy()

    def decision_function(self, X: Iterable[Any]) -> NDArray[np.float32]:
        """Give the head's scores, where larger is likelier.

        Args:
            X: The images, of any sizes, as a list or an array. Each is an (H, W) or (H, W, 3) array, a PIL image, a
                path, or a (C, H, W) tensor.

        Returns:
            An array of (images, classes). For two classes it is (images,), and says by how much the second leads.
        """
        scores = self._scores(X).numpy()
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Name the bins that the fitted head takes, which are those that a selector has kept.

        Args:
            input_features: Ignored. scikit-learn passes it.

        Returns:
            An array of names such as ``"H,H bin 3"``.
        """
        check_is_fitted(self)
        return np.array(column_names(cast(Descriptor, self.model_.kept_features())), object)

    def _scores(self, X: Iterable[Any]) -> Tensor:
        check_is_fitted(self)
        model = placed(self.model_, device := chosen_device(self.device))
        rows = describe_collection(replace(open_images(X), reading=model.reading), model.kept_features(), device)
        return model.head_scores(rows.to(device)).detach().cpu()
