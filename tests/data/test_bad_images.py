import random
import struct

import imagecodecs
import numpy as np
import pytest
from image_files import GREY, RGB, RGBA, animation, by_pillow, decoded, heic, png_chunk, sun_raster, tiff, tiff_of_pages
from PIL import ImageFile

from lbptorch import read_image
from lbptorch.data.images import ImageError, find_images, open_image

FILES = {
    **{kind: by_pillow(RGB, kind) for kind in ("JPEG", "PNG", "BMP", "GIF", "WEBP", "AVIF", "PPM", "JPEG2000")},
    "progressive JPEG": by_pillow(RGB, "JPEG", progressive=True),
    "JPEG with restarts": by_pillow(RGB, "JPEG", restart_marker_rows=1),
    "CMYK JPEG": by_pillow(RGB, "JPEG", "CMYK"),
    "transparent PNG": by_pillow(RGBA, "PNG"),
    "palette BMP": by_pillow(RGB, "BMP", "P"),
    "PBM": by_pillow(RGB, "PPM", "1"),
    **{f"animated {kind}": animation([RGB, ~RGB], kind) for kind in ("GIF", "PNG", "WEBP")},
    "HEIC": heic(RGB),
    "codestream": by_pillow(RGB, "JPEG2000", no_jp2=True),
    "Sun raster": sun_raster(GREY),
    "TIFF": tiff(RGB),
    "tiled TIFF": tiff(RGB, tile=(16, 16), compression="zlib"),
    "LZW TIFF": by_pillow(RGB, "TIFF", compression="tiff_lzw"),
    "JPEG TIFF": tiff(RGB, compression="jpeg"),
    "YCbCr TIFF": by_pillow(RGB, "TIFF", "YCbCr"),
    "TIFF of pages": tiff_of_pages((GREY, {}), (~GREY, {})),
    "ImageJ": tiff(RGB.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"}),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_cut_off_file_is_refused_as_such(monkeypatch, kind):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # as many training scripts do
    content = FILES[kind]
    for length in range(40, len(content) - 40, len(content) // 60):
        with pytest.raises(ImageError, match=r"^cut: .*cut off"):
            open_image(content[:length], "cut", "all").decode()


@pytest.mark.parametrize("kind", ["JPEG", "CMYK JPEG"])
def test_a_cut_off_jpeg_that_was_closed_is_not_filled_with_grey(kind):
    with pytest.raises(ImageError, match="cut off"):
        decoded(FILES[kind][:-400] + b"\xff\xd9")


@pytest.mark.parametrize("kind", FILES)
def test_any_damage_gives_an_image_or_a_named_error(kind):
    generator, refused = random.Random(kind), 0
    for _ in range(60):
        content, bands = bytearray(FILES[kind]), generator.choice([None, "all"])
        for _ in range(generator.randint(1, 4)):
            reach = generator.choice([40, 300, len(content)])
            content[generator.randrange(reach)] = generator.choice([0, 1, 255, generator.randrange(256)])
        length = generator.choice([None, None, generator.randrange(len(content))])
        try:
            opened = open_image(bytes(content[:length]), "damaged", bands)
            if max(opened.values, opened.page_values) < 10**6:
                image = opened.decode()
                assert image.ndim == 3
                assert bands or len(image) == 3
        except ImageError:
            refused += 1
    assert refused


def test_damage_is_not_called_a_cut():
    content = FILES["PNG"]
    with pytest.raises(ImageError, match="the PNG file is damaged"):
        decoded(content[:100] + bytes(50) + content[150:])


def test_a_tiff_whose_pages_form_a_loop_is_refused():
    content = FILES["TIFF"]
    link = 10 + 12 * content[8]
    with pytest.raises(ImageError, match=r"damaged .*loop"):
        decoded(content[:link] + content[4:8] + content[link + 4 :])


PREVIEW = (RGB, {"subfiletype": 1, "subifds": 1})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jpg", b"", "empty"),
        ("a.jpg", b"\n<!DOCTYPE html><html><svg>", "not an image but an HTML page"),
        ("a.jpg", b"BMW parts, a list of them", "not an image"),
        ("a.jpg", bytes(128) + b"DICM", "DICOM"),
        ("a.png", b'<?xml version="1.0"?>\n<svg>', "SVG"),
        ("a.png", b"8BPS\0\1", "PSD"),
        ("a.png", b"\x76\x2f\x31\x01", "EXR"),
        ("a.nii.gz", b"\x1f\x8b\x08", "NIfTI"),
        ("a.tif", b"II*\0\x10\0\0\0CR\x02\0", "camera raw"),
        ("a.tif", tiff(RGB, extratags=[(50706, "B", 4, (1, 4, 0, 0))]), "camera raw"),
        ("a.tif", tiff_of_pages(PREVIEW, (GREY, {"photometric": "cfa"})), "camera raw"),
        ("a.NEF", tiff(RGB), "camera raw"),
        ("a.tif", tiff(RGB, description="Aperio Image Library", metadata=None), "whole-slide"),
        ("a.tif", tiff(GREY.astype(np.complex64)), "kind of TIFF file is not read"),
        ("a.tif", tiff(RGB, photometric="icclab"), "not read .*ICCLAB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert find_images(tmp_path) == [name]
    with pytest.raises(ImageError, match=f"{name}: .*{cause}"):
        read_image(tmp_path / name)


def with_size(side):
    jpeg, png, size = FILES["JPEG"], FILES["PNG"], struct.pack(">HH", *GREY.shape)
    yield b"P6 %d %d 255 " % (side, side) + bytes(99)
    yield jpeg.replace(size, struct.pack(">HH", side, side), 1)
    yield png[:8] + png_chunk(b"IHDR", struct.pack(">II", side, side) + png[24:29]) + png[33:]


def test_the_size_limit_is_applied_to_the_header():
    assert [open_image(content, "huge").values for content in with_size(2**15)] == [3 * 2**30] * 3
    for content in with_size(2**15 + 1):
        with pytest.raises(ImageError, match="too large"):
            open_image(content, "huge")


def test_a_lack_of_memory_is_an_error_of_that_file(monkeypatch):
    monkeypatch.setattr(imagecodecs, "png_decode", lambda _: np.empty(2**60, np.uint8))
    with pytest.raises(ImageError, match="file: there is not enough memory"):
        decoded(FILES["PNG"])
