"""Defects painted into good images, on which the detector's setting was chosen. Most are faint, on purpose."""

import cv2
import numpy as np
import torch
from torch import Tensor

KINDS = ("speck", "blob", "scratch", "thread", "blur", "shade", "contrast", "warp", "tint")


def painted(image: Tensor, kind: str, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """A uint8 (3, H, W) image with one defect, and the defect's mask. Its strength follows the surface's contrast."""
    pixels = np.ascontiguousarray(image.permute(1, 2, 0).numpy(), np.float32)
    height, width = pixels.shape[:2]
    spread, mean, sign = pixels.mean(2).std(), pixels.mean((0, 1)), random.choice([-1, 1])
    centre, shape = random.uniform(0.03, 0.97, 2) * (width, height), np.zeros((height, width), np.uint8)

    def ellipse(least: float, most: float) -> None:
        cv2.ellipse(shape, (tuple(centre), tuple(random.uniform(least, most, 2)), random.uniform(0, 180)), 1, -1)

    def line(angle: float, length: float, thickness: int) -> None:
        half = np.array([np.cos(angle), np.sin(angle)]) * length / 2
        cv2.line(shape, (centre - half).astype(int), (centre + half).astype(int), 1, thickness)

    def blurred(sigma: float) -> np.ndarray:
        return cv2.GaussianBlur(pixels, (0, 0), sigma)

    match kind:
        case "speck":
            ellipse(2, 6)
            changed = pixels + sign * spread * random.uniform(1.5, 4)
        case "blob":
            ellipse(5, 14)
            changed = (pixels + blurred(2)) / 2 + sign * spread * random.uniform(0.7, 2)
        case "scratch":
            line(random.uniform(0, np.pi), random.uniform(20, 90), int(random.integers(1, 3)))
            changed = pixels + sign * spread * random.uniform(1, 3)
        case "thread":
            line(random.choice([0, np.pi / 2]), random.uniform(50, 400), int(random.integers(1, 5)))
            others = blurred(2), np.roll(pixels, random.integers(1, 4, 2), (0, 1))
            changed = others[random.integers(2)] + sign * spread * random.uniform(0.2, 1.2)
        case "blur":
            ellipse(12, 40)
            changed = blurred(random.uniform(0.6, 1.5))
        case "shade":
            ellipse(16, 60)
            changed = pixels + sign * spread * random.uniform(0.5, 1.2)
        case "contrast":
            ellipse(14, 50)
            changed = mean + (pixels - mean) * random.uniform(1.3, 1.8) ** sign
        case "warp":
            ellipse(12, 40)
            turn = cv2.getRotationMatrix2D(tuple(centre), sign * random.uniform(10, 60), random.uniform(0.8, 1.25))
            changed = cv2.warpAffine(pixels, turn, (width, height), None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)
        case _:
            ellipse(8, 30)
            changed = pixels + random.permutation([-1, 0, 1]) * random.uniform(5, 15)
    share = cv2.GaussianBlur(shape.astype(np.float32), (0, 0), 3 if kind == "shade" else 0.6)[..., None]
    return _as_image(pixels + share * (changed - pixels)), torch.from_numpy(shape > 0)


def in_other_light(image: Tensor, random: np.random.Generator) -> Tensor:
    """The drift of a real line, which is no defect: exposure, uneven light and focus."""
    pixels = np.ascontiguousarray(image.permute(1, 2, 0).numpy(), np.float32)
    pixels += random.uniform(-0.1, 0.2) * (cv2.GaussianBlur(pixels, (0, 0), 1) - pixels)
    slope = np.linspace(-1, 1, pixels.shape[1])[:, None] * random.uniform(-0.02, 0.02)
    return _as_image(pixels * (random.uniform(0.92, 1.08) + slope))


def _as_image(pixels: np.ndarray) -> Tensor:
    return torch.from_numpy(pixels.round().clip(0, 255).astype(np.uint8)).permute(2, 0, 1).contiguous()
