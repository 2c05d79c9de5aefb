"""Defects, class maps and novelty."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import tifffile
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics.functional.classification import multiclass_calibration_error

import lbptorch as lbp
from benchmarks.measure import DATA, heading, in_a_process, row, seconds
from benchmarks.painting import KINDS, in_other_light, painted
from lbptorch.data.surfaces import open_surface
from lbptorch.learn.defect_scores import auroc

_SIDE, _LARGE = 128, 20_000


class ResNetGaussian(nn.Module):
    """The Mahalanobis distance of ResNet-18's layers 2 and 3, smoothed over 3 × 3, to those of the good images."""

    def __init__(self, good: Tensor) -> None:
        super().__init__()
        network = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=(2, 3))
        self.network = network.eval().to(good.device, memory_format=torch.channels_last)
        rows = torch.cat([self.features(part).flatten(0, 2) for part in good.split(4)])
        spread = rows.T.cov()
        spread += 0.01 * spread.diag().mean() * torch.eye(len(spread), device=good.device)
        self.mean, self.whitening = rows.mean(0), torch.linalg.cholesky(spread).inverse().T

    def features(self, images: Tensor) -> Tensor:
        fine, coarse = self.network(((images / 255 - 0.45) / 0.225).contiguous(memory_format=torch.channels_last))
        both = torch.cat([fine, F.interpolate(coarse, fine.shape[2:], mode="bilinear")], 1)
        return F.avg_pool2d(both, 3, 1, 1, count_include_pad=False).permute(0, 2, 3, 1)

    def forward(self, images: Tensor) -> Tensor:
        maps = [((self.features(part) - self.mean) @ self.whitening).norm(dim=3) for part in images.split(4)]
        return F.interpolate(torch.cat(maps)[:, None], images.shape[2:], mode="bilinear")[:, 0]


def _stacked(images: lbp.Collection, device: str) -> Tensor:
    return torch.stack([image for _, image in images.images()]).to(device)


@torch.no_grad()
def defects(device: str) -> None:
    assert DATA is not None, "set LBPTORCH_DATA"
    heading("Defects", "data", "method", "image AUROC", "pixel AUROC", "false alarms", "found", "ms an image", "ratio")
    for name in ("fabric_01", "fabric_02"):
        result, surface = lbp.train_detector(DATA / "aitex" / name, device=device), open_surface(DATA / "aitex" / name)
        tested = surface.images.part("test")
        images, model = _stacked(tested, device), result.model.to(device)
        masks = torch.stack([surface.mask(item, images.shape[2:]) for item in tested.items])
        peer = ResNetGaussian(_stacked(surface.images.part("train"), device))
        ours, theirs = seconds(lambda: model(images[:32])) / 32, seconds(lambda: peer(images[:8])) / 8  # noqa: B023
        rates = f"{result.false_alarms:.0%}", f"{result.recall:.0%}"
        row(name, "lbptorch", result.image_auroc, result.pixel_auroc, *rates, 1000 * ours, f"{theirs / ours:.1f}×")
        maps = peer(images)
        row("", "ResNet-18", auroc(maps.amax((1, 2)), tested.labels), auroc(maps, masks), "", "", 1000 * theirs, "")


