import io
import struct
import subprocess
import sys

import cv2
import imagecodecs
import numpy as np
import pytest
import torch
from image_files import (
    GREY,
    RAMP,
    RGB,
    RGBA,
    animation,
    assert_near,
    assert_same,
    by_pillow,
    decoded,
    exif,
    heic,
    png_chunk,
    repeated,
    sun_raster,
    tiff,
)
from PIL import Image, ImageOps, ImageSequence
from samples import write_image

from lbptorch import read_image
from lbptorch.data.images import ImageError, find_images, open_image

AFTER_PNG_HEADER = 33
PNG = by_pillow(RGB, "PNG")


def by_opencv(content):
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)[..., ::-1]


def on_white(rgba):
    image = Image.fromarray(rgba).convert("RGBA")
    return np.array(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"))


def bmp(rows, depth, extra, colours=0, compression=0):
    start = 54 + len(extra)
    header = struct.pack("<I4xI3I2HI12xI4x", start + len(rows), start, 40, 64, 48, 1, depth, compression, colours)
    return b"BM" + header + extra + rows


def greys(levels):
    return b"".join(bytes([level] * 3 + [0]) for level in levels)


def top_down_bmp():
    content = by_pillow(RGB[:, :61], "BMP")
    return content[:22] + (-len(RGB)).to_bytes(4, "little", signed=True) + content[26:]


OPAQUE = {
    **{f"JPEG {mode}": by_pillow(RGB, "JPEG", mode) for mode in ("RGB", "L", "CMYK")},
    **{f"JPEG sampling {n}": by_pillow(RGB[:45, :61], "JPEG", subsampling=n) for n in range(3)},
    **{f"JPEG turned {n}": by_pillow(RGB, "JPEG", exif=exif(n)) for n in range(10)},
    "JPEG with black ink": by_pillow(Image.frombytes("CMYK", (64, 48), RGBA.tobytes()), "JPEG"),
    "JPEG in RGB": by_pillow(RGB, "JPEG", keep_rgb=True),
    "JPEG with restarts": by_pillow(RGB, "JPEG", restart_marker_rows=1),
    "JPEG with a trailer": by_pillow(RGB, "JPEG") + b"a phone's video",
    "JPEG of one pixel": by_pillow(RGB[:1, :1], "JPEG"),
    "mid-grey JPEG": by_pillow(np.full_like(RGB, 128), "JPEG"),
    "progressive JPEG": by_pillow(RGB, "JPEG", progressive=True),
    "MPO": animation([RGB, ~RGB], "MPO"),
    **{
        f"{kind} {mode}": by_pillow(RGB[:, :61], kind, mode)
        for kind in ("PNG", "BMP")
        for mode in ("RGB", "L", "P", "1", "RGBA")
    },
    "PNG of 16 bits": imagecodecs.png_encode(RGB * np.uint16(251)),
    "PNG turned": by_pillow(RGB, "PNG", exif=exif(6)),
    "PNG with a gamma": PNG[:AFTER_PNG_HEADER] + png_chunk(b"gAMA", (10**5).to_bytes(4)) + PNG[AFTER_PNG_HEADER:],
    "BMP of 15 bits": bmp(RGB[..., :2].tobytes(), 16, b""),
    "BMP of 16 bits": bmp(RGB[..., :2].tobytes(), 16, struct.pack("<3I", 0xF800, 0x7E0, 0x1F), compression=3),
    "BMP of 4 bits": bmp(GREY[:, :32].tobytes(), 4, greys(range(0, 256, 17))),
    "BMP of 16 dark greys": bmp(GREY[:, :32].tobytes(), 4, greys(range(16))),
    "BMP of two greys in bytes": bmp((GREY >> 7).tobytes(), 8, greys([0, 255]), colours=2),
    "run-length BMP": bmp(
        b"".join(bytes([64, n, 0, 0]) for n in range(48)) + b"\0\1", 8, greys(range(255, -1, -1)), compression=1
    ),
    "JPEG with XMP before EXIF": b"\xff\xd8\xff\xe1\0\x0fhttp://ns.ado" + by_pillow(RGB, "JPEG", exif=exif(6))[2:],
    "large turned JPEG": by_pillow(np.tile(RGB, (7, 5, 1)), "JPEG", exif=exif(8)),
    "large JPEG upside down": by_pillow(np.tile(RGB, (7, 5, 1)), "JPEG", exif=exif(3)),
    "BMP from the top": top_down_bmp(),
    "Sun raster": sun_raster(GREY),
    "Sun raster of 32 bits": struct.pack(">8I", 0x59A66A95, 64, 48, 32, RGBA.size, 1, 0, 0) + RGBA.tobytes(),
    "PPM": by_pillow(RGB, "PPM"),
    "PBM": by_pillow(RGB, "PPM", "1"),
    "WebP": by_pillow(RGB, "WEBP"),
    "GIF": by_pillow(RGB, "GIF"),
}


@pytest.mark.parametrize("kind", OPAQUE)
def test_opaque_files_read_exactly_as_opencv_reads_them(kind):
    assert_same(decoded(OPAQUE[kind]), by_opencv(OPAQUE[kind]))


def test_the_usual_files_are_known_to_read_as_with_opencv():
    known = {kind for kind, content in OPAQUE.items() if open_image(content, "file").reads_as_opencv}
    assert known >= {
        "JPEG RGB",
        "JPEG CMYK",
        "JPEG turned 1",
        "PNG P",
        "PNG of 16 bits",
        "BMP RGB",
        "BMP L",
        "Sun raster",
    }
    assert not open_image(PNG, "file", [2, 1, 0]).reads_as_opencv
    assert not open_image(bmp(GREY.tobytes(), 8, greys(range(100)), colours=100), "file").reads_as_opencv


def test_real_photos_read_exactly_as_opencv_reads_them(data):
    files = [*sorted((data / "wang1k").rglob("*.jpg"))[::20], *(data / "formats").rglob("*.jpg")]
    files += (data / "formats/pngsuite").glob("bas?[023]*.png")
    assert len(files) > 80
    for file in files:
        assert_same(decoded(file.read_bytes()), by_opencv(file.read_bytes()))


def test_public_samples_read_as_pillow_reads_them(data):
    folders = [data / "formats" / name for name in ("pillow", "pngsuite", "harder/pillow", "Outex_TC_00012")]
    files = [folder / name for folder in folders for name in find_images(folder) if name != "multipage.tiff"]
    assert len(files) > 100
    for file in files:
        ours = read_image(file).permute(1, 2, 0).numpy()
        with Image.open(file) as opened:
            theirs = ImageOps.exif_transpose(opened)
        if file.name in ("tbbn0g04.png", "tbwn0g16.png", "tbbn2c16.png", "tbgn2c16.png"):  # Pillow misses these keys
            assert (ours[0, 0] == np.iinfo(ours.dtype).max).all()
        elif theirs.mode.startswith("I"):
            assert np.array_equal(ours[..., 0], np.array(theirs)), file
        else:  # Pillow keeps 8 of 16 bits in colour
            eight_bit = ours >> 8 if ours.dtype == np.uint16 else ours
            assert np.abs(eight_bit.astype(int) - on_white(np.array(theirs.convert("RGBA")))).max() <= 2, file


@pytest.mark.parametrize("folder", ["colour", "grey", "drawing"])
def test_files_with_one_trait_each_give_their_picture(data, folder):
    root = data / "formats/traits"
    expected = np.array(Image.open(root / f"{folder}.png").convert("RGB"))
    for file in (root / folder).iterdir():
        ours = decoded(file.read_bytes())
        white = 1 if ours.dtype.kind == "f" else np.iinfo(ours.dtype).max
        assert np.abs(ours * (255 / white) - expected).mean() <= 2, file


@pytest.mark.parametrize(("kind", "dtype"), [(".png", torch.uint16), (".tiff", torch.uint16), (".bmp", torch.uint8)])
def test_content_decides_and_depth_is_kept(tmp_path, kind, dtype):
    image = torch.randint(0, torch.iinfo(dtype).max, (3, 5, 7)).to(dtype)
    assert torch.equal(read_image(write_image(tmp_path / "bjørk 樺.JPG", image, kind)), image)


TURNED = {
    "PNG": lambda n: by_pillow(RGB, "PNG", exif=exif(n)),
    "PNG, after the pixels": lambda n: PNG[:-12] + png_chunk(b"eXIf", exif(n)[6:]) + PNG[-12:],
    "WebP": lambda n: by_pillow(RGB, "WEBP", lossless=True, exif=exif(n)),
    "AVIF": lambda n: by_pillow(RGB, "AVIF", quality=100, subsampling="4:4:4", speed=10, exif=exif(n)),
    "HEIC": lambda n: heic(RGB, exif=exif(n)),
    "TIFF": lambda n: tiff(RGB, extratags=[(274, "H", 1, n)]),
    "YCbCr TIFF": lambda n: by_pillow(RGB, "TIFF", "YCbCr", tiffinfo={274: n}),
}


@pytest.mark.parametrize("kind", TURNED)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_stored_rotation_is_applied_once(kind, orientation):
    image = Image.fromarray(RGB)
    image.getexif()[274] = orientation
    content = TURNED[kind](orientation)
    assert_near(decoded(content), np.array(ImageOps.exif_transpose(image)), 1.5)
    assert_same(decoded(content, "all"), decoded(content))


DECLARED = {
    "PPM": lambda values, depth: b"P6 64 48 %d\n" % (2**depth - 1) + values.astype(">u2").tobytes(),
    "plain PPM": lambda values, depth: f"P3 64 48 {2**depth - 1} # note\n{' '.join(map(str, values.flat))}".encode(),
    "packed TIFF": lambda values, depth: tiff(values, bitspersample=depth),
    "MaxSampleValue": lambda values, depth: tiff(values, extratags=[(281, "H", 3, [2**depth - 1] * 3)]),
    "OME": lambda values, depth: tiff(values, ome=True, metadata={"SignificantBits": depth}),
    "JPEG 2000": lambda values, depth: imagecodecs.jpeg2k_encode(values, bitspersample=depth, reversible=True),
    "lossless JPEG": lambda values, depth: imagecodecs.jpeg8_encode(values, bitspersample=depth, lossless=True),
}


@pytest.mark.parametrize("kind", DECLARED)
@pytest.mark.parametrize("depth", [10, 12, 14])
def test_a_declared_depth_is_stretched(kind, depth):
    values = np.rint(RGB / 255 * (2**depth - 1)).astype(np.uint16)
    content = DECLARED[kind](values, depth)
    assert open_image(content, "file").declares_depth
    assert_same(decoded(content), np.rint(values / (2**depth - 1) * 65535).astype(np.uint16))
    assert not open_image(content, "file", "all").declares_depth
    assert_same(decoded(content, "all"), values)


def test_a_deep_heic_is_stretched():
    content = heic(RGB * np.uint16(257), mode="RGB;16")
    assert open_image(content, "file").declares_depth
    assert_same(decoded(content), RGB * np.uint16(257), within=64)


@pytest.mark.parametrize("maximum", [3000, 1023])
def test_a_max_sample_value_that_is_no_depth_changes_nothing(maximum):
    values = GREY * np.uint16(11)
    opened = open_image(tiff(values, extratags=[(281, "H", 1, maximum)]), "file")
    assert np.array_equal(opened.decode()[0], values)
    assert not opened.declares_depth


MASKED = np.dstack([RGB, (GREY > 128) * np.uint8(255)])
SOFT_EDGED = np.dstack([RGB, np.clip(RAMP * 5.0 - 500, 0, 255).astype(np.uint8)])
PREMULTIPLIED = np.array(Image.fromarray(RGBA).convert("RGBa"))
GEOTIFF = [(34735, "H", 4, (1, 1, 0, 0))]
TRANSPARENT = {
    "PNG": (by_pillow(RGBA, "PNG"), RGBA),
    "grey PNG": (by_pillow(RGBA[..., 2:], "PNG"), RGBA[..., 2:]),
    "PNG with a key": (by_pillow(GREY, "PNG", transparency=200), np.dstack([GREY, (GREY != 200) * np.uint8(255)])),
    "GIF": (by_pillow(RAMP, "GIF", transparency=9), np.dstack([RAMP, (RAMP != 9) * np.uint8(255)])),
    "WebP": (by_pillow(RGBA, "WEBP", lossless=True), RGBA),
    "BMP": (cv2.imencode(".bmp", RGBA[..., [2, 1, 0, 3]])[1].tobytes(), RGBA),
    "HEIC": (heic(RGBA, mode="RGBA"), RGBA),
    "AVIF": (imagecodecs.avif_encode(RGBA, level=100, speed=10), RGBA),
    "JPEG 2000 cut-out": (by_pillow(MASKED, "JPEG2000"), MASKED),
    "TIFF cut-out": (tiff(MASKED), MASKED),
    "TIFF with soft edges": (tiff(SOFT_EDGED), SOFT_EDGED),
    "GeoTIFF with a mask": (tiff(MASKED, extratags=GEOTIFF), MASKED),
    "premultiplied TIFF": (tiff(PREMULTIPLIED, extrasamples=["assocalpha"]), RGBA),
    "grey TIFF": (by_pillow(RGBA[..., 2:], "TIFF"), RGBA[..., 2:]),
}


@pytest.mark.parametrize("kind", TRANSPARENT)
def test_what_is_transparent_reads_as_on_white(kind):
    content, pixels = TRANSPARENT[kind]
    assert_same(decoded(content), on_white(pixels), within=1)
    assert not open_image(content, "file").reads_as_opencv


def test_deep_transparency_reads_as_on_white():
    assert_near(decoded(imagecodecs.png_encode(RGBA * np.uint16(257))) / 257, on_white(RGBA), 0.5)
    floats = MASKED / np.float32(255)
    floats[MASKED[..., 3] == 0, :3] = np.nan
    assert_near(decoded(tiff(floats, photometric="rgb")) * 255, on_white(MASKED), 0.01)


@pytest.mark.parametrize(
    "content",
    [
        tiff(RGBA),
        tiff(RGBA, extrasamples=["assocalpha"]),
        tiff(MASKED, extrasamples=["unspecified"]),
        tiff(SOFT_EDGED, extratags=GEOTIFF),
        tiff(np.dstack([RGB, 0 * GREY])),
        cv2.imencode(".bmp", np.dstack([RGB[..., ::-1], 0 * GREY]))[1].tobytes(),
    ],
    ids=["infrared", "tagged as premultiplied", "untagged", "with no-data borders", "padding", "BMP padding"],
)
def test_an_opaque_picture_with_a_fourth_band_keeps_its_colours(content):
    assert_same(decoded(content), RGB)


FRAMES = [RGB // 64 * 64, ~RGB // 64 * 64]


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG", "TIFF", "HEIC"])
def test_frames_are_refused_or_given_as_bands(kind):
    content = heic(*FRAMES) if kind == "HEIC" else animation(FRAMES, kind, lossless=True)
    with pytest.raises(ImageError, match=r"it has 2 \w+ \(6 bands\).*bands= or --bands"):
        open_image(content, "file")
    assert_same(decoded(content, "all"), np.dstack(FRAMES))
    assert_same(decoded(content, [5, 0, 5]), np.dstack(FRAMES)[..., [5, 0, 5]])


def test_a_heic_thumbnail_is_no_page():
    assert_same(decoded(heic(RGB, thumbnails=[32])), RGB)


@pytest.mark.parametrize(("bands", "count"), [(None, 3), ("all", 4), ([3], 1)])
def test_the_header_tells_how_many_values_there_will_be(bands, count):
    opened = open_image(by_pillow(RGBA, "PNG"), "file", bands)
    assert opened.values == opened.decode().numel() == count * GREY.size
    assert opened.page_values == RGBA.size


@pytest.mark.parametrize("bands", [[], [-1], [0.5], "rgb", 1])
def test_a_wrong_choice_of_bands_is_not_blamed_on_the_file(bands):
    with pytest.raises(ValueError, match=r"^bands must be"):
        open_image(PNG, "file", bands)


def test_untidy_but_valid_files_are_read_in_silence(capfd, caplog, recwarn):
    short_profile = png_chunk(b"iCCP", b"name\0\0" + imagecodecs.zlib_encode(bytes(200)))
    long_comment = png_chunk(b"zTXt", b"name\0\0" + imagecodecs.zlib_encode(b"x" * 2**21))
    jpeg = by_pillow(RGB, "JPEG", quality=100, subsampling=0)
    for content in (
        PNG[:AFTER_PNG_HEADER] + short_profile + long_comment + PNG[AFTER_PNG_HEADER:],
        jpeg[:-2] + b"bytes before the end" + jpeg[-2:],
        by_pillow(RGB, "JPEG", quality=100, subsampling=0, exif=exif(1)[:-9]),
        tiff(RGB, description='{"shape": [5, 5]}', metadata=None),
        by_pillow(RGB, "TIFF", "YCbCr", tiffinfo={65000: "private"}),
    ):
        assert_near(decoded(content), RGB, 1.5)
    assert capfd.readouterr() == ("", "")
    assert not caplog.records
    assert not recwarn.list
    imagecodecs.png_decode(PNG[:AFTER_PNG_HEADER] + short_profile + PNG[AFTER_PNG_HEADER:])
    assert caplog.records  # the program's own calls still log


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "GIF", "WEBP", "AVIF", "TIFF", "PPM", "JPEG2000"])
def test_pillows_size_limit_does_not_apply(monkeypatch, kind):
    content = by_pillow(GREY, kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert_near(decoded(content), repeated(GREY), 4)


@pytest.mark.parametrize("depth", [10, 12])
@pytest.mark.parametrize("picture", [GREY, RGB], ids=["grey", "colour"])
def test_a_deep_avif_is_an_8_bit_picture(depth, picture):
    deep = np.rint(picture / 255 * (2**depth - 1)).astype(np.uint16)
    content = imagecodecs.avif_encode(deep, level=100, bitspersample=depth, speed=10)
    assert_near(decoded(content), picture if picture.ndim == 3 else repeated(picture), 0)


@pytest.mark.parametrize("shape", [(9, 12), (9, 12, 2), (9, 12, 3), (9, 12, 4), (3, 9, 12, 3)], ids=str)
def test_an_avif_has_the_bands_that_pillow_gives(shape):
    content = imagecodecs.avif_encode(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8), speed=10)
    frames = [np.atleast_3d(frame) for frame in ImageSequence.Iterator(Image.open(io.BytesIO(content)))]
    assert_near(decoded(content, "all"), np.concatenate(frames, 2), 0)


def test_a_jpeg_needs_no_other_format_s_library(tmp_path):
    (tmp_path / "a.jpg").write_bytes(OPAQUE["JPEG RGB"])
    code = "import sys, lbptorch; lbptorch.read_image(sys.argv[1]); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.jpg"], text=True).split()
    assert {"imagecodecs", "tifffile", "pillow_heif", "cv2"} & set(imported) == {"imagecodecs"}


def test_litter_and_link_loops_are_passed_over(tmp_path):
    for name in ("a/x.JPEG", "a/._x.jpg", "a/.DS_Store", "a/Thumbs.db", "__MACOSX/a/x.jpg", ".git/y.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == ["a/x.JPEG"]
