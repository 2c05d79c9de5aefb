"""Compiles every Triton kernel for a GPU that need not be there, exactly as its launcher would call it.

Usage: python compile_for_gpu.py 90 [CASE…]. Prints one JSON line per kernel with its registers, spills and loops.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from lbptorch.kernels.cuda import distance, lbp, lookup, soft, tally
from lbptorch.kernels.reference.distance import TERMS
from lbptorch.patterns.pattern import make_pattern


class AbsentGpu:
    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_instead(kernel, *args, grid, warmup, **kwargs):
    compiled = launch(kernel, *args, grid=grid, warmup=True, **kwargs)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        resources = read(triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name)
        listing = read(triton.knobs.nvidia.nvdisasm.path, "--print-code", file.name)
    usage = dict(re.findall(r"(\w+):(\d+)", resources))
    facts = {
        "case": case,
        "kernel": compiled.name,
        "binary": compiled.hash,
        "registers": int(usage["REG"]),
        "spilled": int(usage["STACK"]) + int(usage["LOCAL"]),
        "loops": loops(listing),
        "constants": {name: len(value) if isinstance(value, tuple) else value for name, value in kwargs.items()},
    }
    print(json.dumps(facts), flush=True)


def read(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def loops(listing):
    """The instructions from each backward branch's target to the branch, longest first."""
    count, labels, lengths = 0, {}, []
    for line in listing.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = count
        elif re.match(r"\s+/\*[0-9a-f]+\*/", line):
            count += 1
            if (branch := re.search(r"BRA.*(\.L_\w+)", line)) and branch[1] in labels:
                lengths.append(count - labels[branch[1]])
    return sorted((length for length in lengths if length > 1), reverse=True)  # every kernel ends in a loop of one


def cases():
    images, mask = torch.zeros(8, 3, 128, 128, dtype=torch.uint8), torch.ones(8, 128, 128, dtype=torch.bool)
    nine = make_pattern(3, "all", "square", 8, 1, "none", "valid")
    cells = make_pattern(3, "within", "square", 8, 2, "uniform", "reflect", (2, 3), None, True)
    ring = make_pattern(3, "within", "circle", 16, 2, "riu2", "valid")
    for dtype in (torch.uint8, torch.uint16, torch.float32):
        yield f"nine {dtype}", lambda dtype=dtype: lbp.counts(images.to(dtype), None, nine)
        yield f"circle {dtype}", lambda dtype=dtype: lbp.counts(images.to(dtype), None, ring)
    yield "nine of another size", lambda: lbp.counts(images[:1, :, :98, :35].clone(), None, nine)
    yield "three", lambda: lbp.counts(images, None, nine.with_pairs([0, 4, 8]))
    yield "nine on a circle", lambda: lbp.counts(images, None, nine._replace(shape="circle"))
    yield "nine far apart", lambda: lbp.counts(images, mask, nine._replace(radius=4.0, skip_zero=True))
    yield "nine in small cells", lambda: lbp.counts(images, None, nine._replace(cell_size=(16, 16)))
    yield "nine in tiny cells", lambda: lbp.counts(images, None, nine._replace(cell_size=(8, 8)))
    yield "channels last", lambda: lbp.counts(images.contiguous(memory_format=torch.channels_last), None, nine)
    yield "cells", lambda: lbp.counts(images, mask, cells)
    yield "many bins", lambda: lbp.counts(images, None, ring._replace(mapping="none"))
    yield "codes", lambda: lbp.codes(images, nine)
    yield "long codes", lambda: lbp.codes(images, ring._replace(points=32, radius=4.0, mapping="none"))
    yield "lookup", lambda: lookup.lookup(images, torch.zeros(1, dtype=torch.int32), 3)
    yield "tally", lambda: tally.value_counts(images, mask, 64)
    planes, lean, rows = images.float(), torch.zeros(()), torch.zeros(2048, 2304)
    for name, pattern in {"nine": nine, "circle": ring}.items():
        gradient = torch.ones(8, pattern.pair_count, 1, len(pattern.table))
        yield f"soft {name}", lambda p=pattern: soft.soft_counts(planes, lean, mask, p)
        yield f"soft {name} backward", lambda p=pattern, g=gradient: soft.soft_gradients(g, planes, lean, None, p)
    yield "soft long ring", lambda: soft.soft_counts(planes, lean, None, ring._replace(points=24, radius=3.0))
    for term in TERMS:
        yield term, lambda term=term: distance.pair_sums(rows, rows, None, term)
    yield "chi2 in float64", lambda: distance.pair_sums(rows.double(), rows.double(), None, "chi2")
    yield "one weighted query", lambda: distance.pair_sums(rows[:1], rows, rows[0], "minimum")


if __name__ == "__main__":
    triton.runtime.driver.set_active(AbsentGpu())
    launch, JITFunction.run = JITFunction.run, compile_instead
    for case, run in cases():
        if case in sys.argv[2:] or not sys.argv[2:]:
            run()
