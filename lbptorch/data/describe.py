"""Runs a descriptor over many images. Each thread decodes and describes its own, so the two overlap."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from tqdm import tqdm

from lbptorch._utils.devices import CPU, Device, chosen_device, placed
from lbptorch._utils.files import digest
from lbptorch._utils.modules import evaluating
from lbptorch.data.collection import Collection, Item
from lbptorch.data.images import ImageError, Pending, joined_errors
from lbptorch.data.memory import Budget, is_out_of_memory
from lbptorch.descriptors.base import Descriptor

T = TypeVar("T")

_IMAGES_PER_TASK = {"cpu": 64, "cuda": 256}
_VALUES_PER_BATCH = {"cpu": 3 * 2**21, "cuda": 3 * 2**24}


@dataclass(slots=True)
class Outcome:
    """What became of one item. It has neither a row nor a cause if there was no image to describe."""

    note: Any = None  # whatever ``load`` wants to remember
    image: Pending | None = None  # until it is decoded
    needs_row: bool = True
    content: str | None = None  # equal for equal pixels
    row: Tensor | None = None
    cause: str | None = None  # of a failure


Batch = list[tuple[Tensor, Outcome]]


def describe_collection(
    collection: Collection, features: nn.Module, device: Device = None, progress: bool = False
) -> Tensor:
    """The features of every image, on the CPU. An image that cannot be used is an error.

    ``features`` runs in eval mode, and gets lists of (C, H, W) images.
    """
    return describe_with_contents(collection, features, device, progress)[0]


def describe_with_contents(
    collection: Collection, features: nn.Module, device: Device, progress: bool
) -> tuple[Tensor, list[str]]:
    """Also what :meth:`Collection.with_contents` takes, to know the copies."""
    rows, contents, errors = torch.empty(0), [], []
    for number, described in enumerate(describe_items(collection, features, device, progress)):
        if isinstance(described, ImageError):
            errors.append(described)
        elif not errors:
            row, content = described
            if number == 0:
                rows = row.new_empty(len(collection), *row.shape)
            rows[number] = row
            contents.append(content)
    if errors:
        raise joined_errors(errors)
    return rows, contents


def describe_items(
    collection: Collection, features: nn.Module, device: Device = None, progress: bool = False
) -> Iterator[tuple[Tensor, str] | ImageError]:
    """For each image in order, its features and a digest of its pixels, or why it has none."""
    items = collection.items
    outcomes = describe_each(
        items, collection.file, lambda item: Outcome(image=collection.pending(item)), features, device, progress
    )
    for item, outcome in zip(items, outcomes, strict=True):
        if outcome.row is None:
            yield ImageError(collection.file(item).removeprefix("./"), str(outcome.cause))
        else:
            yield outcome.row, str(outcome.content)


def describe_each(
    items: Sequence[Item],
    file: Callable[[Item], str | None],
    load: Callable[[Item], Outcome],
    features: nn.Module,
    device: Device,
    progress: bool,
) -> Iterator[Outcome]:
    """The outcome of each item, in order. ``load`` begins it, with an image unless that is to be passed over."""
    target, budget = chosen_device(device), Budget()
    if target.type != "cuda" and isinstance(features, Descriptor):
        target = CPU  # which has the kernels
    features, allows_threads = placed(features, target), target.type in ("cpu", "cuda")  # threads can crash MPS
    kind, threads = "cuda" if target.type == "cuda" else "cpu", torch.get_num_threads()

    def work(task: Sequence[Item]) -> list[Outcome]:
        outcomes, waiting, values = [], Batch(), 0
        for item in task:
            try:
                with budget.for_file(file(item)):
                    outcome = load(item)
                    size = outcome.image.values if outcome.image else 0
                    if size < _VALUES_PER_BATCH[kind]:
                        waiting += _decoded(outcome)
                        values += size
                    else:
                        with budget.for_values(size):
                            _describe_batch(_decoded(outcome), features, target)
            except (OSError, ValueError, MemoryError, RuntimeError) as error:
                outcome = Outcome(cause=_cause(error))
            outcomes.append(outcome)
            if values >= _VALUES_PER_BATCH[kind]:
                _describe_batch(waiting, features, target)
                waiting, values = [], 0
        _describe_batch(waiting, features, target)
        return outcomes

    size = max(min(_IMAGES_PER_TASK[kind], len(items) // (4 * threads)), 1)
    tasks = [items[start : start + size] for start in range(0, len(items), size)]
    bar = tqdm(total=len(items), unit="image", disable=None if progress else True, leave=False)  # None: on terminals
    with evaluating(features), bar:
        for outcomes in _in_order(work, tasks, threads) if len(tasks) > 1 and allows_threads else map(work, tasks):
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


def _decoded(outcome: Outcome) -> Batch:
    """The outcome with its image, if that is to be described."""
    if outcome.image is None:
        return []
    image, outcome.image = outcome.image.decode(), None
    outcome.content = digest(image)
    return [(image, outcome)] if outcome.needs_row else []


@torch.no_grad()
def _describe_batch(batch: Batch, features: nn.Module, device: torch.device) -> None:
    """Give each outcome its image's row, or the cause if the descriptor refuses the image or memory runs out."""
    if not batch:
        return
    try:
        rows = features(_uploaded([image for image, _ in batch], device)).cpu()
    except (ValueError, MemoryError, RuntimeError) as error:
        cause = _cause(error)
    else:
        for (_, outcome), row in zip(batch, rows, strict=True):
            outcome.row = row
        return
    if len(batch) == 1:
        batch[0][1].cause = cause
    else:
        for one in batch:  # find out which of them it was
            _describe_batch([one], features, device)


def _uploaded(images: list[Tensor], device: torch.device) -> list[Tensor]:
    if device.type == "cuda":
        with torch.cuda.device(device):  # or pinning would claim memory on the first card, as a new thread's own
            images = [image if image.is_cuda else image.pin_memory() for image in images]
    return [image.to(device, non_blocking=device.type == "cuda") for image in images]


def _cause(error: Exception) -> str:
    """Of an error that one image is to blame for. Any other is raised again."""
    if is_out_of_memory(error):
        return "there is not enough memory to describe it"
    if isinstance(error, RuntimeError):
        raise error
    return error.cause if isinstance(error, ImageError) else getattr(error, "strerror", None) or str(error)
