"""Pretrained networks as features, alone or beside a descriptor."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lbptorch._utils.checks import check_count, check_finite
from lbptorch._utils.modules import Configured
from lbptorch.descriptors.base import Descriptor
from lbptorch.descriptors.recipe import color_texture
from lbptorch.engine.inputs import Images
from lbptorch.functional.distance import shares

_IMAGES_IN_CACHE = 8
_OVERSHOOT = 0.5  # more than resampling makes, and less than normalising does


class Backbone(Configured):
    """The pooled features of a timm network. It needs the extra ``lbptorch[backbones]``.

    It takes RGB or grey images as a descriptor does: (N, C, H, W), one (C, H, W) or a list of any sizes, as uint8,
    uint16 or floats in [0, 1]. It resizes each whole image and normalises it as the network expects, and gives
    (N, out_features). A saved model holds the weights, so loading it downloads nothing.

    Args:
        name: as for ``timm.create_model``, such as ``"resnet50.a1_in1k"`` or ``"local-dir:my/folder"``.
        size: the side to which images are resized. None is the size that the network was trained at.
        frozen: keep the weights, and the statistics of batch normalisation, as they are.
        pretrained: False starts from random weights.

    >>> Backbone("resnet18", 32, pretrained=False)(torch.rand(2, 3, 40, 50)).shape
    torch.Size([2, 512])
    """

    takes_plain_images = True  # which tells WithTexture not to normalise them
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, size: int | None = None, *, frozen: bool = True, pretrained: bool = True) -> None:
        super().__init__()
        try:
            import timm
        except ImportError as error:
            raise ImportError("a backbone needs timm; install lbptorch with its extra [backbones]") from error
        if size is not None:
            check_count("size", size)
        self.network: Any = timm.create_model(name, pretrained=pretrained, num_classes=0)
        self.network.requires_grad_(not frozen).to(memory_format=torch.channels_last)
        config: Any = self.network.pretrained_cfg
        if config.get("fixed_input_size") and size not in (None, config["input_size"][-1]):
            raise ValueError(f"{name} takes only the size {config['input_size'][-1]}, got {size}")
        self.name, self.size, self.frozen, self.pretrained = name, size or config["input_size"][-1], frozen, pretrained
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(config[statistic]).view(-1, 1, 1))
        self.train()

    @property
    def out_features(self) -> int:
        return getattr(self.network, "head_hidden_size", self.network.num_features)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.train(mode and not self.frozen)
        return self

    def stored_settings(self) -> dict[str, Any]:
        """The state dict has the weights, so neither a hub nor a folder is asked for them again."""
        name = self.network.pretrained_cfg["architecture"] if ":" in self.name else self.name
        return super().stored_settings() | {"name": name, "pretrained": False}

    def forward(self, images: Images) -> Tensor:
        if isinstance(images, Tensor) and images.ndim == 3:
            return self(images[None])[0]
        parts = [images] if isinstance(images, Tensor) else [image[None] for image in images]
        batch = torch.cat([self._resized(part) for part in parts])
        batch = ((batch - self.mean) / self.std).to(self.mean.dtype).contiguous(memory_format=torch.channels_last)
        if self.network.training or not batch.is_cpu or torch.compiler.is_compiling():
            return self.network(batch)
        return torch.cat([self.network(part) for part in batch.split(_IMAGES_IN_CACHE)])

    def _resized(self, batch: Tensor) -> Tensor:
        if batch.ndim != 4 or batch.shape[1] not in (1, 3):
            raise ValueError(f"a backbone takes RGB or grey images, (N, C, H, W); got the shape {tuple(batch.shape)}")
        batch = batch.to(self.mean.device)
        if batch.dtype in (torch.uint8, torch.uint16):
            batch = batch.float() / torch.iinfo(batch.dtype).max
        elif not batch.is_floating_point():
            raise TypeError(f"images must have the dtype uint8, uint16 or float, got {batch.dtype}")
        elif not torch.compiler.is_compiling():
            low, high = check_finite(batch, "the image")
            if low < -_OVERSHOOT or high > 1 + _OVERSHOOT:
                raise ValueError(f"a Backbone takes floats in [0, 1] and normalises them, got [{low:g}, {high:g}]")
        resized = F.interpolate(batch.float(), (self.size, self.size), mode="bilinear", antialias=True)
        return resized.expand(-1, 3, -1, -1)


class WithBackbone(Configured):
    """A descriptor's histograms and a network's features side by side, for a head that is fitted in closed form.

    It takes images as a descriptor does, and gives (N, out_features): the flattened shares, then the network's
    features at unit length. ``blocks`` has the two widths. :class:`ImageClassifier` passes them to its default head,
    which chooses a weight for each on the training images. To train by gradient, use :class:`WithTexture`.

    Args:
        backbone: a :class:`Backbone`, or its name.
        texture: any descriptor; by default :func:`color_texture`.

    >>> from lbptorch import LBPHistogram
    >>> WithBackbone(Backbone("resnet18", pretrained=False), LBPHistogram("gray")).blocks
    (256, 512)
    """

    def __init__(self, backbone: nn.Module | str, texture: Descriptor | None = None) -> None:
        super().__init__()
        self.backbone: Any = Backbone(backbone) if isinstance(backbone, str) else backbone
        self.texture = color_texture() if texture is None else texture
        if not isinstance(getattr(self.backbone, "out_features", None), int):
            raise TypeError(f"the backbone must have out_features, as a Backbone has; got {type(backbone).__name__}")

    @property
    def blocks(self) -> tuple[int, int]:
        return self.texture.out_features, self.backbone.out_features

    @property
    def out_features(self) -> int:
        return sum(self.blocks)

    @property
    def names(self) -> list[str]:
        """Of the histograms."""
        return self.texture.names

    def forward(self, images: Images) -> Tensor:
        if isinstance(images, Tensor) and images.ndim == 3:
            return self(images[None])[0]
        return side_by_side(self.texture(images), self.backbone(images))


def side_by_side(histograms: Tensor, learnt: Tensor) -> Tensor:
    """The rows of :class:`WithBackbone`, from what its two parts gave."""
    return torch.cat([shares(histograms.float()).flatten(1), F.normalize(learnt.float()).to(histograms.device)], dim=1)
