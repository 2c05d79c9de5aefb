"""Expression trees in which equal parts are one object, so that they are compared, and computed, once."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self, TypeVar
from weakref import WeakValueDictionary


class Node:
    name: str
    arguments: tuple[Any, ...]

    _existing: ClassVar[WeakValueDictionary[Any, Any]] = WeakValueDictionary()

    def __new__(cls, name: str, *arguments: Any) -> Self:
        node = super().__new__(cls)
        node.name, node.arguments = name, arguments
        return cls._existing.setdefault((cls, name, arguments), node)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, *self.arguments)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.arguments))})"

    @property
    def parts(self) -> list[Self]:
        return [argument for argument in self.arguments if isinstance(argument, type(self))]


N = TypeVar("N", bound=Node)


def in_order(roots: Iterable[N]) -> list[N]:
    """Each node once, after all its parts."""
    done: dict[N, None] = {}
    waiting: list[tuple[N | None, Iterator[N]]] = [(None, iter(roots))]
    while waiting:  # long sums would be too deep for recursion
        node, parts = waiting[-1]
        if (part := next((one for one in parts if one not in done), None)) is not None:
            waiting.append((part, iter(part.parts)))
        elif waiting.pop() and node is not None:
            done[node] = None
    return list(done)
