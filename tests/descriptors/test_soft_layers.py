"""Soft forms of every layer, under every way to differentiate, and the loss between them."""

import itertools

import numpy as np
import oracle
import pytest
import torch
from samples import random_images
from scipy.stats import wasserstein_distance
from torch import func, nn
from torch.autograd import forward_ad
from torch.testing import assert_close

import lbptorch as lbp
from lbptorch import Code, Count, TextureLoss, plane


@lbp.register
class Ridges(lbp.Descriptor):
    """With what no built-in descriptor declares."""

    def counts(self):
        red, blue = plane("rgb", "R"), plane("rgb", "B")
        rises = [(one > red + 1.25) | (one < red.minimum(blue) - 8.25) for one in red.ring(4, 1)]
        joint = [Code.of_ones(rises), Code.of_levels(blue, 4)]
        return [
            Count(joint, "joint", "zeros", where=red.box(2) >= 40.1),
            Count([Code.of_bits([red.at(2, 0) >= blue.median(3)])], "one bit", "circular"),
            Count([Code.of_ones(rises)], "ones", margin=3, normalize=False),
            Count([Code.of_levels(blue.rounded(), 2)], "empty when small", margin=5, least_side=3),
        ]


KINDS = {
    "codes": lambda **soft: lbp.LBP(mapping="uniform", border="reflect", **soft),
    "plain codes": lambda **soft: lbp.LBP(pairs="all", **soft),
    "colours": lambda **soft: lbp.ColorHistogram("rgb", 8, **soft),
    "lbp": lambda **soft: lbp.LBPHistogram(pairs="within", mapping=("ri", "riu2"), grid=(2, 3), keep=(20, 1), **soft),
    "ltp": lambda **soft: lbp.LTP("rgb", 3, radius=(1, 2), mapping="uniform", grid=(1, 2), **soft),
    "some ltp": lambda **soft: lbp.LTP("rgb", border="zeros", keep=(3, 0), **soft),
    "clbp": lambda **soft: lbp.CLBP(None, 4, in_channels=3, **soft),
    "cslbp": lambda **soft: lbp.CSLBP("rgb", **soft),
    "mblbp": lambda **soft: lbp.MBLBP("rgb", (2, 3), mapping="riu2", **soft),
    "own": Ridges,
    "windows": lambda **soft: lbp.Pool2d(lbp.Join([lbp.LTP("rgb", **soft), Ridges(**soft)]), 7, 5, ceil_mode=True),
    "cells": lambda **soft: lbp.LBPPool2d(4, stride=(2, 5), mapping="riu2", border="valid", **soft),
}
every_kind = pytest.mark.parametrize("name", KINDS)


def inside(*shape):
    return torch.rand(*shape, dtype=torch.float64) * 0.8 + 0.1


@every_kind
def test_soft_tends_to_hard_and_straight_through_is_hard(name, photo):
    images = photo[None, :, 40:61, 50:73].double() / 255
    given = [images] if "codes" in name else [images, torch.rand(21, 23) < 0.8]
    hard = KINDS[name]()(*given)
    assert_close(KINDS[name](temperature=1e-8)(*given), hard.double(), atol=1e-4, rtol=1e-5)
    assert torch.equal(KINDS[name](temperature=0.02, straight_through=True)(*given), hard.double())


def test_medians_and_means_tend_to_hard():
    images = random_images(1, 1, 30, 31)
    assert (lbp.MRELBP(temperature=1e-7)(images) - lbp.MRELBP()(images)).abs().sum(2).max() < 0.02  # interpolated ties


