"""The default descriptor."""

from torch import nn

from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.color_histogram import ColorHistogram
from lbptorch.descriptors.join import Join
from lbptorch.descriptors.robust import RobustLBP


def color_texture(*, mean: Statistic = None, std: Statistic = None, check_values: bool = True) -> Join:
    """The default descriptor: :class:`RobustLBP`, and the histograms of red, green and blue.

    It gives (N, 32, 200) for RGB images of at least 9 pixels a side. It is made to be fitted with jitter, as
    :class:`ImageClassifier` and :func:`train` do. The arguments are those of :class:`Descriptor`.

    >>> color_texture().out_features
    6400
    """
    return Join(list(default_features(None).parts), mean=mean, std=std, check_values=check_values)


def default_features(bands: int | None) -> Join:
    """:func:`color_texture`, or its like for ``bands`` that make no picture."""
    return Join([RobustLBP(bands), ColorHistogram("rgb" if bands is None else None, 64, in_channels=bands)])


def is_default(features: nn.Module) -> bool:
    return repr(features) == repr(color_texture())


def suits_jitter(features: object) -> bool:
    return isinstance(features, nn.Module) and any(isinstance(part, RobustLBP) for part in features.modules())
