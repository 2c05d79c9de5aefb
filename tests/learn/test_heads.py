import itertools

import numpy as np
import pytest
import torch
from samples import class_histograms
from sklearn import naive_bayes, svm
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from torch.nn import functional as F
from torch.testing import assert_close

import lbptorch as lbp
from lbptorch.learn.blocks import _LeftOutErrors
from lbptorch.learn.calibration import calibrate
from lbptorch.learn.kernel_system import KernelSystem
from lbptorch.learn.leaving_out import STRENGTHS, Trial


def accuracy(predicted, labels):
    return (torch.as_tensor(predicted) == labels).double().mean().item()


@pytest.mark.parametrize("rows", [15, 60], ids=["dual", "primal"])
def test_linear_svm_solves_scikit_learns_problem(rows):
    x, y = class_histograms(rows, noise=4)
    x = x.flatten(1) * 10
    theirs = svm.LinearSVC(C=1, tol=1e-8, max_iter=10**5).fit(x, y).decision_function(x)
    np.testing.assert_allclose(lbp.LinearSVM(1, scaling="none").fit(x, y)(x), theirs, atol=0.02)


def test_naive_bayes_is_scikit_learns():
    x, y = class_histograms(20)
    x, y = x[:-2].flatten(1).double() * 50, y[:-2]
    for ours, theirs in [
        (lbp.NaiveBayes(smoothing=1e-2, scaling="none"), naive_bayes.GaussianNB(var_smoothing=1e-2)),
        (lbp.NaiveBayes("multinomial", scaling="none"), naive_bayes.MultinomialNB()),
    ]:
        np.testing.assert_allclose(ours.fit(x, y)(x), theirs.fit(x.numpy(), y).predict_joint_log_proba(x.numpy()))


def test_knn_is_scikit_learns_and_breaks_ties_by_the_nearest():
    (x, y), (queries, _) = class_histograms(30, classes=2, noise=9), class_histograms(30, classes=2, noise=9)
    theirs = KNeighborsClassifier(5, p=1).fit(x.flatten(1), y).predict(queries.flatten(1))
    assert lbp.KNN(5, "l1").fit(x, y).predict(queries).tolist() == theirs.tolist()
    assert torch.equal(lbp.KNN(2).fit(x, y).predict(queries), lbp.KNN(1).fit(x, y).predict(queries))


def test_kernel_ridge_is_the_textbook_solution_times_one_factor():
    x, y = class_histograms(10, noise=4)
    x = x.flatten(1).double()
    kernel = rbf_kernel(x, gamma=1 / torch.cdist(x, x).square().mean().item()) + 1
    theirs = kernel @ np.linalg.solve(kernel + 0.1 * np.eye(30), np.eye(3)[y])
    ours = lbp.KernelRidge(strength=0.1, gamma=1, scaling="none").fit(x, y)(x).numpy()
    np.testing.assert_allclose(ours / ours[0, 0], theirs / theirs[0, 0], atol=1e-6)


@pytest.mark.parametrize("is_exact", [True, False], ids=["exact", "projected"])
@pytest.mark.parametrize("group_size", [None, 7, 280], ids=["rows", "small groups", "large groups"])
def test_closed_form_leaving_out_equals_fitting_again(group_size, is_exact):
    x, y, rows = torch.randn(600, 4).double(), torch.arange(600) % 3, torch.arange(600)
    groups = torch.randperm(600) // (group_size or 1)
    trial = Trial(y, groups if group_size else None, False, x.device, 600 if is_exact else 40)
    system = KernelSystem.exact(x @ x.T, y) if is_exact else KernelSystem.projected([(rows, x)], y, trial.rows, None)
    found = trial.best_strength(system, 0.5, is_fixed=True)[1]
    assert torch.equal(found.labels, y[trial.rows])
    for row, scores in zip(trial.rows[::20], found.scores[::20], strict=True):
        rest = groups != groups[row]
        theirs = Ridge(0.5, fit_intercept=False).fit(x[rest].numpy(), np.eye(3)[y[rest]])
        np.testing.assert_allclose(scores, theirs.predict(x[row, None].numpy())[0], atol=1e-9)


@pytest.mark.parametrize("noise", [0.5, 3, 30])
def test_the_chosen_strength_is_scikit_learns(noise):
    x, y = class_histograms(40, noise=noise)
    x = x.flatten(1).double() * 3
    theirs = RidgeCV(STRENGTHS, fit_intercept=False).fit(np.pad(x, [(0, 0), (0, 1)], constant_values=1), np.eye(3)[y])
    assert lbp.KernelRidge("linear", scaling="none").fit(x, y).chosen_strength == theirs.alpha_


