import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import torch
from samples import random_images, write_image

import lbptorch as lbp
from lbptorch.cli import main
from lbptorch.data import describe


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        output = capsys.readouterr()
        return output.err if status == 2 else json.loads(output.out) if "--json" in arguments else output.out

    return run


def pictures(folder):
    return sorted(path.stem for path in folder.glob("*.png") if lbp.read_image(path).float().std() > 10)


def test_demo(run):
    result = run("demo", "--json")
    assert 1 >= result["accuracy"] > result["methods"]["porebski"] > 0.7


@pytest.mark.parametrize("method", ["default", "selected", "porebski", "palai"])
def test_train_then_predict(run, textures, tmp_path, method):
    summary = run("train", textures, "--method", method, "--out", tmp_path / "model", "--json")
    assert (summary["train_images"], summary["test_images"]) == (12, 15)
    rows = list(csv.DictReader(io.StringIO(run("predict", tmp_path / "model", textures))))
    right = sum(row["path"].split("/")[-2] == row["label"] for row in rows)
    if method != "palai":  # grey images have no LBPNZ
        assert right == summary["fitted_images"] == 27
        assert summary["accuracy"] > 0.6
    assert all(bool(row["probability"]) == (method in ("default", "selected")) for row in rows)


def test_predict_goes_on_past_a_bad_file_and_overwrites_no_input(run, textures, tmp_path):
    model, bad = tmp_path / "model", tmp_path / "bad.jpg"
    run("train", textures, "--test-fraction", 0, "--out", model)
    bad.write_text("not an image")
    result = run("predict", model, bad, textures / "grass/0.png", "--json", "--out", tmp_path / "out.csv", status=1)
    assert [one["label"] for one in result["predictions"]] == ["grass"]
    assert [one["path"] for one in result["failures"]] == [str(bad)]
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 2
    run("predict", model, textures, "--out", tmp_path / "out.csv")
    run("train", textures, "--out", model)
    assert "choose another name" in run("predict", model, textures, "--out", model, status=2)
    assert "choose another name" in run("train", textures, "--out", bad, status=2)


def test_redirected_output_is_utf_8_whatever_the_code_page(run, textures, tmp_path, monkeypatch):
    run("train", textures, "--method", "porebski", "--out", tmp_path / "model")
    query = shutil.copy(textures / "grass/0.png", tmp_path / "草地 é.png")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252", write_through=True))
    assert main(["predict", str(tmp_path / "model"), str(query)]) == 0
    assert written.getvalue().decode().splitlines()[1] == f"{query},grass,,"


def test_extract_search_and_evaluate(run, textures, tmp_path):
    photos, store, plots = shutil.copytree(textures, tmp_path / "photos"), tmp_path / "store", tmp_path / "plots"
    (photos / "grass").rename(photos / "=$gr{ass$")
    assert run("extract", photos, "--out", store, "--json") == {
        "rows": 27,
        "computed": 27,
        "failures": [],
        "removed": 0,
    }
    hits = list(csv.DictReader(io.StringIO(run("search", store, textures / "grass/2.png", "-k", 3, "--plots", plots))))
    assert [hit["label"] for hit in hits] == ["'=$gr{ass$"] * 3
    assert hits[0]["path"].endswith("/2.png")
    assert 0.6 < run("search", store, "--evaluate", "--json", "--plots", plots)["precision_at_10"] <= 0.8
    assert pictures(plots) == ["confusion", "hits-1-2", "pr-curve"]
    assert "only for scoring" in run("search", store, "--evaluate", "--ranking", "class-aware", status=2)
    (photos / "brick/empty.png").touch()
    assert run("extract", photos, "--out", store, "--json", status=1)["failures"][0]["path"] == "brick/empty.png"


def test_extract_starts_its_own_processes(textures, tmp_path):
    command = ["extract", textures, "--out", tmp_path, "--method=porebski", "--device=cpu", "--devices=2", "--json"]
    output = subprocess.check_output([sys.executable, "-m", "lbptorch", *command], timeout=400)
    summary = output[output.index(b"{") :] if torch.__version__ < "2.10" else output  # whose Gloo prints first
    assert json.loads(summary)["rows"] == len(lbp.FeatureStore(tmp_path)) == 27


def test_pictures(run, textures, photo, tmp_path):
    run("show", write_image(tmp_path / "in/photo.png", photo), "--plots", tmp_path)
    run("train", textures, "--method", "porebski", "--space", "hsv", "--plots", tmp_path)
    assert pictures(tmp_path) == ["code-maps", "confusion", "histograms", "lab-sides", "selection"]


