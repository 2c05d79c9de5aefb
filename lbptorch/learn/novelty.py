"""How strange a row is, from its distance to the nearest training row, and what that does to its probabilities."""

import torch
from torch import Tensor

_TRUSTED_SHARE = 0.98  # this share of familiar rows keep their probabilities
_LEAST_WIDTH = 0.25  # of the fall in trust, in the logarithm of distance
_LEAST_TRUST = 0.01  # so that the classes keep their order
_COPY = 1e-4  # a row within this share of the mean distance is a copy


def left_out_distances(among: Tensor, groups: Tensor | None) -> Tensor:
    """The sorted distances from each row to the nearest that is neither in its group nor a copy, where there is one."""
    own = torch.arange(len(among), device=among.device) if groups is None else groups
    is_related = (own[:, None] == own) | (among <= _COPY * among.mean())
    nearest = among.masked_fill(is_related, torch.inf).amin(1)
    return nearest[nearest.isfinite()].sort().values


def novelty(distances: Tensor, left_out: Tensor) -> Tensor:
    """The share of the ``left_out`` distances that are less."""
    return (left_out < distances[:, None]).sum(1).to(distances.dtype) / len(left_out)


def doubted(logits: Tensor, distances: Tensor, left_out: Tensor) -> Tensor:
    """Logits whose softmax moves towards equal chances, the further a row lies beyond nearly all ``left_out`` ones."""
    limit = left_out[int(_TRUSTED_SHARE * len(left_out))]
    width = (limit / left_out[len(left_out) // 2]).log().clamp(min=_LEAST_WIDTH)
    trust = (limit / distances.maximum(limit)).pow(1 / width).clamp(min=_LEAST_TRUST)[:, None]
    top, is_class = logits.amax(1, keepdim=True), logits > -torch.inf
    odds = (logits - top).exp()
    even = odds.sum(1, keepdim=True) / is_class.sum(1, keepdim=True)
    mixed = (trust * odds + (1 - trust) * even).clamp(min=1e-30).log() + top
    return mixed.where(is_class & (trust < 1), logits)
