"""One picture gives one result, in whatever numbers it was saved."""

import numpy as np
import pytest
import tifffile
import torch
from lightning import Trainer
from PIL import Image

import lbptorch as lbp
from lbptorch.cli import main

FEATURES = lbp.Join([lbp.LBPHistogram("hsv", mapping="uniform"), lbp.ColorHistogram("lab")])
FORMS = {
    "8 bits": lambda pixels: pixels,
    "16 bits": lambda pixels: pixels.astype(np.uint16) * 257,
    "16 bits, shifted": lambda pixels: pixels.astype(np.uint16) << 8,
    "16 bits, with finer noise": lambda pixels: (
        (pixels * 257.0 + np.random.default_rng(0).integers(-120, 120, pixels.shape)).clip(0, 65535).astype(np.uint16)
    ),
    "shares": lambda pixels: pixels / np.float32(255),
    "signed": lambda pixels: (pixels.astype(np.int32) * 257 - 32768).astype(np.int16),
}
NEED_A_RANGE = {
    "8 bits in 16": lambda pixels: pixels.astype(np.uint16),
    "10 bits": lambda pixels: (pixels * (1023 / 255)).round().astype(np.uint16),
    "12 bits": lambda pixels: pixels.astype(np.uint16) * 16,
    "14 bits": lambda pixels: (pixels * (16383 / 255)).round().astype(np.uint16),
    "12 bits, signed": lambda pixels: pixels.astype(np.int16) * 16,
    "floats to 255": lambda pixels: pixels.astype(np.float32),
}


@pytest.fixture(scope="module")
def pictures():
    images, labels, _ = lbp.photo_crops("left")
    return {
        f"{label}/{n}": images[labels == label][n].permute(1, 2, 0).numpy() for label in (1, 2, 6) for n in range(6)
    }


def saved(root, pictures, form):
    for name, pixels in pictures.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(root / f"{name}.tif", form(pixels), photometric="minisblack", planarconfig="contig")
    return root


def plain_features(pictures):
    return FEATURES([torch.from_numpy(pixels).permute(2, 0, 1) for pixels in pictures.values()])


@pytest.fixture(scope="module")
def model(pictures, tmp_path_factory):
    root = saved(tmp_path_factory.mktemp("plain"), pictures, FORMS["8 bits"])
    return lbp.train(root, lbp.ImageClassifier(FEATURES), test_fraction=0).model


def answers(model, root, **choices):
    return [one[1:] for one in lbp.predict_files(model, root, **choices)]


@pytest.mark.parametrize("form", FORMS | NEED_A_RANGE)
def test_a_set_gives_the_features_of_its_8_bit_pictures(pictures, tmp_path, form):
    root = saved(tmp_path / "photos", pictures, (FORMS | NEED_A_RANGE)[form])
    lbp.extract(root, tmp_path / "store", FEATURES)
    assert torch.equal(lbp.FeatureStore(tmp_path / "store").features(), plain_features(pictures))
    (hits,) = lbp.search_store(tmp_path / "store", root / "2/3.tif", 1, ranking="l1").values()
    assert hits == [("2/3.tif", "2", 0)]


@pytest.mark.parametrize("form", FORMS)
def test_a_model_takes_files_and_tensors_of_any_plain_depth(model, pictures, tmp_path, form):
    plain, other = (saved(tmp_path / name, pictures, FORMS[name]) for name in ("8 bits", form))
    assert answers(model, other) == answers(model, plain)
    if form != "signed":  # which one file alone does not show
        assert torch.equal(
            *(model([lbp.read_image(root / f"{name}.tif") for name in pictures]) for root in (plain, other))
        )


