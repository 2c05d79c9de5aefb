"""Runs a fused :class:`Loop` over images, on the CPU."""

from collections.abc import Callable

import numpy as np
import torch
from numba import uint8, uint32, uint64
from torch import Tensor

from lbptorch._utils.once import once
from lbptorch.kernels.cpu.codegen.pixel_loop import RUN, Loop
from lbptorch.kernels.cpu.gather import copy_row
from lbptorch.kernels.cpu.intrinsics import prefetch
from lbptorch.kernels.cpu.machine import address_of, call_at
from lbptorch.kernels.cpu.runtime import Array, View, flat_view, helper, kernel
from lbptorch.kernels.cpu.threads import run_in_slices

__all__ = ["Loop", "compute", "look_up"]

_AHEAD = 64
_PIXELS_WORTH_A_THREAD = 2**17


def compute(loop: Loop, images: Tensor) -> tuple[Tensor, bool]:
    """The planes, and whether all floats lay in [0, 1]."""
    return _run(lambda *job: _compute(loop.address, images.shape[1], *job), loop, images)


def look_up(loop: Loop, images: Tensor) -> Tensor:
    """The planes of uint8 RGB images, from a table of 64 MB that computes each colour when it is first met."""
    table = _table(loop)
    return _run(lambda *job: _look_up(loop.address, table, *job), loop, images)[0]


@once
def _table(loop: Loop) -> Array:
    """The entry at ``R << 16 | G << 8 | B`` holds one inverted byte per component, or 0 if it is not filled in."""
    return np.zeros(2**24, np.uint32)


def _run(fill: Callable[..., bool], loop: Loop, images: Tensor) -> tuple[Tensor, bool]:
    count, _, height, width = images.shape
    pixels, planes = flat_view(images.flatten(2)), np.empty((count, loop.components, height * width), loop.dtype)
    runs, grain, answers = -(-height * width // RUN), _PIXELS_WORTH_A_THREAD // min(RUN, height * width), []
    run_in_slices(lambda start, stop: answers.append(fill(pixels, runs, start, stop, planes)), count * runs, grain)
    return torch.from_numpy(planes.reshape(count, -1, height, width)), all(answers)


@kernel
def _compute(address: int, channels: int, images: View, runs: int, start: int, stop: int, out: Array) -> bool:
    given, found, in_range = np.zeros(channels * RUN, images[0].dtype), np.empty(out.shape[1] * RUN, out.dtype), True
    for item in range(start, stop):
        image, first, length = _load_run(images, item, runs, out.shape[2], given)
        if isinstance(given[0], (np.float32, np.float64)):
            for i in range(uint64(len(given))):
                in_range &= (given[i] >= given.dtype.type(0)) & (given[i] <= given.dtype.type(1))
        call_at(address, (address_of(given), address_of(found), length))
        for plane in range(out.shape[1]):
            copy_row(found, plane * RUN, 1, out[image, plane], first, length)
    return in_range


@kernel
def _look_up(address: int, table: Array, images: View, runs: int, start: int, stop: int, out: Array) -> None:
    rgb, found = np.zeros(3 * RUN, np.uint8), np.zeros(4 * RUN, np.uint8)
    keys, entries, places = np.zeros(RUN + _AHEAD, np.uint32), np.empty(RUN, np.uint32), np.empty(RUN, np.uint32)
    for item in range(start, stop):
        image, first, length = _load_run(images, item, runs, out.shape[2], rgb)
        for i in range(uint64(length)):
            keys[i] = uint32(rgb[i]) << 16 | uint32(rgb[uint64(RUN) + i]) << 8 | rgb[uint64(2 * RUN) + i]
        for i in range(uint64(length)):
            prefetch(table, keys[i + uint64(_AHEAD)])
            entries[i] = table[keys[i]]
        least = uint32(1)
        for i in range(uint64(length)):
            least = min(least, entries[i])
        if not least:
            _fill_in(address, table, keys, entries[:length], rgb, found, places)
        for component in range(out.shape[1]):
            plane, shift = out[image, component, first:], uint32(8 * component & 31)
            for i in range(uint64(length)):
                plane[i] = ~uint8(entries[i] >> shift)


@helper
def _fill_in(address: int, table: Array, keys: Array, entries: Array, rgb: Array, found: Array, places: Array) -> None:
    missing = 0
    for i in range(len(entries)):
        places[missing], rgb[missing], rgb[RUN + missing], rgb[2 * RUN + missing] = (
            i,
            rgb[i],
            rgb[RUN + i],
            rgb[2 * RUN + i],
        )
        missing += not entries[i]
    call_at(address, (address_of(rgb), address_of(found), missing))
    for i in range(missing):
        entry = found[i] | found[RUN + i] << 8 | found[2 * RUN + i] << 16 | found[3 * RUN + i] << 24
        table[keys[places[i]]] = entries[places[i]] = ~uint32(entry)


@helper(forceinline=True)
def _load_run(images: View, item: int, runs: int, area: int, run: Array) -> tuple[int, int, int]:
    """Copy a run of pixels, a plane at a time; return its image, its first pixel and its length."""
    (pixels, strides), image, first = images, item // runs, item % runs * RUN
    length = min(RUN, area - first)
    for channel in range(len(run) // RUN):
        source = image * strides[0] + channel * strides[1] + first * strides[2]
        copy_row(pixels, source, strides[2], run, channel * RUN, length)
    return image, first, length
