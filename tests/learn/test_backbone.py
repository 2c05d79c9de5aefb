import json
import sys

import pytest
import timm
import torch
from PIL import Image
from samples import class_histograms
from torch.testing import assert_close

import lbptorch as lbp
from lbptorch.cli import main

NAME = "resnet18.a1_in1k"


def test_it_gives_timms_features_for_images_in_any_form(photo):
    backbone, network = lbp.Backbone(NAME), timm.create_model(NAME, pretrained=True, num_classes=0).eval()
    config = network.pretrained_cfg
    transform = timm.data.create_transform(224, crop_pct=1, crop_mode="squash", mean=config["mean"], std=config["std"])
    theirs = network(transform(Image.fromarray(photo.permute(1, 2, 0).numpy()))[None])[0]
    ours = backbone.train()([photo, photo / 255, (photo.int() * 257).to(torch.uint16)])
    assert torch.cosine_similarity(ours, theirs).min() > 0.999
    assert not ours.requires_grad
    assert_close(backbone(photo[:1]), backbone(photo[:1].expand(3, -1, -1)))
    for wrong in (photo.float(), (photo / 255 - 0.45) / 0.22):
        with pytest.raises(ValueError, match=r"floats in \[0, 1\]"):
            backbone(wrong)


def test_train_saves_a_backbone_that_predict_runs_offline(textures, tmp_path, capsys, monkeypatch):
    assert main(["train", str(textures), "--backbone", NAME, "--out", str(tmp_path / "model"), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["accuracy"] > 0.9
    assert 0 < summary["backbone_weight"] < 1
    monkeypatch.setattr(timm.models._builder, "load_pretrained", None)
    assert main(["predict", str(tmp_path / "model"), str(textures / "grass")]) == 0
    assert capsys.readouterr().out.count(",grass,") == 9


def test_what_cannot_take_a_backbone_says_so(textures, tmp_path, capsys, monkeypatch):
    lbp.extract(textures, tmp_path, lbp.LBPHistogram())
    with pytest.raises(ValueError, match="needs the images"):
        lbp.train(tmp_path, backbone=NAME)
    with pytest.raises(ValueError, match="only the default method"):
        lbp.train(textures, "palai", backbone=NAME)
    assert main(["train", str(textures), "--backbone", "resnet19"]) == 2
    assert "Unknown model (resnet19)" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "timm", None)
    assert main(["train", str(textures), "--backbone", NAME]) == 2
    assert "[backbones]" in capsys.readouterr().err


def test_a_wide_block_of_noise_gets_little_weight():
    def with_noise(per_class):
        x, y = class_histograms(per_class, noise=3)
        return torch.cat([x.flatten(1), 50 * torch.randn(len(x), 200).tanh() @ mixing], dim=1), y

    mixing = torch.randn(200, 20) @ torch.randn(20, 400)
    (x, y), (queries, truth) = with_noise(30), with_noise(200)
    with torch.inference_mode():
        weighted, plain = lbp.KernelRidge(blocks=(64, 400)).fit(x, y), lbp.KernelRidge().fit(x, y)
    alone = lbp.KernelRidge().fit(x[:, :64], y).predict(queries[:, :64])
    assert weighted.block_weights[1] < 1 / 3
    scores = [(found == truth).float().mean() for found in (weighted.predict(queries), alone, plain.predict(queries))]
    assert scores[0] > scores[1] - 0.02 > scores[2] + 0.1


def test_a_block_that_knows_only_the_group_earns_nothing():
    (x, y), groups = class_histograms(40, noise=4), torch.arange(60).repeat(2)
    rows = torch.cat([x, torch.rand(60, 4, 16)[groups]], dim=1)
    head = lbp.KernelRidge(blocks=(4, 4))
    assert head.fit(rows, y).block_weights[1] > 0.5 > head.fit(rows, y, groups).block_weights[1]
    with pytest.raises(ValueError, match="add up to 8, and the features have 4"):
        head.fit(x, y)
