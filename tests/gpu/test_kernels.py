"""The compiled Triton kernels against the loop oracle. Each setting compiles a kernel, so they are few."""

import random
from functools import partial

import oracle
import pytest
import torch
from samples import random_histograms, random_images
from torch.testing import assert_close

import lbptorch as lbp
from lbptorch.color.fused import fused_loop
from lbptorch.color.spaces import SPACES
from lbptorch.kernels.metrics import METRICS
from lbptorch.kernels.top_k import least

pytestmark = pytest.mark.gpu

NINE = [(centre, neighbour) for centre in range(3) for neighbour in range(3)]


@pytest.mark.parametrize("pairs", [NINE, NINE[::4]], ids=["nine", "three"])
def test_plain_counts_of_a_photo_that_ends_inside_a_block(photo, pairs):
    """Triton 3.5 to 3.7 moved such counts to other bins, and kept their total."""
    image = photo[None, :, :39, :45].contiguous()
    found = lbp.lbp_histogram(image.cuda(), pairs=pairs, normalize=False, backend="triton")
    assert torch.equal(found.cpu(), oracle.counts(image, pairs, 256))


@pytest.mark.parametrize("seed", range(10))
def test_random_settings(seed):
    pick = random.Random(seed)
    options = {"mapping": ["none", "uniform", "none", "riu2", "ri"][seed % 5], "radius": pick.choice([1, 2])}
    options["border"] = pick.choice(["valid", "zeros", "reflect", "replicate", "circular"])
    if seed % 3:
        options |= {"shape": "circle", "points": pick.choice([4, 7, 10, 12]), "radius": pick.choice([1, 1.5, 2])}
    pairs = pick.sample(NINE, pick.randint(1, 3))
    dtype = [torch.uint8, torch.uint16, torch.uint8, torch.float32][seed % 4]
    size, levels = (pick.randint(9, 40), pick.randint(9, 50)), pick.choice([3, 256])
    planes = random_images(2, 3, *size, dtype=torch.uint8 if dtype.is_floating_point else dtype, levels=levels)
    given = planes / 255 if dtype.is_floating_point else planes
    given = given.contiguous(memory_format=pick.choice([torch.contiguous_format, torch.channels_last])).cuda()
    cells = {"grid": (pick.randint(1, 2), pick.randint(1, 3)), "skip_zero": pick.random() < 0.5}
    mask = pick.choice([None, torch.rand(2, *size) < 0.6])
    counts = lbp.lbp_histogram(given, mask, pairs=pairs, normalize=False, backend="triton", **options, **cells)
    assert torch.equal(counts.cpu(), oracle.counts(planes, pairs, counts.shape[2], mask, **options, **cells))
    if seed < 3:
        codes = lbp.lbp_codes(given, pairs=pairs, backend="triton", **options)
        assert torch.equal(codes.cpu().long(), oracle.codes(planes, pairs, **options))


def test_more_bins_than_a_block_has_counters():
    planes, mask, options = random_images(1, 1, 13, 17), torch.rand(1, 13, 17) < 0.6, {"shape": "circle", "points": 11}
    counts = lbp.lbp_histogram(planes.cuda(), mask, normalize=False, backend="triton", **options)
    assert torch.equal(counts.cpu(), oracle.counts(planes, [(0, 0)], 2048, mask, **options))


def test_counts_of_values_under_a_mask():
    images, mask = random_images(2, 3, 67, 71), torch.rand(2, 67, 71) < 0.5
    found = lbp.ColorHistogram("rgb", 64, backend="triton")(images.cuda(), mask)
    pixels = images[1, 2][mask[1]]
    assert torch.equal(found[1, 2].cpu(), (pixels.long() // 4).bincount(minlength=64) / len(pixels))


@pytest.mark.usefixtures("_with_and_without_float64")
@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.float32], ids=str)
def test_colours(dtype):
    images = torch.rand(2, 3, 33, 35) if dtype == torch.float32 else random_images(2, 3, 33, 35, dtype=dtype)
    found = lbp.convert_color(images.cuda(), "lab", backend="triton")
    assert torch.equal(found.cpu(), lbp.convert_color(images, "lab", backend="reference"))


