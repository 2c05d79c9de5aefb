import csv
import importlib
import pickle
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from sources import records_of, write_zip
from torch.utils.data import DataLoader

import lbptorch as lbp
from lbptorch.cli import main
from lbptorch.store import shards

PARTS = [
    lbp.LBPHistogram("gray", mapping="riu2"),
    lbp.ColorHistogram("rgb", 16),
    lbp.LBPHistogram("gray", mapping="ri"),
]


@pytest.fixture
def store(textures, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 4)
    members = [(key.replace("grass", '=gr,"äs'), image) for key, image, _ in records_of(textures)]
    lbp.extract(write_zip(tmp_path / "a.zip", members), tmp_path / "store", lbp.Join(PARTS))
    return lbp.FeatureStore(tmp_path / "store")


def table_in(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("suffix", ["parquet", "csv", "npy"])
def test_every_format_holds_the_histograms_without_padding(store, tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(importlib.import_module("lbptorch.store.export"), "_ROW_GROUP_BYTES", 3000)
    out = tmp_path / f"out.{suffix}"
    for _ in range(2):
        assert main(["export", str(store.path), "--out", str(out)]) == 0
    if suffix == "parquet":
        header, rows = pq.read_schema(out).names, [list(row.values()) for row in pq.read_table(out).to_pylist()]
    elif suffix == "csv":
        header, *rows = table_in(out)
    else:
        header, *rows = table_in(tmp_path / "out.rows.csv")
        header += [name for (name,) in table_in(tmp_path / "out.columns.csv")[1:]]
        rows = [[*names, *values] for names, values in zip(rows, np.load(out), strict=True)]
    images = [image for _, image in store.collection.images()]
    assert (
        np.float32([row[2:] for row in rows]) == torch.cat([part(images).flatten(1) for part in PARTS], 1).numpy()
    ).all()
    assert len(set(header)) == len(header) == 2 + 10 + 48 + 36
    assert header[:3] == ["path", "label", "gray Y,Y bin 0"]
    guard = "" if suffix == "parquet" else "'"
    assert [rows[0][:2], rows[9][:2]] == [["brick/0.png", "brick"], [f'{guard}=gr,"äs/0.png', f'{guard}=gr,"äs']]


def test_an_export_replaces_nothing_else_and_leaves_nothing_half_done(store, tmp_path):
    for name in ("list.csv", "a.parquet", "a.npy", "b.rows.csv"):
        (tmp_path / name).write_text("path,label\na.png,oak\n")
        with pytest.raises(ValueError, match="holds no lbptorch export"):
            lbp.export(store, tmp_path / name.replace("rows.csv", "npy"))
        assert (tmp_path / name).read_text() == "path,label\na.png,oak\n"
    with pytest.raises(ValueError, match=r"one of \.parquet"):
        lbp.export(store, tmp_path / "out.xlsx")
    (store.path / store.manifest["shards"][-1]["file"]).unlink()
    for suffix in ("parquet", "csv", "npy"):
        with pytest.raises(ValueError, match="missing or damaged"):
            lbp.export(store, tmp_path / f"new/out.{suffix}")
    assert not list((tmp_path / "new").iterdir())


def test_a_store_is_a_dataset(store, tmp_path):
    batches = list(DataLoader(pickle.loads(pickle.dumps(store)), 5, num_workers=1))
    features, labels = map(torch.cat, zip(*batches, strict=True))
    assert torch.equal(features, store.features())
    assert torch.equal(labels, store.collection.labels)
    store[-1][0].zero_()
    assert torch.equal(store[26][0], features[26])
    assert len(list(store)) == 27
    shutil.rmtree(store.path)
    lbp.extract([torch.zeros(3, 9, 9)], store.path, PARTS[0])
    assert lbp.FeatureStore(store.path)[0][1] == -1


def test_a_mask_is_not_taken_for_rows(textures, tmp_path):
    lbp.extract(textures, tmp_path / "store", lbp.LBPHistogram("gray"))
    store = lbp.FeatureStore(tmp_path / "store")
    with pytest.raises(TypeError, match="not a mask"):
        store.features(store.collection.labels == 2)
    assert store.features([]).shape == (0, 1, 256)
