"""A deep network with a texture branch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lbptorch._utils.modules import evaluating
from lbptorch.color.convert import to_shares
from lbptorch.color.normalization import Statistic, checked_statistics, normalized, restored
from lbptorch.descriptors.base import Descriptor
from lbptorch.descriptors.layer import layers_with_mean


class WithTexture(nn.Module):
    """A deep network with a texture branch: it joins the network's features and a descriptor's histograms.

    The output is the backbone's features, flattened, followed by the square roots of the histograms, batch-normalised.
    The descriptor sees the images without any normalisation. The backbone sees them normalised with ``mean`` and
    ``std``, or in [0, 1] if there are none.

    Args:
        backbone: Any network that takes (N, C, H, W). A :class:`Backbone` normalises for itself, and so always gets
            plain images.
        texture: Any descriptor. Give it a ``temperature`` if gradients must pass through it.
        mean: The mean with which the backbone's input is normalised; by default the descriptor's own. Float images must
            already be normalised so, while uint8 and uint16 images are normalised here.
        std: The standard deviation that goes with ``mean``.
        input_shape: The (C, H, W) of the blank image that ``out_features`` passes through the backbone.

    See Also:
        :class:`WithBackbone` joins a frozen network to a descriptor, for a head that is fitted in closed form.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> network, texture = torch.nn.AdaptiveAvgPool2d(1), lbptorch.LBPHistogram(mapping="riu2")
        >>> features = lbptorch.WithTexture(network, texture, mean=0.5, std=0.25)
        >>> features(torch.randn(2, 3, 8, 8)).shape, features.out_features
        (torch.Size([2, 93]), 93)
    """

    def __init__(
        self,
        backbone: nn.Module,
        texture: Descriptor,
        *,
        mean: Statistic = None,
        std: Statistic = None,
        input_shape: Sequence[int] = (3, 224, 224),
    ) -> None:
        super().__init__()
        self.backbone, self.texture, self.input_shape = backbone, texture, tuple(input_shape)
        known = {(layer.mean, layer.std) for layer in layers_with_mean(texture)}
        known |= {checked_statistics(mean, std)} - {(None, None)}
        if len(known) > 1:
            raise ValueError("the images can have only one mean and std; give them to WithTexture alone")
        self.mean, self.std = known.pop() if known else (None, None)
        self._restores = self.mean is not None and not layers_with_mean(texture)
        self.norm = nn.BatchNorm1d(texture.out_features)

    @property
    def out_features(self) -> int:
        """The width of the output. Finding it runs the backbone once, on a blank image of ``input_shape``."""
        like = next(self.backbone.parameters(), self.norm.weight)
        with torch.no_grad(), evaluating(self.backbone):
            try:
                return self.backbone(like.new_zeros(1, *self.input_shape)).numel() + self.norm.num_features
            except (RuntimeError, AssertionError) as error:
                message = f"the backbone does not take images of {self.input_shape}; give WithTexture their input_shape"
                raise ValueError(message) from error

    def forward(self, images: Tensor) -> Tensor:
        """Compute the joined features.

        Args:
            images: A batch (N, C, H, W), as uint8, uint16 or floats. A list is not taken.

        Returns:
            The features as (N, out_features).
        """
        if not isinstance(images, Tensor):
            raise TypeError("WithTexture takes a batch as one tensor; resize or crop the images to one size")
        histograms = self.texture(self._as_they_were(images) if self._restores else images)
        roots = (histograms.flatten(1) + 1e-6).sqrt()  # the root is infinitely steep at 0
        return torch.cat([self.backbone(self._for_backbone(images)).flatten(1), self._normalized(roots)], dim=1)

    def _as_they_were(self, images: Tensor) -> Tensor:
        return images if self.mean is None or self.std is None else restored(images, self.mean, self.std)

    def _for_backbone(self, images: Tensor) -> Tensor:
        if getattr(self.backbone, "takes_plain_images", False):
            return self._as_they_were(images)
        if images.is_floating_point():
            return images
        shares = to_shares(images, None)
        shares = shares if self.mean is None or self.std is None else normalized(shares, self.mean, self.std)
        return shares.to(next(self.backbone.parameters(), self.norm.weight).dtype)

    def _normalized(self, roots: Tensor) -> Tensor:
        norm = self.norm
        if self.training and len(roots) == 1:  # an epoch may end on one image, which has no statistics of its own
            return F.batch_norm(roots, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps)
        return norm(roots)
