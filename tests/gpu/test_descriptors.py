"""Declared descriptors as compiled Triton kernels. Other tests hold the reference back end to loop oracles."""

import pytest
import torch
from samples import random_images

import lbptorch as lbp

pytestmark = pytest.mark.gpu

FAMILY = {
    "ltp": lambda **given: lbp.LTP("yuv", shape="circle", mapping="uniform", border="reflect", **given),
    "clbp": lbp.CLBP,
    "mrelbp": lbp.MRELBP,
    "cslbp": lambda **given: lbp.CSLBP(grid=2, **given),
    "mblbp": lambda **given: lbp.MBLBP("rgb", (2, 3), **given),
    "robust": lbp.RobustLBP,
}


@pytest.mark.parametrize("name", FAMILY)
def test_images_of_two_sizes_under_masks(name, photo):
    images = [photo[:, :37, :29], random_images(3, 27, 45, levels=7)]
    masks = [torch.rand(image.shape[1:]) < 0.7 for image in images]
    found = FAMILY[name](backend="triton")([image.cuda() for image in images], [mask.cuda() for mask in masks])
    assert torch.equal(found.cpu(), FAMILY[name](backend="reference")(images, masks))


def test_three_orthogonal_planes():
    clips = random_images(2, 1, 6, 8, 9, levels=9)
    assert torch.equal(lbp.LBPTOP(backend="triton")(clips.cuda()).cpu(), lbp.LBPTOP(backend="reference")(clips))


def test_windows_that_overlap(photo):
    pool = lbp.Pool2d(lbp.Join([lbp.CSLBP(), lbp.ColorHistogram("hsv", 4)]), 16, stride=6, ceil_mode=True)
    assert torch.equal(pool(photo[:, :41, :50].cuda()).cpu(), pool(photo[:, :41, :50]))


@pytest.mark.parametrize("sizes", [1, 12])
def test_the_default_takes_few_operations_whatever_the_sizes(standin, photo, sizes):
    layer, images = lbp.color_texture(), [photo[:, : 20 + n % sizes, n : n + 21 + n % sizes] for n in range(12)]
    on_gpu = [image.contiguous().cuda() for image in images]
    layer(on_gpu[:1])
    with standin.counted() as counts:
        found = layer(on_gpu)
    assert counts.launches + counts.ops + counts.copies <= 24, counts.events
    assert not counts.syncs
    assert torch.equal(found.cpu(), layer(images))