@every_kind
def test_every_way_to_differentiate_agrees_with_finite_differences(name):
    layer, images = KINDS[name](temperature=0.1), inside(2, 3, 10, 11)
    direction, weights = torch.randn_like(images), torch.randn_like(layer(images[0]))
    expected = (layer(images + 1e-7 * direction) - layer(images - 1e-7 * direction)) / 2e-7
    assert expected.abs().max() > 1e-3
    assert_close(func.jvp(layer, (images,), (direction,)), (layer(images), expected), atol=1e-4, rtol=1e-4)

    def score(image):
        return (layer(image) * weights).sum()

    (gradient,) = torch.autograd.grad(score(images.requires_grad_()), images)
    assert_close((gradient * direction).sum(), (expected * weights).sum(), atol=1e-4, rtol=1e-4)
    assert_close(func.vmap(func.grad(score))(images.detach()), gradient)


@pytest.mark.parametrize("space", ["rgb", "lab", "hsv"])
def test_jacobians_dual_numbers_and_a_loss_under_transforms(space):
    layer, images = lbp.LBPHistogram(space, "within", mapping="riu2", temperature=0.1), inside(2, 3, 4, 5)
    images[:, :, 1, 1] = 0.5
    expected, direction = torch.autograd.functional.jacobian(layer, images[0]), torch.randn_like(images[0])
    assert_close(func.jacfwd(layer)(images[0]), expected)
    assert_close(func.jacrev(layer)(images[0]), expected)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(layer(forward_ad.make_dual(images[0], direction))).tangent
    assert_close(tangent, (expected * direction).sum((2, 3, 4)))

    target = layer(inside(1, 3, 4, 5))  # unrelated, since the loss has a kink where histograms are equal

    def loss(image):
        return TextureLoss()(layer(image[None]), target)

    each = torch.stack([torch.autograd.functional.jacobian(loss, image) for image in images])
    assert_close(func.vmap(func.grad(loss))(images), each)
    assert_close(func.jacfwd(loss)(images[0]), each[0])


def test_transforms_reach_a_learnt_temperature_and_distances():
    layer, images = lbp.LTP(temperature=0.1, learn_temperature=True).double(), inside(2, 3, 6, 6)

    def score(logarithm):
        return func.functional_call(layer, {"log_temperature": logarithm}, images).square().sum()

    (expected,) = torch.autograd.grad(score(layer.log_temperature), layer.log_temperature)
    for differentiated in (func.grad(score), func.jacfwd(score)):
        assert_close(differentiated(layer.log_temperature.detach()), expected)
    rows = torch.rand(2, 5, dtype=torch.float64)

    def distances(x):
        return lbp.pairwise_distance(x, rows.flip(1), metric="l2")

    assert_close(func.jacfwd(distances)(rows), torch.autograd.functional.jacobian(distances, rows))


def test_soft_ltp_codes_and_colours_by_their_formulas():
    images, lean = inside(1, 1, 6, 7), 0.5 / 255
    sides = [oracle.soft_counts(sign * images, [(0, 0)], 256, 0.1, lean - 5 / 255) for sign in (1, -1)]
    for backend in ("numba", "reference"):
        assert_close(lbp.LTP(temperature=0.1, normalize=False, backend=backend)(images), torch.cat(sides, 1))
    bits = torch.from_numpy(oracle.differences(images, [(0, 0)]) + lean).div(0.1).sigmoid()
    assert_close(lbp.lbp_codes(images, temperature=0.1), bits @ 2.0 ** torch.arange(8).double())
    bright = ((images - 128 / 255 + lean) / 0.1).sigmoid().mean()
    assert_close(lbp.ColorHistogram("gray", 2, temperature=0.1)(images)[0, 0], torch.stack([1 - bright, bright]))


def test_soft_clbp_is_the_product_of_its_three_codes():
    images, expected = inside(1, 1, 4, 5), np.zeros((6, 6, 2))
    steps = oracle.differences(images, [(0, 0)], shape="circle", points=4)[0, 0].reshape(-1, 4)
    above = images[0, 0, 1:-1, 1:-1].flatten().numpy() - images.mean().item()
    chances = 1 / (1 + np.exp(-(np.column_stack([steps, abs(steps) - abs(steps).mean(), above]) + 0.5 / 255) / 0.1))
    for bits in itertools.product((0, 1), repeat=9):
        signs, sizes = (oracle.bin_of(list(part), "circle", "riu2") for part in (bits[:4], bits[4:8]))
        expected[signs, sizes, bits[8]] += np.where(bits, chances, 1 - chances).prod(1).mean()
    assert_close(lbp.CLBP(points=4, temperature=0.1)(images)[0, 0], torch.from_numpy(expected).flatten())


