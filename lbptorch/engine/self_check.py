"""Holds Triton's program kernels against the reference, on a small fixed input."""

import torch

from lbptorch.engine.batches import Chunk
from lbptorch.engine.counts import Code, Count, every_cell, to_text
from lbptorch.engine.execution import histograms_of
from lbptorch.engine.plan import declared
from lbptorch.engine.values import plane
from lbptorch.kernels.self_check import Results, sample_images, self_check


@self_check("histograms")
def check_programs(device: torch.device) -> Results:
    """With a border, a stage, a mean, and bins both plain and by a table."""
    red, green = plane("rgb", 0), plane("rgb", 1)
    bits = [neighbour >= red for neighbour in green.ring(shape="square")]
    joint = Code.of_bits(bits, "riu2"), Code.of_bits([red.box(2) >= red.image_mean()])
    counts = [Count([Code.of_bits(bits, mapping)], border="reflect") for mapping in ("none", "ri")] + [Count(joint)]
    plain, images = declared(to_text(every_cell(one._replace(normalize=False) for one in counts))), sample_images()
    on_device = histograms_of(Chunk(images.to(device), None), plain, None, "triton")
    yield on_device, histograms_of(Chunk(images, None), plain, None, "reference")
