"""The ops as ``torch.library`` sees them, and the Triton kernels as a GPU would."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from samples import random_images

import lbptorch
from lbptorch.engine.counts import every_cell, to_text
from lbptorch.patterns.pattern import make_pattern

PATTERN = "auto", [0, 0, 2, 0, 0, 0, 0, 1, 0, 0], *make_pattern(3, "all", "circle", 8, 1.5, "uniform", "reflect")
COUNTS = to_text(every_cell(lbptorch.LBPHistogram(shape="circle", mapping="uniform").counts()))
IMAGES, MASK, ROWS = random_images(2, 3, 8, 9), torch.rand(2, 8, 9) < 0.5, torch.rand(5, 7)
PLANES, LEAN = torch.rand(2, 3, 8, 9), torch.tensor(0.1)
ARGUMENTS = {
    "maps": (IMAGES, COUNTS, "auto"),
    "histograms": ([IMAGES], [MASK[:, None]], COUNTS, [4, 2, 0, 0, 0] * 2, "auto"),
    "variances": (IMAGES, "circle", 8, 1.5, "reflect"),
    "saliency": (IMAGES[:, :1], 1.0),
    "as_channels": (torch.rand(2, 3, 4, 5, 12)[..., :10],),
    "levels": (IMAGES, "lab", "auto"),
    "soft_counts": (
        PLANES.clone().requires_grad_(),
        *[LEAN.clone().requires_grad_() for _ in range(2)],
        MASK,
        *PATTERN,
    ),
    "soft_counts_backward": (torch.rand(2, 9, 2, 59), PLANES, LEAN, LEAN, MASK, *PATTERN),
    "distances": (ROWS, ROWS[:3], ROWS[0], "intersection", "auto"),
    "nearest": (ROWS, ROWS, None, torch.arange(5), 2, True, "l2", "auto"),
}


def test_every_op_is_listed():
    assert all([lbptorch.lbp_variance, lbptorch.nearest, lbptorch.saliency_map])  # importing them registers the ops
    names = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("lbptorch::")}
    assert names == {f"lbptorch::{name}" for name in ARGUMENTS}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_opcheck(name):
    test_every_op_is_listed()
    assert set(torch.library.opcheck(getattr(torch.ops.lbptorch, name), ARGUMENTS[name]).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_compiler_keeps_the_ops_out_of_cuda_graphs(name):
    test_every_op_is_listed()
    assert torch.Tag.cudagraph_unsafe in getattr(torch.ops.lbptorch, name).default.tags


SOME = "nine torch.uint8", "nine of another size", "lookup", "soft circle", "soft circle backward", "chi2", "least"


@pytest.mark.parametrize(("capability", "cases"), [("80", SOME), ("90", ())], ids=["80", "90"])
def test_triton_kernels_compile_with_hardly_a_spill(capability, cases):
    pytest.importorskip("triton")
    allowed = 24  # ptxas spills a few words to reach a round number of registers
    script = Path(__file__).with_name("compile_for_gpu.py")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    output = subprocess.check_output([sys.executable, script, capability, *cases], env=environment, text=True)
    compiled = [json.loads(line) for line in output.splitlines()]
    kernels = {"_gather", "_evaluate", "_count", "_pad", "_convert", "_forward", "_backward", "_pair_sums", "_pick"}
    assert {one["kernel"] for one in compiled} == kernels
    assert [one for one in compiled if one["spilled"] > allowed] == []
    first, other = ([one["binary"] for one in compiled if one["case"] == case] for case in SOME[:2])
    assert first == other
