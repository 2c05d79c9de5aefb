"""Compiles every Triton kernel for a GPU that need not be there, exactly as its launcher would call it.

Usage: python compile_for_gpu.py 90 [CASE…]. Prints one JSON line per kernel with its registers and spills.
"""

import json
import re
import subprocess
import sys
import tempfile
from functools import partial

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

import lbptorch
from lbptorch.color.levels import exact_levels
from lbptorch.kernels import dispatch
from lbptorch.kernels.cuda import distance, pixelwise, select, soft
from lbptorch.kernels.reference.distance import TERMS
from lbptorch.kernels.tracing.trace import traced
from lbptorch.patterns.cells import Axis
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
    usage = dict(re.findall(r"(\w+):(\d+)", resources))
    facts = {
        "case": case,
        "kernel": compiled.name,
        "binary": compiled.hash,
        "registers": int(usage["REG"]),
        "spilled": int(usage["STACK"]) + int(usage["LOCAL"]),
    }
    print(json.dumps(facts), flush=True)


def read(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def cases():
    images, mask = torch.zeros(8, 3, 128, 128, dtype=torch.uint8), torch.ones(8, 128, 128, dtype=torch.bool)
    nine, circle = {"pairs": "all"}, {"shape": "circle", "points": 16, "radius": 2}
    ring = circle | {"mapping": "riu2"}

    def counts(planes=images, selected=None, **options):
        return lambda: lbptorch.lbp_histogram(planes, selected, backend="triton", **options)

    def layer(module):
        return lambda: module(images)

    for dtype in (torch.uint8, torch.uint16, torch.float32):
        yield f"nine {dtype}", counts(images.to(dtype), **nine)
        yield f"circle {dtype}", counts(images.to(dtype), **ring)
    yield "nine of another size", counts(images[:1, :, :98, :55].clone(), **nine)
    yield "three", counts()
    yield "nine on a circle", counts(shape="circle", **nine)
    yield "nine far apart", counts(selected=mask, radius=4, skip_zero=True, **nine)
    yield "nine in tiny cells", layer(lbptorch.LBPPool2d(8, pairs="all", backend="triton"))
    yield "cells", counts(selected=mask, radius=2, mapping="uniform", border="reflect", grid=(2, 3))
    yield "many bins", counts(**circle)
    yield "codes", layer(lbptorch.LBP(pairs="all", backend="triton"))
    yield "long codes", layer(lbptorch.LBP(shape="circle", points=32, radius=4, backend="triton"))
    yield "lookup", lambda: pixelwise.look_up(torch.zeros(1, dtype=torch.int32), images, 3)
    lab = pixelwise.Loop(traced(partial(exact_levels, space="lab"), 3, torch.float32))
    yield "lab", partial(pixelwise.compute, lab, images.float())
    planes, lean, rows = images.float(), torch.zeros(()), torch.zeros(2048, 2304)
    cells = (Axis(0, 0, 1),) * 2
    square = make_pattern(3, "all", "square", 8, 1, "none", "valid")
    ring = make_pattern(3, "within", "circle", 16, 2, "riu2", "reflect")
    for name, pattern in {"nine": square, "circle": ring}.items():
        gradient = torch.ones(8, pattern.pair_count, 1, pattern.bins)
        yield f"soft {name}", partial(soft.soft_counts, planes, lean, lean, mask, pattern, cells)
        yield f"soft {name} backward", partial(soft.soft_gradients, gradient, planes, lean, lean, None, pattern, cells)
    yield (
        "soft long ring",
        partial(soft.soft_counts, planes, lean, lean, None, ring._replace(points=24, radius=3.0), cells),
    )
    for term in TERMS:
        yield term, lambda term=term: distance.pair_sums(rows, rows, None, term)
    yield "chi2 in float64", lambda: distance.pair_sums(rows.double(), rows.double(), None, "chi2")
    yield "least", lambda: select.least(rows, 10)
    yield "one query", lambda: distance.pair_sums(rows[:2], rows, None, "minimum")
    yield "one weighted query", lambda: distance.pair_sums(rows[:1], rows, rows[0], "minimum")


if __name__ == "__main__":
    triton.runtime.driver.set_active(AbsentGpu())
    dispatch._what_triton_lacks = lambda device: None
    launch, JITFunction.run = JITFunction.run, compile_instead
    for case, run in cases():
        if case in sys.argv[2:] or not sys.argv[2:]:
            run()
