"""Defects, class maps and novelty give the CPU's results."""

import pytest
import torch
from samples import flawed, surfaces
from torch.testing import assert_close

import lbptorch as lbp

pytestmark = pytest.mark.gpu


def test_the_detector(launches):
    good, image = surfaces(3, 24, 24), flawed(surfaces(1, 21, 30, seed=1)[0], 5, 5)
    found = lbp.DefectDetector().fit(good.cuda())(image.cuda())
    assert launches
    assert found.maps.is_cuda
    assert_close(found, lbp.DefectDetector().fit(good)(image), atol=1e-2, rtol=1e-3, check_device=False)


def test_a_class_map_and_novelty(launches):
    images = torch.cat([surfaces(4, 16, 16), surfaces(4, 16, 16, seed=1) // 16])
    model = lbp.ImageClassifier(lbp.LBPHistogram("gray", mapping="riu2")).fit(images, [0] * 4 + [1] * 4)
    scene = torch.cat([images[0], images[7]], 2)
    expected = model.map(scene, 16, 4), model.novelty(scene)
    found = model.cuda().map(scene.numpy(), 16, 4), model.novelty(scene.cuda()).cpu()
    assert launches
    assert_close(found, expected, atol=1e-3, rtol=0)
