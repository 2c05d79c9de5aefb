"""Search and retrieval metrics."""

from functools import partial

import torch
from sklearn.metrics.pairwise import additive_chi2_kernel
from torchmetrics.retrieval import RetrievalMAP

import lbptorch as lbp
from benchmarks import limits
from benchmarks.measure import natural, race, race_heading


def against_peers(device: str) -> None:
    race_heading("Top 10 among 10,000 rows of 2,304 bins", "10⁹ bin pairs/s")
    rows = lbp.LBPHistogram()(natural(12_000, 48, 48)).flatten(1).to(device)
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

    def chi2(some: torch.Tensor) -> dict:
        return {"scikit-learn": (work(some), partial(additive_chi2_kernel, some.cpu().numpy(), gallery.cpu().numpy()))}

    few = queries[:16]
    jobs = [
        (
            "intersection",
            queries,
            faiss_search("L1", queries[:200]) | cdist(1, queries[: 32 if device == "cpu" else None]),
        ),
        ("intersection", queries[:1], faiss_search("L1", queries[:1]) or cdist(1, queries[:1])),
        ("l1", queries, faiss_search("L1", queries[:200]) or cdist(1, queries)),
        ("l1", queries[:1], faiss_search("L1", queries[:1]) or cdist(1, queries[:1])),
        ("l2", queries, faiss_search("L2", queries) or cdist(2, queries)),
        ("l2", queries[:1], faiss_search("L2", queries[:1]) or cdist(2, queries[:1])),
        ("chi2", queries[:300], chi2(few)),
        ("chi2", queries[:1], chi2(queries[:1])),
        ("canberra", queries[:300], faiss_search("Canberra", few)),
        ("extended_canberra", queries[:300], faiss_search("Canberra", few)),
    ]
    for metric, some, others in jobs:
        name = f"{metric}, {len(some):,} {'queries' if len(some) > 1 else 'query'}"
        limit = (limits.multiply_adds if len(some) > 1 else limits.floats_read)() / 1e9 if device == "cpu" else None
        race(name, work(some), partial(lbp.Index(metric).fit(gallery).search, some, 10), others, limit)
    some = queries[:200]
    race("pairwise_distance, l1", work(some), partial(lbp.pairwise_distance, some, gallery, metric="l1"), cdist(1, few))
    compact = lbp.CompactIndex().fit(gallery)
    race(
        "CompactIndex, 2,000 queries", work(queries), partial(compact.search, queries, 10), faiss_search("L2", queries)
    )

    race_heading("Retrieval metrics for 5,000 × 5,000 rows of 256 bins, at full depth", "queries/s")
    short, labels = gallery[:5000, :256].contiguous(), torch.arange(5000, device=device) % 50

    def mean_average_precision() -> object:
        scores, relevant = 3 - torch.cdist(short[:500], short, 1), labels[:500, None] == labels
        return RetrievalMAP()(scores, relevant, torch.arange(500, device=device)[:, None].expand_as(scores))

    peer = {"torchmetrics, mAP only": (500, mean_average_precision)}
    race("evaluate_retrieval", 5000, partial(lbp.evaluate_retrieval, lbp.Index().fit(short, labels)), peer)
