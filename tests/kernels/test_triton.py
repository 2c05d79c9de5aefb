"""The ways in which the Triton kernels cut up their work, against the reference."""

import pytest
import torch
from samples import random_images
from torch.testing import assert_close

from lbptorch import LBPPool2d, lbp_codes, lbp_histogram, pairwise_distance

pytest.importorskip("triton")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def assert_same_counts(planes, mask=None, **options):
    found = lbp_histogram(planes.to(DEVICE), mask, normalize=False, backend="triton", **options)
    assert torch.equal(found.cpu(), lbp_histogram(planes.cpu(), mask, normalize=False, backend="reference", **options))


def assert_same_codes(planes, **options):
    found = lbp_codes(planes.to(DEVICE), backend="triton", **options)
    assert torch.equal(found.cpu(), lbp_codes(planes.cpu(), backend="reference", **options))


@pytest.fixture(autouse=True)
def _loads_stay_in_their_tensors(monkeypatch):
    """A stray load would pass unseen in the interpreter, and fault on a GPU."""
    if DEVICE == "cuda":
        return
    from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

    storages, start, load = [], GridExecutor.__call__, InterpreterBuilder.create_masked_load

    def noting(self, *arguments, **keywords):
        storages[:] = [one.untyped_storage() for one in arguments if isinstance(one, torch.Tensor)]
        return start(self, *arguments, **keywords)

    def checking(self, pointers, mask, *others):
        read = pointers.data[mask.data.astype(bool)]
        assert not read.size or any(s.data_ptr() <= read.min() <= read.max() < s.data_ptr() + len(s) for s in storages)
        return load(self, pointers, mask, *others)

    monkeypatch.setattr(GridExecutor, "__call__", noting)
    monkeypatch.setattr(InterpreterBuilder, "create_masked_load", checking)


@pytest.mark.parametrize("size", [(3, 3), (3, 140), (140, 3), (5, 40), (11, 35), (19, 67), (61, 45)], ids=str)
def test_blocks_cover_any_size(size):
    planes = random_images(1, 1, *size, levels=5)
    assert_same_counts(planes)
    assert_same_codes(planes)


@pytest.mark.parametrize(
    "options", [{"cell_size": (9, 20)}, {"cell_size": 5, "stride": (3, 7), "ceil_mode": True}], ids=str
)
def test_cells_short_of_the_edge_or_past_it(options):
    planes, mask = random_images(1, 1, 15, 37, levels=3).to(DEVICE), torch.rand(1, 15, 37, device=DEVICE) < 0.7
    layers = (LBPPool2d(space=None, skip_zero=True, backend=name, **options) for name in ("triton", "reference"))
    assert torch.equal(*(layer(planes, mask) for layer in layers))


@pytest.mark.parametrize(
    ("channels", "pairs"),
    [(3, "all"), (3, "opponent"), (4, "all"), (11, "within"), (6, [(5, 2), (2, 2), (5, 2), (0, 4)]), (2, [(1, 0)])],
    ids=str,
)
def test_any_pairs(channels, pairs):
    planes = random_images(2 if channels == 3 else 1, channels, 9, 67 if channels in (3, 6) else 9, levels=3)
    assert_same_counts(planes, pairs=pairs, skip_zero=True)
    assert_same_codes(planes, pairs=pairs)


@pytest.mark.parametrize("points", [5, 8, 12, 33])
def test_packed_bytes_do_not_borrow_from_each_other(points):
    planes = torch.tensor([0, 1, 127, 128, 254, 255], dtype=torch.uint8)[torch.randint(0, 6, (1, 1, 8, 36))]
    assert_same_codes(planes, shape="circle", points=points, radius=2)


def test_signs_of_extreme_floats():
    values = torch.tensor([0.0, -0.0, 1e-45, -1e-45, 2e-38, 1.0, 1 + 2**-23, 1e38, -1e38])
    assert_same_codes(values[torch.randint(0, len(values), (1, 1, 20, 20))])


@pytest.mark.parametrize("border", ["valid", "zeros", "circular"])
@pytest.mark.parametrize("channels", [3, 5])
def test_views(border, channels):
    interleaved = random_images(1, 40, 38, channels, levels=4).to(DEVICE).permute(0, 3, 1, 2)
    for planes in (interleaved[:, :, 1:, 3:], interleaved[:, :, :9, :1].expand(-1, -1, -1, 9)):
        assert_same_counts(planes, pairs=[(0, 2), (2, 2)], border=border)


@pytest.mark.parametrize("options", [{}, {"shape": "circle", "points": 3}], ids=str)
def test_soft_gradients_in_parts_of_interleaved_planes(options):
    planes = torch.rand(1, 35, 66, 2, device=DEVICE).permute(0, 3, 1, 2).requires_grad_()
    mask, results = torch.rand(35, 66) < 0.8, []
    for backend in ("triton", "reference"):
        soft = lbp_histogram(planes, mask, pairs=[(1, 0)], temperature=0.1, backend=backend, **options)
        weights = torch.arange(soft.shape[2], device=DEVICE).sin()
        results.append((soft, *torch.autograd.grad((soft * weights).sum(), planes)))
    assert_close(*results, atol=1e-7, rtol=1e-4)


@pytest.mark.parametrize("metric", ["chi2", "canberra", "extended_canberra"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_ratios_of_empty_and_tiny_bins(metric, dtype):
    tiny = torch.finfo(dtype).tiny
    rows = torch.tensor([[0, 0, 0], [tiny / 64, 0, 0], [tiny, 0.5, 0], [1e30, 1e-30, 0]], dtype=dtype)
    found = pairwise_distance(rows.to(DEVICE), rows.to(DEVICE), metric=metric, backend="triton")
    assert_close(found.cpu(), pairwise_distance(rows, rows, metric=metric, backend="reference"))
