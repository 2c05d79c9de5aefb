"""The LBP ops. Each takes its tensors, then the back end, then a :class:`Pattern`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lbptorch._utils.checks import check_finite
from lbptorch.kernels.dispatch import define_op, kernels, routed
from lbptorch.kernels.fallback import on_any_device
from lbptorch.kernels.reference import lbp as reference
from lbptorch.kernels.reference import tally as reference_values
from lbptorch.patterns.pattern import Pattern

# A strip is images of any sizes, flattened and laid end to end as one (1, C, 1, pixels) image, so that a whole list
# takes one call. Its layout has a row (first pixel, height, width) for each. Only the CPU kernels take strips.
StripLayout = NDArray[np.int64]

_PATTERN = (
    "str backend, int[] centres, int[] neighbours, str shape, int points, float radius, str mapping, "
    "str border, int[] grid, int[] cell_size, bool skip_zero"
)
_FIELDS = len(Pattern._fields)


def define_pattern_op(signature: str, returns: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Register an op that takes a pattern unpacked, from functions that take ``(*tensors, backend, pattern)``."""

    def packed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            fields = [tuple(field) if isinstance(field, list) else field for field in arguments[-_FIELDS:]]
            return function(*arguments[:-_FIELDS], Pattern._make(fields))

        return call

    return define_op(f"{signature}, {_PATTERN}) -> {returns}", packed(run), packed(fake))


def histogram_shape(planes: Tensor, pattern: Pattern) -> tuple[int, int, int, int]:
    rows, columns = pattern.cells(*planes.shape[2:])
    return planes.shape[0], pattern.pair_count, rows * columns, pattern.bins


def strip_histograms(
    strip: Tensor, mask: Tensor | None, layout: StripLayout, normalize: bool, pattern: Pattern
) -> Tensor:
    check_finite(strip, "the image")
    return kernels("lbp", "numba", strip.device).strip_histograms(strip, mask, layout, normalize, pattern)


def strip_value_histograms(strip: Tensor, mask: Tensor | None, layout: StripLayout, bins: int) -> Tensor:
    counts = kernels("tally", "numba", strip.device).value_counts(strip, mask, bins, layout)
    return kernels("lbp", "numba", strip.device).normalized(counts)


def _hard_op(
    signature: str, run: Callable[..., Tensor], fake: Callable[..., Tensor], definition: Callable[..., Tensor]
) -> Callable[..., Tensor]:
    op = define_pattern_op(signature, "Tensor", run, fake)
    return routed(lambda *arguments: op(*arguments[:-1], *arguments[-1]), run, definition)


def _empty_codes(planes: Tensor, backend: str, pattern: Pattern) -> Tensor:
    size = pattern.map_size(*planes.shape[2:])
    return planes.new_empty((planes.shape[0], pattern.pair_count, *size), dtype=pattern.code_dtype)


@on_any_device("codes")
def _codes(planes: Tensor, backend: str, pattern: Pattern) -> Tensor:
    """(N, pairs, H', W') codes."""
    module = kernels("lbp", backend, planes.device)
    check_finite(planes, "the image")
    return module.codes(planes, pattern) if planes.shape[0] else _empty_codes(planes, backend, pattern)


def _empty_histograms(planes: Tensor, mask: Tensor | None, normalize: bool, backend: str, pattern: Pattern) -> Tensor:
    return planes.new_empty(histogram_shape(planes, pattern), dtype=torch.float32 if normalize else torch.int64)


@on_any_device("histograms")
def _histograms(planes: Tensor, mask: Tensor | None, normalize: bool, backend: str, pattern: Pattern) -> Tensor:
    """(N, pairs × cells, bins) float32 shares, or int64 counts."""
    module = kernels("lbp", backend, planes.device)
    check_finite(planes, "the image")
    if not planes.shape[0]:
        return _empty_histograms(planes, mask, normalize, backend, pattern).flatten(1, 2)
    return module.histograms(planes, mask, normalize, pattern)


def _empty_mapped(counts: Tensor, normalize: bool, backend: str, pattern: Pattern) -> Tensor:
    return counts.new_empty((*counts.shape[:-1], pattern.bins), dtype=torch.float32 if normalize else torch.int64)


@on_any_device("histograms")
def _mapped(counts: Tensor, normalize: bool, backend: str, pattern: Pattern) -> Tensor:
    """Histograms under the pattern's mapping, from the counts of its plain codes."""
    return kernels("lbp", backend, counts.device).mapped(counts, normalize, pattern)


def _empty_values(planes: Tensor, mask: Tensor | None, bins: int, backend: str) -> Tensor:
    return planes.new_empty((*planes.shape[:2], bins), dtype=torch.float32)


@on_any_device("values")
def _values(planes: Tensor, mask: Tensor | None, bins: int, backend: str) -> Tensor:
    """(N, C, bins) shares of the values of uint8 planes."""
    if not planes.numel():
        return _empty_values(planes, mask, bins, backend).zero_()
    counts = kernels("tally", backend, planes.device).value_counts(planes, mask, bins)
    return kernels("lbp", backend, planes.device).normalized(counts)


codes = _hard_op(
    "codes(Tensor planes", _codes, _empty_codes, lambda planes, _, pattern: reference.codes(planes, pattern)
)
_histograms_by_cell = define_pattern_op(
    "histograms(Tensor planes, Tensor? mask, bool normalize",
    "Tensor",
    lambda planes, *options: _histograms(planes, *options).view(histogram_shape(planes, options[-1])),
    _empty_histograms,
)
histograms = routed(
    lambda *arguments: _histograms_by_cell(*arguments[:-1], *arguments[-1]).flatten(1, 2),
    _histograms,
    lambda planes, mask, normalize, _, pattern: reference.histograms(planes, mask, normalize, pattern),
)
mapped = _hard_op(
    "mapped(Tensor counts, bool normalize",
    _mapped,
    _empty_mapped,
    lambda counts, normalize, _, pattern: reference.mapped(counts, normalize, pattern),
)
value_histograms = routed(
    define_op("value_histograms(Tensor planes, Tensor? mask, int bins, str backend) -> Tensor", _values, _empty_values),
    _values,
    lambda planes, mask, bins, _: reference.normalized(reference_values.value_counts(planes, mask, bins)),
)
