"""Image files made in memory, and what they decode to."""

import struct
import zlib
from io import BytesIO

import numpy as np
import pillow_heif
import skimage.data
import tifffile
from PIL import Image

from lbptorch.data.decoding.opened import open_image

RGB = np.ascontiguousarray(skimage.data.astronaut()[64:112, 160:224])
GREY = np.ascontiguousarray(RGB[..., 1])
RAMP = np.linspace(0, 255, GREY.size).round().astype(np.uint8).reshape(GREY.shape)
RGBA = np.dstack([RGB, RAMP])


def decoded(content, bands=None):
    """(H, W, C), as the other libraries have it."""
    image = open_image(content, "file", bands).decode()
    assert image.is_contiguous()
    return image.numpy().transpose(1, 2, 0)


def repeated(grey):
    return np.dstack([grey] * 3)


def assert_same(ours, expected, within=0):
    assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
    assert np.abs(ours.astype(float) - expected).max() <= within


def assert_near(ours, expected, on_average):
    assert ours.shape == expected.shape
    assert np.abs(ours.astype(float) - expected).mean() <= on_average


def by_pillow(pixels, kind, mode=None, **options):
    image, stream = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels), BytesIO()
    (image.convert(mode) if mode else image).save(stream, kind, **options)
    return stream.getvalue()


def animation(frames, kind, **options):
    return by_pillow(frames[0], kind, save_all=True, append_images=[*map(Image.fromarray, frames[1:])], **options)


def tiff(pixels, **options):
    stream = BytesIO()
    tifffile.imwrite(stream, pixels, **options)
    return stream.getvalue()


def tiff_of_pages(*pages):
    stream = BytesIO()
    with tifffile.TiffWriter(stream) as writer:
        for pixels, options in pages:
            writer.write(pixels, metadata=None, **options)
    return stream.getvalue()


def heic(*pictures, mode="RGB", **options):
    file, stream = pillow_heif.HeifFile(), BytesIO()
    for pixels in pictures:
        file.add_frombytes(mode, pixels.shape[1::-1], pixels.tobytes())
    file.save(stream, quality=-1, chroma=444, matrix_coefficients=0, **options)
    return stream.getvalue()


def sun_raster(grey):
    return struct.pack(">8I", 0x59A66A95, *grey.shape[::-1], 8, grey.size, 1, 0, 0) + grey.tobytes()


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags.tobytes()


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
