"""Test inputs."""

import cv2
import torch


def random_images(*shape, dtype=torch.uint8, levels=256):
    """Few levels make many ties. Floats are k/255, and uint16 uses its whole range."""
    values = torch.randint(0, levels, shape)
    if dtype.is_floating_point:
        return (values.double() / 255).to(dtype)
    return (values * (65535 // (levels - 1)) if dtype == torch.uint16 else values).to(dtype)


def random_histograms(*shape):
    values = torch.rand(shape) ** 4 * (torch.rand(shape) > 0.3)
    return values / values.sum(-1, keepdim=True).clamp(min=1e-9)


def class_histograms(per_class, classes=3, noise=1.0):
    """(N, 4, 16) histograms scattered around a prototype for each class, and their labels."""
    prototypes = torch.rand(classes, 4, 16, generator=torch.Generator().manual_seed(1))
    labels = torch.arange(classes).repeat(per_class)
    values = prototypes[labels] + noise * torch.rand(len(labels), 4, 16)
    return values / values.sum(-1, keepdim=True), labels


def write_image(path, image, as_type=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = image.permute(1, 2, 0).numpy()[..., ::-1]
    path.write_bytes(cv2.imencode(as_type or path.suffix, pixels)[1].tobytes())
    return path


def surfaces(count, height=48, width=64, seed=0):
    """Grey uint8 RGB images of one fine grain."""
    noise = torch.randn(count, 1, height + 1, width + 1, generator=torch.Generator().manual_seed(seed))
    return (torch.nn.functional.avg_pool2d(noise, 2, 1) * 30 + 128).byte().repeat(1, 3, 1, 1)


def flawed(image, top, left):
    """With a dark square of 10 pixels a side."""
    image = image.clone()
    image[:, top : top + 10, left : left + 10] = 40
    return image
