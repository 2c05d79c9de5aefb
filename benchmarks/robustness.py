"""Accuracy on clean and on changed test images, and search for changed copies. Nothing here is tuned on."""

import tempfile
from pathlib import Path
from statistics import mean

import torch
from PIL import Image
from torch import Tensor

import lbptorch as lbp
from benchmarks.backbone import RESNET
from benchmarks.changes import COPIES, EIGHT_CHANGES, changed
from benchmarks.measure import DATA, heading, row

SETS = "Outex_TC_00010", "Outex_TC_00013", "Contrib_TC_00006", "kth-tips-grey", "wang1k", "corel-ten"


def clean(device: str) -> None:
    assert DATA is not None, "set LBPTORCH_DATA"
    heading("Accuracy on clean images", "data", "default", "fixed camera")
    for name in SETS:
        runs = (lbp.train(DATA / name, fixed_camera=is_fixed, device=device) for is_fixed in (False, True))
        row(name, *(f"{100 * (run.accuracy or 0):.2f}" for run in runs))
    heading("Outex_TC_00010, by the nearest neighbour under chi-square", "descriptor", "accuracy")
    for layer in (lbp.LTP(shape="circle", mapping="riu2"), lbp.CLBP(), lbp.MRELBP()):
        row(layer, f"{100 * nearest_neighbour(DATA / SETS[0], layer, device):.2f}")


def nearest_neighbour(data: Path, layer: lbp.Descriptor, device: str) -> float:
    return lbp.train(data, lbp.ImageClassifier(layer, lbp.KNN(metric="chi2")), device=device).accuracy or 0


def under_changes(device: str) -> None:
    _compare({"default": lbp.ImageClassifier(), "fixed camera": lbp.ImageClassifier().fix_camera()}, device)


def resnet_under_changes(device: str) -> None:
    _compare({"ResNet-50": lbp.ImageClassifier(lbp.Backbone(RESNET))}, device, every=3)


def _compare(models: dict[str, lbp.ImageClassifier], device: str, every: int = 1) -> None:
    assert DATA is not None, "set LBPTORCH_DATA"
    columns = {name: accuracy_under_changes(DATA / SETS[1], model, device, every) for name, model in models.items()}
    heading("Outex_TC_00013 under changes", "change", *columns)
    for change in ("none", *EIGHT_CHANGES):
        row(change, *(f"{column[change]:.1f}" for column in columns.values()))
    for name, summary in (("mean of the eight", mean), ("worst", min)):
        row(name, *(f"{summary(column[change] for change in EIGHT_CHANGES):.1f}" for column in columns.values()))


@torch.no_grad()
def accuracy_under_changes(data: Path, model: lbp.ImageClassifier, device: str, every: int = 1) -> dict[str, float]:
    """Of the test images, or of an even share of them."""
    given = lbp.open_dataset(data)
    tested = given.rows("test")[::every]
    run = lbp.train(given.subset([*given.rows("train"), *tested]), model, device=device)
    images, labels = zip(*(given[number] for number in tested), strict=True)
    found = {"none": 100 * (run.accuracy or 0)}
    for name, change in EIGHT_CHANGES.items():
        predicted = run.model.to(device).predict([changed(image, change).to(device) for image in images])
        found[name] = 100 * float((predicted.cpu() == torch.tensor(labels)).double().mean())
    return found


def search(device: str) -> None:
    assert DATA is not None, "set LBPTORCH_DATA"
    heading("The default search of Wang-1K", "query", "per cent")
    with tempfile.TemporaryDirectory() as scratch:
        for name, share in search_scores(DATA / "wang1k", Path(scratch), device).items():
            row(name, f"{share:.1f}")


def search_scores(data: Path, scratch: Path, device: str, every: int = 1) -> dict[str, float]:
    """The precision at 10, and how often a changed copy finds its original first."""
    lbp.extract(data, store := scratch / "store", device=device)
    found, photos = (
        {"precision at 10": 100 * float(lbp.evaluate_store(store, depth=10)["precision"])},
        lbp.open_dataset(data),
    )
    for number, (name, change) in enumerate(COPIES.items()):
        (folder := scratch / str(number)).mkdir()
        for place in range(0, len(photos), every):
            _write(changed(photos[place][0], change), folder / f"{place}.bmp")
        hits = lbp.search_store(store, folder, 1, device=device)
        found[name] = 100 * mean(best.path == photos.items[int(Path(path).stem)].path for path, (best,) in hits.items())
    return found


def _write(image: Tensor, path: Path) -> None:
    Image.fromarray(image.permute(1, 2, 0).numpy()).save(path)
