"""Every back end against the per-pixel loop."""

import random

import oracle
import pytest
import torch
from samples import random_images

from lbptorch import CLBP, ColorHistogram, LBPHistogram, LBPPool2d, Pool2d, lbp_codes, lbp_histogram

PAIRS = [(0, 0), (1, 0), (0, 2), (2, 2)]
OPERATORS = [
    {},
    {"radius": 2, "mapping": "uniform", "border": "reflect"},
    {"mapping": "ri", "border": "circular"},
    {"shape": "circle", "border": "zeros"},
    {"shape": "circle", "points": 5, "radius": 1.5, "mapping": "riu2", "border": "replicate"},
    {"shape": "circle", "points": 12, "radius": 2},
    {"shape": "circle", "points": 10, "radius": 0.7, "mapping": "ri"},
    {"shape": "circle", "points": 16, "radius": 2, "mapping": "uniform", "border": "zeros"},
    {"shape": "circle", "points": 64, "radius": 3, "mapping": "riu2"},
]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.float32], ids=str)
@pytest.mark.parametrize("options", OPERATORS, ids=str)
def test_codes_and_counts(backend, device, options, dtype):
    planes = random_images(1, 3, 9, 11, dtype=torch.uint16 if dtype == torch.uint16 else torch.uint8, levels=4)
    given = (planes / 255 if dtype == torch.float32 else planes).to(device)
    codes = lbp_codes(given, pairs=PAIRS, backend=backend, **options)
    assert torch.equal(codes.cpu().long(), oracle.codes(planes, PAIRS, **options))
    counts = lbp_histogram(given, pairs=PAIRS, normalize=False, backend=backend, **options)
    assert torch.equal(counts.cpu(), oracle.counts(planes, PAIRS, counts.shape[2], **options))


@pytest.mark.parametrize("points", [31, 32, 33, 63])
def test_long_codes(backend, device, points):
    planes, options = random_images(1, 1, 9, 10), {"shape": "circle", "points": points, "radius": 3.5}
    codes = lbp_codes(planes.to(device), backend=backend, **options)
    assert torch.equal(codes.cpu().long(), oracle.codes(planes, [(0, 0)], **options))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16, torch.int16, torch.int64], ids=str)
def test_any_range_and_dtype(backend, device, dtype):
    planes = (torch.randn(1, 3, 7, 8) * 300).to(dtype)
    for options in ({}, {"shape": "circle"}):
        codes = lbp_codes(planes.to(device), pairs=PAIRS, backend=backend, **options)
        assert torch.equal(codes.cpu().long(), oracle.codes(planes, PAIRS, **options))


@pytest.mark.parametrize("top", [127, 255, 256, 65535, 65536])
def test_signed_integers_that_fit_a_narrower_dtype(top):
    planes = (random_images(1, 3, 7, 8, levels=3).long() + top - 2) * (torch.rand(1, 3, 7, 8) < 0.8)
    for options in ({}, {"shape": "circle", "border": "zeros"}):
        assert torch.equal(lbp_codes(planes, pairs=PAIRS, **options).long(), oracle.codes(planes, PAIRS, **options))


@pytest.mark.parametrize("seed", range(12))
def test_random_masks_grids_and_strides(backend, device, seed):
    pick = random.Random(seed)
    options = pick.choice(OPERATORS[:-1]) | {"grid": (pick.randint(1, 3), pick.randint(1, 2))}
    options["skip_zero"] = pick.random() < 0.5
    height, width = pick.randint(7, 30), pick.randint(7, 45)
    planes = random_images(2, 3, 2 * height, width + 3, levels=pick.choice([3, 256])).to(device)
    planes = pick.choice([planes, planes.contiguous(memory_format=torch.channels_last), planes.mT.contiguous().mT])
    planes = planes[:, :, ::2, 1:-2]
    mask = (torch.rand(2, width, height) < 0.7).mT
    counts = lbp_histogram(planes, mask, pairs=PAIRS[1:3], normalize=False, backend=backend, **options)
    assert torch.equal(counts.cpu(), oracle.counts(planes, PAIRS[1:3], counts.shape[2], mask, **options))


def test_empty_batch(backend, device):
    planes = torch.zeros(0, 3, 5, 7, dtype=torch.uint8, device=device)
    assert lbp_codes(planes, backend=backend).shape == (0, 3, 3, 5)
    assert lbp_histogram(planes, pairs="all", backend=backend).shape == (0, 9, 256)
    assert lbp_histogram(planes, temperature=0.1, backend=backend).shape == (0, 3, 256)


