"""Finding and decoding image files."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from lbptorch.nn.files import PathLike

# The last row cannot be decoded. Such files are listed all the same, to be reported rather than overlooked.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".dib", ".tif", ".tiff", ".webp", ".gif", ".jp2", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".ras", ".sr", ".im1"),
    *(".heic", ".heif", ".jxl", ".psd", ".tga"),
)
_LITTER_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_MOST_NAMED = 10


class ImageError(ValueError):
    """An image that cannot be used; ``cause`` says why."""

    def __init__(self, name: object, cause: str = "") -> None:  # a DataLoader rebuilds it from the message alone
        super().__init__(f"{name}: {cause}" if cause else name)
        self.name, self.cause = str(name), cause

    @property
    def failure(self) -> dict[str, str]:
        return {"path": self.name, "cause": self.cause}


def first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (", …" if len(names) > _MOST_NAMED else "")


def joined_errors(errors: Sequence[ImageError]) -> ImageError:
    """The first error, naming others too, so that they need not be found one run at a time."""
    first, *others = errors
    names = first_few([error.name for error in others])
    return ImageError(first.name, f"{first.cause}; {len(others)} more cannot be used: {names}") if others else first


def read_image(path: PathLike) -> Tensor:
    """Decode a file, by its content, to (3, H, W) RGB: uint8, or uint16 for 16-bit data.

    EXIF rotation is applied, grey is repeated and alpha is dropped. A cut-off file, a file of floats and an
    image of more than 2³⁰ pixels each raise a ``ValueError`` that names the file.
    """
    return decode_image(Path(path).read_bytes(), path)


def decode_image(content: bytes, name: object) -> Tensor:
    if not content:
        raise ImageError(name, "the file is empty")
    try:
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    except cv2.error as error:
        is_large = "CV_IO_MAX_IMAGE" in str(error)
        cause = "too large: the limit is 2^30 pixels, 2^20 a side" if is_large else f"cannot be decoded: {error.err}"
        raise ImageError(name, cause) from error
    if pixels is None:
        raise ImageError(name, "cannot be decoded: it is cut off, damaged, or in an unsupported format")
    if pixels.dtype not in (np.uint8, np.uint16):
        raise ImageError(name, f"holds {pixels.dtype} pixels; only unsigned 8-bit and 16-bit images are read")
    # Asked for RGB, OpenCV 4 leaves a 16-bit TIFF unwritten. The kernels are faster on planes anyway.
    planes = np.empty((3, *pixels.shape[:2]), pixels.dtype)
    cv2.split(pixels, list(planes[::-1]))
    return torch.from_numpy(planes)


def find_images(root: Path) -> list[str]:
    """The image files under ``root``, as sorted relative paths with ``/``. Hidden files and litter are passed over."""
    if not root.is_dir():
        raise FileNotFoundError(f"there is no folder {root}")
    return sorted(_walk(root, "", frozenset()))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in ancestors:  # a link back up the tree
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _LITTER_FOLDERS:
                continue
            if entry.is_dir():
                yield from _walk(folder / entry.name, f"{prefix}{entry.name}/", ancestors | {real})
            elif is_image_name(entry.name):
                yield prefix + entry.name
