"""Defects, class maps and novelty from the command line."""

import csv
import io
import json
from pathlib import Path

import pytest
import tifffile
import torch
from samples import random_images, write_image

import lbptorch as lbp
from lbptorch.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        out, error = capsys.readouterr()
        return (
            error if status == 2 else json.loads(out) if "--json" in arguments else list(csv.reader(io.StringIO(out)))
        )

    return run


@pytest.fixture(scope="module")
def model(textures, tmp_path_factory):
    own = lbp.ImageClassifier(lbp.LBPHistogram("gray", radius=(1, 2), mapping="uniform"))
    lbp.save(lbp.train(textures, own, test_fraction=0).model, path := tmp_path_factory.mktemp("model") / "model")
    return path


def test_defects(run, cloth):
    summary = run("train", cloth, "--method=defects", "--out=model", "--plots=plots", "--false-alarms=0.1", "--json")
    assert summary["image_auroc"] == 1 > summary["pixel_auroc"] > 0.98
    assert len(list(Path("plots").glob("*.png"))) == 5
    Path("bad.png").write_text("no picture")
    hole = cloth / "test" / "hole" / "26.png"
    found = run("predict", "model", hole, "bad.png", hole, "--maps=maps", "--out=found.csv", "--json", status=1)
    assert (found["threshold"], found["failures"][0]["path"]) == (summary["threshold"], "bad.png")
    assert Path("found.csv").read_text().splitlines()[1].startswith(f"{hole},defect,")
    assert tifffile.imread("maps/26-2-scores.tif").max() == found["predictions"][1]["score"]
    assert "no use for --window" in run("predict", "model", hole, "--window=8", status=2)
    assert "no use for --folds" in run("train", cloth, "--method=defects", "--folds=2", status=2)


def test_novelty_and_rejection(run, model, textures):
    write_image(Path("noise.png"), random_images(3, 48, 64))
    header, known, strange = run("predict", model, textures / "grass" / "0.png", "noise.png", "--reject=0.99")
    assert header == ["path", "label", "probability", "novelty"]
    assert (known[1], known[3], strange[1], strange[3]) == ("grass", "0.0", "", "1.0")
    assert float(strange[2]) < 0.6
    old = Path(__file__).parents[1] / "files" / "version_1" / "ridge.safetensors"
    assert run("predict", old, "noise.png", "--json")["predictions"][0]["novelty"] is None
    assert "gives no novelty" in run("predict", old, "noise.png", "--reject=0.9", status=2)
    assert "from 0 to below 1" in run("predict", model, "noise.png", "--reject=99", status=2)


def test_class_maps(run, model, textures):
    parts = [lbp.read_image(textures / name / "1.png")[:, :, :48] for name in ("gravel", "brick", "grass")]
    write_image(Path("scene.tif"), torch.cat([*parts, random_images(3, 48, 48)], 2))
    write_image(Path("tiny.png"), random_images(3, 9, 9))
    options = "--window=48", "--stride=24", "--reject=0.99", "--maps=."
    header, *rows = run("predict", model, "scene.tif", "tiny.png", *options, status=1)
    assert header == ["path", "top", "left", "label", "probability", "novelty"]
    assert [row[2:4] for row in rows[::2]] == [["0", "gravel"], ["48", "brick"], ["96", "grass"], ["144", ""]]
    with tifffile.TiffFile("scene-classes.tif") as file:
        assert file.asarray()[:, ::2].tolist() == [[2, 0, 1, 255]]
        assert json.loads(file.pages[0].description)["classes"] == ["brick", "grass", "gravel"]
    assert lbp.read_image("scene-map.png").float().std() > 10
    assert "without --window" in run("predict", model, "scene.tif", "--maps=.", status=2)


def test_a_grey_image_has_one_code_map(run, textures):
    run("show", textures / "brick" / "0.png", "--plots=.")
    assert sorted(path.stem for path in Path().glob("*.png")) == ["code-maps", "histograms"]
    assert len(lbp.plot.code_maps(lbp.read_image(textures / "brick" / "0.png")).axes) == 1


def test_the_contact_sheet_names_files_and_distances(textures):
    sheet = lbp.plot.contact_sheet(textures / "brick" / "0.png", [textures / "grass" / "3.png"], ["grass"], [0.25])
    assert [panel.texts[0].get_text() for panel in sheet.axes] == ["0.png", "3.png\ndistance 0.25"]
