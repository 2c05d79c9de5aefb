"""Brings a batch of decoded images to a device."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor


class Upload:
    """On CUDA, a thread fills one pinned buffer with its batch, and copies that on a stream of its own.

    All kernels run on the caller's stream, so they see its weights and each other's tables without further waits,
    while the next thread's copy overlaps them. No buffer is used again here: torch's allocators hand out pinned memory
    only once its copy has ended, and device memory once the streams that were recorded have passed it.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._own = device, threading.local()
        self._computing = torch.cuda.current_stream(device) if device.type == "cuda" else None

    @contextmanager
    def __call__(self, images: Sequence[Tensor]) -> Iterator[list[Tensor]]:
        """The images on the device, to be described within the block."""
        if self._computing is None:
            yield [image.to(self._device) for image in images]
            return
        with torch.cuda.device(self._device):  # or pinning would claim memory on the first card, as a new thread's own
            starts, size = _laid_out(images)
            pinned = torch.empty(size, dtype=torch.uint8, pin_memory=True)
            for view, image in zip(_views(pinned, starts, images), images, strict=True):
                view.copy_(image)
            if not hasattr(self._own, "stream"):
                self._own.stream = torch.cuda.Stream(self._device)
            with torch.cuda.stream(self._own.stream):
                buffer = pinned.to(self._device, non_blocking=True)
            self._computing.wait_stream(self._own.stream)
            buffer.record_stream(self._computing)
            with torch.cuda.stream(self._computing):
                yield _views(buffer, starts, images)


def _laid_out(images: Sequence[Tensor]) -> tuple[list[int], int]:
    """Where each starts, in bytes, and a size for them all that any dtype divides."""
    starts, end = [], 0
    for image in images:
        starts.append(end + -end % image.element_size())
        end = starts[-1] + image.nbytes
    return starts, end + -end % 8


def _views(buffer: Tensor, starts: list[int], images: Sequence[Tensor]) -> list[Tensor]:
    """Channels-last images stay so, which makes filling the buffer a plain copy."""
    typed, views = {dtype: buffer.view(dtype) for dtype in {image.dtype for image in images}}, []
    for start, image in zip(starts, images, strict=True):
        channels, height, width = shape = image.shape
        strides = (1, width * channels, channels) if image.stride(0) == 1 else (height * width, width, 1)
        views.append(typed[image.dtype].as_strided(shape, strides, start // image.itemsize))
    return views
