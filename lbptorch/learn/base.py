"""What fitted modules have in common: state that ``fit`` sizes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, Self, TypeVar, runtime_checkable

import torch
from torch import Tensor

from lbptorch._utils.checks import check_finite
from lbptorch._utils.devices import sparing_float64, with_float64
from lbptorch._utils.modules import Configured
from lbptorch.functional.distance import as_features
from lbptorch.functional.labels import Labels, as_labels, group_numbers

T = TypeVar("T")


class Learnt(Configured):
    """A module whose state is in the ``buffers`` named, which a fit sizes. ``forward`` never changes them."""

    template: Tensor  # no rows, in the shape of the features that were fitted

    def __init__(self, *buffers: str) -> None:
        super().__init__()
        self._declare("template", *buffers)
        self.register_load_state_dict_post_hook(_after_loading)

    def _declare(self, *buffers: str) -> None:
        for name in buffers:
            self.register_buffer(name, torch.empty(0))

    @property
    def is_fitted(self) -> bool:
        """Whether the module has been fitted, or has loaded the state of one that was."""
        return self.template.ndim > 1

    def _note_constants(self) -> None:
        """Copy to plain attributes the state that ``forward`` branches on, since an exporter cannot look at tensors."""

    def check_fitted(self) -> None:
        """Raise a ``RuntimeError`` unless the module is fitted."""
        if not self.is_fitted:
            raise RuntimeError(f"this {type(self).__name__} is not fitted; call fit first")

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Fitted state does not survive half precision, so ``half()`` and its like only move it."""

        def keeping_precision(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            return tensor.to(changed.device) if changed.dtype in (torch.float16, torch.bfloat16) else changed

        # A module that takes float64 features is of no use where there are none, and torch says so.
        takes_float64 = self.template.dtype == torch.float64
        return super()._apply(keeping_precision if takes_float64 else sparing_float64(keeping_precision), recurse)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if prefix + name in state_dict:
                saved = state_dict[prefix + name]
                device = with_float64(buffer.device) if saved.dtype == torch.float64 else buffer.device
                setattr(self, name, torch.empty_like(saved, device=device))
        super()._load_from_state_dict(state_dict, prefix, *args)


class Fitted(Learnt):
    """A module that learns from rows of features. ``fit`` checks them, and a subclass learns in ``_fit``."""

    _changes: Tensor | None = None
    _takes_roots = False  # of its features, so that it must refuse a negative one

    def fit(self, x: Tensor, y: Labels | None = None, groups: Labels | None = None) -> Self:
        """Learn from features, and forget any earlier fit.

        Args:
            x: The features, as (N, histograms, bins) or (N, features). They must be finite.
            y: The class of each row, as (N,) integers from 0. Only some modules need it.
            groups: A number for each row, which is equal for rows that are not independent, such as crops of one photo.
                Whatever is chosen by leaving rows out then leaves out whole groups, except in a class that has only
                one.

        Returns:
            The module itself, fitted and on the device of ``x``.

        Example:
            >>> from lbptorch import Standardize
            >>> Standardize().fit(torch.rand(5, 3)).is_fitted
            True
        """
        x = as_features(x).detach()
        if not len(x):
            raise ValueError(f"{type(self).__name__} cannot be fitted on no rows")
        check_finite(x, "a feature")
        device, x = x.device, x.to(with_float64(x.device))
        labels = None if y is None else as_labels(y, x)
        apart = None if groups is None else group_numbers(groups, x, labels)
        self.template = x.new_empty(0)  # a fit that fails leaves no half-changed state in use
        with torch.no_grad(), torch.autocast(x.device.type, enabled=False):
            self._fit(x, labels, apart)
        self.template = x.new_empty(0, *x.shape[1:])
        self._note_constants()
        return self.to(device)

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _fit(x, y, groups)")

    @contextmanager
    def _given(self, changes: Tensor | None) -> Iterator[None]:
        """Make ``changes`` available to ``_fit`` as ``self._changes``, since its signature has no place for them."""
        self._changes = changes
        try:
            yield
        finally:
            self._changes = None

    def _required(self, y: T | None) -> T:
        if y is None:
            raise ValueError(f"{type(self).__name__} needs labels: call fit(x, y)")
        return y

    def _like_fitted(self, x: Tensor) -> Tensor:
        """``x`` in the shape and dtype of the features that were fitted."""
        self.check_fitted()
        x, shape = as_features(x), self.template.shape[1:]
        if x.shape[1:].numel() != shape.numel() or (x.ndim == self.template.ndim and x.shape[1:] != shape):
            raise ValueError(
                f"the features have the wrong width: {type(self).__name__} was fitted on the shape "
                f"{tuple(shape)} per row, got {tuple(x.shape[1:])}"
            )
        if x.device != self.template.device:
            raise ValueError(
                f"the features are on {x.device}, and this {type(self).__name__} is on {self.template.device}"
            )
        if not torch.compiler.is_compiling():
            self._check_values(x)
        return x.reshape(x.shape[0], *shape).to(self.template.dtype)

    def _check_values(self, x: Tensor) -> None:
        if check_finite(x, "a feature")[0] < 0 and self._takes_roots:
            raise ValueError(f"this {type(self).__name__} takes histograms, and a feature is negative")


@runtime_checkable
class ClosedForm(Protocol):
    """The least that a head needs to be fitted rather than trained by gradient. :class:`Head` does the rest for it."""

    def fit(self, x: Tensor, y: Tensor) -> object: ...


class Head(Fitted):
    """The base class of classifiers that are fitted in one call, rather than trained by gradient.

    ``fit(x, y)`` learns from features and class numbers. Calling the head then gives (N, classes) scores, where column
    c is class c and larger is likelier. Both check their input.

    To write your own, keep each argument of your constructor as an attribute of the same name, and define two methods.
    ``_fit(x, y, groups)`` assigns a tensor to each name in ``buffers``. ``_scores(x)`` gets rows in the shape, dtype
    and device that were fitted, and returns their scores. Set ``is_calibrated`` if the softmax of the scores is a
    probability. With :func:`register`, the head can be saved.

    Args:
        *buffers: The names of the tensors that a fit learns. They become buffers, which may take any shape.

    Example:
        >>> class NearestMean(Head):
        ...     def __init__(self):
        ...         super().__init__("means")
        ...     def _fit(self, x, y, groups):
        ...         self.means = torch.stack([x[y == label].mean(0) for label in range(y.max() + 1)])
        ...     def _scores(self, x):
        ...         return -(x[:, None] - self.means).flatten(2).square().sum(2)
        >>> NearestMean().fit(torch.eye(2), [0, 1]).predict(torch.tensor([[0.2, 0.8]])).item()
        1
    """

    is_calibrated = False
    needs_labels = True

    def fit(self, x: Tensor, y: Labels | None = None, groups: Labels | None = None) -> Self:
        """Learn to tell the classes apart, and forget any earlier fit.

        Args:
            x: The features, as (N, histograms, bins) or (N, features). They must be finite.
            y: The class of each row, as (N,) integers from 0.
            groups: A number for each row, which is equal for rows that are not independent, such as crops of one photo.
                Whatever is chosen by leaving rows out then leaves out whole groups, except in a class that has only
                one.

        Returns:
            The head itself, fitted and on the device of ``x``.

        Example:
            >>> from lbptorch import NaiveBayes
            >>> NaiveBayes().fit(torch.eye(3), [0, 1, 2]).is_fitted
            True
        """
        return super().fit(x, self._required(y) if self.needs_labels else y, groups)

    def forward(self, x: Tensor) -> Tensor:
        """Score each row for each class.

        Args:
            x: Features in the shape, and on the device, that were fitted: (N, histograms, bins) or (N, features).

        Returns:
            (N, classes) scores, where larger is likelier. Column c is class c.

        Example:
            >>> from lbptorch import NaiveBayes
            >>> NaiveBayes().fit(torch.eye(3), [0, 1, 2])(torch.rand(5, 3)).shape
            torch.Size([5, 3])
        """
        return self._scores(self._like_fitted(x))

    def predict(self, x: Tensor) -> Tensor:
        """Find the likeliest class of each row.

        Args:
            x: Features in the shape, and on the device, that were fitted: (N, histograms, bins) or (N, features).

        Returns:
            (N,) int64 class numbers.

        Example:
            >>> from lbptorch import NaiveBayes
            >>> NaiveBayes().fit(torch.eye(3), [0, 1, 2]).predict(torch.eye(3)).tolist()
            [0, 1, 2]
        """
        return self(x).argmax(1)

    @property
    def has_novelty(self) -> bool:
        """Whether :meth:`scores_and_novelty` can be called."""
        return False

    def scores_and_novelty(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Score each row, and say how unlike the training rows it is. Only a head that ``has_novelty`` can.

        Args:
            x: Features in the shape, and on the device, that were fitted: (N, histograms, bins) or (N, features).

        Returns:
            The (N, classes) scores, and the (N,) novelty from 0 to 1. That is the share of the training rows which look
                less strange when each is left out.

        Example:
            >>> from lbptorch import KernelRidge
            >>> rows = torch.tensor([[1.0, 0.0], [0.9, 0.1], [0.0, 1.0], [0.1, 0.9]])
            >>> KernelRidge().fit(rows, [0, 0, 1, 1]).scores_and_novelty(torch.tensor([[9.0, 9.0]]))[1]
            tensor([1.])
        """
        raise NotImplementedError(f"{type(self).__name__} gives no novelty")

    def _scores(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _scores(x)")


def rows_at_once(x: Tensor) -> int:
    """Few enough on the CPU for its allocator and cache to reuse the temporaries, and enough to keep a GPU busy."""
    return 512 if x.is_cpu else 8192


def in_row_parts(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function at full precision, to some rows at a time. A traced graph takes any number at once."""
    with torch.autocast(x.device.type, enabled=False):
        if torch.compiler.is_compiling() or len(x) <= rows_at_once(x):
            return function(x)
        return torch.cat([function(part) for part in x.split(rows_at_once(x))])


def _after_loading(module: Learnt, _: object) -> None:
    if module.is_fitted:
        module._note_constants()
