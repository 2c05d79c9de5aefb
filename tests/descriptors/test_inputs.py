"""Normalised images, overshoot, and values that are not checked."""

from functools import partial

import pytest
import torch
from samples import random_images
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torchvision.transforms.v2.functional import normalize

import lbptorch as lbp

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class Described(lbp.Descriptor):
    def describe(self, images, mask):
        return lbp.lbp_histogram(images[:, :1].nan_to_num(), mask)

    def all_names(self):
        return ["red"]

    def all_widths(self):
        return [256]


LAYERS = {
    "codes": partial(lbp.LBP, "hsv"),
    "nine": lbp.LBPHistogram,
    "planes": partial(lbp.LBPHistogram, None, shape="circle", skip_zero=True),
    "cells": partial(lbp.LBPPool2d, 8, "lab"),
    "windows": lambda **options: lbp.Pool2d(lbp.CLBP(), 8, 4, **options),
    "join": lambda **options: lbp.Join([lbp.LTP(), lbp.ColorHistogram("hsv")], **options),
    "mixed join": lambda **options: lbp.Join([lbp.LBPSM(), lbp.LBPNZ(temperature=0.1)], **options),
    "soft": partial(lbp.LBPHistogram, "hsv", temperature=0.02),
    "soft colours": partial(lbp.ColorHistogram, temperature=0.02),
    "soft codes": partial(lbp.LBP, temperature=0.02),
    "described": Described,
} | {kind.__name__: kind for kind in (lbp.LBPNZ, lbp.LBPSM, lbp.MRELBP, lbp.CSLBP, lbp.MBLBP, lbp.color_texture)}
OF_IMAGES = [name for name in LAYERS if name not in ("planes", "described")]


@pytest.fixture
def images(photo):
    """A photo, and every grey."""
    return torch.stack([photo[:, 30:62, 40:72], torch.randperm(1024).byte().view(32, 32).expand(3, -1, -1)])


@pytest.mark.parametrize("name", LAYERS)
def test_normalised_images_give_exactly_what_the_plain_ones_give(name, images):
    layer, expected = LAYERS[name](**IMAGENET), LAYERS[name]()(images)
    normalised = normalize(images / 255, **IMAGENET)
    for given in (normalised, normalised.half(), normalised.bfloat16(), images):
        assert torch.equal(layer(given), expected)
    assert torch.equal(layer(list(normalised))[1], expected[1])
    assert torch.equal(layer(normalised[0]), expected[0])


def test_clips_tiles_parts_and_files_keep_their_mean(images, tmp_path):
    normalised, clip = normalize(images / 255, **IMAGENET), random_images(4, 3, 9, 9)
    found = lbp.LBPTOP(**IMAGENET)(normalize(clip / 255, **IMAGENET).transpose(0, 1))
    assert torch.equal(found, lbp.LBPTOP()(clip.transpose(0, 1)))
    for pool in (lbp.Pool2d(lbp.LTP(**IMAGENET), 8), lbp.Pool2d(lbp.LTP(), 8, **IMAGENET)):
        assert torch.equal(lbp.pool_in_tiles(pool, normalised[0], tile=16), lbp.Pool2d(lbp.LTP(), 8)(images[0]))
    tensors = {name: torch.tensor(numbers).view(3, 1, 1) for name, numbers in IMAGENET.items()}
    lbp.save(lbp.Join([lbp.LTP(**tensors), lbp.CLBP(**IMAGENET)]), tmp_path / "layer")
    assert torch.equal(lbp.load(tmp_path / "layer")(normalised), lbp.Join([lbp.LTP(), lbp.CLBP()])(images))


def test_the_gradient_passes_the_way_back(images):
    plain, layer = (images / 255).requires_grad_(), partial(lbp.LBPHistogram, temperature=0.05)
    found = layer(**IMAGENET)(normalize(plain, **IMAGENET)), layer()(plain)
    assert_close(*[torch.autograd.grad(one.square().sum(), plain) for one in found])


