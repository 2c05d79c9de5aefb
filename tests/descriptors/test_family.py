"""The relatives of LBP on every back end, against loops that share no code with them."""

import family_oracle as oracle
import numpy as np
import pytest
import torch
from samples import random_images
from skimage.feature import multiblock_lbp
from skimage.transform import integral_image

import lbptorch as lbp
from lbptorch.descriptors import lbptop

CASES = [
    (lbp.LTP, oracle.ltp, {}),
    (lbp.LTP, oracle.ltp, {"threshold": 1.5, "shape": "circle", "mapping": "uniform", "border": "reflect"}),
    (lbp.LTP, oracle.ltp, {"threshold": 2, "shape": "circle", "points": 12, "radius": 1.5, "mapping": "riu2"}),
    (lbp.CLBP, oracle.clbp, {}),
    (lbp.CLBP, oracle.clbp, {"points": 12, "radius": 2, "border": "replicate"}),
    (lbp.MRELBP, oracle.mrelbp, {}),
    (lbp.CSLBP, oracle.cslbp, {}),
    (lbp.CSLBP, oracle.cslbp, {"threshold": 0, "shape": "circle", "points": 6, "radius": 2, "border": "zeros"}),
]
every_case = pytest.mark.parametrize(
    ("kind", "loops", "options"), CASES, ids=[f"{kind.__name__} {options}" for kind, _, options in CASES]
)


def histograms(maps, bins):
    return torch.tensor(np.array([np.bincount(one.ravel(), minlength=bins) for one in maps]))


def contents(photo):
    """A photo, noise with many ties, a ramp, and a flat image."""
    ramp = (3 * torch.arange(27)[:, None] + 2 * torch.arange(29)).byte()[None]
    return torch.stack([photo[:1, :27, :29], random_images(1, 27, 29, levels=6), ramp, torch.full_like(ramp, 77)])


@every_case
def test_counts(backend, device, photo, kind, loops, options):
    images = contents(photo)[: 2 if device == "cpu" and backend == "triton" else 4]
    found = kind(normalize=False, backend=backend, **options)(images.to(device)).cpu()
    for image, counts in zip(images, found, strict=True):
        assert torch.equal(counts, histograms(loops(image[0].double().numpy(), **options), found.shape[2]))


@every_case
def test_thresholds_are_in_8_bit_levels_whatever_the_dtype(photo, kind, loops, options):
    images, layer = contents(photo), kind(None, normalize=False, **options)
    assert torch.equal(layer(images / 255), layer(images))
    finer = (images[:1].int() * 256 + torch.randint(256, images[:1].shape)).to(torch.uint16)
    assert torch.equal(layer(finer)[0], histograms(loops(finer[0, 0].numpy() / 257, **options), layer.bins))


def test_mrelbp_extends_the_plane_and_not_its_medians(photo):
    image, layer = photo[:1, :14, :15], lbp.MRELBP(border="replicate", normalize=False)
    assert torch.equal(layer(image), histograms(oracle.mrelbp(image[0].double().numpy(), "replicate"), 200))


@pytest.mark.parametrize("block", [(3, 3), (1, 1), (2, 5), (9, 4)], ids=str)
def test_multi_block_codes_are_scikit_images(backend, device, block):
    image, (height, width) = random_images(1, 30, 21, levels=3), block
    sums = integral_image(image[0].numpy())
    places = np.ndindex(30 - 3 * height + 1, 21 - 3 * width + 1)
    codes = np.array([multiblock_lbp(sums, top, left, width, height) for top, left in places])
    found = lbp.MBLBP(block=block, normalize=False, backend=backend)(image.to(device))
    assert torch.equal(found.cpu(), histograms([codes], 256))


@pytest.mark.parametrize("mapping", ["uniform", "riu2", "ri"])
def test_blocks_of_one_pixel_map_as_lbp_does(photo, mapping):
    assert torch.equal(
        lbp.MBLBP("rgb", 1, mapping=mapping)(photo), lbp.LBPHistogram("rgb", "within", mapping=mapping)(photo)
    )


@pytest.mark.parametrize(
    "options", [{}, {"shape": "circle", "points": 6, "radius": 1.5, "mapping": "uniform"}], ids=str
)
def test_three_orthogonal_planes(backend, device, options):
    clips, mask = random_images(2, 3, 6, 8, 9, levels=9), torch.rand(2, 6, 8, 9) < 0.7
    layer, inner = (
        lbp.LBPTOP("yuv", normalize=False, backend=backend, **options),
        slice(*((2, -2) if options else (1, -1))),
    )
    volumes = lbp.convert_color(clips[1].transpose(0, 1), "yuv").transpose(0, 1).double().numpy()
    maps = [one[mask[1, inner, inner, inner]] for volume in volumes for one in oracle.lbptop(volume, **options)]
    assert torch.equal(layer(clips.to(device), mask)[1].cpu(), histograms(maps, layer.bins))


def test_clips_in_lists_cells_parts_and_selections(monkeypatch, tmp_path):
    clips, layer = [random_images(3, 5 + 9 * n, 12, 11 + n) for n in range(2)], lbp.LBPTOP("rgb", normalize=False)
    expected = torch.stack([layer(clip) for clip in clips])
    monkeypatch.setattr(lbptop, "_VALUES_AT_ONCE", 1)
    assert torch.equal(layer(clips), expected)
    assert torch.equal(lbp.LBPTOP("rgb", grid=2, normalize=False)(clips).unflatten(1, (9, 4)).sum(2), expected)
    assert torch.equal(lbp.LBPTOP(None)(clips), expected / expected.sum(2, keepdim=True))
    lbp.save(layer.select(["B YT", "R XY"]), tmp_path / "layer")
    assert torch.equal(lbp.load(tmp_path / "layer")(clips), expected[:, [8, 0]])


def test_each_plane_of_a_space_gets_the_counts_of_a_grey_image(photo):
    for kind in (lbp.LTP, lbp.CLBP, lbp.MRELBP, lbp.CSLBP, lbp.MBLBP):
        by_plane = torch.stack(
            [kind()(plane[None]) for plane in lbp.convert_color(photo, "hsv")], int(kind is not lbp.LTP)
        )
        assert torch.equal(kind("hsv")(photo), by_plane.flatten(0, 1))


def test_quarter_turns_change_nothing(photo):
    for layer in (lbp.CLBP(points=(8, 16), radius=(1, 2)), lbp.MRELBP()):
        assert torch.equal(layer(photo.rot90(1, (1, 2))), layer(photo))


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("threshold must be a number of at least 0", lambda: lbp.LTP(threshold=-1)),
        ("even number", lambda: lbp.CSLBP(shape="circle", points=7)),
        ("block must be", lambda: lbp.MBLBP(block=0)),
        ("24×30 is too small.*25 rows", lambda: lbp.MRELBP()(torch.rand(3, 24, 30))),
        (r"range \[0, 1\]", lambda: lbp.LTP(None)(torch.rand(2, 9, 9) * 255)),
        ("uint8, uint16 or float", lambda: lbp.CLBP(None)(torch.ones(2, 9, 9).long())),
        ("at least 3 frames", lambda: lbp.LBPTOP()(torch.rand(1, 3, 2, 9, 9))),
        ("mask must have the shape", lambda: lbp.LBPTOP()(torch.rand(3, 5, 9, 9), torch.ones(4, 9, 9))),
    ],
)
def test_the_cause_is_named(message, call):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
