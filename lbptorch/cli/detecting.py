"""``train --method defects``, and ``predict`` with the detector that it saves."""

from argparse import Namespace
from dataclasses import replace

import lbptorch
from lbptorch.cli.map_files import MapFolder
from lbptorch.cli.output import (
    check_replaceable,
    check_training_outputs,
    finish,
    finish_table,
    is_table_of,
    refuse,
    save_figure,
    save_training,
)
from lbptorch.data.images import ImageError
from lbptorch.data.surfaces import CLASSES
from lbptorch.workflows.defects import DetectorTraining, Inspected, inspect_files, train_detector

_COLUMNS = "path", "label", "score"
_PICTURES = 4  # of the highest scores


def train(options: Namespace, data: str | list[str]) -> int:
    refuse(options, ("folds", "balanced", "backbone", "fixed_camera", "space"), "--method defects")
    check_training_outputs(options, Inspected._fields)
    model = lbptorch.DefectDetector()
    if options.false_alarms is not None:
        model.false_alarms = options.false_alarms
    settings = {name: getattr(options, name) for name in ("test_fraction", "seed", "device")}
    result = train_detector(data, model, **settings, refit=bool(options.out), progress=True, **options.opening)
    origin = f"fitted on {result.fitted_images} good images"
    save_training(options, model, origin, Inspected._fields, result.predictions)
    if options.plots:
        _draw(result, options)
    return finish(options, _summary(result), _report(result))


def predict(options: Namespace, model: lbptorch.DefectDetector) -> int:
    refuse(options, ("window", "stride", "reject"), "a defect detector")
    check_replaceable(options.out, "predictions", is_table_of(_COLUMNS), options.images)
    if options.false_alarms is not None:
        model.false_alarms = options.false_alarms
    threshold, maps, rows, failures = float(model.threshold), options.maps and MapFolder(options.maps), [], []
    for one in inspect_files(model, options.images, options.device, progress=True, **options.opening):
        if isinstance(one, ImageError):
            failures.append(one.failure)
            continue
        rows.append(one[:3])
        if maps:
            picture = lbptorch.plot.defect_map(one.image, one.heat, threshold)
            maps.save(one.path, picture, "scores", one.heat.numpy(), {"threshold": threshold})
    return finish_table(options, _COLUMNS, rows, failures, threshold=threshold)


def _summary(result: DetectorTraining) -> dict[str, object]:
    names = "image_auroc", "pixel_auroc", "false_alarms", "recall", "split", "fitted_images"
    return {name: getattr(result, name) for name in names} | {
        "threshold": float(result.model.threshold),
        "train_images": len(result.data.rows("train")),
        "test_images": len(result.predictions),
        "copies_not_scored": result.copies,
        "method": "defects",
        "layout": result.data.layout,
        "histograms": result.model.features.names,
        "predictions": [one._asdict() for one in result.predictions],
    }


def _report(result: DetectorTraining) -> str:
    model, counts = result.model, [sum(one.label == name for one in result.predictions) for name in CLASSES]
    lines = [f"{len(result.data.rows('train'))} good training images"]
    lines.append(
        f"threshold {float(model.threshold):.3f}, for false alarms on {100 * model.false_alarms:g}% of good images"
    )
    if not result.predictions:
        lines.append("no test images, so no score")
    for name, value in ("image", result.image_auroc), ("pixel", result.pixel_auroc):
        lines += [] if value is None else [f"{name} AUROC {value:.3f}"]
    if result.false_alarms is not None:
        lines.append(f"false alarms on {result.false_alarms:.1%} of {counts[0]} good test images")
    if result.recall is not None:
        lines.append(f"found {result.recall:.1%} of {counts[1]} defective test images")
    return "\n".join(lines)


def _draw(result: DetectorTraining, options: Namespace) -> None:
    model, threshold = result.model, float(result.model.threshold)
    scores = {"good, left out of the fit": model.left_out_scores.tolist()}
    scores |= {f"{name}, tested": [one.score for one in result.predictions if one.label == name] for name in CLASSES}
    save_figure(lbptorch.plot.score_spread(scores, threshold), options.plots, "scores")
    items = {item.name: item for item in result.data.items}
    highest = sorted(result.predictions, key=lambda one: -one.score)[:_PICTURES]
    for rank, image in replace(result.data, items=[items[one.path] for one in highest]).images():
        picture = lbptorch.plot.defect_map(image, model.inspect(image).maps, threshold, highest[rank].path)
        save_figure(picture, options.plots, f"highest score {rank + 1}")