@pytest.mark.parametrize("name", OF_IMAGES)
def test_overshoot_is_clamped_and_other_ranges_are_named(name, images):
    squares = ((torch.arange(14)[:, None] // 2 + torch.arange(14) // 2) % 2).float().expand(1, 3, -1, -1)
    layer, harsh = LAYERS[name](), F.interpolate(squares, (32, 32), mode="bicubic")
    assert harsh.min() < -0.3
    assert torch.equal(layer(harsh), layer(harsh.clamp(0, 1)))
    sparse = F.pad(torch.full((3, 1, 1), 100.0), (0, 31, 0, 31))
    for wrong, cause in (
        (images.float(), r"0\.\.255"),
        (sparse, r"0\.\.255"),
        (normalize(images / 255, **IMAGENET), "normalised.*mean and std"),
        (normalize(images / 255, **IMAGENET).requires_grad_(), "normalised.*mean and std"),
        (images / 127.5 - 1, "normalised.*mean and std"),
    ):
        with pytest.raises(ValueError, match=cause):
            layer(wrong)


@pytest.mark.parametrize("shade", [None, 0.0, 1.0])
def test_an_optimiser_is_never_stopped_and_its_pixels_come_back(shade, photo):
    layer = lbp.Join([lbp.LBPHistogram("yuv", "within", temperature=0.02), lbp.ColorHistogram(temperature=0.02)])
    target = photo[None, :, :12, :12] / 255 if shade is None else torch.full((1, 3, 12, 12), shade)
    canvas = torch.rand(1, 3, 12, 12, requires_grad=True)
    optimizer, loss, before = torch.optim.Adam([canvas], 0.1), lbp.TextureLoss("earth_mover"), canvas.detach().clone()
    for _ in range(40):
        optimizer.zero_grad()
        loss(layer(canvas), layer(target)).backward()
        optimizer.step()
    assert (canvas.clamp(0, 1).mean() - target.mean()).abs() < 0.5 * (before.mean() - target.mean()).abs() + 0.05
    canvas = torch.tensor([-0.1, 1.1, 0.5]).view(1, 1, 3).requires_grad_()
    bright = lbp.ColorHistogram("gray", 2, temperature=0.5)(canvas)[0, 1]
    assert torch.autograd.grad(-bright, canvas)[0].flatten().sign().tolist() == [-1, 0, -1]


@pytest.mark.parametrize("name", [name for name in LAYERS if name != "codes"])
def test_without_checks_nan_passes_for_its_own_image_alone(name, images):
    layer, given = LAYERS[name](check_values=False), torch.cat([images, images]) / 255
    expected = LAYERS[name]()(given[1:2])
    given[0, 1, 5, 5], given[2, 0, 0, 0], given[3] = torch.nan, torch.inf, given[3] * 255
    found = layer(given.requires_grad_())
    assert found.isnan().flatten(1).float().mean(1).tolist() == [1, 0, 1, 0]
    assert torch.equal(found[1:2], expected)


def test_a_grad_scaler_skips_the_step_of_an_overflow():
    layer = lbp.LBPHistogram(None, "within", temperature=0.1, check_values=False)
    network, scaler = nn.Sequential(nn.Conv2d(3, 2, 1), layer), torch.amp.GradScaler("cpu", 2.0)
    optimizer, changed = torch.optim.SGD(network.parameters(), 1), []
    for scale in (torch.inf, 1):
        optimizer.zero_grad()
        before, found = network[0].weight.clone(), network(torch.rand(2, 3, 8, 8) * scale)
        scaler.scale(lbp.TextureLoss("chi2", check_values=False)(found, torch.full((1, 2, 256), 1 / 256))).backward()
        scaler.step(optimizer)
        scaler.update()
        changed.append(not torch.equal(network[0].weight, before))
    assert changed == [False, True]


@pytest.mark.parametrize("on_the_layer", [False, True])
def test_with_texture_feeds_each_branch_what_it_needs(images, on_the_layer, tmp_path):
    texture = lbp.LBPHistogram(mapping="riu2", **IMAGENET if on_the_layer else {})
    features = lbp.WithTexture(nn.AdaptiveAvgPool2d(2), texture, **{} if on_the_layer else IMAGENET)
    lbp.save(features, tmp_path / "features")
    normalised, plain = normalize(images / 255, **IMAGENET), lbp.LBPHistogram(mapping="riu2")(images)
    expected = torch.cat([F.adaptive_avg_pool2d(normalised, 2).flatten(1), (plain.flatten(1) + 1e-6).sqrt()], 1)
    for given in (images, normalised):
        assert_close(lbp.load(tmp_path / "features")(given), expected)
    assert features.out_features == 12 + 90


def test_a_backbone_is_not_normalised_twice_and_is_only_looked_at(images):
    backbone = lbp.Backbone("resnet18", 32, frozen=False, pretrained=False)
    features = lbp.WithTexture(backbone, lbp.LTP(), **IMAGENET)
    assert features.out_features == 512 + 512
    assert backbone.network.training
    assert backbone.network.bn1.num_batches_tracked == 0
    assert_close(features.eval()(normalize(images / 255, **IMAGENET))[:, :512], backbone(images))


def test_whole_floats_are_a_mask_and_a_table_weighs_a_grid(images, tmp_path):
    layer, mask, table = lbp.LBPHistogram(pairs="within", grid=7), torch.rand(32, 32) < 0.5, torch.rand(7, 7)
    rows = layer(images, mask * 255.0)
    assert torch.equal(rows, layer(images, mask))
    expected = lbp.pairwise_distance(rows, rows, metric="chi2", weights=table.flatten().repeat(3))
    for weights in (table, table.numpy(), table.tolist()):
        assert torch.equal(lbp.pairwise_distance(rows, rows, metric="chi2", weights=weights), expected)
        lbp.save(lbp.Index("chi2", weights).fit(rows), tmp_path / "index")
        assert torch.equal(lbp.load(tmp_path / "index").search(rows, 2).distances, expected.sort().values)
