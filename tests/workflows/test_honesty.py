"""Labels that mean nothing must score at chance, and a score must say what it is a score of."""

import csv
import json
import shutil

import pytest
import torch
from lightning import Trainer
from samples import random_images, write_image
from sklearn.metrics import balanced_accuracy_score, confusion_matrix
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import lbptorch as lbp
from lbptorch.cli import main
from lbptorch.data import collection

FEATURES = lbp.LBPHistogram(mapping="uniform")


def classifier():
    return lbp.ImageClassifier(FEATURES)


def trainer(folder):
    return Trainer(accelerator="cpu", logger=False, default_root_dir=folder, enable_progress_bar=False)


def noise(root, count=100, copy=None):
    """Five classes that mean nothing."""
    for number, image in enumerate(random_images(count, 3, 16, 16)):
        for name in filter(None, (f"{number}.png", copy and copy.format(number))):
            write_image(root / str(number % 5) / name, image)
    return root


@pytest.mark.parametrize("copy", ["{} - Copy.png", "other/{}.bmp"])
def test_copies_stay_on_one_side(tmp_path, copy):
    root = noise(tmp_path / "photos", copy=copy)
    lbp.extract(root, tmp_path / "store", FEATURES)
    for data in (root, tmp_path / "store"):
        for options in ({}, {"folds": 3}):
            assert lbp.train(data, classifier(), **options).accuracy < 0.36
    for ranking in ("compact", "l1"):
        assert lbp.evaluate_store(tmp_path / "store", 1, ranking=ranking)["precision"] < 0.36


def test_lightning_keeps_copies_on_one_side_and_its_batches_in_shape(tmp_path):
    data = lbp.FolderDataModule(noise(tmp_path / "photos", copy="{} - Copy.png"))
    trainer(tmp_path).fit(task := lbp.Classifier(FEATURES), data)
    plain = lbp.train(tmp_path / "photos", classifier())
    torch.testing.assert_close(task.model.state_dict(), plain.model.state_dict())
    assert trainer(tmp_path).test(task, data)[0]["test_accuracy"] == pytest.approx(plain.accuracy)
    assert len(next(iter(lbp.FolderDataModule(tmp_path / "photos").train_dataloader()))) == 2


def test_a_data_module_compares_its_files_once(tmp_path, monkeypatch):
    searches, search = [], collection.file_digests
    monkeypatch.setattr(collection, "file_digests", lambda files: searches.append(files) or search(files))
    data = lbp.FolderDataModule(noise(tmp_path / "photos", 30), val_fraction=0.3)
    trainer(tmp_path).fit(task := lbp.Classifier(FEATURES), data)
    trainer(tmp_path).test(task, data)
    assert len(searches) == 1


def test_copies_of_training_images_are_not_scored(tmp_path, capsys):
    root, store = tmp_path / "photos", tmp_path / "store"
    shutil.copytree(noise(root / "train", 20), root / "test")
    lbp.extract(root, store, FEATURES)
    for job in (lambda: lbp.train(root), lambda: lbp.train(store), lbp.FolderDataModule(root).test_dataloader):
        with pytest.raises(ValueError, match="all 20 test images are copies"):
            job()
    noise(root / "test", 7)
    assert len(lbp.FolderDataModule(root).test_dataloader().dataset) == 7
    assert main(["train", str(root), "--json"]) == 0
    output = capsys.readouterr()
    assert [json.loads(output.out)[key] for key in ("test_images", "copies_not_scored", "split")] == [7, 13, "given"]
    assert "13 of the 20" in output.err


@pytest.mark.parametrize("ranking", ["compact", "intersection"])
def test_a_query_is_scored_without_its_group(tmp_path, ranking):
    rows = ["image_name,target,group_id"]
    for group, image in enumerate(random_images(60, 3, 20, 20)):
        for shift in range(3):
            write_image(tmp_path / f"images/{group}-{shift}.png", image[:, shift:])
            rows.append(f"{group}-{shift},{group % 5},{group}")
    (tmp_path / "list.csv").write_text("\n".join(rows))
    lbp.extract(tmp_path / "list.csv", tmp_path / "store", FEATURES)
    results, store = lbp.evaluate_store(tmp_path / "store", 2, ranking=ranking), lbp.FeatureStore(tmp_path / "store")
    assert results["precision"] < 0.35
    assert results["recall_curve"][-1] == pytest.approx(1)
    index = lbp.CompactIndex() if ranking == "compact" else lbp.Index()
    index.fit(store.features(), store.collection.labels, store.collection.groups)
    torch.testing.assert_close(lbp.evaluate_retrieval(index, k=2), results)
    assert lbp.train(tmp_path / "list.csv", classifier()).accuracy < 0.4


