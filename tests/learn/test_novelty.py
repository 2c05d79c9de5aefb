from pathlib import Path

import pytest
import torch
from samples import class_histograms, random_histograms
from sklearn.neighbors import NearestNeighbors
from torch.testing import assert_close

import lbptorch as lbp

HEADS = {
    "ridge": lbp.KernelRidge,
    "landmarks": lambda: lbp.KernelRidge(landmarks=100),
    "blocks": lambda: lbp.KernelRidge(blocks=(1, 3)),
    "intersection": lambda: lbp.KernelRidge("intersection"),
    "pipeline": lambda: lbp.Pipeline([lbp.Hellinger(), lbp.KernelRidge()]),
}


@pytest.mark.parametrize("name", HEADS)
def test_novelty_is_uniform_for_familiar_rows_and_strange_ones_lose_their_probability(name):
    head, familiar = HEADS[name]().fit(*class_histograms(60)), class_histograms(200)[0]
    scores, novelty = head.scores_and_novelty(familiar)
    assert torch.equal(scores, head(familiar))
    assert_close(novelty.sort().values, torch.linspace(0, 1, 600), atol=0.15, rtol=0)
    assert scores.softmax(1).amax(1).mean() > 0.95
    scores, novelty = head.scores_and_novelty(random_histograms(100, 4, 16))
    assert novelty.min() == 1
    assert scores.softmax(1).max() < 0.5


def test_novelty_is_a_rank_of_the_distance_to_the_nearest_row():
    (x, y), queries = class_histograms(20), class_histograms(20)[0]
    neighbours = NearestNeighbors(n_neighbors=1).fit(x.flatten(1))
    expected = (neighbours.kneighbors(queries.flatten(1))[0] > neighbours.kneighbors()[0].T).mean(1)
    for rows, labels in (x, y), (x.repeat(2, 1, 1), y.repeat(2)):  # a copy is no neighbour
        found = lbp.KernelRidge(scaling="none").fit(rows, labels).scores_and_novelty(queries)[1]
        assert found.tolist() == pytest.approx(expected, abs=2.1 / len(x))  # rounding can pass two mutual neighbours


def test_a_group_is_left_out_as_a_whole():
    (x, y), queries = class_histograms(30), class_histograms(50)[0]
    crops, groups = torch.cat([x, x + 0.004 * torch.rand_like(x)]), torch.arange(len(x)).repeat(2)
    assert lbp.KernelRidge().fit(crops, y.repeat(2), groups).scores_and_novelty(queries)[1].mean() < 0.7


def test_doubt_changes_no_answer_and_gives_an_absent_class_nothing():
    x, y = class_histograms(20)
    head, rows = lbp.KernelRidge().fit(x, 2 * y), torch.cat([random_histograms(50, 4, 16), class_histograms(20)[0]])
    assert torch.equal(head.predict(rows), head.undoubted_scores(rows).argmax(1))
    assert not head(rows).softmax(1)[:, 1::2].any()


def test_older_models_and_state_dicts_give_no_novelty(photo, tmp_path):
    old = lbp.load(Path(__file__).parents[1] / "files" / "version_2" / "ridge.safetensors")
    lbp.save(old, tmp_path / "again")
    with pytest.raises(ValueError, match="gives no novelty"):
        lbp.load(tmp_path / "again").novelty(photo)
    head, rows = lbp.KernelRidge().fit(*class_histograms(9)), random_histograms(5, 4, 16)
    expected = head.undoubted_scores(rows)
    head.load_state_dict({name: value for name, value in head.state_dict().items() if name != "left_out"})
    assert torch.equal(head(rows), expected)
