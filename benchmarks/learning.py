"""Heads, transforms and selection, beside scikit-learn."""

from functools import partial

import torch
from sklearn import decomposition, kernel_ridge, naive_bayes, neighbors, preprocessing, svm
from sklearn.metrics.pairwise import additive_chi2_kernel

import lbptorch as lbp
from benchmarks.measure import DATA, heading, natural, peak_megabytes, race, race_heading, row, seconds


def heads(device: str) -> None:
    """scikit-learn gets square roots, counts or a kernel matrix, as suits it; making them counts as fitting."""
    heading("Heads on nine RGB histograms", "data", "head", "accuracy", "fit, ms", "MB", "scikit-learn", "fit, ms")
    for name in ("Outex_TC_00013", "wang1k") if DATA else ():
        parts = map(lbp.open_dataset(DATA / name).part, ("train", "test"))
        (x, y), (queries, truth) = ((lbp.describe_collection(part, lbp.LBPHistogram()), part.labels) for part in parts)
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
