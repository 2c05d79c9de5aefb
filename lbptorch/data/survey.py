"""Tells from a dataset's files what their headers do not say: how many of 16 bits are in use."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from lbptorch.data.decoding.opened import open_image
from lbptorch.learn.reading import Bands, Reading, guess_range

_NEVER_IN_DOUBT = (".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".heic", ".avif", ".ras")
_FILES_FOR_A_GLANCE, _MOST_FILES, _MOST_BYTES = 32, 1000, 2**30


def surveyed(reading: Reading, files: Sequence[str]) -> Reading:
    """With the numbers of ``"all"`` bands, and with a range for the values if none is given and they need one."""
    reading = with_band_numbers(reading, files)
    return guess_range(reading, images_in_doubt(files, reading.bands)) if reading.can_guess else reading


def with_band_numbers(reading: Reading, files: Sequence[str]) -> Reading:
    """``"all"`` means the bands of the first file that opens."""
    for file in files if reading.bands == "all" else ():
        with suppress(OSError, ValueError):
            count = open_image(Path(file).read_bytes(), file, "all").bands
            return reading.but(bands=range(count), band_count=count)
    return reading


def images_in_doubt(files: Sequence[str], bands: Bands) -> Iterator[Tensor]:
    """From a fixed sample, which ends early if the first files are all plain."""
    candidates = [file for file in files if not file.lower().endswith(_NEVER_IN_DOUBT)]
    size, has_found = 0, False
    for number, file in enumerate(random.Random(0).sample(candidates, min(len(candidates), _MOST_FILES))):
        if size > _MOST_BYTES or (number == _FILES_FOR_A_GLANCE and not has_found):
            return
        try:
            opened = open_image(content := Path(file).read_bytes(), file, bands)
            size += len(content)
            image = None if opened.is_8_bit else opened.decode()
        except (OSError, ValueError):  # describing it will report the cause
            continue
        if image is not None and image.dtype != torch.uint8 and not opened.declares_depth:
            has_found = True
            yield image
