"""The default descriptor."""

from torch import nn

from lbptorch._utils.modules import Configured
from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.color_histogram import ColorHistogram
from lbptorch.descriptors.join import Join
from lbptorch.descriptors.robust import RobustLBP


def color_texture(*, mean: Statistic = None, std: Statistic = None, check_values: bool = True) -> Join:
    """Make the default descriptor: :class:`RobustLBP`, joined with the histograms of red, green and blue.

    It is made for a fit that also sees changed copies of the training images, as that of :class:`ImageClassifier` and
    :func:`train` does.

    Args:
        mean: If float images come as ``(image - mean) / std``, give both, and the layer undoes that.
        std: The standard deviation that goes with ``mean``.
        check_values: Whether NaN, infinity and floats far outside [0, 1] are refused. The check waits for a GPU.

    Returns:
        A descriptor that gives (N, 32, 200) for RGB images of at least 9 pixels a side.

    Example:
        >>> import lbptorch
        >>> features = lbptorch.color_texture()
        >>> len(features.names), features.bins, features.out_features
        (32, 200, 6400)
    """
    return Join(list(default_features(None).parts), mean=mean, std=std, check_values=check_values)


def default_features(bands: int | None) -> Join:
    """The default descriptor: :func:`color_texture`, or its counterpart for so many ``bands`` that are not RGB."""
    return Join([RobustLBP(bands), ColorHistogram("rgb" if bands is None else None, 64, in_channels=bands)])


def is_default(features: object) -> bool:
    """Whether it is made of the same classes as :func:`color_texture`, with the same stored settings."""
    return type(features) is Join and _is_like(features, color_texture())


def for_bands(features: nn.Module, bands: int | None) -> nn.Module:
    """Replaces the default descriptor, which reads RGB, if the images have ``bands`` that make no picture."""
    return default_features(bands) if bands and is_default(features) else features


def suits_jitter(features: object) -> bool:
    return isinstance(features, nn.Module) and any(isinstance(part, RobustLBP) for part in features.modules())


def _is_like(one: object, other: object) -> bool:
    if type(one) is not type(other):
        return False
    if isinstance(one, Configured) and isinstance(other, Configured):
        own, others = one.stored_settings(), other.stored_settings()
        return all(_is_like(own[name], others.get(name)) for name in own)
    if isinstance(one, nn.ModuleList) and isinstance(other, nn.ModuleList):
        return len(one) == len(other) and all(map(_is_like, one, other))
    return one == other
