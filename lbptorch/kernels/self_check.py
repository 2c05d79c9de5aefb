"""Holds each Triton kernel against the reference, on a small fixed input."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from lbptorch._utils.devices import CPU
from lbptorch.kernels.dispatch import TritonFailure, kernels
from lbptorch.kernels.reference import distance, select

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
    yield kernels("pixelwise", "triton", device).look_up(table, images.to(device), 3), images.flip(1)


@self_check("distances")
def check_distances(device: torch.device) -> Results:
    x, y = _random(256, 150, 45).float().split([19, 131])
    found = kernels("distance", "triton", device).pair_sums(x.to(device), y.to(device), None, "minimum")
    yield found, distance.pair_sums(x, y, None, "minimum")
    yield kernels("select", "triton", device).least(found, 3)[1], select.least(found.cpu(), 3)[1]