def test_landmarks_give_the_nystroem_solution():
    x, y = class_histograms(300, noise=4)
    x = x.flatten(1).double()
    head = lbp.KernelRidge(strength=0.1, scaling="none", landmarks=40).fit(x, y)
    among, kernel = (rbf_kernel(rows, head.anchors, gamma=head.sharpness.item()) + 1 for rows in (head.anchors, x))
    theirs = kernel @ np.linalg.solve(kernel.T @ kernel + 0.1 * among, kernel.T @ np.eye(3)[y])
    ours = head.undoubted_scores(x).numpy()
    np.testing.assert_allclose(ours * theirs.sum() / ours.sum(), theirs, atol=1e-4)


@pytest.mark.parametrize("landmarks", [4096, 50])
@pytest.mark.parametrize("kind", [lbp.KernelRidge, lbp.KernelSVM])
@pytest.mark.parametrize(("kernel", "scale"), [("rbf", 1), ("linear", 1e5)])
def test_rounding_in_a_singular_kernel_does_not_stop_a_fit(kind, kernel, scale, landmarks):
    x, y = class_histograms(2)
    x, y, weak = x.repeat(10, 1, 1) * scale, y.repeat(10), {"strength": 1e-14} if kind is lbp.KernelRidge else {}
    assert torch.equal(kind(kernel, scaling="none", landmarks=landmarks, **weak).fit(x, y).predict(x), y)


def test_bins_that_no_training_row_uses_count_alike_in_any_batch():
    (x, y), queries = class_histograms(20), class_histograms(100)[0]
    x[:, :, 5:11] = 0
    queries[::2, :, 5:11] = 0
    head = lbp.KernelRidge().fit(x, y, changes=torch.stack([x, x.flip(2)], 1))
    assert_close(head(queries), torch.cat([head(part) for part in queries.split(50)]), atol=1e-3, rtol=1e-3)


def test_features_that_overflow_the_kernel_are_refused():
    x, y = class_histograms(4)
    with pytest.raises(ValueError, match="too large for this kernel"):
        lbp.KernelRidge(scaling="none").fit(x * 1e30, y)


