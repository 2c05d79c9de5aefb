"""Files in ``version_<n>`` were written by the first release of that format. Never write them again."""

import json
import os
import shutil
from pathlib import Path

import pytest
import skimage.data
import torch
from safetensors.torch import save_file
from torch.utils.data import TensorDataset

import lbptorch as lbp
from lbptorch._utils.files import pack

VERSION_1 = Path(__file__).parents[1] / "files" / "version_1"
VERSION_2, VERSION_3 = VERSION_1.with_name("version_2"), VERSION_1.with_name("version_3")
EXPECTED = json.loads((VERSION_1 / "expected.json").read_text())
IMAGES = lbp.read_image(VERSION_1 / "images.png").unflatten(1, (12, 16)).transpose(0, 1)


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_models(name):
    model = lbp.load(VERSION_1 / f"{name}.safetensors")
    assert model.classes == ["a", "b", "c"]
    torch.testing.assert_close(model(IMAGES), torch.tensor(EXPECTED["models"][name]), atol=1e-3, rtol=1e-3)


def test_checkpoint():
    task = lbp.Classifier.load_from_checkpoint(VERSION_1 / "classifier.ckpt", "cpu")
    torch.testing.assert_close(task(IMAGES), torch.tensor(EXPECTED["checkpoint"]))


def test_store():
    store = lbp.FeatureStore(VERSION_1 / "store")
    assert torch.equal(store.features(), store.descriptor(IMAGES))
    assert store.collection.labels.tolist() == [0, 1, 2] * 4


def test_version_1_models_still_take_16_bits_as_they_are():
    model = lbp.load(VERSION_1 / "ridge.safetensors")
    task = lbp.Classifier.load_from_checkpoint(VERSION_1 / "classifier.ckpt", "cpu")
    deep = (IMAGES.int() * 16).to(torch.uint16)
    for one, scores in ((model, model(deep)), (task.model, task(deep))):
        assert torch.equal(scores, one.head(one.kept_features()(deep)))


@pytest.mark.parametrize("damaged", [False, True])
def test_extract_mends_the_misread_rows_of_a_version_1_store(tmp_path, damaged):
    """Three of its six files were read rightly."""
    store, photos = (shutil.copytree(VERSION_1 / "misread" / name, tmp_path / name) for name in ("store", "photos"))
    descriptor, before = lbp.FeatureStore(store).descriptor, lbp.FeatureStore(store).features()
    if damaged:
        shard = next(store.glob("shard-*"))
        shard.write_bytes(shard.read_bytes().replace(before[0, 1].numpy().tobytes(), bytes(40)))
    assert lbp.extract(photos, store, descriptor)[:2] == (6, 3 + damaged)
    lbp.extract(photos, tmp_path / "new", descriptor)
    old, new = lbp.FeatureStore(store), lbp.FeatureStore(tmp_path / "new")
    assert (old.manifest, old.contents) == (new.manifest, new.contents)
    assert torch.equal(old.features(), new.features())
    assert (old.features() != before).flatten(1).any(1).sum() == 3


