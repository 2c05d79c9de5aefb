import itertools

import numpy as np
import oracle
import pytest
import torch
from samples import class_histograms
from sklearn.metrics import average_precision_score
from torch.testing import assert_close

import lbptorch as lbp

INDEXES = [lbp.Index, lbp.LBPCWIndex, lbp.CompactIndex, lbp.ClassAwareIndex]


@pytest.mark.parametrize("kind", INDEXES)
def test_add_save_and_find_a_copy(kind, tmp_path):
    x, y = class_histograms(15)
    kind().fit(x[:30], y[:30]).add(x[30:], y[30:]).save(tmp_path / "index")
    index = kind.load(tmp_path / "index")
    hits = index.search(x, 45)
    assert torch.equal(hits.indices[:, 0], torch.arange(45))
    assert torch.equal(hits.indices.sort(1).values, torch.arange(45).expand(45, -1))
    assert torch.equal(hits.distances, hits.distances.sort(1).values)
    assert index.search(x[:0], 2).indices.shape == (0, 2)
    with pytest.raises(ValueError, match="beyond the gallery"):
        index.search(x, 46)
    with pytest.raises(ValueError, match="has labels"):
        index.add(x)


@pytest.mark.parametrize("kind", INDEXES)
def test_shuffled_labels_score_at_chance(kind):
    x, y = class_histograms(150, classes=5)
    y = y[torch.randperm(len(y))]
    results = lbp.evaluate_retrieval(kind().fit(x[:250], y[:250]), x[250:], y[250:])
    assert results["precision"].item() == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize("kind", INDEXES[:3])
def test_leave_one_out_never_returns_the_query(kind):
    hits = kind().fit(*class_histograms(8)).leave_one_out(23)
    assert (hits.indices != torch.arange(24)[:, None]).all()


def test_class_aware_ranking_helps_and_refuses_to_leak():
    (x, y), queries = class_histograms(60, noise=3), class_histograms(30, noise=3)
    plain, aware = (lbp.evaluate_retrieval(kind().fit(x, y), *queries)["precision"] for kind in INDEXES[2:])
    assert aware > plain
    with pytest.raises(ValueError, match="leak"):
        lbp.ClassAwareIndex().fit(x, y).leave_one_out(1)


def test_compact_indexes_keep_under_1_kb_per_row():
    x, y = torch.rand(300, 9, 64), torch.arange(300) % 3
    for kind in INDEXES[2:]:
        index = kind().fit(x, y)
        assert 500 < (index.gallery.nbytes + index.labels.nbytes) / 300 <= 1000


def test_the_index_keeps_its_own_rows():
    x = torch.rand(4, 5)
    index, before = lbp.Index().fit(x), x.clone()
    x.zero_()
    assert torch.equal(index.gallery, before)


@pytest.mark.parametrize("metric", ["l1", "extended_canberra"])
def test_lbpcw_follows_the_three_algorithms(metric):
    x, y, query = torch.randint(0, 50, (12, 4, 6)).float(), torch.arange(12) % 3, torch.rand(4, 6) * 50
    expected = []
    for row, label in zip(x, y, strict=True):
        spread = x[y == label].numpy().std(0).mean(1)
        relevant = spread.argmin()
        other = {0: 1, 1: 0, 2: 3, 3: 2}[relevant]
        weight = 1 - spread[relevant] / (spread[relevant] + spread[other])
        fused = [torch.stack([one[relevant] * weight, one[other] * (1 - weight)]) for one in (query, row)]
        expected.append(oracle.distance(*fused, metric))
    hits = lbp.LBPCWIndex(metric).fit(x, y).search(query[None], 12)
    assert hits.indices[0].tolist() == np.argsort(expected).tolist()
    np.testing.assert_allclose(hits.distances[0], np.sort(expected), rtol=1e-5)


def test_lbpcw_with_empty_planes_and_a_class_of_one():
    x = torch.randint(1, 50, (7, 4, 6)).float()
    x[:3, [0, 2, 3]], x[3:6] = 0, 0
    index = lbp.LBPCWIndex().fit(x, [0, 0, 0, 1, 1, 1, 2])
    assert index.plane_names[0] == ("red", "green")
    assert index.class_weights.tolist() == [[1, 0], [0.5, 0.5], [0.5, 0.5]]
    assert index.labels[index.search(x, 1).indices[:, 0]].tolist() == [0, 0, 0, 1, 1, 1, 2]


def test_metrics_against_loops_and_scikit_learn():
    x, y = class_histograms(9, noise=5)
    x, y = x[:-4], y[:-4]
    results, distances = lbp.evaluate_retrieval(lbp.Index("l1").fit(x, y), k=4), torch.cdist(*[x.flatten(1)] * 2, p=1)
    rows, confusion = [], torch.zeros(3, 3, dtype=torch.int64)
    for query in range(len(x)):
        order = distances[query].argsort()[1:]
        is_hit = (y[order] == y[query]).double()
        confusion[y[query]] += y[order[:4]].bincount(minlength=3)
        average = average_precision_score(is_hit, -distances[query, order])
        rows.append([is_hit[:4].mean(), is_hit[:4].sum() / is_hit.sum(), is_hit[: int(is_hit.sum())].mean(), average])
    for name, column in zip(("precision", "recall", "arr", "map"), torch.tensor(rows).double().T, strict=True):
        assert_close(results[name], column.mean())
        assert_close(results[f"class_{name}"], torch.stack([column[y == label].mean() for label in range(3)]))
    assert_close(results["f1"], 2 / (1 / results["precision"] + 1 / results["recall"]))
    assert torch.equal(results["confusion"], confusion)
    assert results["recall_curve"][-1] == 1


def test_a_query_with_nothing_relevant_scores_zero():
    results = lbp.evaluate_retrieval(lbp.Index().fit(torch.eye(2), [0, 0]), torch.eye(2), [0, 1], k=2)
    assert [results[name].item() for name in ("precision", "recall", "arr", "map")] == [0.5] * 4
    assert results["class_f1"].tolist() == [1, 0]


@pytest.mark.parametrize("depth", [2, 6])
def test_ties_score_the_mean_over_every_order_of_the_gallery(depth):
    x, y = torch.tensor([[1.0], [1], [1], [2], [2], [3]]), torch.tensor([0, 1, 0, 1, 0, 0])
    found = lbp.evaluate_retrieval(lbp.Index("l1").fit(x, y), torch.zeros(1, 1), [0], k=2, depth=depth)
    metrics = lbp.RetrievalMetrics(2, 2, depth)
    for order in map(list, itertools.permutations(range(6))):
        hits = y[order][x[order, 0].argsort(stable=True)]
        metrics.update(hits[None, :depth], torch.tensor([0]), torch.tensor([4]))
    for name in ("precision_curve", "recall_curve", "arr", "map"):
        assert_close(found[name], metrics.compute()[name])


@pytest.mark.parametrize("kind", INDEXES[:3])
def test_constant_features_score_at_chance(kind):
    index = kind().fit(torch.ones(200, 4, 8), torch.arange(200) // 50)
    for depth in (None, 10):
        results = lbp.evaluate_retrieval(index, torch.ones(1, 4, 8), [0], depth=depth)
        assert results["precision"] == pytest.approx(0.25)
        assert results["map"] < 0.28
    assert lbp.evaluate_retrieval(index)["class_precision"].tolist() == pytest.approx([49 / 199] * 4)
