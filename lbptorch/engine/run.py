"""The engine's two ops. They alone know how a call is checked, cut into chunks, and put together again."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import starmap, zip_longest
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from lbptorch.engine.batches import Chunk, parts_of, runs_of
from lbptorch.engine.checks import check_images
from lbptorch.engine.devices import chunk_histograms, chunk_maps
from lbptorch.engine.execution import histograms_of, maps_of
from lbptorch.engine.inputs import Images, as_batches
from lbptorch.engine.plan import Declared, declared
from lbptorch.engine.windows import Windows, as_numbers, from_numbers
from lbptorch.kernels.constants import on_device
from lbptorch.kernels.dispatch import choose_backend, define_op, is_exporting_to_onnx
from lbptorch.patterns.program import DTYPES

T = TypeVar("T")

_CACHED_VALUES = 2**21  # for each thread: converted planes stay in the cache
_COPIED_VALUES, _VALUES_WORTH_A_CALL = 2**22, 2**20  # of a list on the CPU
_REFERENCE_VALUES, _DEVICE_VALUES = 3 * 2**19, 3 * 2**24


def histograms(
    counts: str, images: Images, mask: Images | None, backend: str, windows: Windows | None = None
) -> Tensor:
    """(N, histograms, bins) for the text of some counts; without N for one (C, H, W) image.

    In ``windows``, a tensor gives (N, histograms, rows, columns, bins).
    """
    batches, masks = as_batches(images, mask)
    if is_exporting_to_onnx():
        plain, selected = declared(counts), [one.reshape(-1, *one.shape[-3:]) for one in masks]
        for one in batches:
            check_images(plain, one.shape[-3:], one.dtype, windows)
        chunks = starmap(Chunk, zip_longest([one if one.ndim == 4 else one[None] for one in batches], selected))
        found = kept_rows(_joined([histograms_of(chunk, plain, windows, "reference") for chunk in chunks]), plain)
    else:
        found = _histograms_op(batches, masks, counts, as_numbers(windows), backend)
    return found[0] if isinstance(images, Tensor) and images.ndim == 3 else found


def maps(counts: str, batch: Tensor, backend: str) -> Tensor:
    """(N, counts, H', W'): the bin of each pixel. The counts must all leave the same margins."""
    if is_exporting_to_onnx():
        check_images(declared(counts), batch.shape[1:], batch.dtype, None)
        return maps_of(batch.detach(), declared(counts), "reference")
    return _maps_op(batch.detach(), counts, backend)


def untraced(function: Callable[..., T], *arguments: Any) -> T:
    """``function(*arguments)``, which a compiler takes as a constant. Counts are plain data, but slow to trace."""
    if not torch.compiler.is_compiling():
        return function(*arguments)
    from lbptorch.engine.constants import as_constant

    return as_constant(function, *arguments)


def _histograms(images: list[Tensor], masks: list[Tensor], text: str, numbers: list[int], backend: str) -> Tensor:
    """``images`` holds one (N, C, H, W) batch, or (C, H, W) images. The masks are like them, with one channel."""
    first = images[0]
    if first.ndim == 4:
        counts, windows, most = _prepared(text, first.shape, first.dtype, first.device, backend, *numbers)
        chunks = parts_of(first, masks[0] if masks else None, most * (torch.get_num_threads() if first.is_cpu else 1))
        return kept_rows(_joined([_of_chunk(chunk, counts, windows, backend) for chunk in chunks]), counts)
    counts = declared(text)
    kinds: dict[tuple[object, ...], list[int]] = {}
    for number, image in enumerate(images):
        kinds.setdefault((image.shape[0], image.dtype, image.device), []).append(number)
    found = []
    for members in kinds.values():
        own, selected = [images[number] for number in members], [masks[number] for number in members if masks]
        found += [_of_chunk(chunk, counts, None, backend) for chunk in _runs(own, selected, text, backend)]
    rows = _joined(found)
    if len(kinds) > 1:
        rows = rows[torch.from_numpy(np.concatenate(list(kinds.values())).argsort()).to(rows.device, non_blocking=True)]
    return kept_rows(rows, counts)


def _runs(images: list[Tensor], masks: list[Tensor], text: str, backend: str) -> Iterator[Chunk]:
    first, shapes = images[0], np.array([image.shape for image in images], np.int64)
    for extreme in {shapes[:, 1].argmin(), shapes[:, 2].argmin(), shapes.prod(1).argmax()}:
        most = _prepared(text, (1, *images[extreme].shape), first.dtype, first.device, backend)[2]
    if first.is_cpu:
        return runs_of(images, masks, shapes, _COPIED_VALUES // len(first), _VALUES_WORTH_A_CALL // len(first))
    return runs_of(images, masks, shapes, most, most)


@lru_cache(maxsize=1024)
def _prepared(
    text: str, shape: Sequence[int], dtype: torch.dtype, device: torch.device, backend: str, *numbers: int
) -> tuple[Declared, Windows | None, int]:
    """Checks a batch of this kind. Also gives how many pixels to take at once, on the CPU for each thread."""
    counts, windows = declared(text), from_numbers(numbers)
    choose_backend(backend, device)
    check_images(counts, shape[1:], dtype, windows)
    if backend == "reference" or device.type != "cpu":
        return counts, windows, (_REFERENCE_VALUES if backend == "reference" else _DEVICE_VALUES) // shape[1]
    is_as_given = counts.spaces <= {None, "rgb"} and dtype in (torch.uint8, torch.uint16)
    is_as_given |= counts.spaces == {None} and all(counts.compare_only)
    return counts, windows, 2**62 if is_as_given else _CACHED_VALUES // shape[1]


def _of_chunk(chunk: Chunk, counts: Declared, windows: Windows | None, backend: str) -> Tensor:
    if chunk.pixels.numel():
        return chunk_histograms(*chunk, None, counts, windows, backend)
    images = len(chunk.pixels if chunk.sizes is None else chunk.sizes)
    return _new_histograms(chunk.pixels, images, counts.rows, counts, windows).zero_()


def _maps(batch: Tensor, text: str, backend: str) -> Tensor:
    counts, _, most = _prepared(text, batch.shape, batch.dtype, batch.device, backend)
    if not len(batch):
        return _empty_maps(batch, text, backend)
    # The maps of the CPU kernels are not worth copying together.
    most = batch.numel() if batch.is_cpu and backend != "reference" else most
    return _joined([chunk_maps(chunk.pixels, counts, backend) for chunk in parts_of(batch, None, most)])


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def kept_rows(found: Tensor, counts: Declared) -> Tensor:
    return found if counts.kept is None else found.index_select(1, on_device(np.array, counts.kept, found.device))


def _new_histograms(like: Tensor, images: int, rows: int, counts: Declared, windows: Windows | None) -> Tensor:
    cells = () if windows is None else (windows.down.windows(like.shape[-2]), windows.across.windows(like.shape[-1]))
    return like.new_empty(
        (images, rows, *cells, counts.bins), dtype=torch.float32 if counts.normalizes else torch.int64
    )


def _empty_histograms(images: list[Tensor], masks: list[Tensor], text: str, numbers: list[int], backend: str) -> Tensor:
    counts, windows, first = declared(text), from_numbers(numbers), images[0]
    check_images(counts, first.shape[-3:], first.dtype, windows)
    rows = counts.rows if counts.kept is None else len(counts.kept)
    return _new_histograms(first, first.shape[0] if first.ndim == 4 else len(images), rows, counts, windows)


def _empty_maps(batch: Tensor, text: str, backend: str) -> Tensor:
    counts = declared(text)
    check_images(counts, batch.shape[1:], batch.dtype, None)
    top, left, bottom, right = counts.reaches[0] if counts.counts[0].border == "valid" else (0, 0, 0, 0)
    size = batch.shape[2] - top - bottom, batch.shape[3] - left - right
    return batch.new_empty((batch.shape[0], counts.rows, *size), dtype=DTYPES[counts.map_dtype])


def _one_by_one(info: Any, dims: tuple[Any, ...], images: list[Tensor], masks: list[Tensor], *options: Any) -> Any:
    """For ``vmap``, which cannot do this by itself for lists."""

    def slices(tensors: list[Tensor], batched: list[int | None], number: int) -> list[Tensor]:
        return [one if dim is None else one.select(dim, number) for one, dim in zip(tensors, batched, strict=True)]

    calls = [(slices(images, dims[0], number), slices(masks, dims[1], number)) for number in range(info.batch_size)]
    return torch.stack([_histograms_op(*tensors, *options) for tensors in calls]), 0


_histograms_op = define_op(
    "histograms(Tensor[] images, Tensor[] masks, str counts, int[] windows, str backend) -> Tensor",
    _histograms,
    _empty_histograms,
)
_maps_op = define_op("maps(Tensor images, str counts, str backend) -> Tensor", _maps, _empty_maps)
torch.library.register_vmap(_histograms_op, _one_by_one)
