import numpy as np
import pytest
import skimage.data
import tifffile
import torch
from torch.testing import assert_close

import lbptorch as lbp
from lbptorch.data import large_files
from lbptorch.learn import class_maps
from lbptorch.learn.large_images import in_parts

GREYS = [torch.from_numpy(getattr(skimage.data, name)()).expand(3, -1, -1) for name in ("brick", "grass", "gravel")]
MOSAIC = torch.cat([grey[:, 300:397, :70] for grey in GREYS], 2)


def plain(**options):
    return lbp.LBPHistogram("gray", radius=(1, 3), mapping="riu2", **options)


def fitted(features, **options):
    images = torch.cat([crops(grey[:, :128, :128], (32, 32), (32, 32)).flatten(0, 1) for grey in GREYS])
    return lbp.ImageClassifier(features, **options).fit(images, torch.arange(3).repeat_interleave(16))


def crops(image, window, stride):
    return image.unfold(1, window[0], stride[0]).unfold(2, window[1], stride[1]).movedim(0, 2)


def of_crops(model, window, stride):
    parts = crops(MOSAIC, window, stride)
    return model(parts.flatten(0, 1)).softmax(1).T.unflatten(1, parts.shape[:2])


@pytest.fixture(scope="module")
def model():
    return fitted(plain())


MODELS = {
    "summed": lambda: fitted(plain()),
    "selected counts": lambda: fitted(plain(normalize=False), head=lbp.KNN(), selector=lbp.HistogramSelector(1)),
    "means": lambda: fitted(lbp.CLBP()),
    "grid": lambda: fitted(plain(grid=2)),
    "resized": lambda: fitted(plain(), resizing=[["CenterCrop", [20, 20]]]),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_map_is_that_of_the_crops(name, monkeypatch):
    monkeypatch.setattr(class_maps, "_TILE", 50)
    model = MODELS[name]()
    for window, stride in ((32, 32), (16, 16)), ((30, 41), (40, 11)):
        assert_close(model.map(MOSAIC, window, stride), of_crops(model, window, stride), atol=1e-3, rtol=0)


@pytest.mark.parametrize("border", ["valid", "reflect"])
def test_dense_windows_agree_with_crops_and_do_not_depend_on_the_tiles(border, monkeypatch):
    model = fitted(plain(border=border))
    found = model.map(MOSAIC, 32, 4)
    is_inside = torch.arange(found.shape[2]) * 4 % 70 + 32 <= 70
    assert (found.argmax(0) == of_crops(model, (32, 32), (4, 4)).argmax(0))[:, is_inside].float().mean() > 0.9
    monkeypatch.setattr(class_maps, "_TILE", 40)
    assert_close(model.map(MOSAIC, 32, 4), found, atol=1e-3, rtol=0)


@pytest.mark.parametrize("make", [lambda **both: lbp.Join([plain()], **both), lambda **both: lbp.Join([plain(**both)])])
def test_a_normalisation_is_undone(model, make):
    assert_close(fitted(make(mean=0.5, std=0.25)).map((MOSAIC / 255 - 0.5) / 0.25, 32), model.map(MOSAIC, 32))


def test_a_memory_map_of_12_bits_has_one_scale_even_where_it_is_dark(tmp_path, monkeypatch):
    monkeypatch.setattr(class_maps, "_TILE", 32)
    model, image = fitted(plain()), MOSAIC.int() * 16 + 3
    image[:, :, :70] //= 32
    model.reading = lbp.Reading(value_range=(0, 4095), guessed=True)
    np.save(tmp_path / "scene.npy", image.permute(1, 2, 0).numpy().astype(">u2"))
    expected = model.map(model.prepared(image.to(torch.uint16)), 32)
    assert_close(model.map(np.load(tmp_path / "scene.npy", mmap_mode="r").transpose(2, 0, 1), 32), expected)
    assert_close(model.map(lbp.LargeImageFile(tmp_path / "scene.npy"), 32), expected)


TIFFS = {
    "tiles": lambda rgb: (rgb, {"tile": (32, 48), "compression": "zlib", "predictor": True}),
    "jpeg tiles": lambda rgb: (rgb, {"tile": (32, 32), "compression": "jpeg"}),
    "strips": lambda rgb: (rgb, {"rowsperstrip": 7, "compression": "lzw"}),
    "one plain strip": lambda rgb: (rgb.astype("u2") * 257, {"byteorder": ">", "bigtiff": True}),
    "planes": lambda rgb: (
        rgb.transpose(2, 0, 1),
        {"tile": (16, 16), "planarconfig": "separate", "photometric": "rgb"},
    ),
    "white is zero": lambda rgb: (rgb[..., 0], {"tile": (16, 16), "photometric": "miniswhite"}),
    "a clear corner": lambda rgb: (np.dstack([rgb, np.tri(96, 112, dtype="u1") * 255]), {"tile": (16, 16)}),
    "floats": lambda rgb: (rgb / np.float32(255), {"tile": (16, 16), "photometric": "rgb"}),
}


@pytest.mark.parametrize("bands", [None, [0]])
@pytest.mark.parametrize("name", TIFFS)
def test_a_part_of_a_tiff_is_that_part_of_the_whole(name, bands, photo, tmp_path, monkeypatch):
    pixels, options = TIFFS[name](photo.permute(1, 2, 0).numpy())
    tifffile.imwrite(tmp_path / "scene.tif", pixels, **options)
    file, reading = lbp.LargeImageFile(tmp_path / "scene.tif"), lbp.Reading(bands)
    whole = in_parts(file, reading).overview()
    monkeypatch.setattr(large_files, "_LEAST_PIXELS", 0)
    monkeypatch.delattr(large_files, "pending_image")
    for rows, columns in (slice(0, 96), slice(0, 112)), (slice(5, 20), slice(90, 111)), (slice(33, 96), slice(3, 50)):
        assert torch.equal(in_parts(file, reading).read(rows, columns), whole[:, rows, columns])


def test_bad_input_is_named(model, tmp_path):
    for image, window, cause in [
        (MOSAIC, 100, "smaller than the window"),
        (MOSAIC, 4, "too small"),
        (MOSAIC, 0, "window must be"),
        (MOSAIC.permute(1, 2, 0).numpy(), 32, "3 pixels wide"),
        ("scene.tif", 32, "LargeImageFile"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.map(image, window)
    tifffile.imwrite(tmp_path / "scene.tif", MOSAIC[0].numpy(), tile=(16, 16))
    (tmp_path / "cut.tif").write_bytes((tmp_path / "scene.tif").read_bytes()[:9000])
    with pytest.raises(ValueError, match="cut off"):
        model.map(lbp.LargeImageFile(tmp_path / "cut.tif"), 32)
