"""The CPU kernels in the places where people run them."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from samples import random_images
from torch.utils.data import DataLoader

import lbptorch
from lbptorch.kernels.cpu import disk_cache


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_dataloader_workers(context):
    torch.set_num_threads(2)
    layer, images = lbptorch.LBPHistogram("hsv"), random_images(32, 3, 128, 128, levels=40)
    expected = layer(images)  # the thread pool exists before the fork
    loader = DataLoader(list(images), 16, num_workers=2, collate_fn=layer, multiprocessing_context=context, timeout=300)
    assert torch.equal(torch.cat(list(loader)), expected)
    assert torch.get_num_threads() == 2


def test_several_threads_share_a_cold_start_and_fill_one_colour_table():
    code = """if True:
        import torch, lbptorch
        from concurrent.futures import ThreadPoolExecutor
        from lbptorch.kernels.cpu import pixelwise
        loops, tables, make_loop, look_up = [], set(), pixelwise.Loop, pixelwise._look_up
        pixelwise.Loop = lambda *given: loops.append(given) or make_loop(*given)
        pixelwise._look_up = lambda loop, table, *job: tables.add(table.ctypes.data) or look_up(loop, table, *job)
        batches = [(torch.randint(50, (3, 3, 150, 150)) + 20 * n).byte() for n in range(8)]
        with ThreadPoolExecutor(8) as pool:
            found = torch.cat(list(pool.map(lambda batch: lbptorch.convert_color(batch, "lab"), batches)))
        expected = lbptorch.convert_color(torch.cat(batches), "lab", backend="reference")
        print(len(loops), len(tables), torch.equal(found, expected))"""
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"1", b"1", b"True"]


def test_a_cold_start_in_a_thread_that_outlives_the_main_one():
    code = """if True:
        import kornia, threading, torch, lbptorch.kernels.cpu.pixelwise
        def late():
            threading.main_thread().join()
            print(lbptorch.convert_color(torch.zeros(3, 1, 1).byte(), "yuv").flatten().tolist())
        threading.Thread(target=late).start()"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[0, 128, 128]\n"


def test_without_any_writable_cache_folder(tmp_path):
    """Files stand where the folders would go, which stops root too."""
    package = shutil.copytree(
        Path(lbptorch.__file__).parent, tmp_path / "lbptorch", ignore=shutil.ignore_patterns("__pycache__")
    )
    for blocked in (
        package / "kernels/cpu/__pycache__",
        package / "kernels/cpu/running/__pycache__",
        tmp_path / "home",
    ):
        blocked.touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    code = "import lbptorch, torch; print(lbptorch.__file__, int(lbptorch.lbp_codes(torch.ones(1, 3, 3).byte())))"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | homes, text=True)
    assert output.split() == [str(package / "__init__.py"), "255"]


def test_code_on_disk_is_made_once_and_again_if_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "_folder", lambda: tmp_path)
    make = partial(next, iter([b"first", b"second", b"third", b"fourth", b"fifth"]))
    assert [disk_cache.kept("a", make) for _ in range(2)] == [b"first", b"first"]
    (path,) = tmp_path.iterdir()
    for damaged, expected in (b"F" + path.read_bytes()[1:], b"second"), (b"fir", b"third"), (b"", b"fourth"):
        path.write_bytes(damaged)
        assert [disk_cache.kept("a", make) for _ in range(2)] == [expected, expected]
    assert disk_cache.kept("b", make) == b"fifth"


@pytest.mark.parametrize("job", ["demo", "train"], ids=["in the main thread", "in a worker"])
def test_ctrl_c_does_not_wait_for_the_compiler(job, textures, tmp_path):
    """This one never finishes, and swallows KeyboardInterrupt as llvmlite's callbacks do."""
    code = """if True:
        import contextlib, os, signal, sys, time, llvmlite.binding, torch
        from lbptorch.cli import main
        def stuck(*given):
            os.kill(os.getpid(), signal.SIGINT)
            while True:
                with contextlib.suppress(KeyboardInterrupt):
                    time.sleep(1)
        llvmlite.binding.ExecutionEngine.finalize_object = stuck
        signal.signal(signal.SIGINT, signal.default_int_handler)
        torch.set_num_threads(2)
        sys.exit(main())"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", code, job, *[textures] * (job == "train")]
    done = subprocess.run(command, env=environment, capture_output=True, timeout=300)
    assert (done.returncode, done.stdout, done.stderr.splitlines()[job == "demo" :]) == (130, b"", [])


def test_a_core_without_wide_vectors():
    """The other tests take whichever path this core has."""
    code = """if True:
        import lbptorch, torch
        from lbptorch.kernels.cpu.machine import PACKS_BYTES
        torch.manual_seed(0)
        images = torch.randint(9, (2, 3, 70, 90)) + torch.tensor([0, 3, 8]).view(3, 1, 1)
        print(PACKS_BYTES)
        for planes in (images.byte(), images.float()):
            both = (lbptorch.lbp_histogram(planes, pairs="all", backend=name) for name in ("numba", "reference"))
            print(torch.equal(*both))"""
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"NUMBA_CPU_NAME": "generic"})
    assert output.split() == [b"False", b"True", b"True"]


def test_heavy_libraries_wait_until_they_are_needed():
    code = """if True:
        import sys, lbptorch.cli
        print("torch" in sys.modules)
        import lbptorch, torch
        layer = lbptorch.LBPHistogram()
        print(sorted({"numba", "kornia", "lightning", "triton", "torch._dynamo"} & set(sys.modules)))
        layer(torch.zeros(1, 3, 5, 5).byte())
        lbptorch.search_store
        print(sorted({"kornia", "lightning", "torchmetrics", "torch._dynamo"} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "[]", "[]"]
