import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from samples import random_images, write_image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms import v2

import lbptorch as lbp
from lbptorch.cli import main

CONFIGS = Path(__file__).parents[2] / "configs"
pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")


def trainer(folder, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(default_root_dir=folder, **{"accelerator": "cpu", "max_epochs": 5} | quiet | options)


def porebski(space="rgb"):
    return lbp.Classifier(lbp.LBPHistogram(space), lbp.KNN(), lbp.HistogramSelector())


@pytest.mark.parametrize("head", [lbp.KNN, lbp.LinearSVM, lbp.KernelSVM, lbp.NaiveBayes, lbp.KernelRidge])
def test_a_closed_form_fit_equals_the_plain_one_and_checkpoints(textures, tmp_path, head):
    data, task = (
        lbp.FolderDataModule(textures, 5),
        lbp.Classifier(lbp.LBPHistogram("yuv"), head(), lbp.HistogramSelector()),
    )
    (fitting := trainer(tmp_path)).fit(task, data)
    assert fitting.current_epoch == 1
    plain = lbp.train(
        textures, lbp.ImageClassifier(lbp.LBPHistogram("yuv"), head(), lbp.HistogramSelector()), device="cpu"
    )
    loaded = lbp.Classifier.load_from_checkpoint(fitting.checkpoint_callback.best_model_path)
    torch.testing.assert_close(loaded.model.state_dict(), plain.model.state_dict())
    assert loaded.classes == ["brick", "grass", "gravel"]
    assert trainer(tmp_path).test(loaded, data)[0]["test_accuracy"] == pytest.approx(plain.accuracy)


def test_a_checkpoint_refuses_other_settings_and_other_classes(textures, tmp_path):
    data = lbp.FolderDataModule(textures)
    (fitting := trainer(tmp_path)).fit(task := porebski(), data)
    with pytest.raises(ValueError, match=r"other settings: model\.features was .*'rgb'.* and is .*'hsv'"):
        trainer(tmp_path).test(porebski("hsv"), data, ckpt_path=fitting.checkpoint_callback.best_model_path)
    with pytest.raises(ValueError, match="another split"):
        trainer(tmp_path).test(
            porebski(), lbp.FolderDataModule(textures, seed=1), fitting.checkpoint_callback.best_model_path
        )
    task.classes = ["x", "y", "z"]
    with pytest.raises(ValueError, match="the model's classes"):
        trainer(tmp_path).test(task, data)


def test_a_gradient_scaler_and_predicting_every_image(textures, tmp_path):
    scaled = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    trainer(tmp_path, plugins=scaled).fit(task := porebski(), data := lbp.FolderDataModule(textures))
    from_folder = torch.cat(trainer(tmp_path).predict(task, data))
    lists = DataLoader([image for image, _ in data.collection], 5, collate_fn=list)
    assert len(from_folder) == 27
    assert torch.equal(torch.cat(trainer(tmp_path).predict(task, lists)), from_folder)


def test_validation_uses_held_out_training_images(textures, tmp_path):
    data, keeper = lbp.FolderDataModule(textures, val_fraction=0.25), ModelCheckpoint(monitor="val_accuracy")
    trainer(tmp_path, callbacks=keeper).fit(porebski(), data)
    assert data.collection.rows("test") == lbp.FolderDataModule(textures).collection.rows("test")
    assert lbp.Classifier.load_from_checkpoint(keeper.best_model_path).is_fitted
    with pytest.raises(ValueError, match="no validation images"):
        trainer(tmp_path).validate(porebski(), lbp.FolderDataModule(textures))


def test_resuming_in_mid_pass_keeps_the_whole_gallery(textures, tmp_path):
    class SaveEarly(Callback):
        def on_train_batch_end(self, trainer, task, outputs, batch, index):
            if index == 1:
                trainer.save_checkpoint(tmp_path / "early.ckpt")

    data = lbp.FolderDataModule(textures, 3)
    trainer(tmp_path, callbacks=SaveEarly()).fit(porebski(), data)
    trainer(tmp_path, max_epochs=1).fit(task := porebski(), data, ckpt_path=tmp_path / "early.ckpt")
    assert len(task.model.head.index.gallery) == 12


@pytest.mark.parametrize("loss", ["cross_entropy", "hinge"])
def test_training_by_gradient_reaches_the_layers_before_lbp(tmp_path, loss):
    labels = torch.arange(32) % 2
    images = torch.rand(32, 3, 12, 1).expand(-1, -1, -1, 12).clone()
    images[labels == 1] = images[labels == 1].mT
    features = nn.Sequential(nn.Conv2d(3, 1, 1), lbp.LBPHistogram(None, temperature=0.05))
    task, before = lbp.Classifier(features, nn.Linear(256, 2), loss=loss, learning_rate=0.1), features[0].weight.clone()
    loader = DataLoader(TensorDataset(images, labels), 8)
    trainer(tmp_path).fit(task, loader)
    assert trainer(tmp_path).test(task, loader)[0]["test_accuracy"] == 1
    assert (features[0].weight - before).abs().max() > 0.05


def test_a_network_on_a_folder_gets_shuffled_batches_and_is_told_about_transforms(textures, tmp_path):
    class Watch(Callback):
        def on_train_batch_start(self, trainer, task, batch, index):
            seen.extend(batch[1].tolist())

    features = nn.Sequential(nn.Conv2d(3, 1, 1), lbp.LBPHistogram(None, temperature=0.05))
    task, seen = lbp.Classifier(features, nn.Linear(256, 3)), []
    with pytest.raises(RuntimeError, match=r"came as torch\.uint8.*train_transforms"):
        trainer(tmp_path).fit(task, lbp.FolderDataModule(textures))
    floats = v2.Compose([v2.ToDtype(torch.float32, scale=True)])
    data = lbp.FolderDataModule(textures, train_transforms=floats)
    trainer(tmp_path, max_epochs=1, callbacks=Watch()).fit(task, data)
    assert seen != sorted(seen) == [0] * 4 + [1] * 4 + [2] * 4


def test_an_epoch_with_texture_may_end_on_one_image(textures, tmp_path):
    features = lbp.WithTexture(nn.AdaptiveAvgPool2d(1), lbp.LBPHistogram(mapping="riu2"))
    trainer(tmp_path, max_epochs=1).fit(lbp.Classifier(features, nn.Linear(93, 3)), lbp.FolderDataModule(textures, 11))
    assert features.norm.num_batches_tracked == 1


def test_retriever_equals_the_plain_evaluation(textures, tmp_path):
    data, task = lbp.FolderDataModule(textures, 4), lbp.Retriever(lbp.LBPHistogram(), lbp.Index("l1"), k=3)
    (fitting := trainer(tmp_path)).fit(task, data)
    loaded = lbp.Retriever.load_from_checkpoint(fitting.checkpoint_callback.best_model_path)
    (logged,), test = trainer(tmp_path).test(loaded, data), data.collection.part("test")
    plain = lbp.evaluate_retrieval(task.index, lbp.describe_collection(test, task.features, "cpu"), test.labels, k=3)
    torch.testing.assert_close(loaded.results, plain)
    assert logged["test_precision_at_3"] == pytest.approx(plain["precision"].item())


@pytest.mark.parametrize("config", sorted(path.stem for path in CONFIGS.glob("*.yaml")))
def test_every_config_runs(config, textures, tmp_path, monkeypatch, request, capsys):
    monkeypatch.chdir(tmp_path)
    folders = {"outex": "Outex_TC_00013", "vistex": "Contrib_TC_00006", "wang": "wang1k", "corel": "corel-ten"}
    name = folders.get(config.partition("_")[0])
    root = request.getfixturevalue("data") / name if name else textures
    if config == "barktex":
        root = tmp_path / "bark"
        for number in range(8):
            write_image(root / "ab"[number % 2] / f"{number}.png", random_images(3, 130, 140, levels=3 + number % 2))
    options = [f"--config={CONFIGS / config}.yaml", f"--data.root={root}"]
    if config.startswith("outex_"):
        options += ["--trainer.max_epochs=1", "--trainer.limit_train_batches=2", "--trainer.limit_test_batches=1"]
        options += ["--data.batch_size=8", "--trainer.limit_val_batches=1"]
    assert main(["lightning", "fit", *options]) == 0
    assert main(["lightning", "test", *options, f"--ckpt_path={next(tmp_path.rglob('*.ckpt'))}"]) == 0
    expected = {"outex": "0.9294", "vistex": "0.9884", "wang": "test_precision_at_10"}.get(config, "test_accuracy")
    assert expected in capsys.readouterr().out


JOB = """
import json, sys, lightning, lbptorch as lbp
from lbptorch.learn import defect_scores
from lbptorch.store import shards
images, cloth, out, processes = *sys.argv[1:4], int(sys.argv[4])
options = dict(accelerator="cpu", devices=processes, strategy="ddp" if processes > 1 else "auto")
shards.SHARD_ROWS, fabric = 4, lightning.Fabric(**options)
fabric.launch()
lbp.extract(images, f"{out}/store", lbp.LBPHistogram(), device="cpu", fabric=fabric)
data, results = lbp.FolderDataModule(images, 2, test_fraction=0.3, val_fraction=0.1), []
options |= dict(logger=False, max_epochs=1, default_root_dir=out)
for task in (lbp.Retriever(lbp.LBPHistogram(), lbp.Index(), k=3), lbp.Classifier(lbp.LBPHistogram(), lbp.KNN(3))):
    trainer = lightning.Trainer(callbacks=lbp.PredictionWriter(f"{out}/predictions.csv"), **options)
    trainer.fit(task, data)
    results += trainer.test(task, data)
trainer.predict(task, data)
if trainer.is_global_zero:
    lbp.save(task.model, f"{out}/model")

defect_scores._MOST_PIXELS = 10_000  # so that only some pixels are scored, as of large images
task, data = lbp.Detector(), lbp.DefectDataModule(cloth, 4, val_fraction=0.15, exclude="test/good/20.png")
trainer = lightning.Trainer(callbacks=lbp.PredictionWriter(f"{out}/verdicts.csv"), **options)
trainer.fit(task, data)
results += trainer.validate(task, data) + trainer.test(task, data)
trainer.predict(task, data)
if trainer.is_global_zero:
    lbp.save(lbp.Detector.load_model(trainer.checkpoint_callback.best_model_path), f"{out}/detector")
    open(f"{out}/results.json", "w").write(json.dumps(results))
"""


def test_two_processes_give_what_one_gives(textures, cloth, tmp_path):
    """Every part has an odd number of images, so that the sampler pads it."""
    (tmp_path / "job.py").write_text(JOB)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run([sys.executable, tmp_path / "job.py", textures, cloth, tmp_path / "1", "1"], check=True, timeout=400)
    subprocess.run(
        [*torchrun, "--nproc-per-node=2", tmp_path / "job.py", textures, cloth, tmp_path / "2", "2"],
        check=True,
        timeout=400,
    )
    one, two = (
        {
            path.name: path.read_bytes()
            for path in (tmp_path / run).rglob("*")
            if path.is_file() and path.suffix != ".ckpt"
        }
        for run in "12"
    )
    assert len(one["predictions.csv"].splitlines()) == 28
    assert len(one["verdicts.csv"].splitlines()) == 10
    assert "test_pixel_auroc" in json.loads(one["results.json"])[3]
    assert one["results.json"] == two["results.json"]
    assert one == two
