"""The CPU kernels of the saliency map against the definition in plain torch."""

import pytest
import torch
from samples import random_images
from torch.testing import assert_close

from lbptorch import LBPSM
from lbptorch.kernels.saliency_op import saliency


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16], ids=str)
@pytest.mark.parametrize("size", [(64, 64), (128, 192), (67, 301), (450, 65), (20, 90)], ids=str)
def test_maps_and_masks(size, dtype):
    """Most frequencies of stripes are exactly zero, and any error there would be magnified."""
    torch.set_num_threads(2)
    grey = random_images(9, 1, *size, dtype=dtype)
    grey[1], grey[2] = 7, grey[0, :, :1]
    grey = grey.mT.contiguous().mT
    expected = saliency(grey, None, "reference")
    assert_close(maps := saliency(grey, None, "numba"), expected, rtol=1e-3, atol=1e-5)
    assert maps[1].eq(1).all()
    assert torch.equal(saliency(grey, 1.25, "numba"), maps >= 1.25)


def test_a_batch_of_several_chunks_gives_the_counts_of_the_reference(photo):
    images = torch.stack([photo.roll(shift, 2) for shift in range(40)])
    assert torch.equal(LBPSM(normalize=False)(images), LBPSM(normalize=False, backend="reference")(images))
