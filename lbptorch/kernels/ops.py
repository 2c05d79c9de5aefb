"""The LBP ops. Each takes its tensors, then the back end, then a :class:`Pattern` unpacked."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from lbptorch.kernels.dispatch import define_op, kernels
from lbptorch.kernels.reference import lbp as reference
from lbptorch.kernels.reference import tally as reference_values
from lbptorch.kernels.values import check_finite
from lbptorch.patterns.pattern import Pattern

_PATTERN = (
    "str backend, int[] centres, int[] neighbours, str shape, int points, float radius, str mapping, "
    "str border, int[] grid, int[] cell_size, bool skip_zero"
)
_FIELDS = len(Pattern._fields)


def codes(planes: Tensor, backend: str, pattern: Pattern) -> Tensor:
    """(N, pairs, H', W') codes."""
    if torch.onnx.is_in_onnx_export():
        return reference.codes(planes, pattern)
    return _codes_op(planes, backend, *pattern)


def histograms(planes: Tensor, mask: Tensor | None, normalize: bool, backend: str, pattern: Pattern) -> Tensor:
    """(N, pairs, cells, bins) float32 shares, or int64 counts."""
    if torch.onnx.is_in_onnx_export():
        return _finished(reference, reference.counts(planes, mask, pattern), normalize)
    return _histograms_op(planes, mask, normalize, backend, *pattern)


def mapped(counts: Tensor, normalize: bool, backend: str, pattern: Pattern) -> Tensor:
    """Histograms under the pattern's mapping, from the counts of its plain codes."""
    if torch.onnx.is_in_onnx_export():
        return _finished(reference, reference.to_bins(counts.int(), pattern), normalize)
    return _mapped_op(counts, normalize, backend, *pattern)


def value_histograms(planes: Tensor, mask: Tensor | None, bins: int, backend: str) -> Tensor:
    """(N, C, bins) shares of the values of uint8 planes."""
    if torch.onnx.is_in_onnx_export():
        return reference.normalized(reference_values.value_counts(planes, mask, bins))
    return _values_op(planes, mask, bins, backend)


def define_pattern_op(signature: str, returns: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Register an op whose functions take ``(*tensors, backend, pattern)``."""

    def packed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            fields = [tuple(field) if isinstance(field, list) else field for field in arguments[-_FIELDS:]]
            return function(*arguments[:-_FIELDS], Pattern._make(fields))

        return call

    return define_op(f"{signature}, {_PATTERN}) -> {returns}", packed(run), packed(fake))


def histogram_shape(planes: Tensor, pattern: Pattern) -> tuple[int, int, int, int]:
    rows, columns = pattern.cells(*planes.shape[2:])
    return planes.shape[0], pattern.pair_count, rows * columns, pattern.bins


def _empty_codes(planes: Tensor, backend: str, pattern: Pattern) -> Tensor:
    size = pattern.map_size(*planes.shape[2:])
    return planes.new_empty((planes.shape[0], pattern.pair_count, *size), dtype=pattern.code_dtype)


def _codes(planes: Tensor, backend: str, pattern: Pattern) -> Tensor:
    module = kernels("lbp", backend, planes.device)
    check_finite(planes, "the image")
    return module.codes(planes, pattern) if len(planes) else _empty_codes(planes, backend, pattern)


def _empty_histograms(planes: Tensor, mask: Tensor | None, normalize: bool, backend: str, pattern: Pattern) -> Tensor:
    return planes.new_empty(histogram_shape(planes, pattern), dtype=torch.float32 if normalize else torch.int64)


def _histograms(planes: Tensor, mask: Tensor | None, normalize: bool, backend: str, pattern: Pattern) -> Tensor:
    module = kernels("lbp", backend, planes.device)
    check_finite(planes, "the image")
    if not len(planes):
        return _empty_histograms(planes, mask, normalize, backend, pattern)
    return _finished(module, module.counts(planes, mask, pattern), normalize)


def _finished(module: ModuleType, counts: Tensor, normalize: bool) -> Tensor:
    return module.normalized(counts) if normalize else counts.long()


def _empty_mapped(counts: Tensor, normalize: bool, backend: str, pattern: Pattern) -> Tensor:
    return counts.new_empty((*counts.shape[:-1], pattern.bins), dtype=torch.float32 if normalize else torch.int64)


def _mapped(counts: Tensor, normalize: bool, backend: str, pattern: Pattern) -> Tensor:
    return _finished(kernels("lbp", backend, counts.device), reference.to_bins(counts.int(), pattern), normalize)


def _empty_values(planes: Tensor, mask: Tensor | None, bins: int, backend: str) -> Tensor:
    return planes.new_empty((*planes.shape[:2], bins), dtype=torch.float32)


def _values(planes: Tensor, mask: Tensor | None, bins: int, backend: str) -> Tensor:
    if not planes.numel():
        return _empty_values(planes, mask, bins, backend).zero_()
    counts = kernels("tally", backend, planes.device).value_counts(planes, mask, bins)
    return kernels("lbp", backend, planes.device).normalized(counts)


_values_op = define_op(
    "value_histograms(Tensor planes, Tensor? mask, int bins, str backend) -> Tensor", _values, _empty_values
)
_mapped_op = define_pattern_op("mapped(Tensor counts, bool normalize", "Tensor", _mapped, _empty_mapped)
_codes_op = define_pattern_op("codes(Tensor planes", "Tensor", _codes, _empty_codes)
_histograms_op = define_pattern_op(
    "histograms(Tensor planes, Tensor? mask, bool normalize", "Tensor", _histograms, _empty_histograms
)
