"""How the stored values of an image file become the levels that are described."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from numbers import Integral
from statistics import median
from typing import Any, Literal

import torch
from torch import Tensor

from lbptorch._utils.modules import Configured
from lbptorch._utils.remarks import remark
from lbptorch.engine.inputs import Images
from lbptorch.learn.value_ranges import (
    SHARES,
    SIGNED,
    SIXTEEN_BITS,
    Range,
    checked_range,
    extremes,
    holds,
    is_widened,
    lies_mostly_in,
    scaled,
    usual_range,
)

Bands = Literal["all"] | Sequence[int] | None

_ENOUGH_TO_TELL, _ENOUGH_FOR_CONTRAST = 3, 15  # images
_LEAST_CONTRAST = 1 / 16
_HOW_TO_SAY = "give the values of black and white with --value-range or value_range="


class Reading(Configured):
    """Says which bands of an image file are used, and scales its stored values to 8-bit or 16-bit levels.

    Cameras and formats store the same picture as 12-bit, 16-bit, signed or float values. Models and feature stores keep
    the reading that they were made with, so that later images are scaled in the same way.

    Args:
        bands: ``"all"``, or the numbers of some bands from 0, as for :func:`read_image`. Three are taken as red, green
            and blue, and one as grey. None reads an ordinary picture.
        value_range: The values of black and of white in files that do not say so themselves, which are those of 16-bit,
            signed and float samples. Values beyond them are clipped.
        depth: 8 or 16, the bits that every image is brought to, so that one picture gives one result however it was
            saved. None leaves 8-bit and 16-bit files as they are.
        guessed: Whether ``value_range`` was told from the training files. An image that does not suit it is then
            refused.
        band_count: How many bands every file must have, if all of them were asked for.

    Example:
        >>> Reading(value_range=(0, 4095))(torch.tensor([[[0, 2048, 4095]]], dtype=torch.uint16)).flatten().tolist()
        [0, 128, 255]
    """

    least_share = 1 / 16  # of a guessed range, that an image must reach

    def __init__(
        self,
        bands: Bands = None,
        value_range: Sequence[float] | None = None,
        depth: int | None = 8,
        guessed: bool = False,
        band_count: int | None = None,
    ) -> None:
        super().__init__()
        if depth not in (8, 16, None):
            raise ValueError(f"depth must be 8, 16 or None, got {depth!r}")
        self.bands, self.value_range = checked_bands(bands), checked_range(value_range)
        self.depth, self.guessed, self.band_count = depth, guessed, band_count

    def but(self, **changes: Any) -> "Reading":
        """Copy the reading with some settings changed.

        Args:
            **changes: New values for any of the constructor's arguments.

        Returns:
            A new reading.

        Example:
            >>> Reading(value_range=(0, 4095)).but(depth=16).value_range
            (0.0, 4095.0)
        """
        return Reading(**self.settings() | changes)

    def with_choices(self, bands: Bands = None, value_range: Sequence[float] | None = None) -> "Reading":
        """Let a user's choices replace those that were saved.

        Args:
            bands: The bands to use, or None to keep them.
            value_range: The values of black and white, or None to keep them.

        Returns:
            A reading with those choices, which is this one if there are none.

        Example:
            >>> Reading(bands=[0]).with_choices(value_range=(0, 1023)).bands
            (0,)
        """
        chosen = self if bands is None else self.but(bands=bands, band_count=None)
        return chosen if value_range is None else chosen.but(value_range=value_range, guessed=False)

    def continuing(self, earlier: "Reading") -> "Reading":
        """Fill in whatever this reading leaves open from an earlier one. A guessed range counts as open.

        Args:
            earlier: The reading of the model or store that is continued.

        Returns:
            A new reading.

        Example:
            >>> Reading().continuing(Reading(bands=[3])).bands
            (3,)
        """
        kept: dict[str, Any] = {"depth": earlier.depth} if self.depth == 8 else {}
        if self.bands is None:
            kept |= {"bands": earlier.bands, "band_count": earlier.band_count}
        if self.can_guess and not earlier.can_guess:
            kept |= {"value_range": earlier.value_range, "guessed": False}
        return self.but(**kept)

    def among(self, images: Iterable[Tensor]) -> "Reading":
        """Adapt to images that come together, which say more about their depth than each does alone.

        Args:
            images: (C, H, W) images of more than 8 bits, with their values as stored.

        Returns:
            The reading to use for them. It has a guessed range if they plainly fill 16 bits, and is stricter if all of
                them are darker than the range that was guessed before.
        """
        if not self.can_guess:
            return self
        usual, contrasts = _surveyed(images)
        if self.value_range is None:
            return self.but(value_range=usual, guessed=True) if usual in (SIXTEEN_BITS, SIGNED) else self
        if usual is None or usual[1] >= self.value_range[1] or len(contrasts) < _ENOUGH_TO_TELL:
            return self
        wary = self.but()
        wary.least_share = 1 / 4  # all of them are that dark, as they would be with two bits fewer
        return wary

    def point_out_guess(self) -> None:
        """Log a remark if the range was guessed, unless the guess is that of ordinary 16-bit pictures."""
        if self.guessed and self.value_range is not None and (self.value_range, self.depth) != (SIXTEEN_BITS, 8):
            low, high = self.value_range
            remark(f"as the files suggest, values are read from {low:g} to {high:g}, and {self.depth} bits are kept")

    def forward(self, image: Tensor, is_stretched: bool = False) -> Tensor:
        """Scale one image to levels. One whose range cannot be told, or does not suit, is a ``ValueError``.

        Args:
            image: A (C, H, W) image of any dtype, with its values as stored.
            is_stretched: Whether its file declared a depth, so that its values have already been stretched to fill 16
                bits.

        Returns:
            The image as uint8 or uint16, according to ``depth``.

        Example:
            >>> Reading()(torch.tensor([[[0.0, 0.5, 1.0]]])).flatten().tolist()
            [0, 128, 255]
        """
        if image.dtype == torch.uint8:
            return (image.int() * 257).to(torch.uint16) if self.depth == 16 else image
        return self.scale_of(image, is_stretched)(image)

    def scale_of(self, image: Tensor, is_stretched: bool) -> Callable[[Tensor], Tensor]:
        """Choose the scale for an image of more than 8 bits, so that all its parts can be scaled alike.

        Args:
            image: The (C, H, W) image, or an overview of it.
            is_stretched: Whether its file declared a depth, so that its values have already been stretched to fill 16
                bits.

        Returns:
            A function that scales any part of the image to uint8 or uint16.
        """
        if image.dtype == torch.uint16 and self.depth != 8 and (is_stretched or self.is_as_stored):
            return lambda part: part
        low, high = SIXTEEN_BITS if is_stretched else self._range_of(image)
        return lambda part: scaled(part, low, high, torch.uint8 if self.depth == 8 else torch.uint16)

    def of_tensors(self, images: Images) -> Images:
        """Scale images that come from a program, and not from files.

        Args:
            images: A (N, C, H, W) batch, one (C, H, W) image or a list.

        Returns:
            The images in the same arrangement. Without a ``value_range``, floats and wide integers are left as they
                are.

        Example:
            >>> Reading().of_tensors(torch.full((2, 3, 4, 4), 65535, dtype=torch.uint16)).dtype
            torch.uint8
        """
        if isinstance(images, Tensor) and images.ndim == 3:
            return self._of_tensor(images)
        if isinstance(images, Tensor):
            if images.ndim != 4 or not self._changes(images):
                return images
            if images.dtype == torch.uint8 or (images.dtype == torch.uint16 and self.is_as_stored):
                return self.as_picture(self(images))
            if torch.compiler.is_exporting():
                raise ValueError(
                    f"how this model scales {images.dtype} depends on each image's values, which cannot be exported; "
                    "export model.features and model.head, and give them images as model.prepared does"
                )
            return torch.stack(list(self.of_tensors(images.unbind()))) if len(images) else images
        if not isinstance(images, (list, tuple)):
            return images  # for the descriptor to refuse
        deep = [image for image in images if getattr(image, "dtype", None) == torch.uint16]
        reading = self.among(deep) if deep else self
        return [reading._of_tensor(image) for image in images]

    def as_picture(self, image: Tensor) -> Tensor:
        """Make a single chosen band into a grey picture.

        Args:
            image: A (…, C, H, W) image or batch.

        Returns:
            A view with three equal channels if one band was chosen, and otherwise the image itself.
        """
        return image.expand(*image.shape[:-3], 3, -1, -1) if self.bands is not None and image.shape[-3] == 1 else image

    @property
    def other_bands(self) -> int | None:
        """How many bands were chosen, or None if they make a grey or a colour picture."""
        return len(self.bands) if isinstance(self.bands, tuple) and len(self.bands) not in (1, 3) else None

    @property
    def can_guess(self) -> bool:
        """Whether the range of values is still open, so that images may be used to guess it."""
        return self.depth is not None and (self.value_range is None or self.guessed)

    @property
    def is_as_stored(self) -> bool:
        """Whether 8-bit and 16-bit values are left as they are."""
        return self.depth is None and self.value_range is None

    def _changes(self, images: Tensor) -> bool:
        is_scaled = images.dtype == torch.uint16 or (images.dtype != torch.uint8 and self.value_range is not None)
        return is_scaled or self.bands is not None or (images.dtype == torch.uint8 and self.depth == 16)

    def _of_tensor(self, image: Tensor) -> Tensor:
        if not isinstance(image, Tensor) or image.ndim != 3 or not self._changes(image):
            return image
        try:
            return self.as_picture(self(image))
        except ValueError as error:
            raise ValueError(f"an image cannot be used: {error}") from None

    def _range_of(self, image: Tensor) -> Range:
        least, peak = extremes(image)
        usual = usual_range(least, peak, image.dtype)
        if usual == SHARES and self.value_range is not None and self.value_range[1] >= 255 and image.frac().any():
            return SHARES  # floats, where the range was meant for integers
        if self.value_range is not None and not self.guessed:
            low, high = self.value_range
            if peak > high and is_widened(image, peak):
                return SIXTEEN_BITS
            if not lies_mostly_in(image, self.value_range, least, peak):
                raise ValueError(f"most of its values, {least:g} to {peak:g}, lie outside {low:g} to {high:g}")
            return self.value_range
        if is_widened(image, peak):
            return SIXTEEN_BITS
        if self.value_range is not None:
            low, high = self.value_range
            uses_it = peak - low > (high - low) * self.least_share or least == peak
            is_white_too_soon = usual is not None and usual[1] < high and 0 <= usual[1] - peak < usual[1] / 255
            if uses_it and not is_white_too_soon and holds(self.value_range, least, peak, image.dtype):
                return self.value_range
            suspicion = f"which does not suit the range of {low:g} to {high:g} that the other images have"
        elif usual is not None and usual in (SHARES, SIXTEEN_BITS, SIGNED):
            return usual
        elif usual is not None and not image.is_floating_point():
            if self.is_as_stored:
                return SIXTEEN_BITS
            bits = int(usual[1]).bit_length()
            suspicion = f"so it is {bits}-bit data (0 {usual[1]}) or a dark 16-bit picture (0 65535)"
        else:
            suspicion = "and nothing says which of them is white"
        raise ValueError(f"its values run from {least:g} to {peak:g}, {suspicion}; {_HOW_TO_SAY}")


def guess_range(reading: Reading, images: Iterable[Tensor]) -> Reading:
    """With the range that these images suggest, such as 0 to 4095 for a 12-bit camera that writes 16-bit files.

    Images that use only a sliver of it, as thermal ones do, would be flat in 8 bits, and so keep 16.
    """
    usual, contrasts = _surveyed(images)
    if usual is None:
        return reading.but(value_range=None, guessed=False)
    depth = 16 if usual[1] != 255 and median(contrasts) < _LEAST_CONTRAST * (usual[1] - usual[0]) else reading.depth
    return reading.but(value_range=None if usual == SHARES else usual, guessed=usual != SHARES, depth=depth)


def _surveyed(images: Iterable[Tensor]) -> tuple[Range | None, list[float]]:
    """The usual range that holds all those whose depth is in doubt, and how far the values of each are apart."""
    least, peak, usual, contrasts = math.inf, -math.inf, None, []
    for image in images:
        with suppress(ValueError):  # NaN, for which the image itself will be refused
            low, high = extremes(image)
            if not is_widened(image, high):
                least, peak = min(least, low), max(peak, high)
                usual = usual_range(least, peak, image.dtype)
                contrasts.append(high - low)
        if usual in (SIXTEEN_BITS, SIGNED) and len(contrasts) >= _ENOUGH_FOR_CONTRAST:
            break
    return usual, contrasts


def checked_bands(bands: Any) -> Bands:
    if bands is None or (isinstance(bands, str) and bands == "all"):
        return None if bands is None else "all"
    if not (isinstance(bands, Sequence) and bands and all(isinstance(b, Integral) and int(b) >= 0 for b in bands)):
        raise ValueError(f'bands must be None, "all" or a list of numbers from 0, got {bands!r}')
    return tuple(map(int, bands))
