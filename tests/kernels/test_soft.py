import oracle
import pytest
import torch
from samples import random_images
from torch.testing import assert_close

from lbptorch import LBPNZ, LBPHistogram, LBPPool2d, TextureLoss, lbp_histogram
from lbptorch.color.spaces import SPACES

PAIRS = [(0, 0), (1, 0)]
OPERATORS = [
    {},
    {"mapping": "ri", "border": "reflect"},
    {"shape": "circle", "points": 6, "radius": 1.5, "mapping": "uniform", "border": "zeros"},
    {"shape": "circle", "points": 10, "mapping": "uniform", "border": "circular"},
    {"shape": "circle", "points": 9, "radius": 2, "mapping": "riu2"},
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("options", OPERATORS, ids=str)
def test_values(backend, device, options, dtype):
    planes = torch.rand(1, 2, 6, 7, dtype=dtype)
    soft = lbp_histogram(planes.to(device), pairs=PAIRS, temperature=0.1, normalize=False, backend=backend, **options)
    expected = oracle.soft_counts(planes, PAIRS, soft.shape[2], 0.1, 0.5 / 255, **options)
    assert_close(soft.cpu().double(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("options", OPERATORS, ids=str)
def test_gradcheck(backend, device, options):
    planes = torch.rand(1, 2, 6, 7, dtype=torch.float64, device=device, requires_grad=True)
    temperature = torch.tensor(0.2, dtype=torch.float64, device=device, requires_grad=True)
    mask = torch.rand(6, 7) < 0.8

    def soft(x, t):
        return lbp_histogram(x, mask, pairs=PAIRS[1:], grid=(1, 2), temperature=t, backend=backend, **options)

    assert torch.autograd.gradcheck(soft, (planes, temperature), fast_mode=True, check_undefined_grad=False)


@pytest.mark.parametrize("options", [OPERATORS[1], OPERATORS[4]], ids=str)
def test_float32_gradients_across_tiles(options):
    torch.set_num_threads(3)
    planes = random_images(2, 1, 70, 530, dtype=torch.float32, levels=30).requires_grad_()
    results = []
    for backend in ("numba", "reference"):
        soft = lbp_histogram(planes, temperature=0.03, skip_zero=True, backend=backend, **options)
        results.append((soft, *torch.autograd.grad((soft * torch.arange(soft.shape[2]).sin()).sum(), planes)))
    assert_close(*results, atol=2e-5, rtol=1e-3)
    assert (results[0][1] - results[1][1]).norm() < 1e-4 * results[1][1].norm()


@pytest.mark.parametrize("space", SPACES)
def test_gradcheck_through_the_colour_conversion(space):
    images = (torch.rand(1, 3, 5, 5, dtype=torch.float64) * 0.9 + 0.05).requires_grad_()
    assert torch.autograd.gradcheck(LBPHistogram(space, mapping="riu2", temperature=0.1), images, fast_mode=True)


@pytest.mark.parametrize("layer", [LBPNZ(temperature=0.05), LBPPool2d(2, "lab", temperature=0.1)], ids=repr)
def test_gradcheck_of_the_other_layers(layer):
    images = (torch.rand(1, 3, 5, 5, dtype=torch.float64) * 0.9 + 0.05).requires_grad_()
    assert torch.autograd.gradcheck(layer, images, fast_mode=True)


@pytest.mark.parametrize(
    "options", [{}, {"shape": "circle"}, {"shape": "circle", "points": 16, "radius": 2, "mapping": "riu2"}], ids=str
)
def test_soft_tends_to_hard_on_a_photo(photo, options):
    hard = LBPHistogram(**options)(photo)
    gaps = [(LBPHistogram(temperature=t, **options)(photo) - hard).abs().sum(1).max() for t in (1e-2, 1e-3, 1e-6)]
    assert gaps[0] > gaps[1] > gaps[2]
    assert gaps[2] < (0.01 if options else 1e-4)


def test_the_temperature_is_a_share_of_the_range(photo):
    layer = LBPHistogram("yuv", temperature=0.02)
    assert_close(layer(photo), layer(photo / 255))
    assert_close(layer(photo), layer((photo.int() * 257).to(torch.uint16)))


def test_straight_through(photo):
    images = (photo / 255).requires_grad_()
    through, soft = (LBPHistogram("lab", temperature=0.02, straight_through=on)(images) for on in (True, False))
    assert torch.equal(through, LBPHistogram("lab")(photo))
    weights = torch.randn(9, 256)
    assert_close(*(torch.autograd.grad((result * weights).sum(), images)[0] for result in (through, soft)))


def test_a_learnt_temperature_moves_towards_the_target(photo):
    layer, target = LBPHistogram(temperature=0.1, learn_temperature=True), LBPHistogram(temperature=0.01)(photo[None])
    TextureLoss("chi2")(layer(photo[None]), target).backward()
    assert layer.log_temperature.grad > 0
    assert list(layer.state_dict()) == ["log_temperature"]


@pytest.mark.parametrize("metric", ["intersection", "chi2"])
def test_a_texture_loss_can_be_descended(photo, metric):
    layer, loss = LBPHistogram(mapping="riu2", temperature=0.05), TextureLoss(metric)
    target, image = layer(photo[None]), torch.rand(1, 3, 24, 24, requires_grad=True)
    optimizer, before = torch.optim.Adam([image], 0.03), loss(layer(image), target).item()
    for _ in range(25):
        optimizer.zero_grad()
        loss(layer(image), target).backward()
        optimizer.step()
    assert loss(layer(image), target) < 0.6 * before


@pytest.mark.parametrize("space", ["rgb", "lab", "hsv"])
def test_at_most_16_bytes_are_kept_per_value(space):
    images, kept = torch.rand(2, 3, 128, 128, requires_grad=True), {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        LBPHistogram(space, temperature=0.1, learn_temperature=True)(images)
    assert 4 <= sum(kept.values()) / images.numel() <= 16


def test_second_derivatives_are_right_or_refused():
    planes = torch.rand(1, 1, 4, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(
        lambda x: lbp_histogram(x, temperature=0.2, backend="reference"), planes, fast_mode=True
    )

    def share(x, backend="auto"):
        return lbp_histogram(x, temperature=0.2, backend=backend)[0, 0, 3]

    assert_close(
        torch.func.hessian(share)(planes), torch.autograd.functional.hessian(lambda x: share(x, "reference"), planes)
    )
    (gradient,) = torch.autograd.grad(lbp_histogram(planes, temperature=0.2)[0, 0, 3], planes, create_graph=True)
    with pytest.raises(RuntimeError, match="second derivatives"):
        gradient.square().sum().backward()
