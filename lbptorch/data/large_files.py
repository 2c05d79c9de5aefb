"""Image files that are too large to decode at once."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lbptorch._utils.paths import PathLike, local_path
from lbptorch.data.decoding.errors import as_image_error
from lbptorch.data.decoding.opened import band_numbers
from lbptorch.data.decoding.picture import as_picture
from lbptorch.data.decoding.stored import Stored, bands_first
from lbptorch.data.decoding.tiff import needs_libtiff, open_tiff
from lbptorch.data.decoding.tiff_pages import full_pages
from lbptorch.data.decoding.tiff_parts import TiffParts
from lbptorch.data.decoding.transparency import opaque_level
from lbptorch.data.images import ImageError, check_band_count, pending_image
from lbptorch.learn.large_images import InParts, as_stored, release
from lbptorch.learn.reading import Reading

_TIFF, _NUMPY = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), b"\x93NUM"
_LEAST_PIXELS = 2**22  # that are worth reading in parts


class LargeImageFile:
    """An image file that :meth:`ImageClassifier.map` reads a part at a time, so that it need not fit in memory.

    A TIFF of one page, in tiles or strips, and a ``.npy`` array are read in parts. An array is (H, W), or has its bands
    first or last. Any other image file is decoded at once, and so is a TIFF that is small or has a stored rotation. The
    model chooses the bands and scales the values, as it did for its training files.

    Args:
        path: The path of a local file.

    Example:
        >>> import numpy as np
        >>> import torch
        >>> import lbptorch
        >>> np.save("scene.npy", np.zeros((3, 64, 96), np.uint8))
        >>> patches = torch.stack([torch.rand(3, 32, 32), torch.zeros(3, 32, 32)])
        >>> model = lbptorch.ImageClassifier(lbptorch.LBPHistogram("gray"), lbptorch.KNN()).fit(patches, [0, 1])
        >>> model.map(lbptorch.LargeImageFile("scene.npy"), window=32).argmax(0).tolist()
        [[1, 1, 1], [1, 1, 1]]
    """

    def __init__(self, path: PathLike) -> None:
        self.path = local_path(path)
        with self.path.open("rb") as file:
            self._start = file.read(4)

    def in_parts(self, reading: Reading) -> InParts:
        """Open the file for reading in parts, with the bands and the scale that ``reading`` says."""
        if self._start == _NUMPY:
            return self._array(reading)
        if self._start in _TIFF and (parts := self._tiff(reading)) is not None:
            return parts
        return as_stored(pending_image(str(self.path), reading, self.path.read_bytes()).decode())

    def _array(self, reading: Reading) -> InParts:
        array = np.load(self.path, mmap_mode="r")
        array = bands_first(array) if array.ndim == 2 or (array.ndim == 3 and array.shape[2] < len(array)) else array
        stored = as_stored(array)
        check_band_count(self.path, reading, len(array))
        bands = list(reading.bands) if isinstance(reading.bands, tuple) else [0, 0, 0] * (len(array) == 1)
        if bands and max(bands) >= len(array):
            raise ImageError(self.path, f"it has no band {max(bands)}: it has {len(array)}, numbered from 0")
        chosen = stored._replace(read=lambda rows, columns: stored.read(rows, columns)[bands]) if bands else stored
        return chosen.scaled(reading)

    def _tiff(self, reading: Reading) -> InParts | None:
        with self.path.open("rb") as file, self._blamed():
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            stored, page = open_tiff(content), full_pages(content)[1][0]  # type: ignore[arg-type]
            is_one_page = stored.pages == 1 and stored.bands == page.samplesperpixel and not needs_libtiff(page)
            if not is_one_page or stored.orientation != 1 or stored.height * stored.width < _LEAST_PIXELS:
                return None
            bands, segments = band_numbers(stored, reading.bands), TiffParts(content, page)
        check_band_count(self.path, reading, stored.bands)

        def planes(rows: slice, columns: slice) -> Tensor:
            with self._blamed():
                part = segments.read(rows, columns)
            release(content)
            return torch.from_numpy(part)

        raw = InParts(stored.height, stored.width, planes)
        if bands is not None:
            return raw._replace(read=lambda *part: torch.from_numpy(planes(*part).numpy()[list(bands)])).scaled(reading)
        stored = _settled(stored, raw)
        picture = raw._replace(read=lambda *part: torch.from_numpy(as_picture(planes(*part).numpy(), stored)))
        return picture.scaled(reading, stored.maximum is not None)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # damage provokes any exception
            raise as_image_error(error, self.path, "TIFF") from error


def _settled(stored: Stored, raw: InParts) -> Stored:
    """What only the pixels tell is decided once for the whole picture, and not for each part."""
    if stored.alpha == "none" and stored.maximum is None:
        return stored
    sample = raw.overview().numpy()
    if stored.maximum is not None and sample.max() > stored.maximum:
        stored = replace(stored, maximum=None)
    if stored.alpha == "none" or opaque_level(sample[:-1], sample[-1], stored) is None:
        return replace(stored, alpha="none")
    return stored if stored.alpha == "premultiplied" else replace(stored, alpha="straight")
