"""Runs a descriptor over many images. Each thread decodes and describes its own, so the two overlap."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from tqdm import tqdm

from lbptorch._utils.devices import Device, chosen_device, placed
from lbptorch.data.collection import Collection, Item
from lbptorch.data.images import ImageError, joined_errors
from lbptorch.nn.base import evaluating

T = TypeVar("T")

_IMAGES_PER_TASK = {"cpu": 64, "cuda": 256}
_PIXELS_PER_BATCH = {"cpu": 2**21, "cuda": 2**25}


@dataclass(slots=True)
class Outcome:
    """What became of one item. It has neither a row nor a cause if there was no image to describe."""

    note: Any = None  # what ``load`` gave with the image
    row: Tensor | None = None
    cause: str | None = None  # of a failure


def describe_collection(
    collection: Collection, features: nn.Module, device: Device = None, progress: bool = False
) -> Tensor:
    """The features of every image, on the CPU. An image that cannot be used is an error.

    ``features`` runs in eval mode, and gets lists of (3, H, W) images.
    """
    rows, errors = torch.empty(0), []
    for number, row in enumerate(describe_items(collection, features, device, progress)):
        if isinstance(row, ImageError):
            errors.append(row)
        elif not errors:
            if number == 0:
                rows = row.new_empty(len(collection), *row.shape)
            rows[number] = row
    if errors:
        raise joined_errors(errors)
    return rows


def describe_items(
    collection: Collection, features: nn.Module, device: Device = None, progress: bool = False
) -> Iterator[Tensor | ImageError]:
    """For each image in order, its features or why it has none."""
    outcomes = describe_each(collection.items, lambda item: (None, collection.image(item)), features, device, progress)
    for item, outcome in zip(collection.items, outcomes, strict=True):
        if outcome.row is None:
            yield ImageError(collection.file(item).removeprefix("./"), str(outcome.cause))
        else:
            yield outcome.row


def describe_each(
    items: Sequence[Item],
    load: Callable[[Item], tuple[Any, Tensor | None]],
    features: nn.Module,
    device: Device,
    progress: bool,
) -> Iterator[Outcome]:
    """The outcome of each item, in order. ``load`` gives a note, and the image unless it is to be passed over."""
    target = chosen_device(device)
    features = placed(features, target)
    kind, threads = "cuda" if target.type == "cuda" else "cpu", torch.get_num_threads()

    def work(task: Sequence[Item]) -> list[Outcome]:
        outcomes = [Outcome() for _ in task]
        waiting, pixels = [], 0
        for item, outcome in zip(task, outcomes, strict=True):
            try:
                outcome.note, image = load(item)
            except (OSError, ValueError) as error:
                outcome.cause, image = _cause(error), None
            if image is not None:
                waiting.append((image, outcome))
                pixels += image[0].numel()
            if pixels >= _PIXELS_PER_BATCH[kind]:
                _describe_batch(waiting, features, target)
                waiting, pixels = [], 0
        if waiting:
            _describe_batch(waiting, features, target)
        return outcomes

    size = max(min(_IMAGES_PER_TASK[kind], len(items) // (4 * threads)), 1)
    tasks = [items[start : start + size] for start in range(0, len(items), size)]
    with evaluating(features), tqdm(total=len(items), unit="image", disable=not progress, leave=False) as bar:
        for outcomes in _in_order(work, tasks, threads) if len(tasks) > 1 else map(work, tasks):
            bar.update(len(outcomes))
            yield from outcomes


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
def _describe_batch(batch: list[tuple[Tensor, Outcome]], features: nn.Module, device: torch.device) -> None:
    """Give each outcome its image's row, or the cause if the descriptor refuses the image."""
    images, outcomes = zip(*batch, strict=True)
    if device.type == "cuda":
        with torch.cuda.device(device):  # or pinning would claim memory on the first card, as a new thread's own
            images = tuple(image if image.is_cuda else image.pin_memory() for image in images)
    try:
        rows = features([image.to(device, non_blocking=True) for image in images]).cpu()
    except ValueError as error:
        if len(batch) == 1:
            outcomes[0].cause = _cause(error)
        else:
            for one in batch:  # find out which of them it was
                _describe_batch([one], features, device)
    else:
        for outcome, row in zip(outcomes, rows, strict=True):
            outcome.row = row


def _cause(error: Exception) -> str:
    return error.cause if isinstance(error, ImageError) else getattr(error, "strerror", None) or str(error)
