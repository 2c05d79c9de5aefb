"""A deep network with a texture branch."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lbptorch.color.convert import to_shares
from lbptorch.descriptors.base import Descriptor


class WithTexture(nn.Module):
    """A backbone's flat features, followed by the batch-normalised square roots of a descriptor's histograms.

    Both see the same images; the backbone gets them as floats in [0, 1].

    >>> from lbptorch import LBPHistogram
    >>> WithTexture(nn.AdaptiveAvgPool2d(1), LBPHistogram(mapping="riu2"))(torch.rand(2, 3, 8, 8)).shape
    torch.Size([2, 93])
    """

    def __init__(self, backbone: nn.Module, texture: Descriptor) -> None:
        super().__init__()
        self.backbone, self.texture = backbone, texture
        self.norm = nn.BatchNorm1d(texture.out_features)

    def forward(self, images: Tensor) -> Tensor:
        if not isinstance(images, Tensor):
            raise TypeError("WithTexture takes a batch as one tensor; resize or crop the images to one size")
        learnt = self.backbone(images if images.is_floating_point() else to_shares(images, None)).flatten(1)
        roots = (self.texture(images).flatten(1) + 1e-6).sqrt()  # the root is infinitely steep at 0
        return torch.cat([learnt, self._normalized(roots)], dim=1)

    def _normalized(self, roots: Tensor) -> Tensor:
        norm = self.norm
        if self.training and len(roots) == 1:  # an epoch may end on one image, which has no statistics of its own
            return F.batch_norm(roots, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps)
        return norm(roots)
