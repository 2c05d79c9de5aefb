import numpy as np
import pytest
import torch
from samples import random_images
from scipy import ndimage

import lbptorch
from lbptorch import LBP, LBPSM, ColorHistogram, Join, LBPHistogram, LBPPool2d, lbp_histogram, pool_in_tiles
from lbptorch.descriptors.recipe import is_default
from lbptorch.kernels.cpu import program


def test_a_batch_a_list_and_one_image_agree():
    images = [random_images(3, 9 + n % 2, 12, dtype=torch.uint16 if n == 4 else torch.uint8) for n in range(5)]
    images[1] = images[1].permute(1, 2, 0).contiguous().permute(2, 0, 1)
    masks, layer = [torch.rand(image.shape[1:]) < 0.5 for image in images], LBPHistogram("hsv")
    assert torch.equal(layer(images, masks), torch.stack(list(map(layer, images, masks))))
    assert torch.equal(layer(torch.stack(images[:3:2]), masks[:3:2]), layer(images, masks)[:3:2])
    assert [codes.shape[1] for codes in LBP()(images)] == [7, 8, 7, 8, 7]


def test_names():
    assert LBPHistogram().names == ["R,R", "R,G", "R,B", "G,R", "G,G", "G,B", "B,R", "B,G", "B,B"]
    assert LBPHistogram(None, [(3, 1)], grid=(1, 2), radius=2).names == ["3,1 r=2 cell=0,0", "3,1 r=2 cell=0,1"]
    assert LBPHistogram(None, "within", in_channels=64, mapping="riu2").out_features == 640
    assert LBPPool2d(4, radius=(1, 2), mapping="riu2").out_channels == 60
    assert len(set(lbptorch.color_texture().names)) == 32


def test_several_radii_and_mappings_are_the_single_ones_side_by_side(photo):
    options = {"shape": "circle", "grid": 2}
    layer = LBPHistogram(points=(8, 16), radius=(1, 2), mapping=("riu2", "uniform"), **options)
    singles = [
        lbp_histogram(photo, pairs="all", points=points, radius=radius, mapping=mapping, **options)
        for points, radius in ((8, 1), (16, 2))
        for mapping in ("riu2", "uniform")
    ]
    padded = [torch.nn.functional.pad(single, (0, 243 - single.shape[1])) for single in singles]
    assert torch.equal(layer(photo), torch.cat(padded))
    assert layer(photo).numel() == layer.out_features


@pytest.mark.parametrize(
    "layer", [LBPHistogram(radius=(1, 2), grid=(2, 1)), lbptorch.color_texture()], ids=["lbp", "join"]
)
def test_select_gives_those_histograms(photo, layer):
    chosen = torch.randperm(len(layer.names))[:12]
    narrowed = layer.select(chosen)
    assert torch.equal(narrowed(photo), layer(photo)[chosen])
    assert narrowed.names == [layer.names[position] for position in chosen]
    assert torch.equal(narrowed.select([narrowed.names[5], 0])(photo), layer(photo)[chosen[[5, 0]]])
    assert torch.equal(Join([narrowed, narrowed]).select([13])(photo), layer(photo)[chosen[1:2]])


def test_only_what_is_needed_is_computed_and_only_once(photo, monkeypatch):
    programs, run = [], program.run
    monkeypatch.setattr(program, "run", lambda *given: programs.append(given[0]) or run(*given))
    parts = [LBPHistogram(space, radius=(1, 4), mapping=("uniform", "ri")) for space in ("hsv", "lab", "hsv")]
    (joined := Join([*parts, ColorHistogram("hsv")]))(photo)
    joined.select(["hsv H,H r=4 ri", "hsv V"])(photo)
    assert [(len(one.tasks), one.spaces) for one in programs] == [(2 * 18 + 3, ("hsv", "lab")), (2, ("hsv",))]


