"""Each command calls one workflow and prints its result. Imports wait until a command needs them."""

import io
import json
import os
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import lbptorch


def demo(options: Namespace) -> int:
    from lbptorch.workflows.demo import demo

    _say("Learning eight photos from crops of their left halves. A first run also compiles the kernels.")
    accuracies = demo()
    lines = [f"{name}: accuracy {accuracy:.1%} on crops of the right halves" for name, accuracy in accuracies.items()]
    return _print(options, {"accuracy": accuracies["default"], "methods": accuracies}, "\n".join(lines))


def train(options: Namespace) -> int:
    from lbptorch.data.store import is_store
    from lbptorch.workflows.methods import method_named

    _check_replaceable(options.out, "model")
    data = options.data if is_store(options.data) else lbptorch.open_dataset(options.data, options.layout)
    method = method_named(options.method, options.space)
    settings = {"test_fraction": options.test_fraction, "seed": options.seed, "device": options.device}
    result = lbptorch.train(data, method, **settings, progress=True)
    model, names = result.model, result.model.kept_features().names
    if options.out:
        lbptorch.save(model, options.out)
    if options.plots and result.accuracy is not None:
        _save(lbptorch.plot.confusion_matrix(result.confusion, result.data.classes), options.plots, "confusion")
    if options.plots and model.selector is not None:
        _save(lbptorch.plot.selection(model.selector, model.features.names), options.plots, "selection")
    learnt, tested = len(result.data.rows("train")), len(result.data.rows("test"))
    summary = {"accuracy": result.accuracy, "train_images": learnt, "test_images": tested, "method": options.method}
    summary |= {"layout": result.data.layout, "classes": model.classes, "histograms": names}
    text = f"{len(result.data.classes)} classes, {learnt} training images, {len(names)} histograms\n"
    return _print(
        options, summary, text + (f"accuracy {result.accuracy:.2%} on {tested} test images" if tested else "")
    )


def predict(options: Namespace) -> int:
    from lbptorch.workflows.predict import Prediction, predict_files

    _check_replaceable(options.out, "predictions")
    model = lbptorch.load(options.model)
    if not isinstance(model, lbptorch.ImageClassifier):
        raise ValueError(f"{options.model} holds a {type(model).__name__}, not an ImageClassifier")
    results = list(predict_files(model, options.images, options.device, progress=sys.stderr.isatty()))
    found = [result for result in results if isinstance(result, Prediction)]
    failures = [{"path": error.name, "cause": error.cause} for error in results if not isinstance(error, Prediction)]
    table = _csv(Prediction._fields, [(path, label, chance and round(chance, 4)) for path, label, chance in found])
    if options.out:
        from lbptorch.nn.storage import write_atomically

        write_atomically(options.out, f"{table}\n".encode(errors="surrogateescape"))
    summary = {"predictions": [one._asdict() for one in found], "failures": failures}
    return _print(options, summary, "" if options.out else table, failures)