@pytest.mark.parametrize("groups", [None, torch.arange(6) // 2], ids=["rows", "pairs"])
def test_the_gradient_of_left_out_errors(groups):
    rows, targets = torch.randn(6, 9, dtype=torch.float64, requires_grad=True), torch.randn(6, 2).double()
    assert torch.autograd.gradcheck(lambda rows: _LeftOutErrors.apply(rows @ rows.T, targets, groups), rows)


@pytest.mark.parametrize("sharpness", [0.01, 0.7, 3, 20, 1000])
def test_calibration_finds_the_best_factor(sharpness):
    scores, factors = torch.randn(300, 4), torch.logspace(-1, 2, 46)
    y = (scores * sharpness).softmax(1).multinomial(1)[:, 0]
    losses = torch.stack([F.cross_entropy(scores * factor, y, label_smoothing=1 / 302) for factor in factors])
    assert_close(calibrate(scores, y, False).loss, losses.min())


@pytest.mark.parametrize("landmarks", [4096, 100])
def test_probabilities_are_calibrated_on_new_rows(landmarks):
    (x, y), (queries, truth) = class_histograms(200, noise=6), class_histograms(1000, noise=6)
    confidence, predicted = lbp.KernelRidge(landmarks=landmarks).fit(x, y)(queries).softmax(1).max(1)
    assert 0.5 < accuracy(predicted, truth) < 0.95
    for third in confidence.argsort().chunk(3):
        assert confidence[third].mean().item() == pytest.approx(accuracy(predicted[third], truth[third]), abs=0.08)


@pytest.mark.parametrize("shape", [(20, 50), (50, 20)])
def test_pca_whitening_is_scikit_learns(shape):
    x = torch.randn(shape).double()
    ours = lbp.PCAWhitening(5, power=1, normalize=False).fit(x)(x)
    np.testing.assert_allclose(ours.abs(), np.abs(PCA(5, whiten=True, svd_solver="full").fit_transform(x)), atol=1e-8)


@pytest.mark.parametrize(("decay", "tolerance"), [(1, 1e-4), (0.3, 2e-3), (0, 0.02)])
def test_pca_whitening_of_a_large_matrix_is_near_the_exact_one_and_repeatable(decay, tolerance):
    x, state = torch.randn(500, 450) / torch.arange(1, 451) ** decay, torch.get_rng_state()
    ours = lbp.PCAWhitening(32, power=0, normalize=False).fit(x)(x)
    exact = PCA(32, svd_solver="full").fit(x.double()).explained_variance_
    np.testing.assert_allclose(ours.T.cov().diagonal(), exact, rtol=tolerance)
    assert_close(ours.T.corrcoef(), torch.eye(32), atol=1e-3, rtol=0)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(lbp.PCAWhitening(32, power=0, normalize=False).fit(x)(x), ours)


@pytest.mark.parametrize(("rank", "kept"), [(0, 1), (5, 5), (20, 20)])
def test_pca_whitening_of_a_large_matrix_keeps_only_what_the_rows_span(rank, kept):
    x = torch.randn(400, rank) @ torch.randn(rank, 350)
    found = lbp.PCAWhitening(32, power=1, normalize=False).fit(x)(x)
    assert_close(found.T @ found / 399, torch.eye(kept) * (rank > 0), atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["wang1k", "Outex_TC_00013"])
def test_heads_match_scikit_learn_on_real_images(data, name):
    found = lbp.open_dataset(data / name)
    (x, y), (queries, truth) = (
        (lbp.describe_collection(part, lbp.LBPHistogram()), part.labels) for part in map(found.part, ("train", "test"))
    )

    def roots(rows):
        return rows.flatten(1).sqrt().numpy()

    def flat(rows):
        return rows.flatten(1).numpy()

    def minima(rows):
        return lbp.histogram_intersection(rows, x).numpy()

    for ours, theirs, prepare in [
        (lbp.LinearSVM(), svm.LinearSVC(), roots),
        (lbp.KernelSVM("rbf"), svm.SVC(C=100), roots),
        (lbp.KernelSVM("intersection"), svm.SVC(C=100, kernel="precomputed"), minima),
        (lbp.NaiveBayes(), naive_bayes.GaussianNB(var_smoothing=1e-3), roots),
        (lbp.NaiveBayes("multinomial"), naive_bayes.MultinomialNB(), lambda rows: flat(rows) * 2**14),
    ]:
        peer = accuracy(theirs.fit(prepare(x), y).predict(prepare(queries)), truth)
        assert accuracy(ours.fit(x, y).predict(queries), truth) >= peer - 0.01, ours


def test_scores_are_the_mean_over_pairs():
    x, y = class_histograms(4)
    y[-1] = 3  # a class of one has no pair
    by_class = [
        torch.stack([a.minimum(b).sum(1) for a, b in itertools.combinations(x[y == label], 2)]).mean(0)
        for label in range(3)
    ]
    assert_close(lbp.histogram_scores(x * 500, y), torch.stack(by_class).mean(0))


def test_only_similarity_favours_a_constant_histogram():
    x, y = class_histograms(10)
    x[:, 2] = 1 / 16
    assert lbp.HistogramSelector(1).fit(x, y).kept.tolist() == [2]
    assert lbp.HistogramSelector(3, "separation").fit(x, y).ranking[-1] == 2
    assert lbp.separation_scores(x, y)[2] == 0


def test_greedy_selection_passes_over_a_duplicate():
    y = torch.arange(4).repeat(15)
    first, second = (torch.eye(2)[bit] + noise * torch.rand(60, 2) for bit, noise in ((y % 2, 0.1), (y // 2, 0.5)))
    x = torch.stack([first, first, second], dim=1)
    assert 2 in lbp.HistogramSelector(2, "greedy").fit(x, y).kept
    assert 2 not in lbp.HistogramSelector(2, "separation").fit(x, y).kept


def test_one_group_or_one_image_per_class_still_gives_a_good_model():
    x, y = class_histograms(10)
    for kind in (lbp.KernelRidge, lbp.HistogramSelector):
        assert_close(kind().fit(x, y, groups=y)(x), kind().fit(x, y)(x))
    assert lbp.KernelRidge().fit(x[:3], y[:3])(x[:3]).softmax(1).diagonal().min() > 0.9


def test_the_curve_leaves_out_whole_groups():
    x, y = torch.rand(60, 2, 8).repeat(2, 1, 1), torch.arange(4).repeat(30)
    assert lbp.HistogramSelector().fit(x, y).curve.tolist() == [1, 1]  # each row finds its own copy
    assert lbp.HistogramSelector().fit(x, y, groups=torch.arange(60).repeat(2)).curve.max() < 0.5
