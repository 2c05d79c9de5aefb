"""``search``, with queries or with ``--evaluate``."""

from argparse import Namespace
from pathlib import Path

import lbptorch
from lbptorch.cli.output import finish, save_figure, say
from lbptorch.data.queries import query_images
from lbptorch.data.tables import csv_text
from lbptorch.store.features import FeatureStore
from lbptorch.workflows.search import Hit, chosen_ranking, search_readable


def search(options: Namespace) -> int:
    store = FeatureStore(options.store)
    ranking = chosen_ranking(store, options.ranking)
    if options.evaluate:
        return _evaluate(options, store, ranking)
    root = store.manifest["root"]
    if options.plots and not store.has_images:
        origin = f"{root}, which is gone; extract again from where they are now" if root else "a Dataset"
        raise ValueError(f"--plots needs the images' files, and those of {store.path} came from {origin}")
    found, errors = search_readable(
        store, options.queries, options.k, ranking=ranking, device=options.device, **options.opening
    )
    say(f"ranking: {ranking}")
    if options.plots:
        _draw_hits(options, store, found)
    results = [{"query": query, "hits": [hit._asdict() for hit in hits]} for query, hits in found.items()]
    rows = [
        (query, rank, hit.path, hit.label, round(hit.distance, 6))
        for query, hits in found.items()
        for rank, hit in enumerate(hits, 1)
    ]
    table, failures = csv_text(("query", "rank", "path", "label", "distance"), rows), [one.failure for one in errors]
    return finish(options, {"ranking": ranking, "results": results, "failures": failures}, table, failures)


def _draw_hits(options: Namespace, store: FeatureStore, found: dict[str, list[Hit]]) -> None:
    rows = {item.name: row for row, item in enumerate(store.collection.items)}
    queries = query_images(options.queries, found, store.reading, **options.opening)
    for number, (query, image) in enumerate(queries, 1):
        pictures = dict(store.collection.subset(rows[hit.path] for hit in found[query]).images())
        labels, distances = [hit.label or "" for hit in found[query]], [hit.distance for hit in found[query]]
        names = [query, *(hit.path for hit in found[query])]
        sheet = lbptorch.plot.contact_sheet(image, [pictures[n] for n in sorted(pictures)], labels, distances, names)
        save_figure(sheet, options.plots, f"hits {number} {Path(query).stem}")


def _evaluate(options: Namespace, store: FeatureStore, ranking: str) -> int:
    from lbptorch.retrieval.metrics import headline  # torchmetrics would add seconds to every search

    results = lbptorch.evaluate_store(store, options.k, ranking=ranking, device=options.device)
    scores = {name: value.item() for name, value in headline(results, options.k).items()}
    classes = store.collection.classes
    if options.plots:
        save_figure(lbptorch.plot.pr_curves({store.path.name: results}), options.plots, "pr curve")
        save_figure(lbptorch.plot.confusion_matrix(results["confusion"], classes), options.plots, "confusion")
    by_class = dict(zip(classes, results["class_precision"].tolist(), strict=True))
    text = "\n".join([f"ranking: {ranking}", *(f"{name} {value:.2%}" for name, value in scores.items())])
    return finish(options, scores | {"ranking": ranking, "queries": len(store), "class_precision": by_class}, text)
