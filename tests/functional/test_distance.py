import numpy as np
import oracle
import pytest
import torch
from samples import random_histograms
from scipy.spatial.distance import cdist
from torch.testing import assert_close

from lbptorch import histogram_intersection, nearest, paired_distance, pairwise_distance
from lbptorch.kernels import screening, search_ops
from lbptorch.kernels.cpu import partial_sums, rounded_l2
from lbptorch.kernels.metrics import METRICS
from lbptorch.kernels.top_k import least

every_metric = pytest.mark.parametrize("metric", METRICS)


@every_metric
@pytest.mark.parametrize("weights", [None, [0.5, 0.0, 2.0]], ids=["plain", "weighted"])
def test_against_the_loop(backend, device, metric, weights):
    x, y = random_histograms(3, 3, 11), random_histograms(5, 3, 11) * 3
    x[0], y[0], y[1] = 0, 0, x[1]
    found = pairwise_distance(x.to(device), y.to(device), metric=metric, weights=weights, backend=backend).cpu()
    expected = torch.tensor([[oracle.distance(a, b, metric, weights) for b in y] for a in x], dtype=torch.float32)
    assert_close(found, expected)
    assert found[0, 0] == found[1, 1] == 0


@pytest.mark.parametrize(("metric", "theirs"), [("l1", "cityblock"), ("l2", "euclidean"), ("canberra", "canberra")])
@pytest.mark.parametrize("scale", [1e-15, 1, 1e12])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_against_scipy_on_wide_signed_rows(metric, theirs, scale, dtype):
    x, y = torch.randn(51, 1601, dtype=dtype) * scale, torch.randn(1601, 103, dtype=dtype).T * scale
    tolerance = 2e-6 if dtype == torch.float32 else 1e-12
    np.testing.assert_allclose(pairwise_distance(x, y, metric=metric), cdist(x.double(), y.double(), theirs), tolerance)


def test_intersection_of_counts(backend, device):
    x, y = torch.randint(0, 99, (3, 2, 20)), torch.randint(0, 99, (4, 2, 20))
    found = histogram_intersection(x.to(device), y.to(device), backend=backend)
    assert torch.equal(found.cpu(), torch.minimum(x[:, None], y).sum((2, 3)).float())


@every_metric
def test_nearest_ranks_ties_by_index_across_tiles(backend, device, metric, monkeypatch):
    monkeypatch.setattr(search_ops, "_TILE", dict.fromkeys(("cpu", "cuda"), (3, 60)))
    gallery = random_histograms(7, 9)[torch.randint(0, 7, (45,))].to(device)
    distances = pairwise_distance(gallery[:4], gallery, metric=metric, backend=backend)
    for exclude in (None, torch.arange(4)):
        if exclude is not None:
            distances[exclude, exclude] = torch.inf
        hits = nearest(gallery[:4], gallery, 3, metric=metric, exclude=exclude, backend=backend)
        expected = distances.sort(dim=1, stable=True)
        assert torch.equal(hits.indices, expected.indices[:, :3])
        assert torch.equal(hits.distances, expected.values[:, :3])


@every_metric
@pytest.mark.parametrize("k", [1, 10, 200, 900])
@pytest.mark.parametrize("offset", [0, 1000])
def test_nearest_is_exact_on_a_larger_gallery(metric, k, offset):
    torch.set_num_threads(3)
    gallery = random_histograms(900, 801) + offset  # the offset drowns a matrix product in rounding
    gallery[500:530] = gallery[3]
    expected = pairwise_distance(gallery[:40], gallery, metric=metric).sort(dim=1, stable=True)
    hits = nearest(gallery[:40], gallery, k, metric=metric)
    assert torch.equal(hits.indices, expected.indices[:, :k])
    assert torch.equal(hits.distances, expected.values[:, :k])
    assert hits.distances[:, 0].eq(0).all()


@pytest.mark.parametrize("k", [3, 140, 400, 600])
def test_the_least_values_come_in_the_order_of_a_stable_sort(backend, device, k):
    values = torch.tensor([-torch.inf, -2, -1e-30, -0.0, 0, 1e-30, 2, torch.inf])[torch.randint(8, (5, 600))]
    expected = values.sort(dim=1, stable=True)
    found, columns = least(values.to(device), k, backend)
    assert torch.equal(columns.cpu(), expected.indices[:, :k])
    assert torch.equal(found.cpu(), expected.values[:, :k])