def test_the_default_ranking_uses_no_labels_and_is_named(tmp_path, capsys):
    lbp.extract(root := noise(tmp_path / "photos"), tmp_path / "store", lbp.Join([FEATURES]))
    assert main(["search", str(tmp_path / "store"), str(root), "-k=1", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["ranking"] == "compact"
    assert [one["query"] for one in found["results"]] == [
        str(root / one["hits"][0]["path"]) for one in found["results"]
    ]


def test_a_test_fraction_is_never_ignored(tmp_path):
    noise(tmp_path / "train", 10), noise(tmp_path / "val", 10)
    for job in (lbp.train, lambda root, **options: lbp.FolderDataModule(root, **options).collection):
        with pytest.raises(ValueError, match="would be ignored"):
            job(tmp_path, test_fraction=0.2)
        with pytest.raises(ValueError, match="either"):
            job(tmp_path, test_fraction=0.2, folds=2)


def test_labelled_validation_images_beside_unlabelled_test_images(tmp_path):
    root = tmp_path / "photos"
    noise(root / "train", 10), noise(root / "val", 15), write_image(root / "test/0.png", random_images(3, 16, 16))
    lbp.extract(root, tmp_path / "store", FEATURES)
    for data in (root, tmp_path / "store"):
        result = lbp.train(data, classifier())
        assert (result.split, len(result.predictions)) == ("validation", 15)
    assert len(lbp.FolderDataModule(root).predict_dataloader().dataset) == 1
    shutil.rmtree(root / "val")
    assert lbp.train(root, classifier()).split == "random"


def test_the_saved_model_has_seen_all_images_and_the_returned_one_has_not(textures, tmp_path, capsys):
    assert main(["train", str(textures), "--method=porebski", f"--out={tmp_path}/model"]) == 0
    output = capsys.readouterr()
    assert "fitted again on all 27" in output.err
    assert "split: random, by class, with seed 0" in output.out
    assert len(lbp.load(tmp_path / "model").head.index.gallery) == 27
    scored, again = (lbp.train(textures, "porebski", refit=refit) for refit in (False, True))
    assert [len(one.model.head.index.gallery) for one in (scored, again)] == [12, 27]
    assert scored.predictions == again.predictions


def test_folds_score_each_image_once_as_scikit_learn_would(tmp_path, capsys):
    root = noise(tmp_path / "photos", 43)
    assert main(["train", str(root), "--folds=4", "--json", f"--predictions={tmp_path}/tested.csv"]) == 0
    summary, rows = json.loads(capsys.readouterr().out), list(csv.DictReader((tmp_path / "tested.csv").open()))
    assert sorted(row["path"] for row in rows) == sorted(str(path.relative_to(root)) for path in root.glob("*/*"))
    truth, predicted = ([one[key] for one in summary["predictions"]] for key in ("label", "predicted"))
    assert [row["predicted"] for row in rows] == predicted
    assert summary["confusion"] == confusion_matrix(truth, predicted).tolist()
    assert summary["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(truth, predicted))
    assert (summary["split"], list(summary["class_recall"])) == ("folds", list("01234"))


def test_a_balanced_fit_finds_a_rare_class(tmp_path):
    for split, sizes in (("train", (200, 16)), ("test", (60, 60))):
        for label, size in enumerate(sizes):
            for number, image in enumerate(random_images(size, 3, 16, 16, levels=6 - label)):
                write_image(tmp_path / f"{split}/{label}/{number}.png", image[:1].expand(3, -1, -1))
    plain, fair = (lbp.train(tmp_path, classifier(), balanced=balanced) for balanced in (False, True))
    assert fair.class_recall["1"] > plain.class_recall["1"] + 0.15
    assert fair.balanced_accuracy > plain.balanced_accuracy
    with pytest.raises(ValueError, match="only a KernelRidge"):
        lbp.train(tmp_path, "porebski", balanced=True)


@pytest.mark.parametrize(
    "steps",
    [
        [v2.Resize((20, 24))],
        [v2.Compose([v2.ToImage(), v2.Resize(30), v2.CenterCrop(22)]), v2.ToDtype(torch.float32, scale=True)],
    ],
    ids=["resize", "chain"],
)
def test_a_model_from_lightning_gives_what_was_tested(textures, tmp_path, steps):
    data = lbp.FolderDataModule(textures, train_transforms=[v2.RandomHorizontalFlip(), *steps], test_transforms=steps)
    (fitting := trainer(tmp_path)).fit(task := lbp.Classifier(FEATURES), data)
    tested = torch.cat([task(images) for images, _ in data.predict_dataloader()])
    lbp.save(lbp.Classifier.load_from_checkpoint(fitting.checkpoint_callback.best_model_path).model, tmp_path / "model")
    model, found = lbp.load(tmp_path / "model"), lbp.open_dataset(textures)
    torch.testing.assert_close(model([image for image, _ in found]), tested)
    chances = [one.probability for one in lbp.predict_files(model, textures)]
    assert chances == pytest.approx(tested.softmax(1).amax(1).tolist(), abs=1e-4)


def test_transforms_are_found_in_wrapped_datasets(textures, tmp_path):
    folder = ImageFolder(textures, v2.Compose([v2.PILToTensor(), v2.Resize(20)]))
    dataset = ConcatDataset([Subset(folder, range(9)), Subset(folder, range(9, 27))])
    trainer(tmp_path).fit(task := lbp.Classifier(FEATURES, lbp.KNN()), DataLoader(dataset, 9))
    assert torch.equal(task.model.prepared(lbp.read_image(textures / "brick/0.png")), dataset[0][0])
    lbp.extract(dataset, tmp_path / "store", FEATURES)
    assert lbp.search_store(tmp_path / "store", textures / "brick/3.png", 1).popitem()[1] == [
        ("brick/3.png", "brick", 0)
    ]


def test_a_model_that_cannot_repeat_its_transforms_is_not_saved(textures, tmp_path):
    blur = v2.GaussianBlur(3, 1.0)
    data = lbp.FolderDataModule(textures, train_transforms=blur, test_transforms=blur)
    (fitting := trainer(tmp_path)).fit(lbp.Classifier(FEATURES), data)
    lbp.extract(data.predict_dataloader().dataset, tmp_path / "store", FEATURES)
    for model in (
        lbp.Classifier.load_from_checkpoint(fitting.checkpoint_callback.best_model_path).model,
        lbp.train(data.predict_dataloader().dataset, classifier()).model,
        lbp.train(tmp_path / "store").model,
    ):
        with pytest.raises(ValueError, match="GaussianBlur"):
            lbp.save(model, tmp_path / "model")
        with pytest.raises(ValueError, match="GaussianBlur"):
            next(lbp.predict_files(model, textures))
