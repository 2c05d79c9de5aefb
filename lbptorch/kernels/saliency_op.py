"""Saliency maps: kernels on the CPU, and plain torch elsewhere."""

import torch
from torch import Tensor

from lbptorch._utils.devices import without_autocast
from lbptorch.kernels.dispatch import define_op, kernels
from lbptorch.kernels.reference import saliency as reference


def saliency(grey: Tensor, threshold: float | None, backend: str) -> Tensor:
    """The float32 maps of (N, 1, H, W) planes of levels; or where they reach a ``threshold``."""
    if not len(grey):
        return _empty(grey, threshold)
    if grey.is_cpu and backend != "reference" and not torch.compiler.is_compiling():
        return _saliency_op(grey, threshold)
    with without_autocast(grey):
        return reference.saliency(grey, threshold)


def _on_cpu(grey: Tensor, threshold: float | None) -> Tensor:
    with without_autocast(grey):
        return kernels("saliency", "auto", grey.device).saliency(grey, threshold)


def _empty(grey: Tensor, threshold: float | None) -> Tensor:
    return grey.new_empty(grey.shape, dtype=torch.float32 if threshold is None else torch.bool)


_saliency_op = define_op("saliency(Tensor grey, float? threshold) -> Tensor", _on_cpu, _empty)
