"""Whole jobs through each interface, beside a script of OpenCV, scikit-image and scikit-learn."""

import logging
import shutil
import tempfile
import warnings
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from lightning import Trainer
from sklearn import neighbors, svm

import lbptorch as lbp
from benchmarks import peers
from benchmarks.measure import Call, heading, in_a_process, peak_megabytes, row, seconds, write_jpegs

_COMMAND = "from lbptorch.cli import main; assert main(sys.argv[1:]) == 0"


def jobs(device: str) -> None:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    ways = "function", "module", "Lightning", "command", "script"
    heading("The default method on JPEG files of 128 × 128, in seconds (MB)", "job", "files", *ways)
    for count in (40, 2000):
        with tempfile.TemporaryDirectory() as scratch:
            for job, calls in _ways(Path(scratch), count, device).items():
                row(job, f"{count:,}", *map(_measured, calls))


def start_up(device: str) -> None:
    heading("Start-up with warm caches, without Python's own", "job", "seconds", "peak MB of the process")
    with tempfile.TemporaryDirectory() as scratch:
        image, model = write_jpegs(Path(scratch), 100, 128, 128)[0], Path(scratch, "model")
        lbp.save(lbp.train(scratch).model, model)
        for name, job in {
            "`lbptorch --help`": ["from lbptorch.cli import main\ntry: main(['--help'])\nexcept SystemExit: pass"],
            "`import torch`": ["import torch"],
            "the same, and `lbptorch.LBPHistogram()`": ["import torch, lbptorch; lbptorch.LBPHistogram()"],
            "`lbptorch predict`, one image": [_COMMAND, "predict", model, image, "--device", device],
        }.items():
            row(name, *min(in_a_process(*job) for _ in range(5)))


def _measured(way: Call | list[object] | None) -> str:
    """A list is the arguments of a command."""
    if way is None:
        return ""
    if isinstance(way, list):
        elapsed, peak = in_a_process(_COMMAND, *way)
    else:
        elapsed, peak = seconds(way, 0.5), peak_megabytes(way)
    return f"{elapsed:.3g} ({peak:,.0f})"


def _ways(scratch: Path, count: int, device: str) -> dict[str, list[Call | list[object] | None]]:
    folder, store, saved = scratch / "photos", scratch / "store", scratch / "model"
    paths, labels = write_jpegs(folder, count, 128, 128), np.arange(count) % 10
    model, on_device = lbp.train(folder, device=device).model, ["--device", device]
    lbp.save(model, saved)
    lbp.extract(folder, store, device=device)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = partial(Trainer, accelerator=device, devices=1, max_epochs=1, **quiet)
    data, classifier, retriever = lbp.FolderDataModule(folder), lbp.Classifier(), lbp.Retriever()
    trainer().fit(retriever, data)

    def read(some: list[Path] = paths) -> list[object]:
        return [image.to(device) for image in peers.on_threads(lbp.read_image, some)]

    def describe(some: list[Path] = paths) -> np.ndarray:
        images = (cv2.imread(path).transpose(2, 0, 1) for path in some)
        return np.sqrt(peers.on_threads(peers.skimage_histograms, images)).reshape(len(some), -1)

    def extract() -> None:
        shutil.rmtree(scratch / "other", ignore_errors=True)
        lbp.extract(folder, scratch / "other", device=device)

    def with_lightning() -> None:
        trainer().fit(classifier, data)
        trainer().test(classifier, data, verbose=False)

    rows, half, recipe = describe(), count // 2, lbp.color_texture()
    index, machine = lbp.CompactIndex().fit(recipe(read())), svm.SVC(C=100).fit(rows[:half], labels[:half])
    gallery = neighbors.NearestNeighbors(n_neighbors=10).fit(rows)
    return {
        "describe": [
            extract,
            lambda: recipe(read()),
            None,
            ["extract", folder, "--out", scratch / "new", *on_device],
            describe,
        ],
        "train and score": [
            partial(lbp.train, folder, device=device),
            lambda: lbp.ImageClassifier().fit(read(paths[:half]), labels[:half].tolist()).predict(read(paths[half:])),
            with_lightning,
            ["train", folder, *on_device],
            lambda: svm.SVC(C=100).fit(describe(paths[:half]), labels[:half]).predict(describe(paths[half:])),
        ],
        "predict": [
            lambda: list(lbp.predict_files(model, folder, device)),
            lambda: model.predict(read()),
            lambda: trainer().predict(classifier, data),
            ["predict", saved, folder, *on_device],
            lambda: machine.predict(describe()),
        ],
        "search, each a query": [
            partial(lbp.search_store, store, folder, ranking="compact", device=device),
            lambda: index.search(recipe(read()), 10),
            lambda: trainer().predict(retriever, data),
            ["search", store, folder, "--ranking", "compact", *on_device],
            lambda: gallery.kneighbors(describe()),
        ],
    }