@pytest.mark.parametrize("space", SPACES)
def test_each_space_compiles_to_its_definition(space):
    grey, step = torch.randint(0, 65536, (1, 9, 20)), torch.randint(-2, 3, (3, 9, 20))
    levels = [torch.randint(0, 65536, (3, 9, 20)), grey + step, step, 65535 + step, (grey // 257 + step) * 257]
    images = (torch.stack(levels).clamp(0, 65535) / 65535).cuda()
    assert fused_loop(space, 3, torch.float32, "triton", images.device) is not None
    assert torch.equal(
        lbp.convert_color(images, space).cpu(), lbp.convert_color(images.cpu(), space, backend="reference")
    )


@pytest.mark.usefixtures("_with_and_without_float64")
@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_what_is_exact_only_in_float64(dtype, backend):
    planes, options = (torch.randn(1, 1, 7, 8) * 1e9).to(dtype), {"shape": "circle", "points": 5}
    codes = lbp.lbp_codes(planes.cuda(), backend=backend, **options)
    counts = lbp.lbp_histogram(planes.cuda(), normalize=False, backend=backend, **options)
    assert (codes.is_cuda, counts.is_cuda) == (True, True)
    assert torch.equal(codes.cpu().long(), oracle.codes(planes, [(0, 0)], **options))
    assert torch.equal(counts.cpu(), oracle.counts(planes, [(0, 0)], 32, **options))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("options", [{}, {"shape": "circle", "points": 9, "mapping": "riu2"}], ids=str)
def test_soft_counts_and_their_gradients_under_a_mask(options, dtype):
    planes, whole = torch.rand(1, 2, 9, 11, dtype=dtype), torch.ones(9, 11, dtype=torch.bool)
    settings = {"pairs": [(1, 0)], "normalize": False, "border": "reflect"} | options
    found = lbp.lbp_histogram(planes.cuda(), whole, temperature=0.1, backend="triton", **settings)
    expected = oracle.soft_counts(planes, [(1, 0)], found.shape[2], 0.1, 0.5 / 255, border="reflect", **options)
    assert_close(found.cpu().double(), expected, atol=1e-4, rtol=1e-4)

    mask, weights, results = torch.rand(9, 11) < 0.7, torch.randn(found.shape, dtype=dtype), []
    for device, backend in (("cuda", "triton"), ("cpu", "reference")):
        given = [tensor.to(device).requires_grad_() for tensor in (planes.clone(), torch.tensor(0.1, dtype=dtype))]
        soft = lbp.lbp_histogram(given[0], mask, temperature=given[1], backend=backend, **settings)
        results.append([one.cpu() for one in (soft, *torch.autograd.grad(soft, given, weights.to(device)))])
    tolerance = 1e-9 if dtype == torch.float64 else 1e-3
    assert_close(*results, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("metric", METRICS)
def test_distances(metric):
    x, y, weights = random_histograms(3, 3, 15), random_histograms(131, 3, 15), [0.5, 0.0, 2.0]
    x[0], y[0], y[1] = 0, 0, x[1]
    found = lbp.pairwise_distance(x.cuda(), y.cuda(), metric=metric, weights=weights, backend="triton").cpu()
    assert_close(found, torch.tensor([[oracle.distance(a, b, metric, weights) for b in y] for a in x]).float())
    assert found[0, 0] == found[1, 1] == 0
    many = lbp.pairwise_distance(x.repeat(3, 1, 1).cuda(), y.cuda(), metric=metric, weights=weights, backend="triton")
    assert torch.equal(many[:3].cpu(), found)  # although few rows are read in another way
    hits = lbp.nearest(x.cuda(), y.cuda(), 4, metric=metric, weights=weights, backend="triton")
    assert torch.equal(hits.indices.cpu(), found.sort(dim=1, stable=True).indices[:, :4])


@pytest.mark.parametrize(("width", "k"), [(1, 1), (5, 5), (1024, 7), (1025, 7), (2100, 3), (17_500, 64)])
def test_least_values_keep_the_order_of_ties(width, k):
    values = torch.tensor([-2.5, -0.0, 0.0, 1e-40, 3.0, torch.inf])[torch.randint(0, 6, (2, width))]
    values[1, : width * 9 // 10] = torch.inf
    expected, found = values.sort(dim=1, stable=True), least(values.cuda(), k, "triton")
    assert all(torch.equal(one.cpu(), whole[:, :k]) for one, whole in zip(found, expected, strict=True))


@pytest.mark.parametrize("layer", [lbp.LBPHistogram("lab"), lbp.LBPNZ(), lbp.color_texture()], ids=["lab", "nz", "all"])
def test_uint8_needs_no_host_synchronisation(layer, photo):
    images = photo[None, :, :24, :28].contiguous()
    on_gpu = images.cuda()
    layer(on_gpu)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = layer(on_gpu)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(found.cpu(), layer(images))


@pytest.mark.parametrize(
    "make",
    [
        partial(lbp.LBPHistogram, None, "within", mapping="riu2", temperature=0.1, learn_temperature=True),
        partial(lbp.LBPHistogram, "lab", "within", mapping="riu2"),
        partial(lbp.LTP, temperature=0.05),
        partial(lbp.CLBP, temperature=0.05),
        lambda **options: lbp.Join([lbp.ColorHistogram(space, 2, temperature=0.3) for space in SPACES], **options),
    ],
    ids=["planes", "hard", "ltp", "clbp", "spaces"],
)
def test_unchecked_floats_need_no_host_synchronisation(make):
    def step(layer, images):
        found = layer(images.requires_grad_())
        loss = lbp.TextureLoss("chi2", check_values=False)(found, found.detach().flip(2))
        return found, *(torch.autograd.grad(loss, images) if loss.requires_grad else ())

    images, layer = torch.randn(2, 3, 9, 10), make(mean=(0.4, 0.5, 0.6), std=0.3, check_values=False)
    images[1, 0, 4, 4] = torch.nan
    expected, on_gpu = step(layer, images.clone()), images.cuda()
    step(layer.cuda(), on_gpu)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = step(layer, on_gpu)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(one[1].isnan().any() for one in found)
    assert_close([one[0].cpu() for one in found], [one[0] for one in expected], atol=1e-5, rtol=1e-3)
