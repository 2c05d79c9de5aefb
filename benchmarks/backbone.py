"""The default descriptor and a frozen ResNet-50, alone and joined.

The network takes nearly all the time, so its features are kept in the folder that LBPTORCH_RESNET_CACHE names, if any.
"""

import os
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

import lbptorch as lbp
from benchmarks.measure import DATA, heading, row
from lbptorch.learn.backbone import side_by_side
from lbptorch.workflows.changes import describe_changes

RESNET = "resnet50.a1_in1k"

_SETS = ("wang1k", "corel-ten", "Outex_TC_00013", "Contrib_TC_00006", "kth-tips-grey", "Outex_TC_00010")


def resnet_features(name: str, device: str) -> Tensor:
    """Of every image of a set, in the order of ``open_dataset``."""
    folder = os.environ.get("LBPTORCH_RESNET_CACHE")
    kept = folder and Path(folder, f"{name}.safetensors")
    if kept and kept.exists():
        return load_file(kept)["features"]
    features = lbp.describe_collection(lbp.open_dataset(DATA / name), lbp.Backbone(RESNET), device)
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        save_file({"features": features}, kept)
    return features


def joined(device: str, sets: tuple[str, ...] = _SETS) -> None:
    assert DATA is not None, "set LBPTORCH_DATA"
    heading(
        "Accuracy with a backbone", "data", "LBP", "ResNet-50", "joined", "ResNet-50's weight", "gain on the better"
    )
    model = lbp.ImageClassifier(lbp.WithBackbone(RESNET))
    for name in sets:
        found = lbp.open_dataset(DATA / name).with_files_compared().with_split()
        y, train, test = found.labels, found.rows("train"), found.scored_rows()
        histograms, deep = lbp.describe_collection(found, model.features.texture, device), resnet_features(name, device)
        changes, scores = describe_changes(found.subset(train), model.features, torch.device(device)), []
        for x, head, own_changes in (
            (histograms, lbp.KernelRidge(), changes[..., : histograms[0].numel()].unflatten(2, histograms.shape[1:])),
            (F.normalize(deep), lbp.KernelRidge(), None),
            (side_by_side(histograms, deep), model.head, changes),
        ):
            head.fit(x[train], y[train], found.subset(train).units, own_changes)
            scores.append(100 * float((head.predict(x[test]) == y[test]).double().mean()))
        weight = f"{float(model.head.block_weights[-1]):.0%}"
        row(name, *(f"{value:.1f}" for value in scores), weight, f"{scores[2] - max(scores[:2]):+.1f}")
