"""Standard practice under Lightning: metrics, losses, optimisers, batches and resuming."""

import csv
import json
import math
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
import yaml
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import CSVLogger
from sklearn import metrics
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import lbptorch as lbp
from lbptorch.cli import main

# Two epochs of task(), by a release whose optimiser had one group of parameters.
ONE_GROUP = Path(__file__).parents[1] / "files" / "version_2" / "gradient.ckpt"
pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")


def trainer(folder, epochs=2, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(default_root_dir=folder, accelerator="cpu", max_epochs=epochs, **quiet | options)


def task(**options):
    features = lbp.LBPHistogram("rgb", "within", mapping="riu2", temperature=0.05, learn_temperature=True)
    return lbp.Classifier(features, nn.Linear(30, 3), **options)


def loader(labels=(0, 0, 0, 0, 1, 1, 2, 2, 0, 1), keys=None):
    samples = [(torch.rand(3, 8, 8) ** (1 + label), label) for label in labels]
    return DataLoader([dict(zip(keys, one, strict=True)) for one in samples] if keys else samples, 4)


class Rates(Callback):
    def on_train_start(self, trainer, task):
        self.seen = []

    def on_train_batch_start(self, trainer, *_):
        self.seen.append(trainer.optimizers[0].param_groups[-1]["lr"])


def test_every_stage_is_logged_with_the_temperature_and_the_hyperparameters(tmp_path):
    stopping, logger = EarlyStopping("val_loss", min_delta=10, patience=1), CSVLogger(tmp_path)
    (fitting := trainer(tmp_path, 9, callbacks=stopping, logger=logger)).fit(model := task(), loader(), loader())
    assert fitting.current_epoch == 2
    names = {
        f"{stage}_{name}" for stage in ("train", "val") for name in ("loss", "accuracy", "balanced_accuracy", "f1")
    }
    assert fitting.callback_metrics.keys() >= names | {"val_auroc"}
    assert fitting.callback_metrics["temperature"] == model.model.features.log_temperature.exp()
    logged = yaml.full_load(next(tmp_path.rglob("hparams.yaml")).read_text())
    assert (logged["features"]["mapping"], logged["optimizer"]["type"]) == ("riu2", "AdamW")
    assert logged["learning_rate"] == model.hparams.learning_rate == 1e-3


def test_a_closed_form_fit_can_be_watched_too(tmp_path):
    fitting = trainer(tmp_path, callbacks=[EarlyStopping("val_loss"), EarlyStopping("train_loss")])
    fitting.fit(model := lbp.Classifier(lbp.LBPHistogram()), loader([0, 1] * 4, ("image", "label")), loader([0, 1]))
    assert fitting.callback_metrics["train_accuracy"] == 1
    (scores,) = fitting.test(model, loader([2, 2]))  # a class that it never saw
    assert (scores["test_accuracy"], scores["test_loss"]) == (0, math.inf)


def test_each_loader_of_dicts_gets_scikit_learns_scores(tmp_path):
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3]))
    model = task(loss=loss, predicts="probabilities", learning_rate=0.1)
    loaders = [loader(keys=("pixel_values", "labels")), loader([2, 1, 0, 0, 2], ("image", "target"))]
    (fitting := trainer(tmp_path)).fit(model, loaders[0], loaders)
    found, predicted = fitting.test(model, loaders), fitting.predict(model, loaders)
    for number, one in enumerate(loaders):
        chances, truth = torch.cat(predicted[number]), torch.tensor([[*row.values()][1] for row in one.dataset])
        expected = {
            "loss": loss(chances.log(), truth).item(),
            "accuracy": metrics.accuracy_score(truth, chances.argmax(1)),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, chances.argmax(1)),
            "f1": metrics.f1_score(truth, chances.argmax(1), average="macro"),
            "auroc": metrics.roc_auc_score(truth, chances, multi_class="ovr"),
        }
        named = {f"test_{name}/dataloader_idx_{number}": value for name, value in expected.items()}
        assert found[number] == pytest.approx(named, abs=1e-5)
    checkpoint = fitting.checkpoint_callback.best_model_path
    assert torch.equal(lbp.Classifier.load_model(checkpoint).head.weight, model.model.head.weight)
    with pytest.raises(ValueError, match="pass loss="):
        lbp.Classifier.load_from_checkpoint(checkpoint)
    with pytest.raises(ValueError, match=r"needs its images under .* and has \('photo', 'label'\)"):
        fitting.test(model, loader(keys=("photo", "label")))


