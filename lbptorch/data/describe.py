"""Runs a descriptor over many images. Each thread decodes and describes its own, so the two overlap."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from tqdm import tqdm

from lbptorch._utils.devices import CPU, Device, chosen_device, placed
from lbptorch._utils.files import digest
from lbptorch._utils.modules import evaluating
from lbptorch.data.collection import Collection
from lbptorch.data.images import ImageError, Pending, Transform, joined_errors, pending_item
from lbptorch.data.items import Item
from lbptorch.data.locations import SourceError
from lbptorch.data.memory import NO_MEMORY, Budget, is_out_of_memory
from lbptorch.data.readers.base import Sample
from lbptorch.data.threads import in_order, tasks_of
from lbptorch.data.upload import Upload
from lbptorch.descriptors.base import Descriptor
from lbptorch.learn.reading import Reading

Entry = TypeVar("Entry")

_IMAGES_PER_TASK = {"cpu": 64, "cuda": 256}
_BYTES_PER_TASK = {"cpu": 2**19, "cuda": 2**24}
_VALUES_PER_BATCH = {"cpu": 3 * 2**21, "cuda": 3 * 2**24}
_THREADS_THAT_WAIT = 16  # for files that are each a request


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
    """Decode every image of a collection, and compute its features.

    Several threads decode and describe at once. Whatever the order of the collection's items, their source is read in
    one pass. For more features than fit in memory, use :func:`extract`.

    Args:
        collection: The images, as :func:`open_dataset` gives them.
        features: A descriptor, or any module that takes a list of (C, H, W) images and gives a row for each. It runs in
            eval mode, without gradients.
        device: Where the work is done. By default that is the current CUDA device if there is one, and otherwise the
            CPU.
        progress: Whether to show a progress bar, if standard error is a terminal.

    Returns:
        One row for each image, in the collection's order and on the CPU. For a descriptor that is
        (N, histograms, bins).

    Raises:
        ValueError: If any image cannot be read or described.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> lbptorch.describe_collection(lbptorch.open_dataset("photos"), lbptorch.LBPHistogram("gray")).shape
        torch.Size([27, 1, 256])
    """
    return describe_with_contents(collection, features, device, progress)[0]


def describe_with_contents(
    collection: Collection, features: nn.Module, device: Device, progress: bool
) -> tuple[Tensor, list[str]]:
    """Also what :meth:`Collection.with_contents` takes, to know the copies."""
    order, rows, contents, errors = collection.reading_order(), torch.empty(0), [""] * len(collection), []
    how = collection.reading, collection.transform, features, device, progress
    described = describe_samples(collection.subset(order).samples(), *how, len(order), collection.source.is_remote)
    for row, (item, outcome) in zip(order, described, strict=True):
        if outcome.row is None:
            errors.append(ImageError(collection.file(item).removeprefix("./"), str(outcome.cause)))
        elif not errors:
            if not len(rows):
                rows = outcome.row.new_empty(len(collection), *outcome.row.shape)
            rows[row], contents[row] = outcome.row, str(outcome.content)
    if errors:
        raise joined_errors(errors)
    return rows, contents


def describe_samples(
    samples: Iterable[Sample],
    reading: Reading,
    transform: Transform | None,
    features: nn.Module,
    device: Device,
    progress: bool,
    total: int | None,
    is_remote: bool,
) -> Iterator[tuple[Item, Outcome]]:
    """For each sample in order, its features and a digest of its pixels, or why it has none."""

    def load(sample: Sample) -> Outcome:
        return Outcome(image=pending_item(sample.item, sample.load(), reading, transform))

    described = describe_each(samples, lambda one: one.size, load, features, device, progress, total, is_remote)
    return ((sample.item, outcome) for sample, outcome in described)


def describe_each(
    entries: Iterable[Entry],
    size_of: Callable[[Entry], int],
    load: Callable[[Entry], Outcome],
    features: nn.Module,
    device: Device,
    progress: bool,
    total: int | None = None,
    is_remote: bool = False,
) -> Iterator[tuple[Entry, Outcome]]:
    """Each entry with its outcome, in order. ``load`` begins that, with an image unless it is to be passed over.

    ``size_of`` gives the bytes that an entry holds or will read. ``is_remote`` says that ``load`` mostly waits.
    """
    target, budget = chosen_device(device), Budget()
    if target.type != "cuda" and isinstance(features, Descriptor):
        target = CPU  # which has the kernels
    if any(tensor.numel() for tensor in chain(features.parameters(), features.buffers())):
        features = placed(features, target)
    allows_threads = target.type in ("cpu", "cuda")  # threads can crash MPS
    kind, upload = "cuda" if target.type == "cuda" else "cpu", Upload(target)
    threads = max(torch.get_num_threads(), _THREADS_THAT_WAIT if is_remote else 1)

    def work(task: list[Entry]) -> list[tuple[Entry, Outcome]]:
        outcomes, waiting, values = [], Batch(), 0
        for entry in task:
            try:
                with budget.for_file(size_of(entry)):
                    outcome = load(entry)
                    size = outcome.image.values if outcome.image else 0
                    if size < _VALUES_PER_BATCH[kind]:
                        waiting += _decoded(outcome)
                        values += size
                    else:
                        with budget.for_values(size):
                            _describe_batch(_decoded(outcome), features, upload)
            except (OSError, ValueError, MemoryError, RuntimeError) as error:
                outcome = Outcome(cause=cause_of(error))
            outcomes.append((entry, outcome))
            if values >= _VALUES_PER_BATCH[kind]:
                _describe_batch(waiting, features, upload)
                waiting, values = [], 0
        _describe_batch(waiting, features, upload)
        return outcomes

    most = _IMAGES_PER_TASK[kind] if total is None else max(min(_IMAGES_PER_TASK[kind], total // (4 * threads)), 1)
    tasks = tasks_of(entries, size_of, most, _BYTES_PER_TASK[kind])
    results = in_order(work, tasks, threads) if total != 1 and allows_threads else (work(task) for task, _ in tasks)
    bar = tqdm(total=total, unit="image", disable=None if progress else True, leave=False)  # None: on terminals
    with evaluating(features), bar:
        for outcomes in results:
            bar.update(len(outcomes))
            yield from outcomes


def _decoded(outcome: Outcome) -> Batch:
    """The outcome with its image, if that is to be described."""
    if outcome.image is None:
        return []
    image, outcome.image = outcome.image.decode(), None
    outcome.content = digest(image)
    return [(image, outcome)] if outcome.needs_row else []


@torch.no_grad()
def _describe_batch(batch: Batch, features: nn.Module, upload: Upload) -> None:
    """Give each outcome its image's row, or the cause if the descriptor refuses the image or memory runs out."""
    if not batch:
        return
    try:
        with upload([image for image, _ in batch]) as images:
            rows = features(images).cpu()
    except (ValueError, MemoryError, RuntimeError) as error:
        cause = cause_of(error)
    else:
        for (_, outcome), row in zip(batch, rows, strict=True):
            outcome.row = row
        return
    if len(batch) == 1:
        batch[0][1].cause = cause
    else:
        for one in batch:  # find out which of them it was
            _describe_batch([one], features, upload)


def cause_of(error: Exception) -> str:
    """Of an error that one image is to blame for. Any other is raised again."""
    if is_out_of_memory(error):
        return f"{NO_MEMORY} to describe it"
    if isinstance(error, (RuntimeError, SourceError)):
        raise error
    return error.cause if isinstance(error, ImageError) else getattr(error, "strerror", None) or str(error)
