"""What a card gains over all the cores of its own machine, for whole jobs."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch

import lbptorch as lbp
from benchmarks.measure import heading, natural, row, seconds, write_jpegs

_FILES = {(256, 384): 12_000, (1200, 1600): 1000}

# Each process describes a few files first, so that the time leaves out imports and the start of CUDA.
_EXTRACT = """
import sys, tempfile, time, torch, lbptorch as lbp
from lbptorch.cli.launch import launch_processes
folder, store, device, count = sys.argv[1:]
processes, device = launch_processes(device, int(count))
with tempfile.TemporaryDirectory() as scratch:
    lbp.extract(lbp.open_dataset(folder).subset(range(8)), scratch, device=device)
if processes:
    processes.barrier()
start = time.perf_counter()
lbp.extract(folder, store, device=device, fabric=processes)
if not processes or processes.global_rank == 0:
    print(time.perf_counter() - start)
"""


def extraction(device: str) -> None:
    cores = torch.get_num_threads()
    ways = [(place, processes) for processes in (1, max(cores // 2, 2)) for place in ("cuda:0", "cpu")]
    names = (f"{place.split(':')[0]}, {count} × {max(cores // count, 1)} threads" for place, count in ways)
    heading("From JPEG files to a store of the default descriptor, in images/s", "images", *names)
    with tempfile.TemporaryDirectory() as scratch:
        (script := Path(scratch, "job.py")).write_text(_EXTRACT)

        def elapsed(folder: Path, place: str, count: int) -> float:
            environment = os.environ | {"OMP_NUM_THREADS": str(max(cores // count, 1))}
            command = [sys.executable, script, folder, tempfile.mkdtemp(dir=scratch), place, str(count)]
            return float(subprocess.check_output(command, env=environment).split()[-1])

        for (height, width), count in _FILES.items():
            write_jpegs(folder := Path(scratch, str(width)), count, height, width)
            row(f"{count:,} of {width} × {height}", *(count / elapsed(folder, *way) for way in ways))


def models(device: str) -> None:
    heading("Whole models, on images that are in memory, in seconds", "job", "card", "cores", "ratio")
    images, labels = natural(2000, 128, 128), torch.arange(2000) % 6
    large = natural(1, 4096, 4096)[0]
    times: dict[str, list[float]] = {}
    for place in ("cuda", "cpu"):
        given, model, detector = images.to(place), lbp.ImageClassifier().to(place), lbp.DefectDetector().to(place)
        for name, call in {
            "describe 2,000 of 128 × 128": partial(lbp.color_texture(), given),
            "fit the default classifier to them": partial(model.fit, given, labels),
            "classify them": partial(model, given),
            "map 4,096 × 4,096, window 128, stride 64": partial(model.map, large.to(place), 128, 64),
            "fit a defect detector to 200": partial(detector.fit, given[::10]),
            "inspect 200": partial(detector, given[::10]),
        }.items():
            times.setdefault(name, []).append(seconds(call, 0))
    for name, (card, cores) in times.items():
        row(name, f"{card:.3g}", f"{cores:.3g}", f"{cores / card:.3g}×")


def first_call(device: str) -> None:
    heading("The default descriptor's first call on a card, after imports", "Triton's cache", "seconds")
    code = "import time, torch, lbptorch\nx = torch.ones(2, 3, 128, 128).byte().cuda()\nstart = time.perf_counter()\n"
    code += "lbptorch.color_texture()(x).cpu()\nprint(time.perf_counter() - start)"
    with tempfile.TemporaryDirectory() as cache:
        for state in ("empty", "filled"):
            environment = os.environ | {"TRITON_CACHE_DIR": cache}
            row(state, float(subprocess.check_output([sys.executable, "-c", code], env=environment)))
