"""Heads, transforms and selection, beside scikit-learn."""

import time
from collections.abc import Iterator
from functools import partial

import torch
from sklearn import decomposition, kernel_ridge, model_selection, naive_bayes, neighbors, preprocessing, svm
from sklearn.metrics.pairwise import additive_chi2_kernel
from torch import Tensor

import lbptorch as lbp
from benchmarks.measure import DATA, Call, heading, natural, peak_megabytes, race, race_heading, row, seconds
from lbptorch.learn.leaving_out import STRENGTHS


def _labelled_sets() -> Iterator[tuple[str, Tensor, Tensor, Tensor, Tensor]]:
    """The name, the training histograms and labels, and the test ones. The first set needs no files."""
    x, y = lbp.LBPHistogram()(natural(1200, 24, 24)), torch.arange(1200) % 6  # the photo that a crop is from
    yield "crops of six photos", x[:600], y[:600], x[600:], y[600:]
    for name in ("Outex_TC_00013", "wang1k") if DATA else ():
        parts = map(lbp.open_dataset(DATA / name).part, ("train", "test"))
        (x, y), (queries, truth) = ((lbp.describe_collection(part, lbp.LBPHistogram()), part.labels) for part in parts)
        yield name, x.cpu(), y, queries.cpu(), truth


def heads(device: str) -> None:
    """scikit-learn gets square roots, counts or a kernel matrix, as suits it; making them counts as fitting."""
    heading("Heads on nine RGB histograms", "data", "head", "accuracy", "fit, ms", "MB", "scikit-learn", "fit, ms")
    for name, x, y, queries, truth in _labelled_sets():
        flat = x.flatten(1).numpy()
        mean_chi2 = -additive_chi2_kernel(flat[::10]).mean()

        def minima(rows, flat=flat):
            return 9 - torch.cdist(torch.from_numpy(rows), torch.from_numpy(flat), 1).numpy() / 2

        def chi2(rows, flat=flat, mean=mean_chi2):
            return 2.718281828 ** (additive_chi2_kernel(rows, flat) / (2 * mean))

        for ours, theirs, prepare in [
            (lbp.LinearSVM(), svm.LinearSVC(), lambda rows: rows**0.5),
            (lbp.KernelSVM("rbf"), svm.SVC(C=100), lambda rows: rows**0.5),
            (lbp.KernelSVM("intersection"), svm.SVC(C=100, kernel="precomputed"), minima),
            (lbp.KernelSVM("chi2"), svm.SVC(C=100, kernel="precomputed"), chi2),
            (lbp.NaiveBayes(), naive_bayes.GaussianNB(var_smoothing=1e-3), lambda rows: rows**0.5),
            (lbp.NaiveBayes("multinomial"), naive_bayes.MultinomialNB(), lambda rows: rows * 2**14),
        ]:
            fit = partial(ours.fit, x.to(device), y)
            own_time = seconds(fit, 0.3)
            peer_time = seconds(lambda t=theirs, p=prepare, f=flat, y=y: t.fit(p(f), y), 0.3)
            own = (ours.predict(queries.to(device)).cpu() == truth).double().mean().item()
            peer = theirs.score(prepare(queries.flatten(1).numpy()), truth)
            label = f"{type(ours).__name__} {getattr(ours, 'kernel', None) or ours.kind}"
            row(name, label, f"{own:.1%}", 1e3 * own_time, peak_megabytes(fit), f"{peer:.1%}", 1e3 * peer_time)


def transforms(device: str) -> None:
    race_heading("Fitting and applying, on 2,000 rows of nine histograms in 20 classes", "rows/s")
    x, y = lbp.LBPHistogram()(natural(2000, 48, 48)).to(device), torch.arange(2000) % 20
    flat, targets = x.flatten(1).cpu().numpy(), torch.eye(20)[y].numpy()

    def similarity() -> object:
        return [[torch.cdist(rows, rows, 1).mean() for rows in x[y == label].unbind(1)] for label in range(20)]

    def selection() -> object:
        return similarity(), torch.stack([torch.cdist(rows, rows, 1) for rows in x.unbind(1)]).cumsum(0).argmin(2)

    def fit_and_apply(module: torch.nn.Module) -> object:
        return module.fit(x, y)(x)

    pca, ridge = decomposition.PCA(128, whiten=True), kernel_ridge.KernelRidge(kernel="rbf")
    vote = neighbors.KNeighborsClassifier(1, metric="manhattan")
    for module, peer, call in [
        (lbp.Standardize(), "scikit-learn", lambda: preprocessing.StandardScaler().fit_transform(flat)),
        (lbp.PCAWhitening(), "scikit-learn, randomised", lambda: pca.fit_transform(flat)),
        (lbp.KernelRidge(), "scikit-learn, without tuning", lambda: ridge.fit(flat, targets).predict(flat)),
        (lbp.KNN(), "scikit-learn", lambda: vote.fit(flat, y).predict(flat)),
        (lbp.HistogramSelector(), "torch.cdist", selection),
    ]:
        race(type(module).__name__, len(x), partial(fit_and_apply, module), {peer: (len(x), call)})
    race("histogram_scores", len(x), partial(lbp.histogram_scores, x, y), {"torch.cdist": (len(x), similarity)})

    # Each setting is scored on three folds, where lbptorch scores it by leave-one-out.
    some, gammas = slice(0, 500), [share / (2 * flat.var(0).sum()) for share in (0.25, 0.5, 1)]
    grid = model_selection.GridSearchCV(ridge, {"alpha": STRENGTHS, "gamma": gammas}, cv=3)
    peer = {
        "scikit-learn, the same 24 settings": (500, lambda: grid.fit(flat[some], targets[some]).predict(flat[some]))
    }
    race("KernelRidge, 500 rows", 500, lambda: lbp.KernelRidge().fit(x[some], y[some])(x[some]), peer)
    _scaling(device)


def _scaling(device: str) -> None:
    """Each is run once, after a small fit that compiles the kernels."""
    heading("Ten times the rows, in 6 classes", "fit", "2,000, seconds", "20,000, seconds", "ratio")
    images, y = natural(20_000, 128, 128).to(device), torch.arange(20_000) % 6
    x = lbp.LBPHistogram()(images)
    for name, fit in [
        ("ImageClassifier, on images of 128 × 128", lambda count: lbp.ImageClassifier().fit(images[:count], y[:count])),
        ("KernelRidge, on nine histograms", lambda count: lbp.KernelRidge().fit(x[:count], y[:count])),
        ("PCAWhitening, the same", lambda count: lbp.PCAWhitening().fit(x[:count])),
    ]:
        _, few, many = (_seconds_once(partial(fit, count)) for count in (60, 2000, 20_000))
        row(name, few, many, f"{many / few:.3g}×")


def _seconds_once(call: Call) -> float:
    start = time.perf_counter()
    call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start
