"""Runs a program on the CPU."""

from functools import lru_cache, partial
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lbptorch.kernels.cpu.running.records import JOB
from lbptorch.kernels.cpu.running.schedule import schedule
from lbptorch.kernels.cpu.running.tiling import run_tiles, to_shares
from lbptorch.kernels.cpu.runtime import Array
from lbptorch.kernels.cpu.threads import run_in_slices
from lbptorch.kernels.cpu.transpose import SQUARE, channels_first, suits
from lbptorch.patterns.cells import Cells, cell_edge
from lbptorch.patterns.program import Batch, Program

_CODES_WORTH_A_THREAD = 2**21
_CACHED_VALUES = 2**20  # for each thread
_FEWEST_ROWS, _FEWEST_ROWS_OF_CELLS = 32, 8  # of a band; and to share among threads
_ALL_ROWS, _NO_MEANS = np.array([0, 2**31]), np.empty((0, 0), np.int64)


class _Job(NamedTuple):
    record: Array
    shape: tuple[int, ...]  # of an image's result
    dtype: Any
    shares: bool
    sizes: Array
    owned: tuple[Any, ...]  # what the record has the addresses of


def run(program: Program, batch: Batch) -> Tensor:
    """As the reference."""
    count, channels, height, width = batch.planes[0].shape
    if channels >= SQUARE and batch.sizes is None and any(map(_is_interleaved, batch.planes)):
        return _run_planar(program, batch)
    job = _job(program, batch.pooled, *((0, 0) if (is_ragged := batch.sizes is not None) else (height, width)))
    count, codes = (batch.images, width // batch.images) if is_ragged else (count, height * width)
    # NumPy asks for huge pages, which are several times as quick to touch for the first time.
    out = (np.empty if program.result == "maps" else np.zeros)((count, *job.shape), job.dtype)
    codes *= len(program.tasks)
    if count * codes <= _CODES_WORTH_A_THREAD or torch.get_num_threads() == 1:
        _run_tiles(job, batch, _ALL_ROWS, 0, count, job.shares, out)
    elif codes <= _CODES_WORTH_A_THREAD or is_ragged:
        tiles = partial(_run_tiles, job, batch, _ALL_ROWS)
        grain = _CODES_WORTH_A_THREAD // max(codes, 1)
        run_in_slices(lambda start, stop: tiles(start, stop, job.shares, out[start:]), count, grain)
    else:
        _run_in_bands(program, job, batch, min(-(-codes // _CODES_WORTH_A_THREAD), -(-height // _FEWEST_ROWS)), out)
        if job.shares:
            run_in_slices(lambda start, stop: to_shares(job.record, _bytes_of(out[start:stop])), count, 1)
    if program.result == "counts":
        out = out.view(np.float32) if job.shares else out.astype(np.int64)
    return torch.from_numpy(out)


def _is_interleaved(planes: Tensor) -> bool:
    """Channels-last, with so many channels that fetching each by itself would read all of them many times."""
    return planes.stride(1) == 1 < planes.stride(3) and suits(planes.permute(0, 2, 3, 1))


def _run_planar(program: Program, batch: Batch) -> Tensor:
    count, parts = _CACHED_VALUES * torch.get_num_threads() // max(one[0].numel() for one in batch.planes) or 1, []
    for first in range(0, batch.images, count):
        planes = [one[first : first + count] for one in batch.planes]
        planes = [channels_first(one.permute(0, 2, 3, 1)) if _is_interleaved(one) else one for one in planes]
        means = None if batch.means is None else batch.means[first : first + count]
        parts.append(run(program, batch._replace(planes=tuple(planes), means=means)))
    return torch.cat(parts)


def _run_tiles(job: _Job, batch: Batch, bands: Array, start: int, stop: int, shares: bool, out: Array) -> None:
    planes, sizes, _, means, _ = batch
    views: list[int] = []
    for one in planes:
        views += one.data_ptr(), *one.shape, *one.stride()
    given = job.sizes if sizes is None else sizes, _NO_MEANS if means is None else means.numpy()
    run_tiles(job.record, np.array(views), *given, bands, start, stop, shares, _bytes_of(out))


def _bytes_of(results: Array) -> Array:
    return results.reshape(len(results), -1).view(np.uint8)


@lru_cache(maxsize=1024)
def _job(program: Program, pooled: Cells | None, height: int, width: int) -> _Job:
    """A ragged batch has no height and width."""
    cell_count, axes = 1 if pooled is None else pooled[0].cells * pooled[1].cells, np.array(pooled or ())
    planned, record = schedule(program, cell_count > 1), np.zeros(1, JOB)
    fields = {"histograms": program.rows, "bins": program.bins, "is_ragged": not height, "cell_count": cell_count}
    for name, value in (planned | fields | {"pooled": axes if pooled else 0}).items():
        record[name] = value.ctypes.data if isinstance(value, np.ndarray) else value
    (top, left, bottom, right), dtype = program.tasks[0].margins, program.tasks[0].step.loop[-1].dtype
    if program.result == "maps":
        shape: tuple[int, ...] = program.rows, height - top - bottom, width - left - right
    else:
        shape, dtype = (program.rows * cell_count, program.bins), "int32" if program.result == "counts" else "int64"
    sizes = np.array([(0, height, width)])
    return _Job(record.view(np.int64), shape, np.dtype(dtype), any(program.normalized), sizes, (planned, axes))


def _run_in_bands(program: Program, job: _Job, batch: Batch, parts: int, out: Array) -> None:
    """Threads share each image. They take whole rows of cells if there are enough, and else count apart."""
    height, (axis, *others) = batch.planes[0].shape[2], {task.cells(batch.pooled)[0] for task in program.tasks}
    if by_cells := not others and axis.cells >= _FEWEST_ROWS_OF_CELLS:
        parts = min(parts, axis.cells)
        bands = np.array([cell_edge(part * axis.cells // parts, height, axis) for part in range(parts + 1)])
    else:
        bands = np.arange(parts + 1) * height // parts
    adding = Lock()

    def work(start: int, stop: int) -> None:
        shared = out[start // parts : -(-stop // parts)]
        own = shared if by_cells or program.result == "maps" else np.zeros_like(shared)
        _run_tiles(job, batch, bands, start, stop, False, own)
        if own is not shared:
            with adding:
                shared += own

    run_in_slices(work, len(out) * parts, 1)
