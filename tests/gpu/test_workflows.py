"""Commands, heads and Lightning modules give the CPU's results, also on a device that has no float64."""

import json

import pytest
import torch
from lightning import Trainer
from samples import class_histograms, random_images
from torch import nn
from torch.testing import assert_close
from torchvision.transforms import v2

import lbptorch as lbp
from lbptorch.cli import main

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("_with_and_without_float64")]

HEADS = {
    "ridge": lbp.KernelRidge,
    "ridge on landmarks": lambda: lbp.KernelRidge("chi2", landmarks=16),
    "ridge in blocks": lambda: lbp.KernelRidge(blocks=(1, 3)),
    "linear svm": lbp.LinearSVM,
    "kernel svm": lbp.KernelSVM,
    "gaussian": lbp.NaiveBayes,
    "multinomial": lambda: lbp.NaiveBayes("multinomial"),
    "pipeline": lambda: lbp.Pipeline([lbp.Hellinger(), lbp.Standardize(), lbp.PCAWhitening(5), lbp.KNN(3, "l2")]),
}


@pytest.fixture
def on_both(capsys, tmp_path, monkeypatch, launches):
    """Runs a command on the default device and on the CPU, in a folder for each."""

    def run(*arguments):
        results = []
        for folder, device in (("gpu", []), ("cpu", ["--device=cpu"])):
            (tmp_path / folder).mkdir(exist_ok=True)
            monkeypatch.chdir(tmp_path / folder)
            assert main([*map(str, arguments), *device, "--json"]) == 0
            results.append(json.loads(capsys.readouterr().out))
        assert launches
        return results

    return run


def trainer(folder, accelerator="cuda"):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(default_root_dir=folder, accelerator=accelerator, devices=1, max_epochs=1, **quiet)


@pytest.mark.parametrize("method", ["default", "selected", "porebski", "palai"])
def test_train_and_predict(on_both, crops, method):
    found, expected = on_both("train", crops, "--method", method, "--out", "model")
    chances = [[one.pop("probability") for one in side["predictions"]] for side in (found, expected)]
    assert found == expected
    assert chances[0] == pytest.approx(chances[1], abs=1e-4)
    found, expected = (one["predictions"] for one in on_both("predict", "model", crops / "cat"))
    assert [one["label"] for one in found] == [one["label"] for one in expected]
    assert [one["probability"] for one in found] == pytest.approx([one["probability"] for one in expected], abs=1e-3)


def test_extract_and_search(on_both, crops, tmp_path):
    on_both("extract", crops, "--out", "store")
    assert torch.equal(*(lbp.FeatureStore(tmp_path / side / "store").features() for side in ("gpu", "cpu")))
    for ranking in ("compact", "class-aware", "chi2"):
        results = on_both("search", "store", crops / "cat/1.png", "-k", 3, "--ranking", ranking)
        found, expected = ([hit["path"] for hit in one["results"][0]["hits"]] for one in results)
        assert found == expected
        assert found[0] == "cat/1.png"
    for ranking in ("compact", "chi2"):
        results = on_both("search", "store", "--evaluate", "-k", 3, "--ranking", ranking)
        assert [one.pop("ranking") for one in results] == [ranking] * 2
        assert_close(*results)


@pytest.mark.parametrize("name", HEADS)
def test_heads_are_fitted_moved_and_loaded(name, tmp_path):
    (x, y), groups = class_histograms(8), torch.arange(24) // 2
    on_cpu = HEADS[name]().fit(x, y, groups)
    expected = on_cpu(x)
    lbp.save(fitted := HEADS[name]().fit(x.cuda(), y, groups), tmp_path / "head")
    (filled := HEADS[name]().cuda()).load_state_dict(on_cpu.state_dict())
    for head in (fitted, lbp.load(tmp_path / "head", "cuda"), filled, on_cpu.cuda()):
        scores = head(x.cuda())
        assert scores.is_cuda
        assert_close(scores.cpu(), expected, atol=2e-2, rtol=1e-3)


@pytest.mark.parametrize("kind", [lbp.Index, lbp.LBPCWIndex, lbp.CompactIndex, lbp.ClassAwareIndex])
def test_indexes_and_their_metrics(kind):
    x, y = class_histograms(10)

    def scores(device):
        index = kind().fit(x[:18].to(device), y[:18]).add(x[18:24].to(device), y[18:24])
        return {name: one.cpu() for name, one in lbp.evaluate_retrieval(index, x[24:].to(device), y[24:], k=3).items()}

    assert_close(scores("cuda"), scores("cpu"))


def test_scores():
    x, y = class_histograms(6)
    for score in (lbp.histogram_scores, lbp.separation_scores):
        assert_close(score(x.cuda(), y), score(x, y).cuda())
    assert_close(lbp.selection_curve(x.cuda(), y, [2, 0]), lbp.selection_curve(x, y, [2, 0]))


def test_tiles():
    layer, image = lbp.LBPPool2d(4, pairs=[(0, 1)], border="zeros", mapping="riu2"), random_images(3, 16, 16)
    assert torch.equal(lbp.pool_in_tiles(layer, image, tile=8, device="cuda"), layer(image))


@pytest.mark.parametrize("head", [lbp.LinearSVM, lbp.NaiveBayes, lbp.KernelRidge])
def test_a_lightning_classifier(crops, tmp_path, head, launches):
    data, results = lbp.FolderDataModule(crops), []
    for accelerator in ("cuda", "cpu"):
        task = lbp.Classifier(lbp.LBPHistogram("hsv"), head(), lbp.HistogramSelector(keep=9))
        (fitting := trainer(tmp_path, accelerator)).fit(task, data)
        loaded = lbp.Classifier.load_from_checkpoint(fitting.checkpoint_callback.best_model_path)
        results.append((fitting.test(task, data), fitting.predict(loaded, data)))
    assert launches
    assert_close(*results, atol=1e-3, rtol=1e-3)  # the loss is among them


def test_a_lightning_retriever(crops, tmp_path):
    data, results = lbp.FolderDataModule(crops), []
    for accelerator in ("cuda", "cpu"):
        (fitting := trainer(tmp_path, accelerator)).fit(task := lbp.Retriever(lbp.LBPHistogram(), k=2), data)
        results.append(fitting.test(task, data))
    assert_close(*results)


def test_lightning_trains_through_a_soft_layer(crops, tmp_path):
    steps, weights = [v2.CenterCrop(13), v2.ToDtype(torch.float32, scale=True)], []
    for accelerator in ("cuda", "cpu"):
        torch.manual_seed(0)
        features = nn.Sequential(nn.Conv2d(3, 3, 1, bias=False), lbp.LBPHistogram(None, "within", temperature=0.05))
        before, task = features[0].weight.clone(), lbp.Classifier(features, nn.Linear(768, 3), learning_rate=0.1)
        trainer(tmp_path, accelerator).fit(task, lbp.FolderDataModule(crops, shuffle=False, train_transforms=steps))
        weights.append(features[0].weight - before)
    assert weights[0].abs().min() > 0.01
    assert_close(*weights, atol=2e-3, rtol=0)