def test_a_retriever_takes_dicts_and_several_loaders(tmp_path):
    model, queries = lbp.Retriever(lbp.LBPHistogram(), lbp.Index(), k=1), [loader(keys=("x", "y")), loader()]
    (fitting := trainer(tmp_path)).fit(model, queries[0])
    first, second = fitting.test(model, queries)
    assert first["test_precision_at_1/dataloader_idx_0"] == 1
    assert second["test_precision_at_1/dataloader_idx_1"] == fitting.test(model, queries[1])[0]["test_precision_at_1"]


def test_weight_decay_spares_the_temperature(tmp_path):
    class Nothing(nn.Module):
        def forward(self, scores, labels):
            return 0 * scores.sum()

    optimizer, scheduler = partial(torch.optim.SGD, lr=0.5, weight_decay=1), lr_scheduler.ReduceLROnPlateau
    model = task(loss=Nothing(), optimizer=optimizer, scheduler=scheduler)
    before = model.model.head.weight.clone()
    trainer(tmp_path, 1).fit(model, loader(), loader())
    assert torch.equal(model.model.head.weight, before / 8)
    assert model.model.features.log_temperature.exp().item() == pytest.approx(0.05)


@pytest.mark.parametrize("kind", ["default", "one group", "own"])
def test_resuming_with_more_epochs_follows_the_longer_schedule(kind, tmp_path):
    def fit(epochs, checkpoint=None):
        own = partial(lr_scheduler.CosineAnnealingLR, T_max=epochs) if kind == "own" else None
        fitting = trainer(tmp_path, epochs, callbacks=(rates := Rates()))
        fitting.fit(task(scheduler=own), loader(), ckpt_path=checkpoint)
        return rates.seen, fitting.checkpoint_callback.best_model_path

    path = shutil.copy(ONE_GROUP, tmp_path) if kind == "one group" else fit(2)[1]
    assert fit(4, path)[0] == pytest.approx(fit(4)[0][6:])


@pytest.mark.parametrize("options", [("optimizer", "lr_scheduler"), ("model.optimizer", "model.scheduler")])
def test_the_cli_takes_an_optimizer_and_its_checkpoint_predicts(options, textures, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    layer = {"mapping": "riu2", "temperature": 0.05, "learn_temperature": True}
    common = ["--model=lbptorch.Classifier", "--data=lbptorch.FolderDataModule", f"--data.root={textures}"]
    common += ["--model.features", json.dumps({"class_path": "lbptorch.LBPHistogram", "init_args": layer})]
    common += ["--model.head=torch.nn.Linear", "--model.head.in_features=90", "--model.head.out_features=3"]
    optimizer, scheduler = (f"--{name}" for name in options)
    chosen = [
        f"{optimizer}=SGD",
        f"{optimizer}.lr=0.4",
        f"{optimizer}.weight_decay=0.1",
        "--model.loss=MultiMarginLoss",
    ]
    chosen += [f"{scheduler}=ExponentialLR", f"{scheduler}.gamma=0.5", "--trainer.max_epochs=2"]
    assert main(["lightning", "fit", *common, *chosen]) == 0
    groups = torch.load(path := next(tmp_path.rglob("*.ckpt")))["optimizer_states"][0]["param_groups"]
    assert [(group["lr"], group["weight_decay"]) for group in groups] == [(0.1, 0.1), (0.1, 0)]
    writing = ["--model.predicts=scores", "--trainer.callbacks=lbptorch.PredictionWriter", f"--ckpt_path={path}"]
    assert main(["lightning", "predict", *common, *writing]) == 0
    written = list(csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines()))
    assert list(written[0]) == ["path", "label", "scores/brick", "scores/grass", "scores/gravel"]
    capsys.readouterr()
    assert main(["predict", str(path), str(textures), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["predictions"]
    assert [one["label"] for one in found] == [row["label"] for row in written]


def test_a_saved_network_predicts_what_was_tested(textures, photo, tmp_path):
    steps = [v2.Resize(20), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.2] * 3)]
    data = lbp.FolderDataModule(textures, 4, train_transforms=steps, test_transforms=steps)
    features = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Dropout())
    model = lbp.Classifier(features, nn.Linear(8, 3), learning_rate=0.05, predicts="scores")
    (fitting := trainer(tmp_path, 4)).fit(model, data)
    tested = torch.cat(fitting.predict(model, data))
    lbp.save(model.model, tmp_path / "model")
    loaded = lbp.load(tmp_path / "model")
    assert [one.label for one in lbp.predict_files(loaded, textures)] == [data.classes[n] for n in tested.argmax(1)]
    first, second = (lbp.read_image(textures / f"brick/{number}.png") for number in (0, 1))
    torch.testing.assert_close(loaded([first, photo, second])[::2], tested[:2])
