"""The processes that share an extraction."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from lbptorch._utils.remarks import remark

T = TypeVar("T")


class Processes(Protocol):
    """What an extraction needs of a launched ``lightning.Fabric``, or of its strategy."""

    @property
    def global_rank(self) -> int: ...

    @property
    def world_size(self) -> int: ...

    def broadcast(self, obj: Any, src: int = 0) -> Any: ...


class OneProcess:
    global_rank, world_size = 0, 1

    def broadcast(self, obj: Any, src: int = 0) -> Any:
        return obj


def by_the_first(processes: Processes, work: Callable[[], T]) -> T:
    return _shared(processes, work, range(1))[0]


def by_each(processes: Processes, work: Callable[[], T]) -> list[T]:
    return _shared(processes, work, range(processes.world_size))


def _shared(processes: Processes, work: Callable[[], T], ranks: range) -> list[T]:
    """All get the results of these ranks. If one of them fails, all do, so that none is left waiting."""
    result, failure = None, None
    try:
        result = work() if processes.global_rank in ranks else None
    except Exception as error:
        failure = error
        if len(ranks) > 1:
            remark(f"process {processes.global_rank} has stopped, and the others finish their shares: {error}")
    answers = [processes.broadcast((result, None if failure is None else str(failure)), rank) for rank in ranks]
    if failure is not None:
        raise failure
    for rank, (_, cause) in zip(ranks, answers, strict=True):
        if cause is not None:
            raise RuntimeError(f"process {rank} failed: {cause}")
    return [result for result, _ in answers]