def extract(options: Namespace) -> int:
    from lbptorch.workflows.methods import method_named

    features, fabric = method_named(options.method, options.space).features, None
    images = lbptorch.open_dataset(options.images, options.layout)
    if (options.devices or int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_NTASKS") or 1)) > 1:
        from lbptorch.cli.lightning import launched_fabric

        fabric = launched_fabric(options.device, options.devices)
    device = options.device if fabric is None else fabric.device
    result = lbptorch.extract(
        images, options.out, features, device=device, prune=options.prune, fabric=fabric, progress=True
    )
    if fabric is not None and not fabric.is_global_zero:
        return 0
    counts = f"{result.computed} computed, {result.removed} removed, {len(result.failures)} failed"
    text = f"{result.rows} rows in {options.out}: {counts}"
    return _print(options, result._asdict(), text, result.failures)


def search(options: Namespace) -> int:
    if options.evaluate == bool(options.queries):
        raise ValueError("give query images or --evaluate, but not both")
    store, settings = lbptorch.FeatureStore(options.store), {"ranking": options.ranking, "device": options.device}
    if options.evaluate:
        return _evaluation(options, store, lbptorch.evaluate_store(store, options.k, **settings))
    found = lbptorch.search_store(store, options.queries, options.k, **settings)
    for number, (query, hits) in enumerate(found.items() if options.plots else (), 1):
        files = [store.collection.root / re.sub(r"#-?\d+,-?\d+$", "", hit.path) for hit in hits]  # a crop's photo
        captions = [hit.label or "" for hit in hits]
        _save(lbptorch.plot.contact_sheet(query, files, captions), options.plots, f"hits {number} {Path(query).stem}")
    summary = [{"query": query, "hits": [hit._asdict() for hit in hits]} for query, hits in found.items()]
    rows = [
        (query, rank, hit.path, hit.label, round(hit.distance, 6))
        for query, hits in found.items()
        for rank, hit in enumerate(hits, 1)
    ]
    return _print(options, {"results": summary}, _csv(("query", "rank", "path", "label", "distance"), rows))


def reproduce(options: Namespace) -> int:
    from lbptorch.workflows.papers.report import Table
    from lbptorch.workflows.papers.reproduce import reproduce

    found: dict[str, list[Any]] = {"tables": [], "curves": []}
    for report in reproduce(options.data_dir, progress=sys.stderr.isatty()):
        found["tables" if isinstance(report, Table) else "curves"].append(report._asdict())
        if isinstance(report, Table) and not options.json:
            print(report, end="\n\n", flush=True)
        elif not isinstance(report, Table) and options.plots:
            _save(lbptorch.plot.curves(*report), options.plots, report.title)
    return _print(options, found, "")


def show(options: Namespace) -> int:
    image = lbptorch.read_image(options.image)
    _save(lbptorch.plot.code_maps(image, lbptorch.LBP(options.space, "all")), options.plots, "code maps")
    _save(lbptorch.plot.histograms(image, lbptorch.LBPHistogram(options.space)), options.plots, "histograms")
    _save(lbptorch.plot.lab_sides(image), options.plots, "lab sides")
    return 0


def _evaluation(options: Namespace, store: Any, results: dict[str, Any]) -> int:
    scores = {f"{name}_at_{options.k}": results[name].item() for name in ("precision", "recall", "f1")}
    scores |= {name: results[name].item() for name in ("arr", "map")}
    classes = store.collection.classes
    if options.plots:
        _save(lbptorch.plot.pr_curves({store.path.name: results}), options.plots, "pr curve")
        _save(lbptorch.plot.confusion_matrix(results["confusion"], classes), options.plots, "confusion")
    by_class = dict(zip(classes, results["class_precision"].tolist(), strict=True))
    text = "\n".join(f"{name} {value:.2%}" for name, value in scores.items())
    return _print(options, scores | {"queries": len(store), "class_precision": by_class}, text)


def _check_replaceable(path: Path | None, kind: str) -> None:
    """Before the work, not after it: a slip in ``--out`` must not cost an input file."""
    if path is None or not path.exists():
        return
    marker = b'{"lbptorch":' if kind == "model" else b"path,label,probability"
    with path.open("rb") as file:
        start = file.read(200)
    if start and marker not in start:
        raise ValueError(f"{path} exists and holds no lbptorch {kind}; remove it or choose another name")


def _print(options: Namespace, summary: dict[str, Any], text: str, failures: Any = ()) -> int:
    for failure in failures:
        _say(f"failed: {failure['path']}: {failure['cause']}")
    if options.json or text:
        output = json.dumps(summary, default=list) if options.json else text.rstrip("\n")
        print(output.encode(errors="backslashreplace").decode())
    return 1 if failures else 0


def _csv(header: Any, rows: Any) -> str:
    from lbptorch.data.tables import write_csv

    write_csv(text := io.StringIO(), header, rows)
    return text.getvalue().rstrip("\n")


def _save(figure: Any, folder: Path, name: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / (re.sub(r"\W+", "-", name.lower()) + ".png")
    figure.savefig(path, dpi=120)
    _say(f"saved {path}")


def _say(text: str) -> None:
    print(text, file=sys.stderr)
