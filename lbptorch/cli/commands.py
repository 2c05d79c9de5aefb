"""Each command calls one workflow and prints its result. Imports wait until a command needs them."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import lbptorch
from lbptorch.cli.launch import launch_processes
from lbptorch.cli.output import check_replaceable, finish, finish_table, is_table_of, refuse, save_figure, say


def demo(options: Namespace) -> int:
    from lbptorch.workflows.demo import demo

    say("Learning eight photos from crops of their left halves. A first run also compiles the kernels.")
    accuracies = demo()
    lines = [f"{name}: accuracy {accuracy:.1%} on crops of the right halves" for name, accuracy in accuracies.items()]
    return finish(options, {"accuracy": accuracies["default"], "methods": accuracies}, "\n".join(lines))


def train(options: Namespace) -> int:
    from lbptorch.cli import detecting, training

    return (detecting if options.method == "defects" else training).train(options, _one_or_several(options.data))


def predict(options: Namespace) -> int:
    from lbptorch.cli import detecting, mapping
    from lbptorch.workflows.predict import Prediction, predict_files

    # Each workflow refuses a model of another kind.
    model: Any = _checkpointed(options.model) if options.model.suffix == ".ckpt" else lbptorch.load(options.model)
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
    from lbptorch.cli import searching

    return searching.search(options)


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


def _checkpointed(path: Path) -> "lbptorch.ImageClassifier | lbptorch.DefectDetector":
    from lbptorch.tasks.checkpoints import holds

    is_detector = holds(path.expanduser(), lbptorch.DefectDetector)
    return (lbptorch.Detector if is_detector else lbptorch.Classifier).load_model(path)


def _one_or_several(paths: list[str]) -> str | list[str]:
    """Several are shards, as a shell gives them for a pattern without quotes."""
    return paths[0] if len(paths) == 1 else paths