@pytest.mark.parametrize("metric", ["intersection", "l1", "l2", "chi2"])
@pytest.mark.parametrize("scale", [1e-24, 1, 1e19])
def test_screening_gives_the_hits_of_a_full_search(metric, scale, monkeypatch):
    torch.set_num_threads(3)
    monkeypatch.setattr(screening, "_LEAST_VALUES", 0)
    monkeypatch.setattr(partial_sums, "_TERMS_WORTH_A_THREAD", 0)
    centres = random_histograms(30, 601) * (0.5 + torch.rand(30, 1))
    gallery = (centres[torch.randint(30, (1000,))] + 1e-4 * torch.rand(1000, 601) * torch.rand(1000, 1)) * scale
    gallery[600:640], gallery[1], gallery[2] = gallery[0], 0, gallery[2] * 1000
    expected = pairwise_distance(gallery[:37], gallery, metric=metric).sort(dim=1, stable=True)
    for rows in (slice(0, 2), slice(2, 4), slice(4, 5), slice(0, 37)):
        hits = nearest(gallery[rows], gallery, 5, metric=metric)
        assert torch.equal(hits.indices, expected.indices[rows, :5])
        assert torch.equal(hits.distances, expected.values[rows, :5])


@pytest.mark.parametrize(("width", "dtype"), [(1, torch.float32), (2, torch.float64), (777, torch.float32)])
def test_rounded_rows_bound_l2_closely_from_below(width, dtype):
    x, y = torch.randn(19, width, dtype=dtype) + 100, torch.randn(70, width, dtype=dtype) + 100
    y[0] = x[0]
    bounds, rows = rounded_l2.least_bounds(x, y, 70)
    gaps = torch.from_numpy(cdist(x.double(), y.double())).gather(1, rows) - bounds
    assert 0 <= gaps.min() <= gaps.max() < 0.01 * width**0.5


def test_empty_sides(backend, device):
    rows = torch.rand(3, 4, device=device)
    assert pairwise_distance(rows[:0], rows, backend=backend).shape == (0, 3)
    assert pairwise_distance(rows, rows[:0], backend=backend).shape == (3, 0)
    assert nearest(rows[:0], rows, 2, backend=backend).indices.shape == (0, 2)


@every_metric
def test_gradients(metric):
    x, y, w = (torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in [(2, 2, 3), (4, 2, 3), (2,)])
    assert torch.autograd.gradcheck(lambda x, y, w: pairwise_distance(x, y, metric=metric, weights=w), (x, y, w))
    assert torch.autograd.gradcheck(lambda x, y: nearest(x, y, 2, metric=metric).distances, (x, y))
    assert_close(paired_distance(x, y[:2], metric=metric), pairwise_distance(x, y[:2], metric=metric).diagonal())


@every_metric
def test_gradients_are_finite_at_copies_and_empty_bins(metric):
    x = torch.tensor([[0.5, 0.5, 0.0], [0.0, 0.0, 0.0]], requires_grad=True)
    pairwise_distance(x, x, metric=metric).sum().backward()
    assert x.grad.isfinite().all()


def test_negative_zero_is_zero(backend, device):
    x = torch.tensor([[-0.0, 0.5, 0.5], [0.0, 0.5, 0.5], [0.5, -0.0, 0.5]], device=device)
    assert pairwise_distance(x, x, backend=backend)[0].tolist() == [0, 0, 0.5]


@pytest.mark.parametrize("side", [0, 1])
def test_one_tiny_row_among_many(side):
    rows = [torch.rand(130, 20), torch.rand(130, 20)]
    rows[side][101], rows[1 - side][77] = 1e-25, 0
    assert pairwise_distance(*rows[:: 1 - 2 * side], metric="canberra")[101, 77] == 20
    assert pairwise_distance(*rows[:: 2 * side - 1], metric="canberra")[77, 101] == 20
