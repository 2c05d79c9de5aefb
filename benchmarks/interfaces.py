"""Whole jobs through each interface, beside scripts that do without lbptorch."""

import logging
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from timeit import timeit

import cv2
import numpy as np
import skimage.data
from lightning import LightningDataModule, LightningModule, Trainer
from torch import Tensor

import lbptorch as lbp
from benchmarks import peers
from benchmarks.measure import Call, heading, in_a_process, natural, peak_megabytes, row, seconds, write_jpegs
from benchmarks.scripts import SkimageScript, SlicesScript
from lbptorch.sklearn import LBPClassifier, LBPTransformer
from lbptorch.workflows.maps import map_files

Way = Call | list[object] | None  # a list is the arguments of a command

_COMMAND = "from lbptorch.cli import main; assert main() == 0"
_CACHES = "NUMBA_CACHE_DIR", "TRITON_CACHE_DIR"
_SIDE, _STRIDE = 128, 64
_QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)


def jobs(device: str, counts: tuple[int, ...] = (40, 1000)) -> None:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    ways = "function", "module", "Lightning", "scikit-learn", "command", "NumPy script", "scikit-image script"
    heading(f"The default methods on JPEG files of {_SIDE} × {_SIDE}, in seconds (MB)", "job", "files", *ways)
    for count in counts:
        with tempfile.TemporaryDirectory() as scratch:
            for job, calls in _ways(Path(scratch), count, device).items():
                row(job, f"{count:,}", *[_measured(way, is_warm=count != counts[0]) for way in calls])


def start_up(device: str) -> None:
    heading("Start-up, without Python's own", "job", "seconds", "peak MB of the process", "seconds with empty caches")
    with tempfile.TemporaryDirectory() as scratch:
        folder, model, on_device = Path(scratch, "photos"), Path(scratch, "model"), ["--device", device]
        image = write_jpegs(folder, 40, _SIDE, _SIDE)[0]
        lbp.save(lbp.train(folder).model, model)
        for name, code in {
            "`lbptorch --help`": "from lbptorch.cli import main\ntry: main(['--help'])\nexcept SystemExit: pass",
            "`import torch`": "import torch",
            "the same, and `lbptorch.LBPHistogram()`": "import torch, lbptorch; lbptorch.LBPHistogram()",
        }.items():
            row(name, *min(in_a_process(code) for _ in range(3)), "")
        for name, arguments in {
            "`lbptorch predict`, one image": ["predict", model, image, *on_device],
            "`lbptorch train`, 40 images": ["train", folder, *on_device],
            "`lbptorch demo`": ["demo"],
        }.items():
            code = f"import os; os.environ.update({_empty_caches(scratch)}); {_COMMAND}"
            first, *later = (in_a_process(code, *arguments) for _ in range(3))
            row(name, *min(later), first[0])
        row("from Ctrl-C, while it compiles, to its end", "", "", _interrupted(_empty_caches(scratch)))


def _empty_caches(scratch: str) -> dict[str, str]:
    return dict.fromkeys(_CACHES, tempfile.mkdtemp(dir=scratch))


