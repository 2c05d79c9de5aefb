"""Files in ``version_1`` were written by the first release. They must keep opening, so never write them again."""

import json
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import lbptorch as lbp
from lbptorch._utils.files import pack

VERSION_1 = Path(__file__).with_name("version_1")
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


def test_other_files_are_refused_and_run_no_code(tmp_path):
    torch.save(lbp.KNN(), tmp_path / "pickle")
    save_file({"weight": torch.ones(1)}, tmp_path / "foreign")
    (tmp_path / "future").write_bytes(pack({}, {"format": "model", "version": 99}))
    (tmp_path / "function").write_bytes(pack({}, {"format": "model", "version": 1, "module": {"type": "extract"}}))
    messages = {"pickle": "not an lbptorch model", "foreign": "not an lbptorch model", "future": "upgrade lbptorch"}
    for name, message in (messages | {"function": "not an lbptorch module"}).items():
        with pytest.raises(ValueError, match=message):
            lbp.load(tmp_path / name)
    with pytest.raises(TypeError, match="not Linear"):
        lbp.save(lbp.ImageClassifier(head=torch.nn.Linear(2, 2)), tmp_path / "model")


def test_a_setting_from_a_later_release_asks_for_an_upgrade(tmp_path):
    (tmp_path / "model").write_bytes(pack({}, {"format": "model", "version": 1, "module": {"type": "KNN", "new": 1}}))
    with pytest.raises(ValueError, match="no setting 'new'; upgrade"):
        lbp.load(tmp_path / "model")


def test_saving_replaces_only_regular_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        lbp.save(lbp.KNN(), tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()
