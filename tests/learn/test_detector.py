import numpy as np
import pytest
import torch
from samples import flawed, surfaces
from scipy.spatial.distance import mahalanobis
from torch.testing import assert_close

import lbptorch as lbp
from lbptorch.descriptors.pooling import cell_counts
from lbptorch.learn.good_windows import GoodWindows


@pytest.fixture(scope="module")
def detector():
    return lbp.DefectDetector().fit(surfaces(20))


@pytest.mark.parametrize("place", [(0, 0), (20, 30), (43, 59)])
def test_it_says_where_also_in_a_corner_past_the_last_whole_cell(detector, place):
    found = detector(flawed(surfaces(1, 53, 69, seed=1)[0], *place))
    assert found.defective
    assert (found.maps.shape, found.scores) == ((53, 69), found.maps.max())
    assert np.abs(np.subtract(divmod(int(found.maps.argmax()), 69), place) - 5).max() <= 12


def test_false_alarms_come_at_the_rate_that_was_asked_for():
    model, good = lbp.DefectDetector().fit(surfaces(100, 32, 32)), surfaces(500, 32, 32, seed=1)
    for model.false_alarms in (0.3, 0.1, 0.002):
        rate = model(good).defective.float().mean().item()
        assert rate == pytest.approx(model.false_alarms, abs=0.01 + model.false_alarms / 2)
    assert model.threshold > model.left_out_scores.max()


def test_other_light_is_no_defect_and_another_surface_is(detector):
    good = surfaces(20, seed=1)
    assert detector((good * 1.02 + 20).byte()).defective.sum() <= 3
    others = torch.stack([torch.full_like(good[0], 128), torch.randint_like(good[0], 256)])
    assert detector(others).defective.all()
    assert not lbp.DefectDetector(drift=None).fit(good)(others[0]).defective


def test_every_form_of_the_images_gives_the_same(detector):
    images = surfaces(3, seed=1)
    expected, mixed = detector(images), detector([images[0], images[1, :, :20, :33], images[2]])
    assert_close(mixed.maps[2], expected.maps[2])
    assert mixed.maps[1].shape == (20, 33)
    for same in (images / 255, images[:, :1], (images.int() * 257).to(torch.uint16)):
        assert_close(detector(same), expected)
    normalised = lbp.DefectDetector(lbp.SurfaceTexture(mean=0.5, std=0.25)).fit(surfaces(20))
    assert_close(normalised((images / 255 - 0.5) / 0.25), expected)
    with torch.autocast("cpu"):
        assert_close(detector(images), expected)


def test_distances_are_those_of_a_gaussian_for_each_histogram():
    cells = [torch.multinomial(torch.tensor([6.0, 3, 1]), 4 * 5 * 64, True).view(1, 4, 5, 64) for _ in range(3)]
    cells = [torch.nn.functional.one_hot(one).sum(3).float() for one in cells]
    (windows := GoodWindows((1, 1), None)).fit([one[None] for one in cells])
    roots = np.sqrt(torch.cat(cells).flatten(1, 2).numpy())
    rows = (roots - roots.mean(1, keepdims=True)).reshape(-1, 3)
    inverse = np.linalg.inv(np.cov(rows.T, bias=True) + 0.15 * np.eye(3))
    assert windows.usual.item() == pytest.approx(np.mean([mahalanobis(row, 0 * row, inverse) for row in rows]), 1e-4)


def test_cells_add_up_to_the_image(photo):
    counts = cell_counts(lbp.LBPHistogram(radius=2, mapping="riu2"), photo[None, :, :45, :50], 8)
    expected = lbp.LBPHistogram(radius=2, mapping="riu2", normalize=False)(photo[None, :, :45, :50])
    assert torch.equal(counts.sum((2, 3)), expected)


class Levels(lbp.Descriptor):
    def all_names(self):
        return ["levels"]

    def all_widths(self):
        return [8]

    def describe(self, images, mask):
        return torch.nn.functional.one_hot(images.flatten(1).long() // 32, 8).float().mean(1, keepdim=True)


@pytest.mark.parametrize("make", [lambda: lbp.LBPHistogram("gray", mapping="uniform"), Levels])
def test_it_takes_any_descriptor(make):
    model = lbp.DefectDetector(make()).fit(surfaces(20, 50, 50))
    found = model(flawed(flawed(surfaces(1, 50, 50, seed=1)[0], 15, 19), 25, 19))
    assert found.defective
    assert found.maps[24, 24] > found.maps[4, 45]


def test_copies_do_not_lower_the_threshold(detector):
    assert lbp.DefectDetector().fit(surfaces(20).repeat(2, 1, 1, 1)).left_out_scores.shape == (20,)


def test_it_is_saved_and_exported(detector, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    small = lbp.DefectDetector(lbp.SurfaceTexture(keep=[3]), windows=[(2, 4)]).fit(surfaces(20))
    images = torch.stack([surfaces(1, 45, 70, seed=1)[0], flawed(surfaces(1, 45, 70, seed=2)[0], 9, 9)] * 2)[:3]
    lbp.save(detector, tmp_path / "model")
    assert_close(lbp.load(tmp_path / "model").half()(images), detector(images), rtol=0, atol=0)
    example, any_size = (surfaces(2),), (dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC),)
    torch.export.save(torch.export.export(small.eval(), example, dynamic_shapes=any_size), tmp_path / "model.pt2")
    torch.onnx.export(small, (images,), tmp_path / "onnx", input_names=["x"], verbose=False)  # any size takes long
    found = onnxruntime.InferenceSession(tmp_path / "onnx").run(None, {"x": images.numpy()})
    for outputs in (torch.export.load(tmp_path / "model.pt2").module()(images), map(torch.from_numpy, found)):
        assert_close(tuple(outputs), tuple(small(images)), atol=1e-3, rtol=1e-3)


def test_bad_input_is_named(detector):
    with pytest.raises(RuntimeError, match="not fitted"):
        lbp.DefectDetector()(surfaces(1))
    with pytest.raises(ValueError, match="at least 2 different good images, got 1"):
        lbp.DefectDetector().fit([surfaces(1)[0]] * 3)
    with pytest.raises(ValueError, match="too small"):
        detector(surfaces(1, 12, 40))
    with pytest.raises(ValueError, match="NaN"):
        detector(surfaces(1) * torch.nan)
    with pytest.raises(ValueError, match="share below 1"):
        lbp.DefectDetector(false_alarms=5)
    with pytest.raises(ValueError, match="1 or even"):
        lbp.DefectDetector(windows=[(3, 3)])