@pytest.mark.parametrize("form", NEED_A_RANGE)
def test_a_model_names_the_cause_where_the_depth_is_in_doubt(model, pictures, tmp_path, form):
    plain, other = saved(tmp_path / "a", pictures, FORMS["8 bits"]), saved(tmp_path / "b", pictures, NEED_A_RANGE[form])
    assert all("--value-range" in error.cause for error in lbp.predict_files(model, other))
    with pytest.raises(ValueError, match="--value-range"):
        model(lbp.read_image(other / "1/0.tif"))
    assert answers(model, other, value_range=lbp.open_dataset(other).reading.value_range) == answers(model, plain)


@pytest.mark.parametrize("form", ["12 bits", "16 bits, with finer noise"])
def test_a_model_remembers_its_range_and_refuses_another(pictures, tmp_path, form):
    roots = {name: saved(tmp_path / name, pictures, one) for name, one in (FORMS | NEED_A_RANGE).items()}
    lbp.save(lbp.train(roots[form], lbp.ImageClassifier(FEATURES)).model, tmp_path / "model")
    model = lbp.load(tmp_path / "model")
    assert answers(model, roots[form]) == answers(model, roots["8 bits"]) == answers(model, roots["16 bits"])
    assert torch.equal(*(model(lbp.read_image(roots[name] / "1/0.tif")) for name in (form, "8 bits")))
    other = roots["12 bits" if form != "12 bits" else "16 bits, with finer noise"]
    assert all("does not suit" in error.cause for error in lbp.predict_files(model, other))


def test_tensors_and_lightning_read_as_files_do(pictures, tmp_path):
    root = saved(tmp_path / "photos", pictures, NEED_A_RANGE["12 bits"])
    images, labels = [lbp.read_image(root / f"{name}.tif") for name in pictures], torch.arange(18) // 6
    fitted = lbp.ImageClassifier(FEATURES, lbp.KNN()).fit(images, labels)
    trainer = Trainer(accelerator="cpu", logger=False, default_root_dir=tmp_path, enable_progress_bar=False)
    trainer.fit(lbp.Classifier(FEATURES, lbp.KNN()), lbp.FolderDataModule(root, test_fraction=0))
    loaded = lbp.Classifier.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    for model in (fitted, loaded.model):
        assert torch.equal(model.head.index.gallery, plain_features(pictures))
        assert model.reading.value_range == (0, 4095)


def test_thermal_images_keep_their_contrast(pictures, tmp_path):
    root = saved(tmp_path, pictures, lambda pixels: pixels.astype(np.uint16) + 29001)
    assert torch.equal(lbp.open_dataset(root)[0][0], lbp.read_image(root / "1/0.tif"))


def test_two_bits_fewer_are_noticed(pictures, tmp_path):
    deep, less = (
        saved(tmp_path / n, pictures, (FORMS | NEED_A_RANGE)[n]) for n in ("16 bits, with finer noise", "14 bits")
    )
    model = lbp.train(deep, lbp.ImageClassifier(FEATURES)).model
    assert all("does not suit" in error.cause for error in lbp.predict_files(model, less))
    saved(
        deep,
        {"2/bright": np.maximum(pictures["2/0"], np.eye(64, dtype=np.uint8)[..., None] * 255)},
        NEED_A_RANGE["14 bits"],
    )
    with pytest.raises(ValueError, match=r"bright\.tif: .* does not suit"):
        lbp.train(deep, lbp.ImageClassifier(FEATURES))


def test_a_range_for_integers_leaves_shares_alone(pictures, tmp_path):
    root = saved(tmp_path, pictures, NEED_A_RANGE["12 bits"])
    model = lbp.train(root, lbp.ImageClassifier(FEATURES), value_range=(0, 4095)).model
    image = torch.from_numpy(pictures["2/0"]).permute(2, 0, 1)
    assert torch.equal(model(image / 255), model(image))


def test_lightnings_default_takes_any_bands(pictures, tmp_path):
    data = lbp.FolderDataModule(saved(tmp_path / "photos", pictures, lambda x: np.dstack([x, x])), bands="all")
    trainer = Trainer(accelerator="cpu", logger=False, default_root_dir=tmp_path, enable_progress_bar=False)
    trainer.fit(lbp.Classifier(), data)
    loaded = lbp.Classifier.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    torch.testing.assert_close(loaded.model.state_dict(), lbp.train(data.root, bands="all").model.state_dict())


