"""Each command calls one workflow and prints its result. Imports wait until a command needs them."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import lbptorch
from lbptorch.cli.launch import launch_processes
from lbptorch.cli.output import check_replaceable, finish, finish_table, is_model, is_table_of, refuse, save_figure, say


def demo(options: Namespace) -> int:
    from lbptorch.workflows.demo import demo

    say("Learning eight photos from crops of their left halves. A first run also compiles the kernels.")
    accuracies = demo()
    lines = [f"{name}: accuracy {accuracy:.1%} on crops of the right halves" for name, accuracy in accuracies.items()]
    return finish(options, {"accuracy": accuracies["default"], "methods": accuracies}, "\n".join(lines))


def train(options: Namespace) -> int:
    from lbptorch.cli import detecting
    from lbptorch.cli.training import origin_of_model, report, summarize
    from lbptorch.data.tables import write_csv
    from lbptorch.workflows.methods import method_named
    from lbptorch.workflows.train import Scored

    if options.method == "defects":
        return detecting.train(options, _one_or_several(options.data))
    refuse(options, ["false_alarms"], "a classifier")
    check_replaceable(options.out, "model", is_model, options.data)
    check_replaceable(
        options.predictions, "test predictions", is_table_of(Scored._fields), [*options.data, options.out]
    )
    settings = {
        name: getattr(options, name)
        for name in ("test_fraction", "folds", "seed", "balanced", "fixed_camera", "device")
    }
    method = method_named(options.method, options.space, options.backbone)
    data = _one_or_several(options.data)
    result = lbptorch.train(data, method, **settings, refit=bool(options.out), progress=True, **options.opening)
    model = result.model
    if options.out:
        lbptorch.save(model, options.out)
        say(f"saved {options.out}, {origin_of_model(result)}")
    else:
        say("The model is not saved; --out saves it.")
    if options.predictions:
        write_csv(options.predictions, Scored._fields, result.predictions)
    if options.plots and result.accuracy is not None:
        save_figure(lbptorch.plot.confusion_matrix(result.confusion, result.data.classes), options.plots, "confusion")
    if options.plots and model.selector is not None:
        save_figure(lbptorch.plot.selection(model.selector, model.features.names), options.plots, "selection")
    return finish(options, summarize(result, options), report(result, options))


def predict(options: Namespace) -> int:
    from lbptorch.cli import detecting, mapping
    from lbptorch.workflows.predict import Prediction, predict_files

    model = _checkpointed(options.model) if options.model.suffix == ".ckpt" else lbptorch.load(options.model)
    if isinstance(model, lbptorch.DefectDetector):
        return detecting.predict(options, model)
    refuse(options, ["false_alarms"], "a classifier")
    if options.window is not None:
        return mapping.predict(options, model)
    refuse(options, ["stride", "maps"], "without --window, a classifier")
    check_replaceable(options.out, "predictions", is_table_of(Prediction._fields), options.images)
    results = list(predict_files(model, options.images, options.device, True, reject=options.reject, **options.opening))
    failures = [result.failure for result in results if not isinstance(result, Prediction)]
    return finish_table(options, Prediction._fields, [one for one in results if isinstance(one, Prediction)], failures)


def extract(options: Namespace) -> int:
    from lbptorch.descriptors.recipe import is_default
    from lbptorch.workflows.methods import method_named

    method = method_named(options.method, options.space)
    features = None if is_default(method.features) else method.features  # the default depends on the bands
    processes, device = launch_processes(options.device, options.devices)
    settings = {"device": device, "prune": options.prune, "fabric": processes} | options.opening
    result = lbptorch.extract(_one_or_several(options.images), options.out, features, progress=True, **settings)
    if processes is not None and not processes.is_global_zero:
        return 0
    counts = f"{result.computed} computed, {result.removed} removed, {len(result.failures)} failed"
    text = f"{result.rows} rows in {options.out}: {counts}"
    return finish(options, result._asdict(), text, result.failures)


def search(options: Namespace) -> int:
    from lbptorch.data.tables import csv_text
    from lbptorch.workflows.search import chosen_ranking, search_readable

    store = lbptorch.FeatureStore(options.store)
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


def export(options: Namespace) -> int:
    store = lbptorch.FeatureStore(options.store)
    files = [str(file) for file in lbptorch.export(store, options.out)]
    if store.failures:
        say(f"{len(store.failures)} image(s) could not be read when the store was made, and have no row")
    return finish(options, {"rows": len(store), "files": files}, f"{len(store)} rows in {', '.join(files)}")


def reproduce(options: Namespace) -> int:
    from lbptorch.workflows.papers.report import Table
    from lbptorch.workflows.papers.reproduce import reproduce

    found: dict[str, list[Any]] = {"tables": [], "curves": []}
    for report in reproduce(options.data_dir, progress=True):
        found["tables" if isinstance(report, Table) else "curves"].append(report._asdict())
        if isinstance(report, Table) and not options.json:
            print(report, end="\n\n", flush=True)
        elif not isinstance(report, Table) and options.plots:
            save_figure(lbptorch.plot.curves(*report), options.plots, report.title)
    return finish(options, found, "")


def show(options: Namespace) -> int:
    from lbptorch.data.recognize import open_images

    reading = lbptorch.Reading(options.bands, options.value_range, depth=None)
    image = lbptorch.plot.as_rgb(replace(open_images([options.image]), reading=reading)[0][0])
    is_grey, codes = lbptorch.plot.is_grey(image), lbptorch.LBP(options.space, "all")
    if is_grey:
        say("The image is grey, so it has one code map and no colours to show.")
        codes = lbptorch.LBP("gray")
    save_figure(lbptorch.plot.code_maps(image, codes), options.plots, "code maps")
    save_figure(lbptorch.plot.histograms(image, lbptorch.LBPHistogram(codes.space)), options.plots, "histograms")
    if not is_grey:
        save_figure(lbptorch.plot.lab_sides(image), options.plots, "lab sides")
    return 0


def _checkpointed(path: Path) -> Any:
    from lbptorch.tasks.checkpoints import holds

    is_detector = holds(path.expanduser(), lbptorch.DefectDetector)
    return (lbptorch.Detector if is_detector else lbptorch.Classifier).load_model(path)


def _one_or_several(paths: list[str]) -> str | list[str]:
    """Several are shards, as a shell gives them for a pattern without quotes."""
    return paths[0] if len(paths) == 1 else paths


def _draw_hits(options: Namespace, store: Any, found: dict[str, list[Any]]) -> None:
    from lbptorch.data.queries import query_images

    rows = {item.name: row for row, item in enumerate(store.collection.items)}
    queries = query_images(options.queries, found, store.reading, **options.opening)
    for number, (query, image) in enumerate(queries, 1):
        pictures = dict(store.collection.subset(rows[hit.path] for hit in found[query]).images())
        labels, distances = [hit.label or "" for hit in found[query]], [hit.distance for hit in found[query]]
        names = [query, *(hit.path for hit in found[query])]
        sheet = lbptorch.plot.contact_sheet(image, [pictures[n] for n in sorted(pictures)], labels, distances, names)
        save_figure(sheet, options.plots, f"hits {number} {Path(query).stem}")


def _evaluate(options: Namespace, store: Any, ranking: str) -> int:
    from lbptorch.retrieval.metrics import headline

    results = lbptorch.evaluate_store(store, options.k, ranking=ranking, device=options.device)
    scores = {name: value.item() for name, value in headline(results, options.k).items()}
    classes = store.collection.classes
    if options.plots:
        save_figure(lbptorch.plot.pr_curves({store.path.name: results}), options.plots, "pr curve")
        save_figure(lbptorch.plot.confusion_matrix(results["confusion"], classes), options.plots, "confusion")
    by_class = dict(zip(classes, results["class_precision"].tolist(), strict=True))
    text = "\n".join([f"ranking: {ranking}", *(f"{name} {value:.2%}" for name, value in scores.items())])
    return finish(options, scores | {"ranking": ranking, "queries": len(store), "class_precision": by_class}, text)
