"""The default method beside ResNet-50 features, and a small network with and without the LBP layer."""

import tempfile
from functools import partial
from statistics import mean, stdev

import torch
from torch import nn
from torch.nn import functional as F

import lbptorch as lbp
from benchmarks.backbone import RESNET, resnet_features
from benchmarks.measure import DATA, heading, row, seconds

_SETS = ("Outex_TC_00013", "Contrib_TC_00006", "wang1k", "corel-ten")


def methods(device: str) -> None:
    assert DATA is not None, "set LBPTORCH_DATA"
    heading("Accuracy and precision at 10", "data", "measure", "default", "selected", "ResNet-50")
    for name in _SETS:
        found = lbp.open_dataset(DATA / name).with_split()
        y, train, test = found.labels, found.rows("train"), found.rows("test")
        ours = lbp.describe_collection(found, lbp.color_texture(), device)
        deep = F.normalize(resnet_features(name, device))
        kept = lbp.HistogramSelector(0.25, "greedy").fit(ours[train], y[train])(ours)
        scores: dict[str, list[float]] = {
            "accuracy": [],
            "P@10, no labels, query left out": [],
            "P@10, labelled gallery": [],
        }
        for x in (ours, kept, deep):
            values = [
                (lbp.KernelRidge().fit(x[train], y[train]).predict(x[test]) == y[test]).double().mean(),
                lbp.evaluate_retrieval(lbp.CompactIndex().fit(x, y), depth=10)["precision"],
                lbp.evaluate_retrieval(lbp.ClassAwareIndex().fit(x[train], y[train]), x[test], y[test], depth=10)[
                    "precision"
                ],
            ]
            for column, value in zip(scores.values(), values, strict=True):
                column.append(value.item())
        for measure, column in list(scores.items())[: 3 if name in _SETS[2:] else 1]:
            row(name, measure, *(f"{100 * value:.1f}" for value in column))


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
