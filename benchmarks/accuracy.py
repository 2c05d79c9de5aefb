"""The default method beside ResNet-50 features, and a small network with and without the LBP layer."""

import tempfile
from functools import partial
from statistics import mean, stdev

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import lbptorch as lbp
from benchmarks.backbone import RESNET, resnet_features
from benchmarks.measure import DATA, heading, row, seconds
from lbptorch.workflows.changes import describe_changes

_SETS = ("Outex_TC_00013", "Contrib_TC_00006", "wang1k", "corel-ten")


def methods(device: str) -> None:
    assert DATA is not None, "set LBPTORCH_DATA"
    heading("Accuracy and precision at 10", "data", "measure", "default", "selected", "ResNet-50")
    for name in _SETS:
        found = lbp.open_dataset(DATA / name).with_split()
        y, train, test = found.labels, found.rows("train"), found.rows("test")
        runs = [lbp.train(found, method, device=device) for method in ("default", "selected")]
        deep = F.normalize(resnet_features(name, device))
        alone = (lbp.KernelRidge().fit(deep[train], y[train]).predict(deep[test]) == y[test]).double().mean()
        row(name, "accuracy", *(f"{100 * (value or 0):.1f}" for value in (*(run.accuracy for run in runs), alone)))
        if name in _SETS[2:]:
            layers = [run.model.kept_features() for run in runs]
            columns = [_precisions(found, lbp.describe_collection(found, layer, device), layer) for layer in layers]
            for measure, *values in zip(("no labels", "labelled"), *columns, _precisions(found, deep), strict=True):
                row(name, f"P@10, {measure}", *(f"{100 * value:.1f}" for value in values))


def _precisions(found: lbp.Collection, x: Tensor, jittered: nn.Module | None = None) -> tuple[float, float]:
    """Without labels and with each query left out; and of held-out queries in a labelled gallery."""
    y, train, test = found.labels, found.rows("train"), found.rows("test")
    changes = None if jittered is None else describe_changes(found, jittered, x.device)
    plain = lbp.evaluate_retrieval(lbp.CompactIndex().fit(x, y, changes=changes), depth=10)
    labelled = lbp.evaluate_retrieval(lbp.ClassAwareIndex().fit(x[train], y[train]), x[test], y[test], depth=10)
    return float(plain["precision"]), float(labelled["precision"])


def labelling(device: str) -> None:
    assert DATA is not None, "set LBPTORCH_DATA"
    heading("From Outex files to labels", "method", "images/s")
    outex = lbp.open_dataset(DATA / _SETS[0])
    files = [outex.file(item) for item in outex.items]
    models = {name: lbp.train(outex, name, device=device).model for name in ("default", "selected")}
    resnet = lbp.ImageClassifier(lbp.Backbone(RESNET))
    models["ResNet-50"] = lbp.train(outex.subset(range(0, 1360, 5)), resnet, device=device).model
    for name, model in models.items():
        some = files[::10] if name == "ResNet-50" else files
        row(name, len(some) / seconds(partial(lambda m, s: list(lbp.predict_files(m, s, device)), model, some)))


def layer(device: str) -> None:
    from lightning import Trainer, seed_everything
    from torchvision.transforms import v2

    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]

    assert DATA is not None, "set LBPTORCH_DATA"
    heading("A small network on Outex, 30 epochs", "network", "test accuracy, seeds 0-2", "mean")
    for with_layer in (False, True):
        accuracies = []
        for seed in range(3):
            seed_everything(seed, verbose=False)
            network = nn.Sequential(*block(3, 16), *block(16, 32), *block(32, 64), nn.AdaptiveAvgPool2d(1))
            texture = lbp.LBPHistogram("rgb", "within", mapping="uniform", temperature=0.01, learn_temperature=True)
            features = (
                lbp.WithTexture(network, texture)
                if with_layer
                else nn.Sequential(v2.ToDtype(torch.float32, scale=True), network)
            )
            task = lbp.Classifier(features, nn.Linear(64 + with_layer * texture.out_features, 68), learning_rate=0.01)
            data = lbp.OutexDataModule(DATA / _SETS[0], 34, shuffle=True, train_transforms=[v2.RandomCrop(64)])
            with tempfile.TemporaryDirectory() as scratch:
                quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
                trainer = Trainer(accelerator=device, devices=1, max_epochs=30, default_root_dir=scratch, **quiet)
                trainer.fit(task, data)
                accuracies.append(100 * trainer.test(task, data, verbose=False)[0]["test_accuracy"])
        name = "with the layer" if with_layer else "alone"
        row(
            name, ", ".join(f"{value:.1f}" for value in accuracies), f"{mean(accuracies):.1f} ± {stdev(accuracies):.1f}"
        )
