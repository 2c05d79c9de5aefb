"""Runs a descriptor over many images. Each thread decodes and describes its own, so the two overlap."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from tqdm import tqdm

from lbptorch.data.collection import Collection, Item
from lbptorch.data.images import ImageError, read_image

T = TypeVar("T")

_IMAGES_PER_TASK = {"cpu": 64, "cuda": 256}
_PIXELS_PER_BATCH = {"cpu": 2**21, "cuda": 2**25}


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def describe_collection(
    collection: Collection, features: nn.Module, device: torch.device | str | None = None, progress: bool = False
) -> Tensor:
    """The features of every image, on the CPU. An image that cannot be used is an error."""
    rows = torch.empty(0)
    for number, row in enumerate(describe_items(collection, features, device, progress)):
        if isinstance(row, ImageError):
            raise row
        if number == 0:
            rows = row.new_empty(len(collection), *row.shape)
        rows[number] = row
    return rows


def describe_items(
    collection: Collection, features: nn.Module, device: torch.device | str | None = None, progress: bool = False
) -> Iterator[Tensor | ImageError]:
    """For each image in order, its features or why it has none."""

    def load(item: Item) -> tuple[None, Tensor]:
        return None, item.cropped(read_image(collection.file(item)))

    for item, _, result in describe_each(collection.items, load, features, device, progress):
        yield result if isinstance(result, Tensor) else ImageError(collection.file(item), str(result))


def describe_each(
    items: Sequence[T],
    load: Callable[[T], tuple[Any, Tensor | None]],
    features: nn.Module,
    device: torch.device | str | None,
    progress: bool,
) -> Iterator[tuple[T, Any, Tensor | str | None]]:
    """For each item in order: the item, the note that ``load`` gave with its image, and the image's features.

    In place of the features stands the cause if there are none, or None if ``load`` gave no image.
    """
    target = default_device() if device is None else torch.device(device)
    kind, threads = "cuda" if target.type == "cuda" else "cpu", torch.get_num_threads()
    features.to(target)

    def work(task: Sequence[T]) -> list[list[Any]]:
        results: list[list[Any]] = []
        waiting: list[list[Any]] = []
        pixels = 0
        for item in task:
            try:
                results.append([item, *load(item)])
            except (OSError, ValueError) as error:
                results.append([item, None, _cause(error)])
            if isinstance(image := results[-1][2], Tensor):
                waiting.append(results[-1])
                pixels += image[0].numel()
            if pixels >= _PIXELS_PER_BATCH[kind]:
                _describe_in_place(waiting, features, target)
                waiting, pixels = [], 0
        _describe_in_place(waiting, features, target)
        return results

    size = max(min(_IMAGES_PER_TASK[kind], len(items) // (4 * threads)), 1)
    tasks = [items[start : start + size] for start in range(0, len(items), size)]
    with tqdm(total=len(items), unit="image", disable=not progress, leave=False) as bar:
        for results in _in_order(work, tasks, threads) if len(tasks) > 1 else map(work, tasks):
            bar.update(len(results))
            yield from (tuple(result) for result in results)


def _in_order(work: Callable[[Any], T], tasks: Sequence[Any], threads: int) -> Iterator[T]:
    """Like ``pool.map``, but only a few tasks ahead, so that memory stays flat."""
    pending: deque[Future[T]] = deque()
    pool = ThreadPoolExecutor(threads, "lbptorch-describe", _use_one_thread)
    try:
        for task in tasks:
            pending.append(pool.submit(work, task))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # the workers' setting is also what new threads would start with


def _use_one_thread() -> None:
    torch.get_num_threads()  # torch applies its default on a thread's first call, so make that call first
    torch.set_num_threads(1)


@torch.no_grad()
def _describe_in_place(results: list[list[Any]], features: nn.Module, device: torch.device) -> None:
    if not results:
        return
    images = [result[2] for result in results]
    if device.type == "cuda":
        images = [image if image.is_cuda else image.pin_memory() for image in images]
    try:
        rows = features([image.to(device, non_blocking=True) for image in images]).cpu()
    except ValueError as error:
        if len(results) == 1:
            results[0][2] = _cause(error)
        for result in results if len(results) > 1 else ():  # find out which of them it was
            _describe_in_place([result], features, device)
        return
    for result, row in zip(results, rows, strict=True):
        result[2] = row


def _cause(error: Exception) -> str:
    return error.cause if isinstance(error, ImageError) else getattr(error, "strerror", None) or str(error)
