"""Faults that users of other LBP libraries have met, and agreement with scikit-image where it is right."""

import numpy as np
import oracle
import pytest
import torch
from samples import random_images
from skimage.feature import local_binary_pattern
from torch.autograd import forward_ad

from lbptorch import LBP, LBPHistogram, lbp_codes, lbp_histogram, lbp_variance, pairwise_distance
from lbptorch.color.spaces import SPACES
from lbptorch.kernels.metrics import METRICS

CIRCLES = [(8, 1), (16, 2), (24, 3), (12, 1.5)]
METHODS = {"none": "default", "uniform": "nri_uniform", "riu2": "uniform", "ri": "ror"}


def circle(points, radius):
    return {"shape": "circle", "points": points, "radius": radius}


@pytest.mark.parametrize("mapping", METHODS)
@pytest.mark.parametrize(("points", "radius"), CIRCLES)
def test_codes_are_scikit_images_but_for_near_ties(photo, points, radius, mapping):
    if mapping == "ri" and points > 16:
        points = 16  # the oracle lists every code
    plane, options = photo[None, 1:2, :40, :50], circle(points, radius) | {"border": "zeros"}
    theirs = local_binary_pattern(plane[0, 0].numpy(), points, radius, METHODS[mapping]).astype(np.int64)
    if mapping == "ri":
        theirs = np.searchsorted(oracle.necklaces(points), theirs)
    is_clear = (np.abs(oracle.differences(plane, [(0, 0)], **options)) > 0.01).all(-1)[0, 0]
    assert is_clear.mean() > 0.3
    assert np.array_equal(lbp_codes(plane, mapping=mapping, **options)[0, 0].numpy()[is_clear], theirs[is_clear])


@pytest.mark.parametrize(("points", "radius"), CIRCLES)
def test_variance_is_scikit_images(photo, points, radius):
    theirs = np.nan_to_num(local_binary_pattern(photo[0].numpy(), points, radius, "var"))
    ours = lbp_variance(photo[:1], border="zeros", **circle(points, radius))[0]
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("options", [{}, *(circle(*one) for one in CIRCLES)], ids=str)
def test_a_flat_image_sets_all_bits(options):
    levels = torch.arange(256, dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, 1, 8, 8)
    for flat in (levels, levels / 255, levels.double() / 255, levels * 0.37 - 5):
        assert lbp_codes(flat, **options).long().unique().tolist() == [2 ** options.get("points", 8) - 1]


def test_a_ramp_has_one_code():
    ramp = (torch.arange(100)[:, None] + torch.arange(100)).byte()[None]
    for image in (ramp, ramp / 255):
        assert lbp_codes(image, **circle(16, 2)).unique().tolist() == [0b1111110000000111]


def test_a_tie_that_needs_two_irrational_weights():
    """At (8, 2) the diagonal weights are 6 - 4√2, 3√2 - 4 twice, and 3 - 2√2; these steps cancel exactly."""
    image = torch.full((1, 5, 5), 100, dtype=torch.uint8)
    for step in range(-40, 41):
        image[0, 3, 3], image[0, 4, 4] = 100 + step, 100 - 2 * step
        assert lbp_codes(image, **circle(8, 2)).item() >> 7 == 1


@pytest.mark.parametrize(("points", "radius"), CIRCLES)
def test_crops_turns_and_dtype_change_nothing(photo, points, radius):
    options = circle(points, radius)
    codes = lbp_codes(photo, **options)
    assert torch.equal(lbp_codes(photo[:, 7:, 11:], **options), codes[:, 7:, 11:])
    assert torch.equal(lbp_codes(photo / 255, **options), codes)
    assert torch.equal(lbp_codes(photo * (1 / 255), **options), codes)
    layer = LBPHistogram(mapping="riu2", **options)
    assert torch.equal(layer(photo.rot90(1, (1, 2))), layer(photo))


