"""The same images give the same results from every source."""

import io
import shutil
from dataclasses import replace

import fsspec
import numpy as np
import pytest
import torch
from PIL import Image
from sources import records_of, serving, write_parquet, write_shards, write_tar, write_zip
from torch.utils.data import IterableDataset
from torchvision.datasets import ImageFolder

import lbptorch as lbp
from lbptorch.data.readers import held

FEATURES = lbp.LBPHistogram(mapping="riu2")
FILES = {
    "folder": "photos",
    "list": "list.csv",
    "glob of files": "photos/*/*.png",
    "zip": "photos.zip",
    "tar": "photos.tar",
    "tgz": "photos.tgz",
    "braces": "shards/part-{00..02}.tar",
    "glob": "shards/*.tar",
    "folder of shards": "shards",
    "parquet": "table.parquet",
}


class Streamed(IterableDataset):
    def __init__(self, records):
        self.records = records

    def __iter__(self):
        return ({"__key__": key, "png": image, "cls": label.encode()} for key, image, label in self.records)


def opened(image):
    return Image.open(io.BytesIO(image))


PROGRAMS = {
    "ImageFolder": lambda root, _: ImageFolder(root / "photos"),
    "ImageFolder with a loader": lambda root, _: ImageFolder(root / "photos", loader=lbp.read_image),
    "paths of shards": lambda root, _: sorted(root.glob("shards/*")),
    "generator": lambda _, records: iter(records),
    "IterableDataset": lambda _, records: Streamed(records),
    "dicts of PIL images": lambda _, records: [{"image": opened(image), "label": label} for _, image, label in records],
    "arrays": lambda _, records: ((key, np.asarray(opened(image)), label) for key, image, label in records),
    "paths": lambda root, records: [(root / "photos" / key, label) for key, _, label in records],
}


@pytest.fixture(scope="module")
def root(textures, tmp_path_factory):
    root, records = tmp_path_factory.mktemp("sources"), records_of(textures)
    shutil.copytree(textures, root / "photos")
    (root / "list.csv").write_text("\n".join(["path,label", *(f"photos/{key},{label}" for key, _, label in records)]))
    members = [(f"photos/{key}", image) for key, image, _ in records]
    write_zip(root / "photos.zip", [*members, ("__MACOSX/photos/brick/._0.png", b"litter"), ("README.txt", b"Hi")])
    write_tar(root / "photos.tar", [(f"./{key}", image) for key, image, _ in records])
    write_tar(root / "photos.tgz", members, "w:gz")
    write_shards(root / "shards", records)
    write_parquet(root / "table.parquet", records)
    return root


@pytest.fixture(scope="module")
def server(root):
    with serving(root) as server:
        yield server


@pytest.fixture(scope="module")
def expected(textures):
    found = lbp.open_dataset(textures)
    trained = lbp.train(found, lbp.ImageClassifier(FEATURES, lbp.KNN()))
    return torch.stack([image for image, _ in found]), [item.label for item in found.items], trained


@pytest.fixture(params=[*FILES, *(f"{name} over HTTP" for name in FILES), "bucket", "folder in a bucket", *PROGRAMS])
def source(request, root, server, textures):
    """A function that gives it anew."""
    if request.param in PROGRAMS:
        yield lambda: PROGRAMS[request.param](root, records_of(textures))
    elif "bucket" in request.param:
        (bucket := fsspec.filesystem("memory")).put(f"{root}/", "/bucket", recursive=True)
        yield lambda: "memory://bucket/" + ("shards/*.tar" if request.param == "bucket" else "photos")
        bucket.rm("/bucket", recursive=True)
    else:
        name, _, protocol = request.param.partition(" over ")
        yield lambda: f"{server.url if protocol else root}/{FILES[name]}"


def test_every_job_takes_every_source(source, expected, tmp_path):
    images, labels, trained = expected
    assert lbp.extract(source(), tmp_path, FEATURES) == (27, 27, [], 0)
    assert lbp.extract(source(), tmp_path, FEATURES) == (27, 0, [], 0)
    store = lbp.FeatureStore(tmp_path)
    assert torch.equal(store.features(), FEATURES(images))
    assert [item.label for item in store.collection.items] == labels
    assert len({item.path for item in store.collection.items}) == 27

    result = lbp.train(source(), lbp.ImageClassifier(FEATURES, lbp.KNN()))
    assert [one[1:] for one in result.predictions] == [one[1:] for one in trained.predictions]
    predicted = [trained.model.classes[number] for number in trained.model.predict(images)]
    assert [one.label for one in lbp.predict_files(trained.model, source())] == predicted
    hits = [own[0] for own in lbp.search_store(store, source(), 1).values()]
    assert [hit.path for hit in hits] == [item.path for item in store.collection.items]

    batch, numbers = next(iter(lbp.ImageDataModule(source()).predict_dataloader()))
    assert torch.equal(batch, images)
    assert numbers.tolist() == [0] * 9 + [1] * 9 + [2] * 9


def test_chosen_rows_can_be_read_again(source, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(held, "_SHARE_FOR_SHARDS", 0)
    images, rows = expected[0], [20, 3, 26, 4, 11, 3]
    lbp.extract(source(), tmp_path, FEATURES)
    store = lbp.FeatureStore(tmp_path)
    for found in (lbp.open_dataset(source()), *[store.collection] * store.has_images):
        assert all(torch.equal(image, images[rows[row]]) for row, image in found.subset(rows).images())
        mirrored = replace(found.subset(rows), transform=lambda image: image.flip(2))
        assert torch.equal(lbp.describe_collection(mirrored, FEATURES), FEATURES(images[rows].flip(3)))
    if not store.has_images:
        with pytest.raises(ValueError, match="cannot read them again"):
            store.collection[0]


@pytest.mark.parametrize("name", ["zip", "tar", "braces", "parquet"])
@pytest.mark.parametrize("remote", [False, True])
def test_batches_of_shards_too_large_to_hold(name, remote, root, server, expected, monkeypatch):
    monkeypatch.setattr(held, "_SHARE_FOR_SHARDS", 0)
    monkeypatch.setattr(server, "has_ranges", True)
    found, rows = lbp.open_dataset(f"{server.url if remote else root}/{FILES[name]}"), [20, 3, 26, 3]
    assert torch.equal(torch.stack([image for image, _ in found.__getitems__(rows)]), expected[0][rows])


def test_a_compressed_tar_too_large_to_hold_refuses_batches(root, monkeypatch):
    monkeypatch.setattr(held, "_SHARE_FOR_SHARDS", 0)
    with pytest.raises(ValueError, match="without compression"):
        lbp.open_dataset(root / "photos.tgz")[0]


def test_twelve_bits_are_told_from_every_source(tmp_path):
    deep = np.random.default_rng(0).integers(4096, size=(6, 20, 20), dtype=np.uint16)
    for number, image in enumerate(deep):
        (tmp_path / f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / f"photos/{number % 2}/{number}.png")
    records = records_of(tmp_path / "photos")
    arrays = [np.asarray(opened(image)).astype(np.uint16) for _, image, _ in records]
    sources = [tmp_path / "photos", write_shards(tmp_path / "shards", records, 1), iter(records), arrays]
    stores = [tmp_path / str(number) for number in range(5)]
    for source, store in zip([*sources, map(Image.fromarray, arrays)], stores, strict=True):
        lbp.extract(source, store, FEATURES)
        assert lbp.FeatureStore(store).reading.value_range == (0, 4095)
        assert torch.equal(lbp.FeatureStore(store).features(), lbp.FeatureStore(stores[0]).features())
