import shutil

import pytest
import tifffile
import torch
from lightning import Trainer
from samples import flawed, surfaces
from sklearn.metrics import roc_auc_score
from torch.testing import assert_close
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import lbptorch as lbp
from lbptorch.cli import main


def trainer(folder, **options):
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
    return Trainer(accelerator="cpu", max_epochs=1, default_root_dir=folder, **quiet, **options)


@pytest.fixture(scope="module")
def result(cloth):
    return lbp.train(cloth, "defects", device="cpu")


def test_scores_are_scikit_learns_and_no_test_image_is_learnt_from(result):
    assert_close(
        result.model.state_dict(), lbp.DefectDetector().fit(surfaces(30)[sorted(range(20), key=str)]).state_dict()
    )
    images = [lbp.read_image(result.data.root / one.path) for one in result.predictions]
    maps = result.model(torch.stack(images)).maps
    masks = torch.stack([(image[0] == 40) for image in images])
    assert result.pixel_auroc == pytest.approx(roc_auc_score(masks.flatten(), maps.flatten()), abs=1e-4)
    assert (result.image_auroc, result.recall, len(images)) == (1, 1, 10)


def test_plain_folders(cloth, tmp_path):
    alone = lbp.train_detector(cloth / "train" / "good")
    assert (alone.fitted_images, alone.predictions, alone.image_auroc) == (20, [], None)
    shutil.copytree(cloth / "train" / "good", tmp_path / "OK" / "monday")
    shutil.copytree(cloth / "test" / "hole", tmp_path / "bad")
    both = lbp.train_detector(tmp_path, test_fraction=0.25, refit=True)
    assert (len(both.predictions), both.fitted_images, both.image_auroc, both.pixel_auroc) == (9, 20, 1, None)
    (tmp_path / "OK").rename(tmp_path / "fine")
    with pytest.raises(ValueError, match="which of 'bad', 'fine'"):
        lbp.train_detector(tmp_path)


def test_copies_are_not_scored_and_a_missing_mask_gives_no_pixel_score(cloth, tmp_path):
    root = shutil.copytree(cloth, tmp_path / "cloth")
    shutil.copy(root / "train" / "good" / "0.png", root / "test" / "good")
    (root / "ground_truth" / "hole" / "26_mask.png").unlink()
    found = lbp.train_detector(root)
    assert (found.copies, len(found.predictions), found.pixel_auroc) == (1, 10, None)


def test_bands_that_make_no_picture(tmp_path):
    images = torch.cat([surfaces(8, seed=seed)[:, :1] for seed in range(2)], 1)
    images[7, 1:] = flawed(images[7, 1:], 20, 20)
    for number, image in enumerate(images):
        (folder := tmp_path / ("good" if number < 7 else "bad")).mkdir(exist_ok=True)
        tifffile.imwrite(folder / f"{number}.tif", image.numpy())
    found = lbp.train_detector(tmp_path, bands="all")
    assert (found.model.features.in_channels, found.image_auroc) == (2, 1)


def test_lightning_gives_the_same_model_and_scores(result, cloth, tmp_path, capsys):
    task, data = lbp.Detector(), lbp.DefectDataModule(cloth, batch_size=4)
    (run := trainer(tmp_path, callbacks=[lbp.PredictionWriter(tmp_path / "written.csv")])).fit(task, data)
    assert_close(
        lbp.Detector.load_model(run.checkpoint_callback.best_model_path).state_dict(), result.model.state_dict()
    )
    names = "image_auroc", "pixel_auroc", "false_alarms", "recall"
    expected = {f"test_{name}": getattr(result, name) for name in names}
    assert run.test(task, data, verbose=False)[0] == pytest.approx(expected, abs=1e-4)
    assert sum(len(batch.scores) for batch in run.predict(task, data)) == 10
    assert (tmp_path / "written.csv").read_text().count("png,defect,") == round(4 + 6 * result.false_alarms)
    capsys.readouterr()
    assert main(["predict", run.checkpoint_callback.best_model_path, str(cloth / "test" / "hole")]) == 0
    assert capsys.readouterr().out.count(",defect,") == 4


def test_lightning_takes_plain_loaders_and_crops_the_masks_too(cloth, tmp_path):
    images = surfaces(8)
    trainer(tmp_path).fit(task := lbp.Detector(), DataLoader([(one, int(n == 7)) for n, one in enumerate(images)], 3))
    assert_close(task.model.state_dict(), lbp.DefectDetector().fit(images[:7]).state_dict())
    crop = [v2.CenterCrop(40)]
    data = lbp.DefectDataModule(cloth, train_transforms=crop, test_transforms=crop, val_fraction=0.2)
    (run := trainer(tmp_path)).fit(task := lbp.Detector(), data)
    assert "val_false_alarms" in run.callback_metrics
    assert run.test(task, data, verbose=False)[0]["test_pixel_auroc"] > 0.98


def test_a_classifier_inspects_nothing(cloth):
    with pytest.raises(ValueError, match="inspected by a DefectDetector"):
        lbp.inspect_files(lbp.ImageClassifier(), cloth)