@pytest.mark.parametrize(("mapping", "bins"), [("none", 256), ("uniform", 59), ("riu2", 10), ("ri", 36)])
def test_all_256_patterns_fill_exactly_the_bins(mapping, bins):
    bits = torch.arange(256)[:, None] >> torch.arange(8) & 1
    patterns = torch.cat([bits[:, :4], torch.ones(256, 1), bits[:, 4:]], dim=1).view(256, 1, 3, 3)
    assert lbp_codes(patterns, mapping=mapping).unique().tolist() == list(range(bins))
    assert lbp_histogram(patterns[0], mapping=mapping).shape == (1, bins)


def test_the_worked_example():
    code = LBP("gray")(torch.tensor([[[150, 137, 137], [145, 144, 144], [149, 144, 144]]], dtype=torch.uint8))
    assert code.item() == 249
    assert not code.is_floating_point()


def test_counts_sum_to_the_centres_and_an_empty_mask_gives_zeros():
    images, mask = random_images(2, 3, 40, 41), torch.rand(2, 40, 41) < 0.4
    mask[1] = False
    counts = lbp_histogram(images, mask, normalize=False)
    assert counts.sum(2).tolist() == [[mask[0, 1:-1, 1:-1].sum()] * 3, [0] * 3]
    assert lbp_histogram(images, mask)[1].eq(0).all()


@pytest.mark.parametrize("metric", METRICS)
def test_distances_are_symmetric_and_finite(metric):
    rows = torch.tensor([[0.5, 0.5, 0, 0], [0.2, 0.3, 0.5, 0]])
    distances = pairwise_distance(rows, rows, metric=metric)
    assert 0 < distances[0, 1] == pytest.approx(distances[1, 0])
    assert distances.diagonal().tolist() == [0, 0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("space", SPACES)
def test_gradients_are_finite_through_black_grey_and_white(space, dtype):
    images = torch.tensor([0.0, 0.5, 1.0, 1e-7])[torch.randint(0, 4, (2, 1, 8, 8))].repeat(1, 3, 1, 1)
    images[1, 0] = (images[1, 0] + 1e-4).clamp(max=1)
    images = images.to(dtype).requires_grad_()
    (LBPHistogram(space, temperature=0.01)(images) * torch.randn(256)).sum().backward()
    assert images.grad.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.float16, torch.float64, torch.int64], ids=str)
@pytest.mark.parametrize(
    "options", [{}, {"shape": "circle", "points": 12, "radius": 1.5, "border": "reflect"}], ids=str
)
def test_variance_is_the_same_with_a_gradient(dtype, options):
    torch.set_num_threads(2)
    planes = torch.randint(0, 200, (2, 2, 150, 700)).to(dtype)
    planes[0, 0] = 7
    found, expected = lbp_variance(planes, **options), lbp_variance(planes.double().requires_grad_(), **options)
    assert found.dtype == (dtype if dtype == torch.float64 else torch.float32)
    assert found[0, 0].eq(0).all()
    torch.testing.assert_close(found.double(), expected, rtol=1e-5, atol=1e-3)


def test_variance_passes_a_forward_gradient():
    planes, direction = torch.rand(2, 1, 9, 9, dtype=torch.float64)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(lbp_variance(forward_ad.make_dual(planes, direction))).tangent
    torch.testing.assert_close(tangent, (lbp_variance(planes + direction) - lbp_variance(planes - direction)) / 2)


@pytest.mark.parametrize("options", [{}, {"grid": 4}, {"temperature": 0.1}], ids=str)
def test_a_mask_whose_true_is_255_as_in_pillow(backend, device, options):
    image, mask = torch.randint(256, (3, 20, 20), device=device).byte(), torch.rand(20, 20, device=device) < 0.5
    both = (lbp_histogram(image, m, backend=backend, **options) for m in (mask, (mask.byte() * 255).view(torch.bool)))
    torch.testing.assert_close(*both)