def test_sixteen_bits_can_be_kept(pictures, tmp_path):
    plain, deep = (saved(tmp_path / name, pictures, FORMS[name]) for name in ("8 bits", "16 bits, with finer noise"))
    assert torch.equal(lbp.open_dataset(deep, depth=16)[0][0], lbp.read_image(deep / "1/0.tif"))
    assert torch.equal(lbp.open_dataset(plain, depth=16)[0][0].int(), lbp.read_image(plain / "1/0.tif").int() * 257)


def test_values_without_a_usual_range_need_one(tmp_path):
    tifffile.imwrite(path := tmp_path / "scan.tif", np.array([[-1000, -500, 0, 3000]], np.int16))
    with pytest.raises(ValueError, match=r"scan\.tif: its values run from -1000 to 3000"):
        lbp.read_image(path)
    assert lbp.read_image(path, value_range=(-1000, 1000))[0].tolist() == [[0, 16384, 32768, 65535]]
    with pytest.raises(ValueError, match="lie outside 0 to 1"):
        lbp.read_image(path, value_range=(0, 1))
    with pytest.raises(ValueError, match="then the higher value"):
        lbp.read_image(path, value_range=(1, 0))
    tifffile.imwrite(path, np.array([[0.5, np.nan]], np.float32))
    with pytest.raises(ValueError, match="holds NaN"):
        lbp.read_image(path)


def test_a_very_dark_8_bit_picture_in_16_bits_is_no_doubt(model, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 9, (20, 20), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    Image.fromarray(pixels.astype(np.uint16) * 257).save(tmp_path / "b.png")
    assert len(set(answers(model, tmp_path))) == 1


@pytest.mark.parametrize("bands", [["all"], ["4"], ["4", "1", "0"], ["0,4"]], ids=" ".join)
def test_bands_and_range_are_kept_with_a_model_and_a_store(pictures, tmp_path, capsys, bands):
    noise = np.random.default_rng(0)
    root = saved(
        tmp_path / "photos",
        pictures,
        lambda x: np.dstack([noise.integers(0, 256, (64, 64, 4)), x[..., 2]]).astype(np.uint16) * 39,
    )

    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        return capsys.readouterr()

    assert "5 bands" in run("train", root, status=2).err
    options = "--bands", *bands, "--value-range", 0, 10000
    run("train", *options, root, "--out", tmp_path / "model")
    assert lbp.load(tmp_path / "model").reading.value_range == (0, 10000)
    rows = [line.split(",") for line in run("predict", tmp_path / "model", root).out.splitlines()[1:]]
    assert [row[1] for row in rows] == [name[0] for name in pictures]

    assert "5 bands" in run("extract", root, "--out", tmp_path / "store", status=2).err
    run("extract", root, "--out", tmp_path / "store", *options)
    assert "0 computed" in run("extract", root, "--out", tmp_path / "store").out
    assert "other settings" in run("extract", root, "--out", tmp_path / "store", "--bands=2", status=2).err
    assert ",1,6/2.tif," in run("search", tmp_path / "store", root / "6/2.tif", "--plots", tmp_path / "plots").out
    assert "18 computed" in run("extract", root, "--out", tmp_path / "store", "--value-range=0,9945").out
    run("train", tmp_path / "store", "--out", tmp_path / "model")
    assert lbp.load(tmp_path / "model").reading.value_range == (0, 9945)

    saved(root, {"1/more": pictures["1/0"]}, lambda x: np.dstack([x, x]).astype(np.uint16) * 39)
    status = int(bands == ["all"])
    assert ("it has 6 bands" in run("predict", tmp_path / "model", root, status=status).err) == bool(status)