@torch.no_grad()
def painted_defects(device: str) -> None:
    """For choosing a setting. It reads no test image."""
    assert DATA is not None, "set LBPTORCH_DATA"
    surfaces = {name: lbp.open_dataset(DATA / "aitex" / name / "train") for name in ("fabric_01", "fabric_02")}
    for name, classes in ("Outex_TC_00013", (3, 33, 45, 60)), ("Outex_TC_00010", (2, 20)):
        found = lbp.open_dataset(DATA / name).part("train")
        surfaces |= {f"{name} {n}": found.subset((found.labels == n).nonzero()[:, 0].tolist()) for n in classes}
    heading("Image AUROC on painted defects", "surface", *KINDS, "mean", "pixel AUROC")
    for name, found in surfaces.items():
        random, images = np.random.default_rng(0), _stacked(found, "cpu")
        model, held = (
            lbp.DefectDetector().fit(images[: len(images) * 3 // 5].to(device)),
            images[len(images) * 3 // 5 :],
        )
        good = [in_other_light(held[number % len(held)], random) for number in range(24)]
        bad, masks = zip(*[painted(image, kind, random) for kind in KINDS for image in good[:8]], strict=True)
        usual, flawed = model(torch.stack(good).to(device)), model(torch.stack(bad).to(device))
        truth = torch.arange(24 + 8) >= 24
        by_kind = [auroc(torch.cat([usual.scores, part]), truth) for part in flawed.scores.split(8)]
        row(name, *by_kind, sum(by_kind) / len(KINDS), auroc(flawed.maps, torch.stack(masks)))


@cache
def _outex(device: str) -> tuple[lbp.ImageClassifier, Tensor, Tensor]:
    assert DATA is not None, "set LBPTORCH_DATA"
    result = lbp.train(DATA / "Outex_TC_00013", device=device)
    tested = result.data.part("test")
    return result.model.to(device), _stacked(tested, device), tested.labels


def _mosaic(images: Tensor, labels: Tensor, blocks: int) -> Tensor:
    """Of ``blocks`` × ``blocks`` textures, each made of 2 × 2 test images."""
    classes = torch.randperm(int(labels.max()) + 1, generator=torch.Generator().manual_seed(0))[: blocks**2]
    chosen = torch.stack([images[labels == one][:4] for one in classes]).view(blocks, blocks, 2, 2, 3, _SIDE, _SIDE)
    return chosen.permute(4, 0, 2, 5, 1, 3, 6).reshape(3, 2 * blocks * _SIDE, -1)


@torch.no_grad()
def class_maps(device: str) -> None:
    model, images, labels = _outex(device)
    mosaic = _mosaic(images, labels, 4)
    heading("Class maps", "window", "stride", "agreement with crops", "windows a second", "as crops", "ratio")
    for window in (_SIDE, _SIDE // 2):
        stride = window // 8
        crops = mosaic.unfold(1, window, stride).unfold(2, window, stride).movedim(0, 2)
        is_inside = torch.arange(len(crops)) * stride % (2 * _SIDE) + window <= 2 * _SIDE
        inside = (is_inside[:, None] & is_inside).nonzero()
        rows, columns = inside[torch.randperm(len(inside), generator=torch.Generator().manual_seed(0))[:1024]].T
        some = crops[rows, columns].contiguous()
        agreement = (model.map(mosaic, window, stride).argmax(0)[rows, columns] == model.predict(some)).double().mean()
        ours = len(crops) ** 2 / seconds(lambda: model.map(mosaic, window, stride))  # noqa: B023
        theirs = 512 / seconds(lambda: model.probabilities(some[:512]))  # noqa: B023
        row(window, stride, f"{agreement:.1%}", ours, theirs, f"{ours / theirs:.1f}×")


def large_map(device: str) -> None:
    model, images, labels = _outex(device)
    tile = _mosaic(images, labels, 2).permute(1, 2, 0).cpu().numpy()
    heading(f"A map of {_LARGE:,} × {_LARGE:,} pixels, in windows of {_SIDE}", "source", "stride", "seconds", "peak MB")
    with tempfile.TemporaryDirectory() as folder:
        saved, scene = Path(folder, "model.safetensors"), Path(folder, "scene.tif")
        lbp.save(model, saved)
        tiles = (tile for _ in range((-(-_LARGE // len(tile))) ** 2))
        tifffile.imwrite(scene, tiles, shape=(_LARGE, _LARGE, 3), dtype="uint8", tile=tile.shape[:2], photometric="rgb")
        options = (
            "--window",
            _SIDE,
            "--stride",
            64,
            "--device",
            device,
            "--out",
            Path(folder, "out.csv"),
            "--maps",
            folder,
        )
        command = "from lbptorch.cli import main\nassert not main(sys.argv[1:])"
        row("tiled TIFF", 64, *in_a_process(command, "predict", saved, scene, *options))


@torch.no_grad()
def novelty(device: str) -> None:
    model, images, labels = _outex(device)
    photos = lbp.describe_collection(lbp.open_dataset(DATA / "wang1k"), model.features, device).to(device)
    own, truth = model.features(images), torch.arange(len(images) + len(photos)) >= len(images)
    heading("Novelty", "probabilities", "accuracy", "calibration error", "photos above 0.9", "AUROC of novelty")
    told_apart = auroc(model.head.scores_and_novelty(torch.cat([own, photos]))[1], truth)
    for name, head in ("as given", model.head), ("without doubt", model.head.undoubted_scores):
        chances, sure = head(own).softmax(1).cpu(), (head(photos).softmax(1).amax(1) > 0.9).double().mean()
        error = float(multiclass_calibration_error(chances, labels, chances.shape[1]))
        accuracy = (chances.argmax(1) == labels).double().mean()
        row(name, f"{accuracy:.1%}", f"{error:.3f}", f"{sure:.1%}", f"{told_apart:.4f}")
