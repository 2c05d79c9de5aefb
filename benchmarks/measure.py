"""Timing, peak memory and inputs, shared by the suites."""

import ctypes
import gc
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import skimage.data
import torch
from torch import Tensor

DATA = Path(os.environ["LBPTORCH_DATA"]) if "LBPTORCH_DATA" in os.environ else None
Call = Callable[..., object]

_ROUNDS = 4

patience = 1.0


def seconds(call: Call, budget: float = 1.0) -> float:
    """The best of as many runs as fit the budget, at least two, after one to warm up."""
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < budget * patience:
        start = time.perf_counter()
        call()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def peak_megabytes(call: Call) -> float:
    """How far one call raises GPU memory, or else the resident set (Linux only). The result counts."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    call()
    return max(resident("VmHWM") - before, 0) / 1e6


def resident(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(_text, cells))} |", flush=True)


def _text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if cell >= 99.95 else f"{cell:.3g}" if cell >= 0.1 else f"{cell:.2f}"


def race(
    name: str,
    work: float,
    ours: Call,
    peers: dict[str, tuple[float, Call]],
    limit: float | None = None,
    budget: float = 1.0,
) -> None:
    """A row per peer. A slow peer may be given a smaller amount of the same work."""
    runners = [(work, ours), *peers.values()]
    # In turns, so that a busy spell of the machine does not fall on one side.
    rounds = [[amount / seconds(call, budget / _ROUNDS) for amount, call in runners] for _ in range(_ROUNDS)]
    rate, *peer_rates = map(max, zip(*rounds, strict=True))
    own = name, rate, peak_megabytes(ours), f"{rate / limit:.0%}" if limit else ""
    for (peer, (peer_work, call)), peer_rate in zip(peers.items(), peer_rates, strict=True):
        row(*own, peer, peer_rate, peak_megabytes(call) * work / peer_work, f"{_text(rate / peer_rate)}×")
        own = ("",) * len(own)


def race_heading(title: str, unit: str) -> None:
    heading(title, "job", unit, "MB", "of the limit", "peer", unit, "MB", "ratio")


@cache
def _photos() -> list[np.ndarray]:
    names = ("astronaut", "coffee", "chelsea", "rocket", "immunohistochemistry", "hubble_deep_field")
    return [getattr(skimage.data, name)() for name in names]


def natural(count: int, height: int, width: int, seed: int = 0) -> Tensor:
    """Seeded uint8 crops of scikit-image's photos, tiled if they are too small."""
    generator, crops = np.random.default_rng(seed), []
    for number in range(count):
        photo = _photos()[number % len(_photos())]
        if height >= len(photo) or width >= photo.shape[1]:
            photo = np.tile(photo, (height // len(photo) + 1, width // photo.shape[1] + 1, 1))
        top, left = generator.integers(len(photo) - height + 1), generator.integers(photo.shape[1] - width + 1)
        crops.append(photo[top : top + height, left : left + width])
    return torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2).contiguous()


def write_jpegs(folder: Path, count: int, height: int, width: int, classes: int = 10) -> list[Path]:
    """``count`` files in a folder per class; at most 500 are distinct."""
    images = natural(min(count, 500, 10**8 // (height * width)), height, width).permute(0, 2, 3, 1).numpy()
    contents = [cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1] for image in images]
    paths = [folder / f"class{number % classes}" / f"{number}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents[number % len(contents)].tobytes())
    return paths


def megapixels(images: Tensor | list[Tensor]) -> float:
    return sum(image[0].numel() for image in images) / 1e6


def in_a_process(code: str, *arguments: object) -> tuple[float, float]:
    """The seconds that ``code`` takes in a new process with as many threads, and that process's peak resident MB."""
    script = (
        f"import sys, time\nstart = time.perf_counter()\n{code}\nelapsed = time.perf_counter() - start\n"
        "print(elapsed, int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) * 1024 / 1e6)"
    )
    command, threads = [sys.executable, "-c", script, *map(str, arguments)], str(torch.get_num_threads())
    done = subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": threads}, capture_output=True, check=True)
    elapsed, peak = map(float, done.stdout.split()[-2:])
    return elapsed, peak
