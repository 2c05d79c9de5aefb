"""How well each histogram serves a set of classes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lbptorch._utils.checks import check_finite
from lbptorch._utils.devices import with_float64
from lbptorch.functional.distance import as_features, shares
from lbptorch.functional.labels import Labels, as_labels, group_numbers, rows_by_label
from lbptorch.kernels.metrics import SIMILARITY
from lbptorch.kernels.search_ops import distances_op

_PAIRS_AT_ONCE = 2**23
_VALUES_SORTED_AT_ONCE = 2**20


def histogram_scores(histograms: Tensor, labels: Labels) -> Tensor:
    """Score each of a descriptor's histograms by how alike it is within the classes.

    This is the score S of Porebski et al.: the mean over classes of the mean intersection between two images of a
    class. A class of one image has no pair, and is left out. A constant histogram scores 1 although it tells nothing;
    :func:`separation_scores` does not favour it.

    Args:
        histograms: (N, histograms, bins), as counts or shares.
        labels: The class of each row, as (N,) integers from 0.

    Returns:
        (histograms,) scores from 0 to 1, where larger is better.

    Example:
        >>> x = torch.tensor([[[1.0, 0], [1, 0]], [[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, 1], [0, 1]]])
        >>> histogram_scores(x, [0, 0, 1, 1])
        tensor([1., 0.])
    """
    scaled = as_shares(histograms)
    classes = [rows for rows in rows_by_label(as_labels(labels, scaled)) if len(rows) > 1]
    if not classes:
        raise ValueError("scoring histograms needs a class with at least two images")
    scores = torch.stack([_mean_intersection(scaled[rows]) for rows in classes]).mean(0)
    return scores.to(scaled.dtype).to(scaled.device)


def separation_scores(histograms: Tensor, labels: Labels) -> Tensor:
    """Score each of a descriptor's histograms by how much nearer it puts classmates than other images.

    The score is ``1 - within / overall``, where these are the mean intersection distances between two images of a class
    and between any two images.

    Args:
        histograms: (N, histograms, bins), as counts or shares.
        labels: The class of each row, as (N,) integers from 0.

    Returns:
        (histograms,) scores of at most 1, where larger is better. A histogram that tells nothing scores about 0.

    Example:
        >>> x = torch.tensor([[[1.0, 0], [1, 0]], [[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, 1], [0, 1]]])
        >>> separation_scores(x, [0, 0, 1, 1])
        tensor([ 1.0000, -0.5000])
    """
    within = 1 - histogram_scores(histograms, labels)
    overall = 1 - _mean_intersection(as_shares(histograms)).to(within.dtype).to(within.device)
    return torch.where(overall > 1e-6, 1 - within / overall, 0)


def selection_curve(
    histograms: Tensor,
    labels: Labels,
    ranking: Tensor | Sequence[int],
    *,
    groups: Labels | None = None,
    queries: tuple[Tensor, Labels] | None = None,
) -> Tensor:
    """Measure the accuracy that the first 1, 2, … histograms of a ranking give together.

    Each image is given the class of the nearest other one, by histogram intersection.

    Args:
        histograms: (N, histograms, bins), as counts or shares.
        labels: The class of each row, as (N,) integers from 0.
        ranking: The numbers of some or all of the histograms, in the order in which they are added.
        groups: A number for each row, which is equal for rows that are not independent, such as crops of one photo. An
            image is not classified by those of its group.
        queries: Other histograms and their labels, which are classified instead.

    Returns:
        An accuracy from 0 to 1 for each entry of the ranking, as float64 on the CPU.

    Example:
        >>> x = torch.tensor([[[1.0, 0], [1, 0]], [[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, 1], [0, 1]]])
        >>> selection_curve(x, [0, 0, 1, 1], [0, 1]).tolist()
        [1.0, 0.5]
    """
    gallery = as_shares(histograms)
    gallery_labels = as_labels(labels, gallery)
    asked = gallery if queries is None else as_shares(queries[0])
    truth = gallery_labels if queries is None else as_labels(queries[1], asked)
    apart = group_numbers(groups, gallery, gallery_labels)
    if asked.shape[1:] != gallery.shape[1:] or asked.device != gallery.device:
        raise ValueError(
            f"the queries must be like the histograms, {tuple(gallery.shape[1:])} a row on {gallery.device}; "
            f"got {tuple(asked.shape[1:])} on {asked.device}"
        )
    order, asked = ranking.tolist() if isinstance(ranking, Tensor) else ranking, asked.to(gallery.dtype)
    right, step = truth.new_zeros(len(order)), max(_PAIRS_AT_ONCE * (1 if gallery.is_cpu else 8) // len(gallery), 1)
    for start in range(0, len(asked), step):
        part = slice(start, start + step)
        similarity = gallery.new_zeros(len(asked[part]), len(gallery))
        if queries is None:
            similarity.masked_fill_(apart[part, None] == apart, -torch.inf)
        for count, index in enumerate(order):  # as_shares has checked them all
            similarity += distances_op(asked[part, index], gallery[:, index], None, SIMILARITY, "auto", False)
            right[count].add_((gallery_labels[similarity.argmax(1)] == truth[part]).sum())
    return right.cpu().double() / len(asked)


def as_shares(histograms: Tensor) -> Tensor:
    """Checked (N, histograms, bins), each scaled to sum 1 or left empty."""
    values = as_features(histograms).detach()
    if values.ndim != 3:
        raise ValueError(f"expected the shape (N, histograms, bins), got {tuple(values.shape)}")
    if check_finite(values, "a histogram")[0] < 0:
        raise ValueError("a histogram holds a negative value")
    return shares(values)


def _mean_intersection(scaled: Tensor) -> Tensor:
    """Over all pairs of images, without forming them: a sorted value is the minimum against all that follow."""
    count, scaled = len(scaled), scaled.to(with_float64(scaled.device))
    followers = torch.arange(count - 1, -1, -1, device=scaled.device, dtype=torch.float64)
    parts = scaled.split(max(_VALUES_SORTED_AT_ONCE // scaled[:, 0].numel(), 1), 1)
    return torch.cat([followers @ part.sort(0).values.sum(2).double() for part in parts]) / (count * (count - 1) / 2)
