"""Holds each Triton kernel against the reference, on a small fixed input."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from lbptorch._utils.devices import CPU
from lbptorch.kernels.dispatch import TritonFailure, kernels
from lbptorch.kernels.reference import distance, soft
from lbptorch.patterns.cells import Axis
from lbptorch.patterns.pattern import make_pattern

Results = Iterator[tuple[Tensor, Tensor]]  # Triton's, and what it should be
Check = Callable[[torch.device], None]


def self_check(name: str) -> Callable[[Callable[[torch.device], Results]], Check]:
    def decorate(results: Callable[[torch.device], Results]) -> Check:
        def check(device: torch.device) -> None:
            for found, expected in results(device):
                tolerance = 1e-3 if expected.is_floating_point() else 0
                if not torch.allclose(found.cpu(), expected, rtol=tolerance, atol=tolerance):
                    raise TritonFailure(f"Triton's kernel for {name} gave a wrong result in its self-check")

        return check

    return decorate


def _random(levels: int, *shape: int) -> Tensor:
    generator = torch.Generator(CPU).manual_seed(0)
    return torch.randint(levels, shape, generator=generator, dtype=torch.uint8, device=CPU)


def sample_images() -> Tensor:
    """With ties, and of a size that fills some of a kernel's blocks, and not the last."""
    return _random(16, 2, 3, 37, 45) * 17


@self_check("colours")
def check_colours(device: torch.device) -> Results:
    """In a table that gives each colour back, backwards. Little red keeps it small."""
    images, table = sample_images(), ~torch.arange(2**18, dtype=torch.int32, device=device)
    images[:, 0] %= 4
    yield kernels("lookup", "triton", device).lookup(images.to(device), table, 3), images.flip(1)


@self_check("soft histograms")
def check_soft_histograms(device: torch.device) -> Results:
    module, pattern = kernels("soft", "triton", device), make_pattern(3, "within", "square", 8, 1, "none", "valid")
    planes, gradient = _random(4, 1, 3, 11, 13).float(), _random(2, 1, 3, 1, 256).float()
    lean, cells = planes.new_tensor(0.5), (Axis(0, 0, 1),) * 2
    on_device = planes.to(device), lean.to(device), None, pattern, cells
    counts = soft.soft_counts(planes.requires_grad_(), lean.requires_grad_(), None, pattern, cells)
    yield module.soft_counts(*on_device), counts
    gradients = torch.autograd.grad(counts, (planes, lean), gradient)
    yield from zip(module.soft_gradients(gradient.to(device), *on_device), gradients, strict=True)


@self_check("distances")
def check_distances(device: torch.device) -> Results:
    x, y = _random(256, 150, 45).float().split([19, 131])
    found = kernels("distance", "triton", device).pair_sums(x.to(device), y.to(device), None, "minimum")
    yield found, distance.pair_sums(x, y, None, "minimum")
