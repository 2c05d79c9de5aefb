import numpy as np
import pytest
from image_files import (
    GREY,
    RAMP,
    RGB,
    RGBA,
    assert_near,
    assert_same,
    by_pillow,
    decoded,
    repeated,
    tiff,
    tiff_of_pages,
)
from PIL import Image
from skimage.color import rgb2lab

from lbptorch.data.images import ImageError, open_image

PLANES = RGB.transpose(2, 0, 1)
STACK = np.stack([GREY + np.uint16(100 * band) for band in range(13)])


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "packbits", "zstd", "lzma", "lerc", "png", "jpeg2000"])
@pytest.mark.parametrize(
    "options", [{"rowsperstrip": 7}, {"tile": (32, 48)}, {"bigtiff": True, "byteorder": ">"}], ids=str
)
def test_layout_and_compression_change_nothing(compression, options):
    assert_same(decoded(tiff(RGB, compression=compression, **options)), RGB)
    assert_same(
        decoded(tiff(PLANES, photometric="rgb", planarconfig="separate", compression=compression, **options)), RGB
    )


@pytest.mark.parametrize("dtype", ["u2", "i1", "i2", "i4", "u4", "f2", "f4", "f8"])
@pytest.mark.parametrize("byteorder", "<>")
def test_the_stored_type_and_values_are_kept(dtype, byteorder):
    values = (RGB / 2 - (0 if "u" in dtype else 60)).astype(dtype)
    content = tiff(values, photometric="rgb", byteorder=byteorder)
    for bands in (None, "all"):
        assert_same(decoded(content, bands), values.astype("f4" if dtype == "f2" else dtype))


@pytest.mark.parametrize("depth", [1, 2, 4, 8])
def test_few_bits_and_white_is_zero(depth):
    levels = GREY >> (8 - depth)
    expected = repeated(levels * np.uint8(255 // (2**depth - 1)))
    stored = levels.astype(bool) if depth == 1 else levels
    assert_same(decoded(tiff(stored, bitspersample=depth, photometric="minisblack")), expected)
    assert_same(decoded(tiff(stored, bitspersample=depth, photometric="miniswhite")), ~expected)


@pytest.mark.parametrize(
    ("mode", "compression", "error"),
    [
        ("P", "raw", 0),
        ("1", "group4", 0),
        ("1", "group3", 0),
        ("1", "tiff_ccitt", 0),
        ("CMYK", "tiff_lzw", 0),
        ("YCbCr", "raw", 1.5),
        ("YCbCr", "jpeg", 5),
        ("RGB", "jpeg", 4),
        ("L", "jpeg", 4),
        ("CMYK", "jpeg", 4),
    ],
)
def test_colour_models_read_as_pillow_shows_them(mode, compression, error):
    image = Image.fromarray(RGB).convert(mode)
    assert_near(decoded(by_pillow(image, "TIFF", compression=compression)), np.array(image.convert("RGB")), error)


def test_black_ink_darkens():
    expected = np.array(Image.frombytes("CMYK", (64, 48), RGBA.tobytes()).convert("RGB"))
    assert_same(decoded(tiff(RGBA, photometric="separated")), expected, within=1)


def test_subsampled_jpeg_tiles():
    assert_near(decoded(tiff(RGB, compression="jpeg", tile=(32, 32))), RGB, 3)


def test_lab_is_converted():
    lab = np.rint(rgb2lab(RGB, illuminant="D65") * (2.55, 1, 1)).astype(int).astype(np.uint8)
    assert_near(decoded(tiff(lab, photometric="cielab")), RGB, 3)


@pytest.mark.parametrize("kind", [{"ome": True}, {"imagej": True}, {"imagej": True, "truncate": True}], ids=str)
def test_three_channels_are_a_picture_and_three_slices_are_not(kind):
    assert_same(decoded(tiff(PLANES, photometric="minisblack", metadata={"axes": "CYX"}, **kind)), RGB)
    slices = tiff(PLANES, photometric="minisblack", metadata={"axes": "ZYX"}, **kind)
    with pytest.raises(ImageError, match="it has 3 pages"):
        open_image(slices, "file")
    assert_same(decoded(slices, "all"), RGB)


@pytest.mark.parametrize("count", [2, 4, 13])
@pytest.mark.parametrize("layout", ["separate", "contig", "pages", "channels", "volume"])
def test_further_bands_are_never_dropped(count, layout):
    planes = STACK[:count]
    interleaved = planes.transpose(1, 2, 0)
    options = {"pages": {}, "channels": {"ome": True, "metadata": {"axes": "CYX"}}, "volume": {"volumetric": True}}
    content = tiff(
        interleaved if layout == "contig" else planes,
        photometric="minisblack",
        **options.get(layout, {"planarconfig": layout}),
    )
    with pytest.raises(ImageError, match=f"it has {count} (bands|pages|channels).*bands= or --bands"):
        open_image(content, "file")
    assert_same(decoded(content, "all"), interleaved)
    assert_same(decoded(content, [1, 0]), interleaved[..., [1, 0]])
    with pytest.raises(ImageError, match=f"no band {count}: it has {count}"):
        open_image(content, "file", [0, count])


def test_multispectral_samples(data):
    expected = np.load(data / "formats/traits/bands.npy").transpose(1, 2, 0)
    for name in ("13-planes.tif", "13-interleaved.tif"):
        assert_same(decoded((data / "formats/traits/bands" / name).read_bytes(), "all"), expected)


def test_thumbnails_overviews_and_masks_are_no_pages():
    small, mask = (RGB[::2, ::2], {"subfiletype": 1}), (GREY > 9, {"subfiletype": 4, "photometric": "mask"})
    assert_same(decoded(tiff_of_pages((RGB, {}), mask, small)), RGB)
    assert_same(decoded(tiff_of_pages(small, (RGB, {}))), RGB)
    assert_same(decoded(tiff_of_pages((RGB, {"subifds": 1}), small)), RGB)
    assert_same(decoded(tiff_of_pages((small[0], {"subfiletype": 1, "subifds": 1}), (RGB, {}))), RGB)


@pytest.mark.parametrize("bands", [None, "all"])
def test_pages_of_several_sizes_are_refused(bands):
    with pytest.raises(ImageError, match="2 pages that differ in size"):
        open_image(tiff_of_pages((GREY, {}), (RAMP[::2, ::2], {})), "file", bands)