def _interrupted(caches: dict[str, str]) -> float:
    command = [sys.executable, "-m", "lbptorch", "demo"]
    with subprocess.Popen(command, env=os.environ | caches, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(Path(caches[_CACHES[0]]).rglob("*.nbc")):
            time.sleep(0.2)
        start = time.perf_counter()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        return time.perf_counter() - start


def _measured(way: Way, is_warm: bool) -> str:
    """The smallest input warms each way up. On a larger one, a single call gives both its time and its memory."""
    if way is None:
        return ""
    if isinstance(way, list):
        elapsed, peak = in_a_process(_COMMAND, *way)
    else:
        times = [] if is_warm else [seconds(way, 0.3)]
        peak = peak_megabytes(lambda: times.append(timeit(way, "gc.enable()", number=1)))
        elapsed = min(times)
    return f"{elapsed:.3g} ({peak:,.0f})"


def _ways(scratch: Path, count: int, device: str) -> dict[str, list[Way]]:
    folder, store, saved, cloth = (scratch / name for name in ("photos", "store", "model", "cloth"))
    paths, labels, half = write_jpegs(folder, count, _SIDE, _SIDE), np.arange(count) % 10, count // 2
    (good, others), scene = _write_cloth(cloth, count), _write_scene(scratch / "scene.jpg", count)
    on_device, windows = ["--device", device], ["--window", _SIDE, "--stride", _STRIDE]
    lbp.extract(folder, store, device=device)
    lbp.search_store(store, paths[:1], ranking="compact", device=device)  # the first search makes the index
    trainer = partial(Trainer, accelerator=device, devices=1, max_epochs=1, **_QUIET)
    data, classifier, retriever = lbp.FolderDataModule(folder), lbp.Classifier(), lbp.Retriever()
    trainer().fit(retriever, data)
    estimator, recipe = LBPClassifier(device=device), lbp.color_texture()
    model = lbp.train(folder, device=device).model
    lbp.save(model, saved)

    def read(some: list[Path] = paths) -> list[Tensor]:
        return [image.to(device) for image in peers.on_threads(lbp.read_image, some)]

    def extract() -> None:
        shutil.rmtree(scratch / "other", ignore_errors=True)
        lbp.extract(folder, scratch / "other", device=device)

    def fit_and_test(task: LightningModule, images: LightningDataModule) -> None:
        trainer().fit(task, images)
        trainer().test(task, images, verbose=False)

    index, scripts = lbp.CompactIndex().fit(recipe(read())), (SlicesScript(paths, labels), SkimageScript(paths, labels))
    return {
        "describe": [
            extract,
            lambda: recipe(read()),
            None,
            partial(LBPTransformer(device=device).transform, paths),
            ["extract", folder, "--out", scratch / "new", *on_device],
            *[script.describe for script in scripts],
        ],
        "train and score": [
            partial(lbp.train, folder, device=device),
            lambda: lbp.ImageClassifier().fit(read(paths[:half]), labels[:half].tolist()).predict(read(paths[half:])),
            partial(fit_and_test, classifier, data),
            lambda: estimator.fit(paths[:half], labels[:half]).predict(paths[half:]),
            ["train", folder, *on_device],
            *[script.train_and_score for script in scripts],
        ],
        "predict": [
            lambda: list(lbp.predict_files(model, folder, device)),
            lambda: model.predict(read()),
            lambda: trainer().predict(classifier, data),
            partial(estimator.predict, paths),
            ["predict", saved, folder, *on_device],
            *[script.predict for script in scripts],
        ],
        "search, each a query": [
            partial(lbp.search_store, store, folder, ranking="compact", device=device),
            lambda: index.search(recipe(read()), 10),
            lambda: trainer().predict(retriever, data),
            None,
            ["search", store, folder, "--ranking", "compact", *on_device],
            *[script.search for script in scripts],
        ],
        "learn a surface, and find defects": [
            partial(lbp.train_detector, cloth, device=device),
            lambda: lbp.DefectDetector().to(device).fit(read(good))(read(others)),
            lambda: fit_and_test(lbp.Detector(), lbp.DefectDataModule(cloth)),
            None,
            ["train", cloth, "--method", "defects", *on_device],
            *[partial(script.find_defects, good, others) for script in scripts],
        ],
        "map one image as large as all": [
            lambda: list(map_files(model, scene, _SIDE, _STRIDE, device)),
            lambda: model.map(read([scene])[0], _SIDE, _STRIDE),
            None,
            None,
            ["predict", saved, scene, *windows, *on_device],
            *[partial(script.map, scene, _STRIDE) for script in scripts],
        ],
    }


def _write_cloth(folder: Path, count: int) -> tuple[list[Path], list[Path]]:
    """Crops of one texture in MVTec's layout: those to learn from, and the others, of which half have a hole."""
    texture, generator = cv2.cvtColor(skimage.data.gravel(), cv2.COLOR_GRAY2BGR), np.random.default_rng(0)
    parts = "train/good", "test/good", "train/good", "test/hole"
    paths = [folder / parts[number % 4] / f"{number}.jpg" for number in range(count)]
    for path in paths:
        top, left = generator.integers(len(texture) - _SIDE, size=2)
        crop = texture[top : top + _SIDE, left : left + _SIDE].copy()
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(path, cv2.circle(crop, (50, 70), 8, 0, -1) if path.parent.name == "hole" else crop)
    return paths[::2], paths[1::2]


def _write_scene(path: Path, count: int) -> Path:
    side = round(math.sqrt(count)) * _SIDE
    cv2.imwrite(path, natural(1, side, side)[0].flip(0).permute(1, 2, 0).numpy())
    return path
