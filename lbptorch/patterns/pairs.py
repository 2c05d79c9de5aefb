"""Which plane gives the centre, and which the neighbours."""

from collections.abc import Sequence
from numbers import Integral

from lbptorch._utils.checks import check_choice

Pairs = str | Sequence[Sequence[int]]


def channel_pairs(pairs: Pairs, channels: int) -> list[tuple[int, int]]:
    """Spell out ``pairs`` as (centre plane, neighbour plane).

    >>> channel_pairs("opponent", 2)
    [(0, 0), (0, 1), (1, 1)]
    """
    if isinstance(pairs, str):
        check_choice("pairs", pairs, ("all", "within", "opponent"))
        if pairs == "within":
            return [(plane, plane) for plane in range(channels)]
        return [(c, k) for c in range(channels) for k in range(c if pairs == "opponent" else 0, channels)]
    if not isinstance(pairs, Sequence) or not pairs or not all(_is_pair(pair) for pair in pairs):
        raise ValueError(f"pairs must be a name or a list of (centre, neighbour) planes, got {pairs!r}")
    listed = [(int(pair[0]), int(pair[1])) for pair in pairs]
    for pair in listed:
        if min(pair) < 0 or max(pair) >= channels:
            raise ValueError(f"pair {pair} names a plane outside the {channels} channel(s)")
    return listed


def _is_pair(pair: object) -> bool:
    return isinstance(pair, Sequence) and len(pair) == 2 and all(isinstance(i, Integral) for i in pair)
