"""Tables 2 to 5 and the PR and F1 curves of Palai et al., under their apparent protocol and under an honest one."""

from collections.abc import Callable, Iterator
from statistics import mean

import torch
from torch import Tensor

from lbptorch.data.collection import Collection
from lbptorch.data.describe import describe_collection
from lbptorch.descriptors.join import Join
from lbptorch.descriptors.lbp import LBPHistogram
from lbptorch.descriptors.palai import LBPNZ, LBPSM
from lbptorch.learn.base import Head
from lbptorch.learn.naive_bayes import NaiveBayes
from lbptorch.learn.svm import LinearSVM
from lbptorch.retrieval.index import Index
from lbptorch.retrieval.lbpcw import PLANE_NAMES, LBPCWIndex
from lbptorch.retrieval.metrics import RetrievalMetrics, evaluate_retrieval
from lbptorch.workflows.papers import published
from lbptorch.workflows.papers.report import Cell, Curves, Report, Table

_FOLDS, _DEPTH = 10, 100
_HEADS: dict[str, Callable[[], Head]] = {"naive Bayes": NaiveBayes, "SVM": LinearSVM}
_RETRIEVAL_NOTE = (
    "'leaking' is the paper's apparent protocol: a query is its own hit, and LBPCW fuses it with its true class. "
    f"'honest' holds queries out in {_FOLDS} folds, and fuses them once per candidate class."
)
_CLASSIFICATION_NOTE = (
    f"{_FOLDS}-fold cross-validation. 'leaking' fuses each test image with its true class, as the paper appears to; "
    "'honest' fuses it once per candidate class. Only LBPCW can leak."
)

Folds = list[tuple[list[int], list[int]]]


def reproduce_fusion(name: str, data: Collection, progress: bool) -> Iterator[Report]:
    descriptor = Join([LBPHistogram("gray", normalize=False), LBPSM(normalize=False), LBPNZ(normalize=False)])
    grey, salient, sides = describe_collection(data, descriptor, progress=progress).float().split([1, 1, 4], dim=1)
    folds = [(part.rows("train"), part.rows("test")) for part in (data.with_fold(n, _FOLDS) for n in range(_FOLDS))]
    if name == "Wang-1K":
        yield _spreads(data, grey, sides)
        yield from _retrieval(data, grey, sides, folds)
    rows: list[list[Cell]] = []
    for head, paper in published.CLASSIFICATION[name].items():
        for feature, x, figure in zip(("LBP", "LBPSM", "LBPCW"), (grey, salient, sides), paper, strict=True):
            rows.append([f"{head}, {feature}", figure / 100, *_accuracies(_HEADS[head], x, data.labels, folds)])
    title = f"Palai et al., Table {4 if name == 'Wang-1K' else 5}: {name} accuracy ({len(data.classes)} classes)"
    yield Table(title, ["method", "paper", "leaking", "honest"], rows, _CLASSIFICATION_NOTE)


def _spreads(data: Collection, grey: Tensor, sides: Tensor) -> Table:
    index, rows = LBPCWIndex().fit(sides, data.labels), []
    for label, (name, paper) in enumerate(zip(data.classes, published.SPREADS, strict=False)):
        ours = [grey[data.labels == label].std(0).mean(), *index.spreads[label]]
        relevant = f"{PLANE_NAMES[paper.index(min(paper[1:]), 1) - 1]} / {index.plane_names[label][0]}"
        rows.append([name, *(f"{theirs:.0f} / {own:.0f}" for theirs, own in zip(paper, ours, strict=True)), relevant])
    title = "Palai et al., Table 2: Wang-1K spread of counts, paper / ours"
    return Table(title, ["class", "grey", *PLANE_NAMES, "relevant plane"], rows)


def _retrieval(data: Collection, grey: Tensor, sides: Tensor, folds: Folds) -> Iterator[Report]:
    labels, depth = data.labels, min(_DEPTH, min(len(train) for train, _ in folds))
    truly_fused = LBPCWIndex().fit(sides, labels).fuse(sides, labels)
    rows: list[list[Cell]] = []
    results: dict[str, dict[str, Tensor]] = {}
    for feature, x, leaked, kind in (("LBP", grey, grey, Index), ("LBPCW", sides, truly_fused, LBPCWIndex)):
        for metric, paper in published.PRECISION[feature].items():
            leaking = evaluate_retrieval(Index(metric).fit(leaked, labels), leaked, labels, depth=depth)
            metrics = RetrievalMetrics(len(data.classes), 10, depth)
            for train, test in folds:
                metrics.search(kind(metric).fit(x[train], labels[train]), x[test], labels[test])
            honest = metrics.compute()
            rows.append(
                [f"{feature}, {metric}", mean(paper) / 100, *(r["precision"].item() for r in (leaking, honest))]
            )
            if metric == "l1":
                results |= {f"{feature}, leaking": leaking, f"{feature}, honest": honest}
    title = "Palai et al., Table 3: Wang-1K precision at 10"
    yield Table(title, ["method", "paper", "leaking", "honest"], rows, _RETRIEVAL_NOTE)

    columns = {f"{feature}, paper": [v / 100 for v in by["l1"]] for feature, by in published.PRECISION.items()}
    columns |= {name: result["class_precision"].tolist() for name, result in results.items()}
    names = sorted(columns, key=lambda name: name.partition(",")[0])
    yield Table(
        f"{title}, by class, L1", ["class", *names], list(zip(data.classes, *map(columns.get, names), strict=False))
    )
    pr = {name: (r["recall_curve"].tolist(), r["precision_curve"].tolist()) for name, r in results.items()}
    yield Curves("Wang-1K PR curve", "recall", "precision", dict(pr))
    f1 = {name: (range(1, depth + 1), r["f1_curve"].tolist()) for name, r in results.items()}
    yield Curves("Wang-1K F1 curve", "hits", "F1", dict(f1))


def _accuracies(head: Callable[[], Head], x: Tensor, labels: Tensor, folds: Folds) -> list[Cell]:
    """Leaking and honest. Four histograms are LBPNZ's, and are fused."""
    leaking = honest = 0
    for train, test in folds:
        if x.shape[1] != 4:
            honest += int((head().fit(x[train], labels[train]).predict(x[test]) == labels[test]).sum())
            continue
        index = LBPCWIndex().fit(x[train], labels[train])
        # Flat, since a head would scale each histogram to sum 1 and so undo the weights.
        fitted = head().fit(index.fuse(x[train], labels[train]).flatten(1), labels[train])
        leaking += int((fitted.predict(index.fuse(x[test], labels[test])) == labels[test]).sum())
        scores = [fitted(index.fuse(x[test], label))[:, label] for label in range(len(index.planes))]
        honest += int((torch.stack(scores, dim=1).argmax(1) == labels[test]).sum())
    return [leaking / len(x) if x.shape[1] == 4 else None, honest / len(x)]