def test_pooling_is_a_histogram_per_cell(backend, device):
    images = random_images(1, 2, 11, 14)
    pooled = LBPPool2d((4, 6), None, mapping="riu2", border="reflect", backend=backend)(images.to(device)).cpu()
    codes = LBP(None, mapping="riu2", border="reflect")(images)
    one_hot = torch.nn.functional.one_hot(codes.long(), 10).permute(0, 1, 4, 2, 3).flatten(1, 2)
    torch.testing.assert_close(pooled, torch.nn.functional.avg_pool2d(one_hot.float(), (4, 6)))


@pytest.mark.parametrize("border", ["valid", "zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16], ids=str)
def test_pooling_in_tiles_equals_pooling_at_once(border, dtype, tmp_path):
    image = random_images(3, 61, 75, dtype=dtype, levels=30)
    layer = LBPPool2d((4, 7), "lab", radius=2 if border == "valid" else (1, 3), mapping="riu2", border=border)
    np.save(tmp_path / "image.npy", image.numpy())
    for source in (image, np.load(tmp_path / "image.npy", mmap_mode="r")):
        assert torch.equal(pool_in_tiles(layer, source, tile=16), layer(image))


def test_color_histograms_of_any_depth(photo):
    assert torch.equal(ColorHistogram()((photo.int() * 257).to(torch.uint16)), ColorHistogram()(photo))


def test_lbpsm_counts_where_something_stands_out():
    image = torch.full((3, 96, 96), 100, dtype=torch.uint8)
    assert LBPSM(normalize=False)(image).sum() == 94 * 94
    image[:, 60:72, 20:32] = random_images(1, 12, 12)
    salient = lbptorch.saliency_map(image)[0] >= 1
    assert salient[60:72, 20:32].all()
    assert salient.float().mean() < 0.25
    assert torch.equal(LBPSM()(image), LBPHistogram("gray")(image, salient))
    with torch.autocast("cpu"):
        assert torch.equal(lbptorch.saliency_map(image)[0] >= 1, salient)


def test_saliency_is_the_spectral_residual():
    image = random_images(1, 64, 64)
    spectrum = np.fft.fft2(image[0].double().numpy())
    amplitude = np.log1p(abs(spectrum))
    residual = amplitude - ndimage.uniform_filter(amplitude, 3, mode="wrap")
    energy = abs(np.fft.ifft2(np.exp(residual + 1j * np.angle(spectrum)))) ** 2
    blurred, cover = (ndimage.gaussian_filter(x, 2.5, mode="constant", truncate=8) for x in (energy, energy * 0 + 1))
    np.testing.assert_allclose(lbptorch.saliency_map(image)[0], blurred / cover / (blurred / cover).mean(), rtol=1e-3)


def test_a_mask_is_not_taken_for_positions():
    with pytest.raises(TypeError, match="not a mask"):
        lbptorch.ColorHistogram().select(torch.tensor([False, False, True]))


@pytest.mark.parametrize("component", ["R", -1])
def test_a_channel_without_a_space_is_a_number(component):
    with pytest.raises(ValueError, match="a channel's number"):
        lbptorch.plane(None, component)


def test_the_default_is_known_by_its_classes_and_stored_settings(tmp_path):
    lbptorch.save(lbptorch.color_texture(), tmp_path / "default")
    assert is_default(lbptorch.load(tmp_path / "default"))
    assert is_default(lbptorch.Join([lbptorch.RobustLBP(backend="reference"), lbptorch.ColorHistogram()]))
    namesake = type("RobustLBP", (lbptorch.RobustLBP,), {})
    assert not is_default(lbptorch.Join([namesake(), lbptorch.ColorHistogram()]))
    assert not is_default(lbptorch.color_texture().select([0]))
    assert not is_default(lbptorch.color_texture(mean=0.5, std=0.25))


def test_the_code_maps_of_a_learning_layer_can_be_drawn(photo):
    figure = lbptorch.plot.code_maps(photo, lbptorch.LBP("gray", temperature=0.01, learn_temperature=True))
    assert figure.axes[0].images[0].get_array().shape == (94, 110)
