"""From files to stores, and jobs at scale."""

import io
import shutil
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.utils.data import TensorDataset

import lbptorch as lbp
from benchmarks import peers
from benchmarks.measure import DATA, heading, in_a_process, natural, row, seconds, write_jpegs
from lbptorch.store.manifest import write_manifest


def _decode(path: Path) -> np.ndarray:
    return cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), cv2.IMREAD_COLOR_RGB)


def _skimage_script(path: Path) -> np.ndarray:
    return peers.skimage_histograms(_decode(path).transpose(2, 0, 1))


def _write_tar(path: Path, images: Iterable[bytes]) -> None:
    """As WebDataset does: a label beside each image, and a PAX header for each of the two."""
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for number, image in enumerate(images):
            for suffix, content in (("cls", b"%d" % (number % 10)), ("jpg", image)):
                header = tarfile.TarInfo(f"{number:08}.{suffix}")
                header.size, header.mtime = len(content), 1.5
                archive.addfile(header, io.BytesIO(content))


def _packed(paths: list[Path], folder: Path) -> dict[str, Path]:
    images = [path.read_bytes() for path in paths]
    for start in range(0, len(images), 1000):
        _write_tar(folder / f"{start:06}.tar", images[start : start + 1000])
    cells = [{"bytes": image, "path": path.name} for image, path in zip(images, paths, strict=True)]
    table = pa.table({"image": cells, "label": [number % 10 for number in range(len(cells))]})
    pq.write_table(table, folder / "all.parquet", row_group_size=100)
    with zipfile.ZipFile(folder / "all.zip", "w") as archive:
        for image, path in zip(images, paths, strict=True):
            archive.writestr(f"{path.parent.name}/{path.name}", image)
    return {"tar shards": folder / "*.tar", "Parquet": folder / "all.parquet", "zip": folder / "all.zip"}


def extraction(device: str) -> None:
    """All in turns, and many times: a run is short, and the disk's delays vary."""
    threads = torch.get_num_threads()
    names = "decoding alone", "files", "tar shards", "Parquet", "zip", "scikit-image, three only"
    heading("From JPEG images to a store of nine RGB histograms, in images/s", "images", *names)
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(threads, get_context("spawn")) as processes:
        sets = ({"Wang-1K": DATA / "wang1k"} if DATA else {}) | {"128 × 128": Path(scratch, "small")}
        write_jpegs(sets["128 × 128"], 3000, 128, 128)

        def extract(source: Path) -> None:
            lbp.extract(source, tempfile.mkdtemp(dir=scratch), lbp.LBPHistogram(), device=device)

        def decode(paths: list[Path]) -> None:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(lambda n: sum(len(_decode(path)) for path in paths[n::threads]), range(threads)))

        for name, folder in sets.items():
            paths = sorted(folder.rglob("*.jpg"))
            sources = [folder, *_packed(paths, Path(scratch, f"packed {name}")).values()]
            calls = [partial(decode, paths), *(partial(extract, source) for source in sources)]
            rounds = [[seconds(call, 0) for call in calls] for _ in range(3)]
            few = paths[::50]
            script = seconds(lambda few=few: list(processes.map(_skimage_script, few, chunksize=2)), 0)
            row(name, *(len(paths) / min(times) for times in zip(*rounds, strict=True)), len(few) / script)


def host_costs(device: str) -> None:
    """What is left for the processor once a GPU counts: all of ``extract``, with one copy in the descriptor's place."""
    heading("From tar shards to a store of the default descriptor, without counting", "images", "KB", "µs of one core")
    features = lbp.color_texture()
    rows = torch.rand(256, len(features.names), features.bins)

    def gather(images: list[torch.Tensor]) -> torch.Tensor:
        torch.cat([image.flatten() for image in images])
        return rows[: len(images)].clone()

    features.forward = gather
    with tempfile.TemporaryDirectory() as scratch:
        sets = {"Wang-1K": sorted((DATA / "wang1k").rglob("*.jpg"))} if DATA else {}
        for name, paths in (sets | {"32 × 32": write_jpegs(Path(scratch, "small"), 3000, 32, 32)}).items():
            _write_tar(shard := Path(scratch, "shard.tar"), (path.read_bytes() for path in paths))
            costs = []
            for _ in range(4):
                start = time.process_time()
                lbp.extract(shard, tempfile.mkdtemp(dir=scratch), features, device="cpu")
                costs.append(time.process_time() - start)
            row(name, shard.stat().st_size / len(paths) / 1e3, min(costs) / len(paths) * 1e6)


def shards(device: str) -> None:
    """Needs 10 GB of disk, and about three minutes on two cores."""
    heading("Tar shards of 10,000 images of 32 × 32", "images", "job", "seconds", "peak MB of the process")
    with tempfile.TemporaryDirectory() as scratch:
        images = [path.read_bytes() for path in write_jpegs(Path(scratch, "photos"), 500, 32, 32)]
        _write_tar(Path(scratch, "0.tar"), islice(cycle(images), 10_000))
        for number in range(1, 100):
            Path(scratch, f"{number}.tar").hardlink_to(Path(scratch, "0.tar"))
        warm = f"lbp.extract(sys.argv[3], sys.argv[4], lbp.LBPHistogram(), device={device!r})"
        jobs = dict.fromkeys(("extract", "run it again"), warm.replace("[3]", "[1]").replace("[4]", "[2]"))
        jobs["open the store, and take a row"] = "store = lbp.FeatureStore(sys.argv[2]); store[len(store) // 2]"
        for count in (10, 100):
            places = f"{scratch}/{{0..{count - 1}}}.tar", f"{scratch}/store", f"{scratch}/photos"
            for name, job in jobs.items():
                code = f"{warm}; start = time.perf_counter()\n{job}"
                row(f"{count * 10_000:,}", name, *_after_imports(code, *places, tempfile.mkdtemp(dir=scratch)))
            shutil.rmtree(places[1])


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
    manifest = lbp.FeatureStore(folder).manifest
    shard = manifest["shards"][0]
    manifest["shards"] = [
        shard | {"file": f"{number}.safetensors"} for number in range(-(-rows // len(shard["paths"])))
    ]
    for copy in manifest["shards"]:
        shutil.copy(folder / shard["file"], folder / copy["file"])
    write_manifest(folder, manifest)
    return lbp.FeatureStore(folder)
