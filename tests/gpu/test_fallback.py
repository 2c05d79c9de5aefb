"""``backend="auto"`` gives the right result wherever Triton does not, and says so once."""

import os
import subprocess
import sys
import warnings

import pytest
import torch
from samples import random_images
from torch.testing import assert_close

import lbptorch as lbp
from lbptorch._utils import devices
from lbptorch._utils.once import once
from lbptorch.kernels import dispatch, fallback

pytestmark = pytest.mark.gpu

IMAGES = random_images(2, 3, 24, 28)


def soft_gradient(images):
    planes = (images / 255).requires_grad_()
    return torch.autograd.grad(lbp.lbp_histogram(planes, temperature=0.1).square().sum(), planes)[0]


JOBS = {
    "codes": lbp.LBP(),
    "histograms": lbp.LBPHistogram(),
    "colours": lambda images: lbp.convert_color(images, "yuv"),
    "soft histograms": soft_gradient,
    "distances": lambda images: lbp.nearest(*[images.flatten(0, 2)] * 2, 3, metric="l1"),
}


@pytest.fixture(autouse=True)
def _as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(fallback, "_failures", {})
    monkeypatch.setattr(fallback, "_passes", once(fallback._passes.__wrapped__.__wrapped__))
    monkeypatch.setattr(devices, "_or_cpu", once(devices._or_cpu.__wrapped__.__wrapped__))
    dispatch.choose_backend.cache_clear()
    dispatch.kernels.cache_clear()


def assert_falls_back(cause, jobs=tuple(JOBS)):
    with warnings.catch_warnings(record=True, action="always") as said:
        for name in (*jobs, *jobs):
            assert_close(JOBS[name](IMAGES.cuda()), _on_gpu(JOBS[name](IMAGES)))
    (message,) = [str(one.message) for one in said if one.category is devices.FallbackWarning]
    assert "CPU kernels" in message
    assert cause in message


def _on_gpu(result):
    return result.cuda() if isinstance(result, torch.Tensor) else tuple(part.cuda() for part in result)


@pytest.mark.parametrize(
    ("owner", "name", "value", "cause"),
    [
        (torch.version, "hip", "7.0", "ROCm"),
        (torch.cuda, "get_device_capability", lambda device=None: (6, 1), "has 6.1"),
        (dispatch, "find_spec", lambda name: None, "not installed"),
    ],
    ids=["ROCm", "an old card", "no Triton"],
)
def test_where_triton_is_not_to_be_had(monkeypatch, owner, name, value, cause):
    monkeypatch.setattr(owner, name, value)
    assert_falls_back(cause)
    with pytest.raises(RuntimeError, match=cause):
        lbp.lbp_codes(IMAGES.cuda(), backend="triton")


@pytest.mark.usefixtures("standin")
@pytest.mark.parametrize("name", ["histograms", "colours", "soft histograms", "distances"])
def test_each_self_check_notices_a_kernel_that_computes_nothing(monkeypatch, name):
    if name == "histograms":
        JOBS["colours"](IMAGES.cuda())  # whose check comes first
    monkeypatch.setenv("GPU_STANDIN_NO_COMPUTE", "1")
    torch.use_deterministic_algorithms(True)  # or fresh memory may hold an earlier test's right result
    try:
        assert_falls_back(f"for {name} gave a wrong result", [name])
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_self_check_runs_once_whatever_the_callers_mode(launches):
    with torch.inference_mode(), torch.autocast("cpu"):
        lbp.lbp_histogram(IMAGES.cuda(), temperature=0.1)
    assert len(launches) == 3
    lbp.lbp_histogram(IMAGES.cuda(), temperature=0.1)
    assert len(launches) == 4


def test_a_kernel_that_fails_to_compile_after_the_self_check(monkeypatch):
    import triton

    def refuse(*_):
        raise KeyError("not on this card")

    JOBS["codes"](IMAGES.cuda())
    monkeypatch.setattr(triton.JITFunction, "_do_compile", refuse)
    monkeypatch.setitem(JOBS, "new", lbp.LBP(radius=9))
    with pytest.raises(ValueError, match="NaN"):  # which is no fault of Triton's
        lbp.lbp_codes(torch.full((1, 3, 3), torch.nan).cuda())
    assert_falls_back("not on this card", ["new"])


def test_the_default_device_is_the_cpu_if_torch_cannot_use_the_card(monkeypatch, crops, launches):
    def ones(*shape, device=None, make=torch.ones, **options):
        if torch.device(device or "cpu").type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return make(*shape, **options)

    monkeypatch.setattr(torch, "ones", ones)
    with pytest.warns(devices.FallbackWarning, match="runs on the CPU.*no kernel image"):
        assert lbp.train(crops, "porebski").confusion.sum() == 6
    assert not launches
    with pytest.raises(ValueError, match="no kernel image"):
        lbp.train(crops, device="cuda")


def test_without_a_c_compiler(tmp_path):
    plugin = next((name for name in ("standin", "gpu_standin") if name in sys.modules), "torch")
    code = f"""if True:
        import {plugin}, os, torch, lbptorch
        os.environ["PATH"] = ""
        os.environ.pop("CC", None)
        for backend in ("auto", "auto", "triton"):
            print(lbptorch.lbp_codes(torch.ones(1, 3, 3).byte().cuda(), backend=backend).item())"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["255", "255"]
    (warning,) = [line for line in done.stderr.splitlines() if "FallbackWarning" in line]
    assert "C compiler" in warning
    assert "C compiler" in done.stderr.splitlines()[-1]
