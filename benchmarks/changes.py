"""What happens to pictures in real use. These share no code with the jitter that models are fitted with."""

import io
from collections.abc import Callable

import cv2
import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor

Change = Callable[[np.ndarray], np.ndarray]  # of (H, W, 3) uint8


def changed(image: Tensor, change: Change) -> Tensor:
    pixels = change(np.ascontiguousarray(image.permute(1, 2, 0).numpy()))
    return torch.from_numpy(np.rint(pixels).clip(0, 255).astype(np.uint8)).permute(2, 0, 1)


def turned(degrees: float) -> Change:
    """Keeps the central square that any turn fills."""

    def turn(pixels: np.ndarray) -> np.ndarray:
        height, width, _ = pixels.shape
        turning = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, 1)
        side = int(min(height, width) / 2**0.5)
        return _central(cv2.warpAffine(pixels, turning, (width, height), flags=cv2.INTER_LANCZOS4), side, side)

    return turn


def zoomed(pixels: np.ndarray) -> np.ndarray:
    height, width, _ = pixels.shape
    larger = Image.fromarray(pixels).resize((round(1.25 * width), round(1.25 * height)), Image.Resampling.BICUBIC)
    return _central(np.asarray(larger), height, width)


def as_jpeg(quality: int) -> Change:
    def recompress(pixels: np.ndarray) -> np.ndarray:
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
        return np.asarray(Image.open(file))

    return recompress


def noisy(pixels: np.ndarray) -> np.ndarray:
    return pixels + np.random.default_rng(int(pixels.sum())).normal(0, 3, pixels.shape)


def cropped(pixels: np.ndarray) -> np.ndarray:
    return _central(pixels, len(pixels) * 4 // 5, pixels.shape[1] * 4 // 5)


def _central(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    top, left = (len(pixels) - height) // 2, (pixels.shape[1] - width) // 2
    return pixels[top : top + height, left : left + width]


EIGHT_CHANGES: dict[str, Change] = {
    "a quarter turn": np.rot90,
    "a turn of 30°": turned(30),
    "brightness × 0.8": lambda pixels: pixels * 0.8,
    "R × 1.08, B × 0.9": lambda pixels: pixels * [1.08, 1, 0.9],
    "zoom 1.25": zoomed,
    "JPEG at quality 90": as_jpeg(90),
    "noise of 3 levels": noisy,
    "blur of 0.75 pixels": lambda pixels: ndimage.gaussian_filter(pixels.astype(float), (0.75, 0.75, 0)),
}
COPIES: dict[str, Change] = {
    "a quarter turn": np.rot90,
    "JPEG at quality 40": as_jpeg(40),
    "20% brighter": lambda pixels: pixels * 1.2,
    "cropped to 80%": cropped,
}
