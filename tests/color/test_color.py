import colorsys
import itertools

import numpy as np
import pytest
import skimage.color
import torch
from samples import random_images

from lbptorch import LBPNZ, convert_color, lbp_histogram
from lbptorch.color.spaces import SPACES

every_space = pytest.mark.parametrize("space", SPACES)


def by_pixel(function):
    return lambda rgb: np.apply_along_axis(lambda pixel: function(*pixel), -1, rgb)


def from_ranges(values, low, high):
    return (values - np.array(low)) / (np.array(high) - np.array(low))


INDEPENDENT = {
    "hsv": by_pixel(colorsys.rgb_to_hsv),
    "hls": by_pixel(colorsys.rgb_to_hls),
    "gray": lambda rgb: rgb @ [[0.299], [0.587], [0.114]],
    "yuv": lambda rgb: from_ranges(skimage.color.rgb2yuv(rgb), (0, -0.436, -0.615), (1, 0.436, 0.615)),
    "lab": lambda rgb: from_ranges(skimage.color.rgb2lab(rgb), (0, -128, -128), (100, 127, 127)),
    "luv": lambda rgb: from_ranges(skimage.color.rgb2luv(rgb), (0, -134, -140), (100, 220, 122)),
}


@pytest.mark.parametrize("space", INDEPENDENT)
@pytest.mark.parametrize("kind", ["uint8", "uint16", "float"])
def test_against_other_libraries(space, kind):
    top = 65535 if kind == "uint16" else 255
    rgb = torch.rand(3, 30, 30) if kind == "float" else torch.randint(0, top + 1, (3, 30, 30)).double() / top
    planes = convert_color(rgb if kind == "float" else (rgb * top).round().to(getattr(torch, kind)), space)
    expected = INDEPENDENT[space](rgb.double().permute(1, 2, 0).numpy())
    assert planes.dtype == (torch.uint16 if kind == "uint16" else torch.uint8)
    assert np.abs(planes.permute(1, 2, 0).numpy() - expected * top).max() <= 0.5 + 3e-4 * top


def test_halves_round_up_exactly():
    r, g, b = random_images(3, 99, 99).long()
    expected = torch.stack([(2 * (r + g + b) + 3) // 6, (r - b + 256) // 2, (2 * g - r - b + 512) // 4])
    assert torch.equal(convert_color(torch.stack([r, g, b]).byte(), "i1i2i3").long(), expected)


@every_space
def test_the_table_is_the_definition_for_any_dtype_and_layout(space):
    corners = torch.tensor(list(itertools.product((0, 1, 128, 255), repeat=3))).T.reshape(1, 3, 8, 8)
    images = torch.cat([corners.byte(), random_images(2, 3, 8, 8)])
    expected = convert_color(images, space, backend="reference")
    floats = images / 255, images * (1 / 255), images.double() / 255, (images / 255).half(), (images / 255).bfloat16()
    for same in (images, images.contiguous(memory_format=torch.channels_last), images.mT.contiguous().mT, *floats):
        assert torch.equal(convert_color(same, space), expected)
    beside_finer_values = torch.cat([images / 255, torch.rand(1, 3, 8, 8)])
    assert torch.equal(convert_color(beside_finer_values, space)[:3], expected)
    assert convert_color(images[:0], space).shape == (0, *expected.shape[1:])


def test_every_back_end_converts_alike(backend, device):
    images = random_images(2, 3, 33, 35).contiguous(memory_format=torch.channels_last)
    found = convert_color(images.to(device), "i1i2i3", backend=backend)
    assert torch.equal(found.cpu(), convert_color(images, "i1i2i3", backend="reference"))


def test_floats_between_levels_round_half_up():
    values = torch.tensor([0.4, 0.6, 100.49, 254.51, 255.3, -0.3]).view(1, 1, 6) / 255
    assert convert_color(values, "Grey").flatten().tolist() == [0, 1, 100, 255, 255, 0]


def test_lbpnz_counts_the_sides_of_lab(photo):
    _, a, b = convert_color(photo, "lab").int() - 128
    sides = torch.stack([-a, a, -b, b]).clamp(min=0).byte()
    expected = [lbp_histogram(side[None], side > 0, normalize=False) for side in sides]
    assert torch.equal(LBPNZ(normalize=False)(photo), torch.cat(expected))


@pytest.mark.parametrize("temperature", [None, 0.01])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.float32], ids=str)
def test_a_grey_image_is_on_no_side(dtype, temperature):
    grey = random_images(1, 1, 30, 30, dtype=dtype).expand(-1, 3, -1, -1)
    assert LBPNZ(temperature=temperature)(grey).eq(0).all()