def test_mistakes_get_one_line(run, textures, tmp_path):
    assert "no file or folder" in run("train", tmp_path / "absent", status=2)
    assert "get it from" in run("train", tmp_path / "Outex_TC_00013", status=2)
    assert "at least two classes" in run("train", textures / "brick", status=2)
    assert "unknown method" in run("train", textures, "--method", "best", status=2)
    assert "not a feature store" in run("search", textures, "--evaluate", status=2)
    assert "not an lbptorch model" in run("predict", textures / "brick/0.png", textures, status=2)
    assert "outex.oulu.fi" in run("reproduce", tmp_path, status=2)
    image = textures / "brick/0.png"
    assert "is one image" in run("train", image, status=2)
    assert "is a folder" in run("train", textures, "--out", tmp_path, status=2)
    assert "takes a folder" in run("train", textures, "--plots", image, status=2)
    assert "is a file" in run("extract", textures, "--out", image, status=2)
    assert "no device cuda:99" in run("train", textures, "--device", "cuda:99", status=2)
    assert "cannot use the device xpu" in run("train", textures, "--device", "xpu", status=2)
    assert "at least 1" in run("extract", textures, "--out", tmp_path / "store", "--devices", 0, status=2)
    assert "either query images or" in run("search", tmp_path, status=2)


def test_mistakes_in_python_name_their_cause(textures, tmp_path):
    for mistake, message in [
        (lambda: lbp.save(tmp_path / "model", lbp.KNN()), "takes a module"),
        (lambda: lbp.train(textures, lbp.KNN()), "name or an ImageClassifier"),
        (lambda: lbp.train([textures]), "takes a path"),
        (lambda: lbp.ImageClassifier(head=lbp.KNN), r"write KNN\(\)"),
        (lambda: lbp.extract(textures, tmp_path, "porebski"), "must be a descriptor"),
    ]:
        with pytest.raises(TypeError, match=message):
            mistake()


def test_search_goes_on_past_a_bad_query(run, textures, tmp_path):
    photos, store, bad = shutil.copytree(textures, tmp_path / "photos"), tmp_path / "store", tmp_path / "bad.jpg"
    run("extract", photos, "--out", store, "--method", "porebski")
    bad.touch()
    result = run("search", store, "-k", 1, bad, photos / "grass/2.png", "--json", status=1)
    assert [one["hits"][0]["path"] for one in result["results"]] == ["grass/2.png"]
    assert result["failures"] == [{"path": str(bad), "cause": "the file is empty"}]
    assert "is empty" in run("search", store, bad, status=2)
    with pytest.raises(ValueError, match="is empty"):
        lbp.search_store(store, [bad, photos])
    assert "choose another name" in run("train", photos, "--out", next(store.glob("shard-*")), status=2)
    photos.rename(tmp_path / "moved")
    assert "extract again" in run("search", store, textures, "--plots", tmp_path, status=2)


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert re.fullmatch(r"lbptorch \d+\.\d+\S*\n", capsys.readouterr().out)


def test_reproduce_barktex(run, tmp_path):
    for number in range(12):
        image = random_images(3, 128, 128, levels=2 + number % 3)
        write_image(tmp_path / f"BarkTex/{number % 3}/{number}.png", image)
    ranking, rates = run("reproduce", tmp_path, "--json", "--plots", tmp_path)["tables"]
    assert len(ranking["rows"]) == 36
    assert dict(zip(rates["columns"], rates["rows"][0], strict=True))["ours, OCLBP"] == 1
    assert pictures(tmp_path) == ["barktex-selection-curve"]


def test_a_bad_place_for_results_is_refused_before_the_work(run, textures, tmp_path, monkeypatch):
    run("train", textures, "--method", "porebski", "--out", model := tmp_path / "model")
    run("predict", model, textures, "--out", listed := tmp_path / "out.csv")
    assert "also an input" in run("predict", model, listed, "--out", tmp_path / "a/../out.csv", status=2)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(describe, "describe_each", None)
    for command in (("train", textures), ("extract", textures), ("predict", model, textures)):
        assert "looks like a URL" in run(*command, "--out", "memory://x", status=2)
        assert "nothing can be written" in run(*command, "--out", "/proc/out/x", status=2)
        assert "is a file" in run(*command, "--out", model / "x", status=2)
    assert "looks like a URL" in run("train", textures, "--plots", "s3://bucket/plots", status=2)
    monkeypatch.setenv("HOME", str(tmp_path))
    lbp.save(lbp.KNN(), "~/at home")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["at home", "model", "out.csv"]


def test_a_class_folder_that_is_not_utf_8(run, textures, tmp_path):
    photos = shutil.copytree(textures, tmp_path / "photos")
    (photos / "grass").rename(photos / os.fsdecode(b"gr\xe4s\r"))
    run("train", photos, "--method", "porebski", "--plots", tmp_path, "--out", tmp_path / "model")
    run("extract", photos, "--method", "porebski", "--out", store := tmp_path / "store")
    run("search", store, next(photos.glob("gr*s?/0.png")), "--plots", tmp_path / "hits")
    assert len(list(csv.reader(io.StringIO(run("predict", tmp_path / "model", photos), newline="")))) == 28
    assert pictures(tmp_path) + pictures(tmp_path / "hits") == ["confusion", "selection", "hits-1-0"]


def test_a_closed_pipe_and_a_log_get_no_noise(textures, tmp_path):
    command = [sys.executable, "-m", "lbptorch", "extract", textures, "--method=porebski", "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