def test_version_2():
    deep, expected = (IMAGES.int() * 16).to(torch.uint16), json.loads((VERSION_2 / "expected.json").read_text())
    task = lbp.Classifier.load_from_checkpoint(VERSION_2 / "classifier.ckpt", "cpu")
    for model in (task.model, lbp.load(VERSION_2 / "ridge.safetensors")):
        torch.testing.assert_close(model(deep), torch.tensor(expected["scores"]), atol=1e-3, rtol=1e-3)
    store = lbp.FeatureStore(VERSION_2 / "store")
    assert torch.equal(store.features(), store.descriptor(IMAGES[(torch.arange(12) % 3).argsort(stable=True)]))
    assert (store.reading.value_range, len(set(store.contents))) == ((0, 4095), 12)
    assert lbp.Index.load(VERSION_2 / "index.safetensors").groups.tolist() == [n // 2 for n in range(12)]


def test_version_3(tmp_path):
    """Two tar files of class folders, whose labels are in the manifest and whose rows are not."""
    store = lbp.FeatureStore(VERSION_3 / "store")
    assert torch.equal(store.features(), store.descriptor(IMAGES))
    assert [label for _, label in store] == store.collection.labels.tolist() == [0, 1, 2] * 4
    assert store.collection.items[7][:2] == ("1.tar/photos/b/07.png", "b")
    assert lbp.extract(VERSION_3 / "shards", shutil.copytree(store.path, tmp_path / "store"), store.descriptor)[:2] == (
        12,
        0,
    )


def test_version_3_models():
    """Their classes are bricks, upright and turned, so they hold all that a fit with jitter makes."""
    expected = {
        name: torch.tensor(rows) for name, rows in json.loads((VERSION_3 / "expected.json").read_text()).items()
    }
    upright = torch.stack(torch.from_numpy(skimage.data.brick())[448:, :256].expand(3, -1, -1).split(64, 2))
    images = torch.cat([upright, upright.rot90(1, (2, 3))])
    task = lbp.Classifier.load_from_checkpoint(VERSION_3 / "classifier.ckpt", "cpu")
    for model in (task.model, lbp.load(VERSION_3 / "ridge.safetensors")):
        assert model.head.look_alikes is not None
        torch.testing.assert_close(model(images), expected["scores"], atol=1e-2, rtol=1e-2)
        torch.testing.assert_close(model.novelty(images), expected["novelty"], atol=0.1, rtol=0)
    found = lbp.load(VERSION_3 / "detector.safetensors")(images)
    torch.testing.assert_close(found.scores, expected["defects"], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("kind", "checksum"), [(lbp.RobustLBP, 834198584), (lbp.SurfaceTexture, 11371818)])
def test_what_stored_descriptors_count_never_changes(photo, kind, checksum):
    shares = (kind()(photo).double() * 1e4).round().long().flatten()
    assert (shares * torch.arange(len(shares))).sum() == checksum


def test_a_version_2_store_of_a_dataset_is_kept_up_to_date(tmp_path):
    store = shutil.copytree(VERSION_2 / "dataset store", tmp_path / "store")
    dataset = TensorDataset(IMAGES, torch.arange(12) % 3)
    assert lbp.extract(dataset, store, lbp.FeatureStore(store).descriptor) == (12, 0, [], 0)
    assert len(lbp.train(store).predictions) == 6


def test_other_files_are_refused_and_run_no_code(tmp_path):
    torch.save(lbp.KNN(), tmp_path / "pickle")
    save_file({"weight": torch.ones(1)}, tmp_path / "foreign")
    (tmp_path / "future").write_bytes(pack({}, {"format": "model", "version": 99}))
    (tmp_path / "function").write_bytes(pack({}, {"format": "model", "version": 1, "module": {"type": "extract"}}))
    messages = {"pickle": "not an lbptorch model", "foreign": "not an lbptorch model", "future": "upgrade lbptorch"}
    for name, message in (messages | {"function": "not an lbptorch module"}).items():
        with pytest.raises(ValueError, match=message):
            lbp.load(tmp_path / name)
    with pytest.raises(TypeError, match=r"Own cannot be saved .*lbptorch\.register"):
        lbp.save(lbp.ImageClassifier(head=type("Own", (torch.nn.Linear,), {})(2, 2)), tmp_path / "model")


def test_a_setting_from_a_later_release_asks_for_an_upgrade(tmp_path):
    (tmp_path / "model").write_bytes(pack({}, {"format": "model", "version": 1, "module": {"type": "KNN", "new": 1}}))
    with pytest.raises(ValueError, match="no setting 'new'; upgrade"):
        lbp.load(tmp_path / "model")


def test_saving_replaces_only_regular_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        lbp.save(lbp.KNN(), tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()
