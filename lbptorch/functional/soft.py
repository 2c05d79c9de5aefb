"""What every soft result goes through: checking its settings and images, and the straight-through estimate."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from lbptorch._utils.autodiff import is_transformed
from lbptorch._utils.checks import check_finite, check_positive
from lbptorch.color.ranges import in_range
from lbptorch.engine import run
from lbptorch.engine.plan import declared
from lbptorch.engine.soft import plain
from lbptorch.engine.soft.fused import can_fuse
from lbptorch.engine.windows import Windows, as_numbers

# The lean never exceeds this many temperatures. That is enough to make a tie 1 in float32, and lets the
# lean vanish with the temperature, so that soft tends to hard for differences of any size.
_LONGEST_LEAN = 16.0

# Of a batch, a mask, windows, a gain and a lean.
Fused = Callable[[Tensor, Tensor | None, Windows | None, Tensor, Tensor], Tensor | None]


class Softness(NamedTuple):
    temperature: float | Tensor
    lean: float
    straight_through: bool


def check_softness(temperature: float | Tensor | None, straight_through: bool) -> None:
    if temperature is None and straight_through:
        raise ValueError("straight_through needs a temperature")
    if isinstance(temperature, Tensor):
        if temperature.numel() != 1:
            raise ValueError(f"temperature must be a single number, got the shape {tuple(temperature.shape)}")
        if not is_transformed():
            torch._assert_async((temperature > 0).all(), "temperature must be a positive number")
    elif temperature is not None:
        check_positive("temperature", temperature)


def soft_histograms(
    text: str,
    batch: Tensor,
    mask: Tensor | None,
    windows: Windows | None,
    softness: Softness,
    backend: str,
    fused: Fused,
) -> Tensor:
    """As :func:`run.histograms`. ``fused`` gives the same more quickly, or None if it cannot."""
    batch, (gain, lean) = _admitted(text, batch), _gain_and_lean(softness, batch)
    found = fused(batch, mask, windows, gain, lean) if can_fuse(backend, batch, gain) else None
    if found is None:
        found = plain.histograms(text, batch, mask, gain, lean, as_numbers(windows))
    return _through(found, run.histograms(text, batch, mask, backend, windows)) if softness.straight_through else found


def soft_maps(text: str, batch: Tensor, softness: Softness, backend: str) -> Tensor:
    batch = _admitted(text, batch)
    found = plain.maps(text, batch, *_gain_and_lean(softness, batch))
    return _through(found, run.maps(text, batch, backend)) if softness.straight_through else found


def _admitted(text: str, batch: Tensor) -> Tensor:
    """The batch, checked. Floats are also clamped to [0, 1], unless the counts only compare them with each other."""
    if not batch.is_floating_point():
        return batch
    takes_any_range, checks = run.untraced(_demands, text)
    if not takes_any_range:
        return in_range(batch, checks)
    if checks and (torch.compiler.is_compiling() or batch.is_meta):
        if not is_transformed():
            torch._assert_async(batch.isfinite().all(), "the image holds NaN or an infinite value")
    elif checks:
        check_finite(batch, "the image")
    return batch


def _demands(text: str) -> tuple[bool, bool]:
    """Whether the counts take floats of any range, and whether values are to be checked."""
    counts = declared(text)
    return counts.spaces == {None} and all(counts.compare_only), counts.checks


def _gain_and_lean(softness: Softness, batch: Tensor) -> tuple[Tensor, Tensor]:
    """A bit is ``sigmoid((a - b) * gain + lean)``."""
    temperature, dtype = softness.temperature, torch.float64 if batch.dtype == torch.float64 else torch.float32
    if isinstance(temperature, Tensor):
        gain = 1 / temperature.reshape(()).to(batch.device, dtype)
    else:
        gain = torch.full((), 1 / temperature, dtype=dtype, device=batch.device)
    return gain, (softness.lean * gain).clamp(max=_LONGEST_LEAN)


def _through(soft: Tensor, hard: Tensor) -> Tensor:
    """The hard values, with the gradient of the soft ones."""
    return hard + (soft - soft.detach())
