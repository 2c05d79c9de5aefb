"""Work runs on the card that was meant, and the caller's modules stay where they were."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from samples import random_images
from torch import nn

import lbptorch as lbp
from lbptorch.cli import main
from lbptorch.color import table

pytestmark = pytest.mark.gpu


def devices_of(module):
    return {tensor.device.type for tensor in (*module.parameters(), *module.buffers())}


def test_a_trained_model_takes_images_from_any_device(crops):
    model, image = lbp.train(crops, lbp.ImageClassifier(lbp.LBPHistogram())).model, lbp.read_image(crops / "cat/0.png")
    assert devices_of(model) == {"cpu"}
    expected = model(image)
    for place in ("cpu", "cuda"):
        for given in (image, image.cuda()):
            scores = model.to(place)(given)
            assert scores.device == given.device
            torch.testing.assert_close(scores.cpu(), expected, atol=1e-3, rtol=1e-3)


def test_resizing_is_the_same_for_images_on_a_card(photo):
    model = lbp.ImageClassifier(resizing=[["Resize", [24, 28], "bilinear", None, True]])
    assert torch.equal(model.prepared(photo.cuda()), model.prepared(photo).cuda())


def test_features_on_another_device_than_their_head_are_named():
    with pytest.raises(ValueError, match="on cpu, and this CompactIndex is on cuda"):
        lbp.CompactIndex().fit(torch.rand(9, 4).cuda()).search(torch.rand(1, 4), 1)


@pytest.mark.parametrize(("home", "work"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_workflows_leave_modules_where_they_were(crops, home, work):
    features = nn.Sequential(lbp.LBPHistogram(), nn.LayerNorm(256))
    features.last_activation = features[1].weight * 2
    model = lbp.ImageClassifier(features, lbp.KernelRidge()).to(home)
    lbp.describe_collection(lbp.open_dataset(crops), features, work)
    assert lbp.train(crops, model, device=work).model is model
    assert next(lbp.predict_files(model, crops, work)).label == "cat"
    assert devices_of(model) == {home}


@pytest.mark.usefixtures("_two_cards")
def test_threads_work_on_the_current_card_or_the_fabrics(crops, tmp_path, launches):
    second = torch.device("cuda:1")
    with torch.cuda.device(second):
        lbp.extract(crops, tmp_path / "current", lbp.LBPHistogram())
    fabric = SimpleNamespace(global_rank=0, world_size=1, device=second, broadcast=lambda value, src=0: value)
    lbp.extract(crops, tmp_path / "fabric", lbp.LBPHistogram(), fabric=fabric)
    assert set(launches) == {second}


PROCESS = """
import os, sys
from lbptorch.cli import main
from lbptorch.store import shards
from lbptorch.kernels.cuda import evaluate
shards.SHARD_ROWS, launch = 4, evaluate.launch
def noting(kernel, programs, first, *arguments, **constants):
    open(f"rank {os.environ['LOCAL_RANK']} on {first.device}", "w").close()
    launch(kernel, programs, first, *arguments, **constants)
evaluate.launch = noting
sys.exit(main())
"""


@pytest.mark.usefixtures("_two_cards")
def test_each_process_has_its_own_card(crops, tmp_path):
    plugin = next((name for name in ("standin", "gpu_standin") if name in sys.modules), "torch")
    (tmp_path / "job.py").write_text(f"import {plugin}{PROCESS}")
    command = [sys.executable, "job.py", "extract", crops, "--out=store", "--method=porebski", "--devices=2"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=400)
    assert sorted(path.name for path in tmp_path.glob("rank*")) == ["rank 0 on cuda:0", "rank 1 on cuda:1"]
    expected = lbp.describe_collection(lbp.open_dataset(crops), lbp.LBPHistogram(), "cpu")
    assert torch.equal(lbp.FeatureStore(tmp_path / "store").features(), expected)


def test_more_devices_than_cards(crops, tmp_path, capsys):
    cards = torch.cuda.device_count()
    assert main(["extract", str(crops), f"--out={tmp_path}", f"--devices={cards + 1}"]) == 2
    assert f"more cards than the {cards}" in capsys.readouterr().err


def test_threads_share_a_cold_start(monkeypatch):
    import triton

    images = random_images(1, 3, 20, 20).cuda()
    lbp.lbp_codes(images, backend="triton")  # compiles what all radii share
    compiled, converted, build = [], [], triton.JITFunction._do_compile
    monkeypatch.setattr(triton.JITFunction, "_do_compile", lambda *given: compiled.append(given) or build(*given))
    monkeypatch.setattr(table, "exact_levels", lambda rgb, space: converted.append(rgb.shape[-1]) or rgb)

    def start(_):
        lbp.lbp_codes(images, radius=7, backend="triton")  # no other test has this kernel
        return table.color_table("a space that is not there yet", images.device)

    with ThreadPoolExecutor(8) as pool:
        tables = list(pool.map(start, range(8)))
    assert (len(compiled), sum(converted), len(set(map(id, tables)))) == (1, 2**24, 1)
