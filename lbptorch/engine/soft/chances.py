"""From the logits of a code's bits to the chance of each bin. Tensors are (…, bits or bins, pixels)."""

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from lbptorch.engine.counts import Code
from lbptorch.kernels.constants import on_device
from lbptorch.patterns.halves import Bits, halves_of, leaves_a_rest, listed_codes


def bin_chances(code: Code, logits: Tensor) -> Tensor:
    """For ``"levels"``, the logits are those of reaching each bin but the first."""
    if code.mapping == "levels":
        reaches = logits.sigmoid()
        return F.pad(reaches, (0, 0, 1, 0), value=1.0) - F.pad(reaches, (0, 0, 0, 1))
    if code.mapping == "ones":
        chances = torch.ones_like(logits[..., :1, :])
        for zero, one in zip((-logits).sigmoid().split(1, -2), logits.sigmoid().split(1, -2), strict=True):
            chances = F.pad(chances * zero, (0, 0, 0, 1)) + F.pad(chances * one, (0, 0, 1, 0))
        return chances
    listed = _chances(_bits(code, logits), tuple(listed_codes(code.mapping, code.ring)))
    return _binned(code, listed, 1.0)


def bin_totals(code: Code, logits: Tensor, weights: Tensor) -> Tensor:
    """(…, bins, 1) weighted sums over the pixels. Those of all codes are one matrix product of their halves'."""
    if code.mapping in ("levels", "ones"):
        return (bin_chances(code, logits) * weights).sum(-1, keepdim=True)
    codes = tuple(listed_codes(code.mapping, code.ring))
    first, second = _halves(_bits(code, logits), codes)
    products = ((first * weights) @ second.mT).flatten(-2)
    listed = products.index_select(-1, on_device(_places, codes, logits.device)[2])
    return _binned(code, listed[..., None], weights.sum(-1, keepdim=True))


def expected_bins(code: Code, logits: Tensor) -> Tensor:
    """(…, pixels)."""
    if code.mapping == "none":  # which needs no list of the codes, and so takes any number of bits
        return (logits.sigmoid() * 2.0 ** _numbers(len(code.values), logits)).sum(-2)
    return (bin_chances(code, logits) * _numbers(code.bins, logits)).sum(-2)


def outer(first: Tensor, second: Tensor) -> Tensor:
    """The joint chances, in which those of the second vary fastest."""
    return (first[..., None, :] * second[..., None, :, :]).flatten(-3, -2)


def _numbers(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device)[:, None]


def _bits(code: Code, logits: Tensor) -> list[Tensor]:
    """The chances of 0 and of 1, for each bit around the ring."""
    both = torch.stack([-logits, logits], -2).sigmoid().unbind(-3)
    return [both[place] for place in code.ring]


def _chances(bits: list[Tensor], codes: tuple[Bits, ...]) -> Tensor:
    if len(bits) == 1:
        return bits[0]
    first, second = _halves(bits, codes)
    if len(codes) == 2 ** len(bits):
        return outer(first, second)
    places = on_device(_places, codes, first.device)
    return first.index_select(-2, places[0]) * second.index_select(-2, places[1])


def _halves(bits: list[Tensor], codes: tuple[Bits, ...]) -> tuple[Tensor, Tensor]:
    firsts, seconds = _sides(codes)
    middle = len(firsts[0])
    first = _chances(bits[:middle], firsts)
    return first, _chances(bits[middle:], seconds) if bits[middle:] else torch.ones_like(first[..., :1, :])


def _binned(code: Code, listed: Tensor, total: Tensor | float) -> Tensor:
    if len(listed_codes(code.mapping, code.ring)) + leaves_a_rest(code.mapping) == code.bins:
        binned = listed.index_select(-2, on_device(_order, (code.mapping, code.ring), listed.device))
    else:
        binned = on_device(_members, (code.mapping, code.ring), listed.device).to(listed.dtype) @ listed
    return torch.cat([binned, total - binned.sum(-2, keepdim=True)], -2) if leaves_a_rest(code.mapping) else binned


@cache
def _sides(codes: tuple[Bits, ...]) -> list[tuple[Bits, ...]]:
    return [tuple(sorted(set(side))) for side in zip(*map(halves_of, codes), strict=True)]


def _places(codes: tuple[Bits, ...]) -> NDArray[np.int64]:
    """Of each code: among the first halves, among the second ones, and among all their products."""
    firsts, seconds = _sides(codes)
    places = [(firsts.index(first), seconds.index(second)) for first, second in map(halves_of, codes)]
    return np.array([(first, second, first * len(seconds) + second) for first, second in places]).T.copy()


def _order(listing: Any) -> NDArray[np.int64]:
    return np.argsort(list(listed_codes(*listing).values()))


def _members(listing: Any) -> NDArray[np.float32]:
    bins = np.array(list(listed_codes(*listing).values()))
    return (np.arange(bins.max() + 1)[:, None] == bins).astype(np.float32)
