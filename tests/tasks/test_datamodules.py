import shutil

import pytest
import torch
from lightning import Trainer
from sources import records_of, write_shards
from torch import nn
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import lbptorch as lbp
from lbptorch.cli import main

FEATURES = lbp.LBPHistogram(mapping="uniform")
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


def test_a_network_learns_from_stored_features(textures, tmp_path):
    lbp.extract(write_shards(tmp_path / "shards", records_of(textures)), tmp_path / "store", FEATURES)
    data, store = lbp.ImageDataModule(tmp_path / "store", num_workers=0), lbp.FeatureStore(tmp_path / "store")
    assert torch.equal(next(iter(data.predict_dataloader()))[0], store.features().flatten(1))
    on_images = lbp.ImageDataModule(textures).collection
    assert data.collection.rows("test") == lbp.ImageDataModule(store).collection.rows("test") == on_images.rows("test")
    task = lbp.Classifier(
        nn.BatchNorm1d(FEATURES.out_features), nn.Linear(FEATURES.out_features, 3), learning_rate=0.01
    )
    (trainer := Trainer(accelerator="cpu", max_epochs=60, **QUIET)).fit(task, data)
    assert trainer.test(task, data, verbose=False)[0]["test_accuracy"] > 0.7
    with pytest.raises(ValueError, match="went through LBPHistogram"):
        lbp.save(task.model, tmp_path / "model")
    with pytest.raises(ValueError, match="where the images are extracted"):
        lbp.ImageDataModule(store, bands="all").train_dataloader()


def test_copies_in_shards_and_stores_stay_on_one_side(textures, tmp_path):
    photos = shutil.copytree(textures, tmp_path / "photos")
    for number in range(1, 6):
        shutil.copy(photos / "brick/0.png", photos / f"brick/{number}.png")
    lbp.extract(pattern := write_shards(tmp_path / "shards", records_of(photos)), tmp_path / "store", FEATURES)
    for source in (pattern, tmp_path / "store", records_of(photos)):
        for seed in range(3):
            assert len({item.split for item in lbp.ImageDataModule(source, seed=seed).collection.items[:6]}) == 1


def test_a_model_keeps_the_transforms_of_a_dataset(textures):
    data = lbp.ImageDataModule(ImageFolder(textures, v2.Resize(40)), test_transforms=v2.CenterCrop(30))
    Trainer(accelerator="cpu", max_epochs=1, **QUIET).fit(task := lbp.Classifier(FEATURES), data)
    assert [step[0] for step in task.model.resizing] == ["Resize", "CenterCrop"]
    assert next(iter(data.test_dataloader()))[0].shape[1:] == (3, 30, 30)


def test_the_lightning_command_takes_a_brace_pattern(textures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pattern = write_shards(tmp_path / "shards", records_of(textures))
    options = ["--model=lbptorch.Classifier", "--model.features=lbptorch.LBPHistogram", "--trainer.accelerator=cpu"]
    assert main(["lightning", "fit", *options, "--data=lbptorch.ImageDataModule", f"--data.root={pattern}"]) == 0
    assert lbp.Classifier.load_from_checkpoint(next(tmp_path.rglob("*.ckpt"))).classes == ["brick", "grass", "gravel"]
