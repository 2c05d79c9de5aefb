"""``train`` for a classifier, and what it prints."""

from argparse import Namespace
from typing import Any

import lbptorch
from lbptorch._utils.remarks import first_few
from lbptorch.cli.output import check_training_outputs, finish, refuse, save_figure, save_training
from lbptorch.workflows.methods import method_named
from lbptorch.workflows.train import Scored, Training

_WEAKEST = 3


def train(options: Namespace, data: str | list[str]) -> int:
    refuse(options, ["false_alarms"], "a classifier")
    check_training_outputs(options, Scored._fields)
    names = "test_fraction", "folds", "seed", "balanced", "fixed_camera", "device"
    settings = {name: getattr(options, name) for name in names} | options.opening
    method = method_named(options.method, options.space, options.backbone)
    result = lbptorch.train(data, method, **settings, refit=bool(options.out), progress=True)
    model = result.model
    save_training(options, model, _origin_of_model(result), Scored._fields, result.predictions)
    if options.plots and result.accuracy is not None:
        save_figure(lbptorch.plot.confusion_matrix(result.confusion, result.data.classes), options.plots, "confusion")
    if options.plots and model.selector is not None:
        save_figure(lbptorch.plot.selection(model.selector, model.features.names), options.plots, "selection")
    return finish(options, _summary(result, options), _report(result, options))


def _summary(result: Training, options: Namespace) -> dict[str, Any]:
    scores = {name: getattr(result, name) for name in ("accuracy", "balanced_accuracy", "class_recall", "split")}
    return scores | {
        "train_images": _training_images(result),
        "test_images": len(result.predictions),
        "copies_not_scored": result.copies,
        "fitted_images": result.fitted_images,
        "method": options.method,
        "backbone": options.backbone,
        "backbone_weight": _backbone_weight(result) if options.backbone else None,
        "layout": result.data.layout,
        "columns": result.data.columns,
        "classes": result.model.classes,
        "confusion": result.confusion.tolist(),
        "histograms": _histogram_names(result),
        "predictions": [one._asdict() for one in result.predictions],
    }


def _histogram_names(result: Training) -> list[str]:
    features: Any = result.model.kept_features()  # a descriptor, alone or with a backbone
    return features.names


def _report(result: Training, options: Namespace) -> str:
    classes, recalls = result.data.classes, result.class_recall
    histograms = len(_histogram_names(result))
    lines = [
        f"{len(classes)} classes, {_training_images(result)} training images, {histograms} histograms",
        f"classes: {first_few([repr(name) for name in classes])}",
        f"split: {_origin_of_split(result, options)}",
    ]
    if options.backbone:
        lines.append(f"backbone: {options.backbone}, with {_backbone_weight(result):.0%} of the weight")
    if result.accuracy is None:
        return "\n".join([*lines, "no test images, so no score"])
    copies = f", leaving out {result.copies} copies of training images" if result.copies else ""
    lines.append(f"accuracy {result.accuracy:.2%} on {len(result.predictions)} test images{copies}")
    lines.append(f"balanced accuracy {result.balanced_accuracy:.2%}")
    if weakest := sorted((name for name in recalls if recalls[name] < 1), key=recalls.__getitem__)[:_WEAKEST]:
        lines.append("weakest classes: " + ", ".join(f"{name!r} {recalls[name]:.1%}" for name in weakest))
    if untested := [repr(name) for name in classes if name not in recalls]:
        lines.append(f"classes without test images: {first_few(untested)}")
    return "\n".join(lines)


def _origin_of_model(result: Training) -> str:
    if result.split in ("random", "folds") and result.predictions:
        return f"fitted again on all {result.fitted_images} images, test images included"
    return f"fitted on {result.fitted_images} training images"


def _backbone_weight(result: Training) -> float:
    return float(result.model.head.block_weights[-1])


def _training_images(result: Training) -> int:
    return len(result.data if result.split == "folds" else result.data.rows("train"))


def _origin_of_split(result: Training, options: Namespace) -> str:
    if result.split == "given":
        return "given with the data"
    if result.split == "validation":
        return "given with the data; its validation images are the test images"
    kind = f"{options.folds} folds of all images" if result.split == "folds" else "random"
    kept = "" if result.data.units is None else ", with each group and the copies of an image on one side"
    return f"{kind}, by class, with seed {options.seed}{kept}"
