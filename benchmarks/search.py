"""Search, retrieval metrics and heads."""

from functools import partial

import torch
from sklearn import naive_bayes, svm
from sklearn.metrics.pairwise import additive_chi2_kernel

import lbptorch as lbp
from benchmarks.measure import DATA, heading, natural, peak_megabytes, race, race_heading, row, seconds


def against_peers(device: str) -> None:
    race_heading("Top 10 among 10,000 rows of 2,304 bins", "10⁹ bin pairs/s")
    rows = lbp.LBPHistogram()(natural(11_000, 48, 48)).flatten(1).to(device)
    gallery, queries = rows[:10_000], rows[10_000:]

    def work(some: torch.Tensor) -> float:
        return len(some) * gallery.numel() / 1e9

    def faiss_search(metric: str, some: torch.Tensor) -> dict:
        if device != "cpu":
            return {}
        import faiss

        faiss.omp_set_num_threads(torch.get_num_threads())
        index = faiss.IndexFlat(2304, getattr(faiss, f"METRIC_{metric}"))
        index.add(gallery.numpy())
        return {f"faiss {metric}": (work(some), partial(index.search, some.numpy(), 10))}

    def cdist(p: int, some: torch.Tensor) -> dict:
        return {"torch.cdist": (work(some), lambda: torch.cdist(some, gallery, p).topk(10, largest=False))}

    few = queries[:16]
    chi2 = partial(additive_chi2_kernel, few.cpu().numpy(), gallery.cpu().numpy())
    jobs = [
        (
            "intersection",
            queries,
            faiss_search("L1", queries[:200]) | cdist(1, queries[: 32 if device == "cpu" else None]),
        ),
        ("intersection", queries[:1], faiss_search("L1", queries[:1]) or cdist(1, queries[:1])),
        ("l1", queries, faiss_search("L1", queries[:200])),
        ("l2", queries, faiss_search("L2", queries) or cdist(2, queries)),
        ("chi2", queries[:300], {"scikit-learn": (work(few), chi2)}),
        ("canberra", queries[:300], faiss_search("Canberra", few)),
    ]
    for metric, some, others in jobs:
        name = f"{metric}, {len(some):,} {'queries' if len(some) > 1 else 'query'}"
        race(name, work(some), partial(lbp.Index(metric).fit(gallery).search, some, 10), others)

    heading("All retrieval metrics, 5,000 × 5,000 at full depth", "seconds", "MB")
    index = lbp.Index().fit(gallery[:5000, :256], torch.arange(5000) % 50)
    row(seconds(partial(lbp.evaluate_retrieval, index)), peak_megabytes(partial(lbp.evaluate_retrieval, index)))


def heads(device: str) -> None:
    """scikit-learn gets square roots, counts or a kernel matrix, as suits it; making them counts as fitting."""
    heading("Heads on nine RGB histograms", "data", "head", "accuracy", "fit, ms", "scikit-learn", "fit, ms")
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
            own_time = seconds(partial(ours.fit, x.to(device), y), 0.3)
            peer_time = seconds(lambda t=theirs, p=prepare, f=flat, y=y: t.fit(p(f), y), 0.3)
            own = (ours.predict(queries.to(device)).cpu() == truth).double().mean().item()
            peer = theirs.score(prepare(queries.flatten(1).numpy()), truth)
            label = f"{type(ours).__name__} {getattr(ours, 'kernel', None) or ours.kind}"
            row(name, label, f"{own:.1%}", 1e3 * own_time, f"{peer:.1%}", 1e3 * peer_time)