def test_an_image_of_several_blocks(backend, device):
    planes = random_images(1, 1, 70, 150, levels=5)
    counts = lbp_histogram(planes.to(device), normalize=False, backend=backend)
    assert torch.equal(counts.cpu(), oracle.counts(planes, [(0, 0)], 256))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("options", [OPERATORS[0], OPERATORS[1], OPERATORS[7]], ids=str)
def test_cpu_tiles_and_threads_change_nothing(options, threads):
    torch.set_num_threads(threads)
    planes, mask = random_images(2, 3, 301, 1100, levels=6), torch.rand(301, 1100) < 0.9
    planes[0, :, :150] = 7
    assert torch.equal(lbp_codes(planes, **options), lbp_codes(planes, backend="reference", **options))
    for extra in ({}, {"mask": mask, "grid": (2, 3), "skip_zero": True}):
        ours, definition = (lbp_histogram(planes, backend=b, **options, **extra) for b in ("numba", "reference"))
        assert torch.equal(ours, definition)


@pytest.mark.parametrize("levels", [8, 256])
def test_color_histograms(backend, device, levels):
    images, mask = random_images(2, 3, 67, 71), torch.rand(2, 67, 71) < 0.5
    layer = ColorHistogram("rgb", levels, backend=backend)
    for chosen in (mask, None):
        pixels = images[1, 2][mask[1]] if chosen is not None else images[1, 2].flatten()
        expected = (pixels.long() * levels // 256).bincount(minlength=levels) / len(pixels)
        assert torch.equal(layer(images.to(device), chosen)[1, 2].cpu(), expected)


@pytest.mark.parametrize("seed", range(16))
def test_cpu_cells_of_any_size_on_several_threads(seed):
    torch.set_num_threads(3)
    pick = random.Random(seed)
    options = pick.choice(OPERATORS[:5] + OPERATORS[7:8]) | {"skip_zero": pick.random() < 0.3}
    options["grid"] = pick.choice([1, 2, 25, 40, 97]), pick.choice([1, 3, 60, 85, 300])
    planes, mask = random_images(1, 3, 310, 700, levels=5), pick.choice([None, torch.rand(310, 700) < 0.9])
    planes[0, 1, 100:] += 4
    found, expected = (lbp_histogram(planes, mask, pairs="all", backend=b, **options) for b in ("numba", "reference"))
    assert torch.equal(found, expected)


@pytest.mark.parametrize("levels", [2, 8, 32, 64])
@pytest.mark.parametrize("cell", [(1, 1), (3, 7), (17, 40), (300, 12), (300, 290)], ids=str)
def test_cpu_pooling_is_a_sum_over_each_cell(levels, cell):
    """The tall cells hold more equal values than a lane's counter can."""
    images = random_images(1, 3, *((300, 290) if cell[0] > 20 else (40, 90)))
    images[0, 0] = 255
    for mask in (None, torch.rand(images.shape[2:]) < 0.9):
        votes = torch.stack([images.int() * levels // 256 == level for level in range(levels)], 2)
        counts = (votes if mask is None else votes & mask).unfold(3, *cell[:1] * 2).unfold(4, *cell[1:] * 2).sum((5, 6))
        shares = counts / counts.sum(2, keepdim=True).clamp(min=1)
        assert torch.equal(Pool2d(ColorHistogram("rgb", levels), cell)(images, mask), shares.flatten(1, 2))


def test_cpu_pooling_of_histograms_of_two_widths():
    torch.set_num_threads(2)
    images, options = random_images(5, 3, 70, 101, levels=9), {"mapping": ("uniform", "riu2"), "pairs": "all"}
    assert torch.equal(*[LBPPool2d(5, backend=name, **options)(images) for name in ("numba", "reference")])


@pytest.mark.parametrize("layer", [LBPHistogram(None, "within"), CLBP(None)], ids=["compared", "with means"])
def test_many_channels_last(layer):
    planes, mask = torch.rand(30, 13, 50, 61), torch.rand(30, 50, 61) < 0.9
    interleaved = planes.contiguous(memory_format=torch.channels_last)
    assert torch.equal(layer(interleaved, mask), layer(planes, mask))
    assert torch.equal(layer(interleaved[:2, 2:11, 1:]), layer(planes[:2, 2:11, 1:]))
    assert torch.equal(layer(interleaved[:2, :, :, 1:]), layer(planes[:2, :, :, 1:]))
