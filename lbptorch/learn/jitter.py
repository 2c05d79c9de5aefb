"""Copies of an image under the changes that cameras, light and files bring."""

import math
from functools import cache
from random import Random

import imagecodecs
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lbptorch._utils.checks import check_count
from lbptorch._utils.devices import CPU
from lbptorch._utils.files import digest
from lbptorch.color.levels import full_scale
from lbptorch.engine.inputs import Images
from lbptorch.functional.labels import sample_rows
from lbptorch.learn.batches import moved_together

_SIDE = 160  # of the part of an image that is changed, so that a large one costs no more
_LEAST_SIDE = 24  # of what a turn or a zoom leaves
_CHANCE, _CHANCE_OF_A_TURN = 0.3, 0.5
_COPIES_WANTED = 1536  # of all images together
_COPIES = 2, 4  # the fewest and the most of one image


class Jittered(nn.Module):
    """Describes images together with randomly changed copies of them, to show a fit which changes do not matter.

    A copy is turned, mirrored, zoomed, blurred, brightened, tinted, made noisy or compressed, or several of these. Only
    a part of at most 160 × 160 pixels is used. The randomness is seeded by the image's pixels, so the result does not
    depend on the order, the batch or the device. :meth:`KernelRidge.fit` and :meth:`CompactIndex.fit` take the result
    as their ``changes``.

    Args:
        features: A module that takes a list of (C, H, W) images, such as a descriptor.
        copies: How many copies are made of each image.

    Example:
        >>> from lbptorch import ColorHistogram
        >>> Jittered(ColorHistogram(), 2)(torch.rand(5, 3, 16, 16)).shape
        torch.Size([5, 3, 3, 64])
    """

    def __init__(self, features: nn.Module, copies: int = 2) -> None:
        super().__init__()
        check_count("copies", copies)
        self.features, self.copies = features, copies

    def forward(self, images: Images) -> Tensor:
        """Describe a part of each image, and its copies.

        Args:
            images: A (N, C, H, W) batch or a list of (C, H, W) images, as uint8, uint16 or floats in [0, 1].

        Returns:
            (N, 1 + copies, …): the features of each unchanged part, and then those of its copies.
        """
        originals, host = [image.detach() for image in images], [CPU] * len(images)
        randoms = list(map(_seeded_by, moved_together([image[:, image.shape[1] // 2] for image in originals], host)))
        changed = []
        for part, random in zip(moved_together(list(map(_part_of, originals, randoms)), host), randoms, strict=True):
            changed += [part, *[_jittered(part, random) for _ in range(self.copies)]]
        described = moved_together(changed, [image.device for image in originals for _ in range(1 + self.copies)])
        return self.features(described).unflatten(0, (len(images), 1 + self.copies))


def rows_to_jitter(count: int) -> tuple[list[int], int]:
    """Which of so many images get copies, and how many each. More would add little but time."""
    copies = min(max(round(_COPIES_WANTED / max(count, 1)), _COPIES[0]), _COPIES[1])
    return sample_rows(count, _COPIES_WANTED // copies, CPU).tolist(), copies


def _seeded_by(pixels: Tensor) -> Random:
    levels = (pixels * 255).round().int() if pixels.is_floating_point() else pixels.int()
    return Random(digest(levels.contiguous()))


def _part_of(image: Tensor, random: Random) -> Tensor:
    height, width = (min(length, _SIDE) for length in image.shape[1:])
    top, left = random.randint(0, image.shape[1] - height), random.randint(0, image.shape[2] - width)
    return image[:, top : top + height, left : left + width]


def _jittered(image: Tensor, random: Random) -> Tensor:
    """A copy with one random change or several. A grey image stays grey."""
    level = 1 / 255 if image.is_floating_point() else full_scale(image.dtype) / 255
    levels, sure = image.float() / level, random.choice(_CHANGES)
    if len(levels) == 3 and torch.equal(levels[0], levels[1]) and torch.equal(levels[1], levels[2]):
        levels = levels[:1]
    for change in _CHANGES:
        if change is sure or random.random() < (_CHANCE_OF_A_TURN if change is _turned else _CHANCE):
            levels = change(levels, random)
    values = levels.clamp(0, 255).mul_(level)
    return (values if image.is_floating_point() else values.add_(0.5).int()).to(image.dtype).expand(len(image), -1, -1)


def _turned(levels: Tensor, random: Random) -> Tensor:
    levels = levels.rot90(random.randrange(4), (1, 2))
    levels = levels.flip(2) if random.random() < 0.5 else levels
    angle, (height, width) = random.uniform(-math.pi / 4, math.pi / 4), levels.shape[1:]
    cos, sin = math.cos(angle), math.sin(angle)
    side = int(min(height, width) / (cos + abs(sin)))
    if side < _LEAST_SIDE or random.random() < 0.3:
        return levels
    steps = torch.arange(side, device=CPU) - (side - 1) / 2
    places = (cos * steps - sin * steps[:, None]) * (2 / width), (sin * steps + cos * steps[:, None]) * (2 / height)
    grid = torch.stack(places, 2)[None].float()
    return F.grid_sample(levels[None], grid, "bicubic", "border", align_corners=False)[0]


def _zoomed(levels: Tensor, random: Random) -> Tensor:
    factor, size = 1.35 ** random.uniform(-1, 1), levels.shape[1:]
    if factor > 1:
        levels = levels[:, : math.ceil(size[0] / factor), : math.ceil(size[1] / factor)]
    elif min(size) * factor < _LEAST_SIDE:
        return levels
    wanted = size if factor > 1 else [round(length * factor) for length in size]
    return F.interpolate(levels[None], wanted, mode="bicubic", antialias=True)[0]


def _blurred(levels: Tensor, random: Random) -> Tensor:
    weights = (torch.arange(-2, 3, device=CPU) / random.uniform(0.4, 1.1)).square().mul(-0.5).softmax(0).tolist()
    levels = F.pad(levels, [2] * 4, "replicate")
    for axis in (1, 2):
        shifted = [levels.narrow(axis, step, levels.shape[axis] - 4) for step in range(5)]
        levels = shifted[0] * weights[0]
        for values, weight in zip(shifted[1:], weights[1:], strict=True):
            levels.add_(values, alpha=weight)
    return levels


def _brightened(levels: Tensor, random: Random) -> Tensor:
    return levels * 1.35 ** random.uniform(-1, 1)


def _tinted(levels: Tensor, random: Random) -> Tensor:
    return levels * levels.new_tensor([1.12 ** random.uniform(-1, 1) for _ in levels])[:, None, None]


def _noisy(levels: Tensor, random: Random) -> Tensor:
    first = random.randrange(len(_noise(len(levels))) - levels.numel())
    noise = _noise(len(levels))[first : first + levels.numel()].view(levels.shape)
    return levels.add(noise, alpha=random.uniform(0.5, 5))


def _compressed(levels: Tensor, random: Random) -> Tensor:
    if len(levels) not in (1, 3):
        return levels
    pixels = levels.clamp(0, 255).add_(0.5).byte().permute(1, 2, 0).numpy().copy()
    decoded = imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(pixels, level=random.randint(60, 98)))
    return torch.from_numpy(decoded).view(pixels.shape).permute(2, 0, 1).float()


@cache
def _noise(channels: int) -> Tensor:
    """Normal noise, drawn once, since drawing it for each copy would cost as much as describing the copy."""
    return torch.randn(2 * channels * _SIDE**2, generator=torch.Generator().manual_seed(0), device=CPU).float()


_CHANGES = _turned, _zoomed, _blurred, _brightened, _tinted, _noisy, _compressed
