"""From files to stores, and jobs at scale."""

import json
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.utils.data import TensorDataset

import lbptorch as lbp
from benchmarks import peers
from benchmarks.measure import DATA, heading, in_a_process, natural, race, race_heading, row, seconds, write_jpegs


def _decode(path: Path) -> np.ndarray:
    return cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), cv2.IMREAD_COLOR_RGB)


def _skimage_script(path: Path) -> np.ndarray:
    return peers.skimage_histograms(_decode(path).transpose(2, 0, 1))


def extraction(device: str) -> None:
    race_heading("From JPEG files to a store, nine RGB histograms", "images/s")
    threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(threads, get_context("spawn")) as processes:
        sets = {"384 × 256": Path(scratch, "large"), "128 × 128": Path(scratch, "small")}
        write_jpegs(sets["384 × 256"], 4000, 256, 384)
        write_jpegs(sets["128 × 128"], 10_000, 128, 128)
        for name, folder in (sets | ({"Wang-1K": DATA / "wang1k"} if DATA else {})).items():
            paths, store = sorted(folder.rglob("*.jpg")), Path(scratch, "store")

            def extract(folder: Path = folder, store: Path = store) -> None:
                shutil.rmtree(store, ignore_errors=True)
                lbp.extract(folder, store, lbp.LBPHistogram(), device=device)

            def decode(paths: list[Path] = paths) -> None:
                with ThreadPoolExecutor(threads) as pool:
                    list(pool.map(lambda n: sum(len(_decode(path)) for path in paths[n::threads]), range(threads)))

            def script(paths: list[Path] = paths[::25]) -> None:
                list(processes.map(_skimage_script, paths, chunksize=4))

            others = {"decoding alone": (len(paths), decode), "scikit-image, three only": (len(paths[::25]), script)}
            race(name, len(paths), extract, others)


def _after_imports(job: str, *arguments: object) -> tuple[float, float]:
    return in_a_process(f"import torch, lbptorch as lbp; start = time.perf_counter()\n{job}", *arguments)


def scale(device: str) -> None:
    """Needs 15 GB of disk, 20 GB of memory, and about ten minutes on two cores."""
    heading("At scale", "job", "seconds", "peak MB of the process")
    with tempfile.TemporaryDirectory() as scratch:
        for count in (10_000, 100_000):
            write_jpegs(folder := Path(scratch, f"photos{count}"), count, 64, 64)
            job = f"lbp.extract(sys.argv[1], sys.argv[1] + '.store', lbp.LBPHistogram(), device={device!r})"
            row(f"extract {count:,} files of 64 × 64", *_after_imports(job, folder))
        row("train on those 100,000, none held out", *_after_imports("lbp.train(sys.argv[1], test_fraction=0)", folder))
    job = "lbp.pool_in_tiles(lbp.LBPPool2d(64), torch.empty(3, 20_000, 20_000, dtype=torch.uint8).fill_(7))"
    row("patch histograms of 20,000 × 20,000 (1,200 MB)", *_after_imports(job))
    with tempfile.TemporaryDirectory() as scratch:
        store = _fill_store(Path(scratch), 1_000_000)
        queries = store.features(range(100)).to(device)
        row("top 10 for 100 queries over 1,000,000 stored rows", seconds(partial(store.nearest, queries, 10)), "")
        job = "store = lbp.FeatureStore(sys.argv[1]); store.nearest(store.features(range(100)), 10)"
        row("the same in a new process, with opening the store", *_after_imports(job, scratch))
        rows = store.features(range(250_000)).to(device)
        row("in memory: four times 250,000 rows", 4 * seconds(partial(lbp.nearest, queries, rows, 10)), "")


def _fill_store(folder: Path, rows: int) -> lbp.FeatureStore:
    """A real store of about 1,000 rows, whose one shard is then copied."""
    lbp.extract(TensorDataset(natural(500, 48, 48).repeat(2, 1, 1, 1)), folder, lbp.LBPHistogram())
    manifest = json.loads((folder / "manifest.json").read_text())
    shard = manifest["shards"][0]
    manifest["shards"] = [
        shard | {"file": f"{number}.safetensors"} for number in range(-(-rows // len(shard["paths"])))
    ]
    for copy in manifest["shards"]:
        shutil.copy(folder / shard["file"], folder / copy["file"])
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return lbp.FeatureStore(folder)
