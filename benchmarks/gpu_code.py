"""What the Triton kernels compile to. It needs no GPU, and measures no time."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.measure import heading, row

_COMPILER = Path(__file__).parents[1] / "tests" / "kernels" / "compile_for_gpu.py"
_BINS_PER_PASS = 2  # how far the distance loop is unrolled
_DISTANCE_THREADS = 128

# The compiler's name for a case: its name here, and its pairs of planes (none for a distance).
_CASES = {
    "nine torch.uint8": ("nine histograms, uint8", 9),
    "nine torch.uint16": ("nine histograms, uint16", 9),
    "nine torch.float32": ("nine histograms, float32", 9),
    "three": ("three histograms, uint8", 3),
    "nine on a circle": ("nine histograms, circle (8, 1), uint8", 9),
    "circle torch.uint8": ("three histograms, circle (16, 2), riu2, uint8", 3),
    "codes": ("nine code maps, uint8", 9),
    "minimum": ("intersection", 0),
    "absolute": ("l1", 0),
    "squared": ("l2", 0),
    "chi2": ("chi2", 0),
    "canberra": ("canberra", 0),
    "extended_canberra": ("extended_canberra", 0),
}


def instructions(device: str) -> None:
    """Each kernel's inner loop on sm_90, whatever the ``device``."""
    # In a process of its own, since the compiler replaces Triton's driver.
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    output = subprocess.check_output([sys.executable, _COMPILER, "90", *_CASES], env=environment, text=True)
    compiled = {facts["case"]: facts for facts in map(json.loads, output.splitlines())}
    title = f"Compiled for sm_90 by Triton {version('triton')}"
    heading(title, "kernel", "instructions", "per", "registers", "bytes spilled")
    for case, (name, pairs) in _CASES.items():
        facts = compiled[case]
        count, unit = (pairs * _per_code(facts), "pixel") if pairs else (_per_term(facts), "pair of bins")
        row(name, count, unit, facts["registers"], facts["spilled"])


def _per_code(facts: dict[str, Any]) -> float:
    """A pass of the longest loop takes a block of pixels."""
    return float(facts["loops"][0] * 32 * facts["constants"]["num_warps"] / facts["constants"]["BLOCK"])


def _per_term(facts: dict[str, Any]) -> float:
    terms = _BINS_PER_PASS * facts["constants"]["X_ROWS"] * facts["constants"]["Y_ROWS"] / _DISTANCE_THREADS
    return float(facts["loops"][-1] / terms)
