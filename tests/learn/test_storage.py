"""Saving modules that are not lbptorch's own."""

import sys
from collections import OrderedDict

import pytest
import torch
from lightning import Trainer
from torch import nn

import lbptorch as lbp
from lbptorch._utils import registry
from lbptorch._utils.files import pack
from lbptorch.cli import main

SOURCE = """
import lbptorch

@lbptorch.register
class Favourite(lbptorch.Head):
    def _fit(self, x, y, groups):
        pass

    def _scores(self, x):
        return x.new_tensor([0, 1, 0]).expand(x.shape[0], 3)
"""


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})


def test_a_file_names_the_class_to_import_and_imports_nothing(textures, tmp_path, monkeypatch, capsys):
    (tmp_path / "my_heads.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    options = ["--model=lbptorch.Classifier", "--model.features=lbptorch.LBPHistogram"]
    options += ["--model.head=my_heads.Favourite", "--data=lbptorch.FolderDataModule", f"--data.root={textures}"]
    assert main(["lightning", "fit", *options]) == 0
    lbp.save(lbp.Classifier.load_model(checkpoint := next(tmp_path.rglob("*.ckpt"))), "model")
    for file in ("model", str(checkpoint)):
        del sys.modules["my_heads"]
        registry._REGISTERED.clear()
        assert main(["predict", file, str(textures)]) == 2
        assert "my_heads.Favourite, which is not registered; first import my_heads" in capsys.readouterr().err
        assert "my_heads" not in sys.modules
        assert main(["predict", file, str(textures), "--import", "my_heads"]) == 0
        assert capsys.readouterr().out.count(",grass,") == 27
    del sys.modules["my_heads"]


def test_a_class_may_move_and_may_share_a_name_with_lbptorchs(tmp_path):
    def defined_in(module):
        return lbp.register(type("KNN", (lbp.KNN,), {"__module__": module}))

    lbp.save(defined_in("__main__")(3), tmp_path / "own")
    lbp.save(lbp.KNN(), tmp_path / "stock")
    registry._REGISTERED.clear()
    with pytest.raises(ValueError, match="import the module that defines it"):
        lbp.load(tmp_path / "own")
    moved = defined_in("heads")
    assert (type(lbp.load(tmp_path / "own")), type(lbp.load(tmp_path / "stock"))) == (moved, lbp.KNN)
    defined_in("others")
    with pytest.raises(ValueError, match=r"could be heads\.KNN or others\.KNN"):
        lbp.load(tmp_path / "own")


def test_settings_are_plain_values_that_the_module_keeps(tmp_path):
    @lbp.register
    class Keeps(nn.Module):
        def __init__(self, table):
            super().__init__()
            self.table = table

    @lbp.register
    class Forgets(nn.Module):
        def __init__(self, width):
            super().__init__()

    lbp.save(Keeps({"type": [1.5, None], 2: "two"}), tmp_path / "model")
    assert lbp.load(tmp_path / "model").table == {"type": [1.5, None], 2: "two"}
    with pytest.raises(TypeError, match="a setting must be"):
        lbp.save(Keeps(print), tmp_path / "model")
    with pytest.raises(TypeError, match=r"must keep its argument 'width' as self\.width"):
        lbp.save(Forgets(3), tmp_path / "model")
    with pytest.raises(TypeError, match="decorates a subclass"):
        lbp.register(Keeps(1))


def test_torchs_layers_come_back_as_they_were_or_are_refused(tmp_path):
    shared = nn.ReLU(inplace=True)
    stem = nn.Conv2d(3, 4, (3, 5), 2, bias=False, padding_mode="reflect", padding=1), nn.BatchNorm2d(4, 0.1), shared
    rest = nn.MaxPool2d(2, ceil_mode=True), shared, nn.Tanh(), nn.Flatten(), nn.LayerNorm(16), nn.Dropout(0.3)
    network = nn.Sequential(OrderedDict(stem=nn.Sequential(*stem), rest=nn.Sequential(*rest), last=nn.Linear(16, 2)))
    network(images := torch.rand(5, 3, 8, 8))
    lbp.save(network, tmp_path / "model")
    assert torch.equal(lbp.load(tmp_path / "model")(images), network.eval()(images))
    for layer in (nn.LSTM(2, 2), nn.MultiheadAttention(2, 1, bias=False), nn.utils.spectral_norm(nn.Linear(2, 2))):
        with pytest.raises(TypeError, match=type(layer).__name__):
            lbp.save(layer, tmp_path / "model")


@pytest.mark.parametrize("name", ["os.system", "torch.nn.functional", "torch.hub.load", "torch.nn.Parameter"])
def test_a_file_can_name_only_modules(name, tmp_path):
    (tmp_path / "model").write_bytes(pack({}, {"format": "model", "version": 2, "module": {"type": name}}))
    with pytest.raises(ValueError, match=r"not registered|not a torch module"):
        lbp.load(tmp_path / "model")


def test_any_module_with_fit_is_still_fitted_in_closed_form(textures):
    class Plain(nn.Module):
        def fit(self, x, y):
            self.rows, self.labels = x, y

        def forward(self, x):
            return nn.functional.one_hot(self.labels[lbp.nearest(x, self.rows, 1).indices[:, 0]], 3).float()

    expected = lbp.train(textures, lbp.ImageClassifier(lbp.LBPHistogram(), lbp.KNN())).accuracy
    assert lbp.train(textures, lbp.ImageClassifier(lbp.LBPHistogram(), Plain())).accuracy == expected
    trainer = Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(task := lbp.Classifier(lbp.LBPHistogram(), Plain()), data := lbp.FolderDataModule(textures))
    assert trainer.test(task, data)[0]["test_accuracy"] == pytest.approx(expected)
