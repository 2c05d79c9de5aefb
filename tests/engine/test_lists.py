"""A list of any sizes gives the rows that its images give alone."""

import random

import pytest
import torch
from samples import random_images

from lbptorch import LBPNZ, LBPSM, ColorHistogram, Join, LBPHistogram, color_texture, lbp_histogram

LAYERS = [
    LBPHistogram(),
    LBPHistogram("lab", grid=(2, 3), border="reflect", normalize=False, keep=(40, 3)),
    LBPHistogram(None, "within", shape="circle", points=12, radius=2, mapping="riu2", border="circular"),
    LBPHistogram(pairs="within", temperature=0.1),
    LBPNZ(),
    Join([LBPSM(), ColorHistogram("hsv")]),
    color_texture(),
]


def of_many_sizes(count, largest=70):
    pick = random.Random(count)
    return [random_images(3, pick.randint(9, largest), pick.randint(9, largest), levels=9) * 31 for _ in range(count)]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: type(layer).__name__)
def test_sizes_dtypes_and_layouts_may_be_mixed(layer, masked):
    images = of_many_sizes(9)
    images[0] = images[0].permute(1, 2, 0).contiguous().permute(2, 0, 1)
    images[2], images[5], images[6] = images[2] / 255, images[5] / 255, images[6].mT
    masks = [torch.rand(image.shape[1:]) < 0.6 if masked else None for image in images]
    expected = torch.stack([layer(image, mask) for image, mask in zip(images, masks, strict=True)])
    assert torch.equal(layer(images, masks if masked else None), expected)


def test_a_long_list_with_a_large_image_on_several_threads():
    torch.set_num_threads(3)
    images, layer = of_many_sizes(150, largest=250), Join([LBPHistogram(), ColorHistogram()])
    images.insert(77, random_images(3, 700, 800))
    expected = Join([LBPHistogram(backend="reference"), ColorHistogram(backend="reference")])
    assert torch.equal(layer(images)[70:85], expected(images[70:85]))
    assert torch.equal(layer(images), torch.stack([layer(image) for image in images]))


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (torch.zeros(3, 2, 50), "2×50 is too small"),
        (torch.zeros(3, 50, 2), "50×2 is too small"),
        (torch.zeros(3, 0, 50), "0×50 is too small"),
        (torch.full((3, 20, 20), torch.nan), "NaN"),
        (torch.zeros(30, 40, 3), "HWC"),
    ],
)
def test_one_bad_image_is_named(image, message):
    for describe in (LBPHistogram(), LBPHistogram("hsv"), lbp_histogram):
        with pytest.raises(ValueError, match=message):
            describe([torch.rand(3, 9, 9), image, torch.rand(3, 11, 9)])


def test_colour_histograms_of_images_without_pixels():
    assert torch.equal(ColorHistogram()([torch.rand(3, 0, 8), torch.rand(3, 0, 9)]), torch.zeros(2, 3, 64))
