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
    """A pretrained timm network that turns images into feature vectors. It needs the extra ``lbptorch[backbones]``.

    It resizes each whole image to a square, and normalises it as the network expects. A saved model holds the weights,
    so loading it downloads nothing.

    Args:
        name: The name for ``timm.create_model``, such as ``"resnet50.a1_in1k"`` or ``"local-dir:my/folder"``.
        size: The side in pixels to which images are resized. None is the size that the network was trained at.
        frozen: Whether the weights, and the statistics of batch normalisation, stay as they are in training.
        pretrained: Whether to start from the published weights, which are downloaded once, or from random ones.

    Example:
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
        """The length of the vector for each image."""
        return getattr(self.network, "head_hidden_size", self.network.num_features)

    def train(self, mode: bool = True) -> Self:
        """Set the mode, as any module does. A frozen network stays in eval mode.

        Args:
            mode: True for training, and False for evaluation.

        Returns:
            The module itself.
        """
        super().train(mode)
        self.network.train(mode and not self.frozen)
        return self

    def stored_settings(self) -> dict[str, Any]:
        """Give the arguments with which :func:`load` rebuilds the module.

        Returns:
            The arguments by name. They ask neither a hub nor a folder for the weights, since the state dict has them.
        """
        name = self.network.pretrained_cfg["architecture"] if ":" in self.name else self.name
        return super().stored_settings() | {"name": name, "pretrained": False}

    def forward(self, images: Images) -> Tensor:
        """Compute the network's pooled features.

        Args:
            images: A (N, C, H, W) batch, one (C, H, W) image, or a list of images of any sizes, as uint8, uint16 or
                floats in [0, 1]. They are RGB or grey.

        Returns:
            (N, out_features), or (out_features,) for one image.
        """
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
    """Joins a descriptor's histograms and a pretrained network's features into one row for each image.

    It is meant for a head that is fitted in one call. :class:`ImageClassifier` tells its default head the two
    ``blocks``, and that learns a weight for each on the training images. To train by gradient, use
    :class:`WithTexture`.

    Args:
        backbone: A :class:`Backbone`, or the name of one.
        texture: Any descriptor. None is :func:`color_texture`.

    Example:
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
        """How many of a row's values come from the descriptor, and how many from the network."""
        return self.texture.out_features, self.backbone.out_features

    @property
    def out_features(self) -> int:
        """The length of the row for each image."""
        return sum(self.blocks)

    @property
    def names(self) -> list[str]:
        """The names of the descriptor's histograms."""
        return self.texture.names

    def forward(self, images: Images) -> Tensor:
        """Describe the images in both ways.

        Args:
            images: A (N, C, H, W) batch, one (C, H, W) image, or a list of images of any sizes, as uint8, uint16 or
                floats in [0, 1].

        Returns:
            (N, out_features), or (out_features,) for one image: the histograms, each scaled to sum 1, and then the
                network's features at unit length.
        """
        if isinstance(images, Tensor) and images.ndim == 3:
            return self(images[None])[0]
        return side_by_side(self.texture(images), self.backbone(images))


def side_by_side(histograms: Tensor, learnt: Tensor) -> Tensor:
    """The rows of :class:`WithBackbone`, from what its two parts gave."""
    return torch.cat([shares(histograms.float()).flatten(1), F.normalize(learnt.float()).to(histograms.device)], dim=1)