def test_a_users_soft_descriptor_is_saved_and_compiled(tmp_path):
    layer, images = Ridges(temperature=0.05, learn_temperature=True, mean=0.5, std=0.5), torch.rand(2, 3, 9, 9) * 2 - 1
    lbp.save(layer, tmp_path / "layer")
    assert torch.equal(lbp.load(tmp_path / "layer")(images), layer(images))
    torch.compiler.reset()
    layer = layer.select([1])
    runs = layer, torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_close(*[torch.autograd.grad(run(images.requires_grad_())[..., 0].sum(), images) for run in runs])


@pytest.mark.parametrize("temperature", [None, 0.02])
@pytest.mark.parametrize("size", [(64, 64), (75, 50), (33, 97)], ids=str)
def test_pooled_maps_line_up_with_a_resnets(size, temperature):
    from torchvision.models import resnet18

    images, stages = torch.rand(1, 3, *size), list(resnet18().eval().children())
    codes = lbp.LBPPool2d(1, mapping="riu2", temperature=temperature, backend="reference")(images)
    for stride, depth in ((4, 5), (8, 6), (32, 8)):
        pooled = lbp.LBPPool2d(stride, ceil_mode=True, mapping="riu2", temperature=temperature)(images)
        assert pooled.shape[2:] == nn.Sequential(*stages[:depth])(images).shape[2:]
        assert_close(pooled, nn.functional.avg_pool2d(codes, stride, ceil_mode=True))
    overlapping = lbp.LBPPool2d(12, stride=8, ceil_mode=True, mapping="riu2", temperature=temperature)(images)
    assert_close(overlapping, nn.functional.avg_pool2d(codes, 12, 8, ceil_mode=True))


@pytest.mark.parametrize("metric", ["intersection", "chi2", "l1", "earth_mover"])
def test_the_loss_of_pooled_maps_is_that_of_a_grid(metric):
    options = {"pairs": "within", "mapping": "riu2", "border": "reflect", "temperature": 0.05}
    images, layers = torch.rand(3, 3, 8, 12), (lbp.LBPPool2d(4, **options), lbp.LBPHistogram(grid=(2, 3), **options))
    assert_close(*[TextureLoss(metric, "none")(layer(images), layer(images[:1] / 3)) for layer in layers])


def test_earth_mover_is_scipys():
    x, y = torch.rand(2, 1, 1, 16, dtype=torch.float64).softmax(3)
    places = np.arange(16) / 16
    assert TextureLoss("earth_mover")(x, y) == pytest.approx(wasserstein_distance(places, places, x[0, 0], y[0, 0]))


def test_synthesis_from_noise_finds_the_colours(photo):
    target, canvas = photo[None, :, 40:64, 40:64] / 255, torch.rand(1, 3, 24, 24, requires_grad=True)
    texture = lbp.LBPHistogram("rgb", "within", radius=(1, 2), mapping="uniform", border="circular", temperature=0.02)
    colours = lbp.Join([lbp.ColorHistogram(space, 16, temperature=0.02) for space in ("rgb", "i1i2i3")])
    optimizer, wanted = torch.optim.Adam([canvas], 0.03), (texture(target), colours(target))
    for _ in range(80):
        optimizer.zero_grad()
        loss = TextureLoss("chi2")(texture(canvas), wanted[0])
        (loss + 3 * TextureLoss("earth_mover")(colours(canvas), wanted[1])).backward()
        optimizer.step()
    strangeness = torch.cdist(canvas[0].clamp(0, 1).flatten(1).T, target[0].flatten(1).T).amin(1)
    assert loss < 0.05
    assert (strangeness > 0.15).float().mean() < 0.02
