"""Holds Triton's soft kernels against the definition, on a small fixed input."""

import torch

from lbptorch.engine.counts import Code, Count, every_cell, to_text
from lbptorch.engine.soft import plain
from lbptorch.engine.values import plane, sampled
from lbptorch.kernels.dispatch import kernels
from lbptorch.kernels.self_check import Results, sample_images, self_check
from lbptorch.patterns.cells import Axis
from lbptorch.patterns.pattern import make_pattern


@self_check("soft histograms")
def check_soft_histograms(device: torch.device) -> Results:
    module, pattern = kernels("soft", "triton", device), make_pattern(3, "within", "square", 8, 1, "none", "valid")
    codes = [
        Code.of_bits(sampled(centre.at, sample) >= centre for sample in pattern.samples)
        for centre in (plane(None, channel) for channel in range(3))
    ]
    text = to_text(every_cell(Count([code], normalize=False) for code in codes))
    planes, gradient = sample_images()[:1, :, :11, :13] / 255, (sample_images()[1:].flatten(2)[..., :256] % 2).float()
    gain, lean = planes.new_tensor(4), planes.new_tensor(0.5)
    on_device = planes.to(device), gain.to(device), lean.to(device), None, pattern, (Axis(0, 0, 1),) * 2
    counts = plain.histograms(text, planes.requires_grad_(), None, gain, lean.requires_grad_(), [])
    yield module.soft_counts(*on_device)[:, :, 0], counts
    gradients = torch.autograd.grad(counts, (planes, lean), gradient)
    yield from zip(module.soft_gradients(gradient[:, :, None].to(device), *on_device), gradients, strict=True)
