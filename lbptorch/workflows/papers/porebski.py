"""Tables 1 to 3 and Figure 1 of Porebski et al."""

from collections.abc import Iterator

from torch import Tensor

from lbptorch.data.collection import Collection
from lbptorch.data.describe import describe_collection
from lbptorch.descriptors.join import Join
from lbptorch.descriptors.lbp import LBPHistogram
from lbptorch.functional.scores import selection_curve
from lbptorch.learn.selector import HistogramSelector
from lbptorch.workflows.papers.published import BARKTEX_RANKING, SELECTION
from lbptorch.workflows.papers.report import Cell, Curves, Report, Table

_NOTE = (
    "'ours' follows the paper, which picks the count by test accuracy: that leaks. "
    "'honest' picks it by leave-one-out on the training images."
)


def reproduce_selection(name: str, data: Collection, progress: bool) -> Iterator[Report]:
    layers = {space: LBPHistogram(space) for space in SELECTION[name]}
    train, test = data.part("train"), data.part("test")
    features = [describe_collection(part, Join(list(layers.values())), progress=progress) for part in (train, test)]
    rates: list[list[Cell]] = []
    ranks: list[list[Cell]] = []
    curves = {}
    for (space, layer), x, queries in zip(layers.items(), *(part.split(9, 1) for part in features), strict=True):

        def test_curve(ranking: Tensor | list[int], x: Tensor = x, queries: Tensor = queries) -> list[float]:
            return selection_curve(x, train.labels, ranking, queries=(queries, test.labels)).tolist()

        selector = HistogramSelector().fit(x, train.labels, train.groups)
        curve, kept = test_curve(selector.ranking), len(selector.kept)
        best, count, without, *opponent = SELECTION[name][space]
        rates.append([space, best / 100, int(count), max(curve), curve.index(max(curve)) + 1, curve[kept - 1], kept])
        rates[-1] += [without / 100, curve[-1]]
        curves[space] = range(1, 10), curve
        if opponent:
            oclbp = [layer.names.index(pair) for pair in LBPHistogram(space, "opponent").names]
            rates[-1] += [opponent[0] / 100, test_curve(oclbp)[-1]]
            pairs, scores = BARKTEX_RANKING[space]
            for pair, score, ours in zip(pairs.split(), scores, selector.ranking.tolist(), strict=True):
                ranks.append([space, pair, score / 100, layer.names[ours], selector.scores[ours].item()])

    columns = ["space", "paper", "paper kept", "ours", "ours kept", "honest", "honest kept"]
    columns += ["paper, all nine", "ours, all nine", *(["paper, OCLBP", "ours, OCLBP"] if ranks else [])]
    if ranks:
        yield Table("Porebski et al., Table 2: BarkTex ranking", ["space", "paper", "paper S", "ours", "ours S"], ranks)
    yield Table(f"Porebski et al., Table {3 if ranks else 1}: {name} accuracy", columns, rates, _NOTE)
    yield Curves(f"{name} selection curve", "histograms kept", "test accuracy", dict(curves))
