"""Datasets and iterables."""

import io
import multiprocessing
import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from samples import random_images
from sources import files_of
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import lbptorch as lbp
from lbptorch.data.readers import datasets

FEATURES = lbp.LBPHistogram(mapping="riu2")


def read(image):
    return lbp.open_dataset([image])[0][0]


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.fixture
def picture(photo):
    return Image.fromarray(photo.permute(1, 2, 0).numpy())


@pytest.mark.parametrize(
    "mode", ["1", "L", "P", "RGB", "RGBX", "CMYK", "YCbCr", "HSV", "LAB", "LA", "PA", "RGBA", "RGBa", "La"]
)
def test_pillows_modes_give_pillows_colours(picture, mode):
    image = picture.convert({"RGBa": "RGBA", "La": "LA", "PA": "P"}.get(mode, mode)).convert(mode)
    expected = torch.from_numpy(np.array((image.convert("LA") if mode == "La" else image).convert("RGB")))
    assert torch.equal(read(image), expected.permute(2, 0, 1))


def test_a_pil_image_reads_as_its_file_does(picture):
    (clear := picture.copy()).putalpha(picture.convert("L"))
    (turned := Image.Exif())[274] = 6
    grey = np.asarray(picture.convert("L"))
    for content in (
        saved(clear, "PNG"),
        saved(clear.convert("LA"), "PNG"),
        saved(picture.convert("P"), "PNG", transparency=3),
        saved(picture, "PNG", exif=turned),
        saved(picture.convert("CMYK"), "TIFF"),
        saved(picture.convert("CMYK"), "JPEG"),
        saved(Image.fromarray(grey * np.uint16(257)), "PNG"),
        saved(Image.fromarray(grey / np.float32(255)), "TIFF"),
    ):
        assert torch.equal(read(Image.open(io.BytesIO(content))), read(content))
    for mode in ("I", "I;16B"):
        deep = Image.fromarray(grey.astype(np.int32) * 257).convert(mode)
        assert torch.equal(read(deep)[0], torch.from_numpy(grey.copy()))


@pytest.mark.parametrize("transform", [None, v2.CenterCrop(30)], ids=["plain", "cropped"])
def test_an_image_folder_and_its_subsets_keep_their_names(textures, tmp_path, transform):
    subset = Subset(Subset(ImageFolder(textures, transform), range(1, 27, 2)), torch.tensor([12, 0, 5]))
    lbp.extract(subset, tmp_path, FEATURES)
    for found in (lbp.FeatureStore(tmp_path).collection, lbp.open_dataset(subset)):
        assert [item[:2] for item in found.items] == [
            ("gravel/7.png", "gravel"),
            ("brick/1.png", "brick"),
            ("grass/2.png", "grass"),
        ]
    model = lbp.train(ImageFolder(textures, transform), "porebski", test_fraction=0).model
    assert list(model.resizing) == [["CenterCrop", [30, 30]]] * bool(transform)
    assert [one.label for one in lbp.predict_files(model, subset)] == ["gravel", "brick", "grass"]


class Telling(Dataset):
    """Its label is the process that loaded it."""

    images = random_images(40, 3, 9, 9)

    def __init__(self, error=None):
        self.error = error

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        if index == 30 and self.error:
            raise self.error
        return {"pixel_values": self.images[index], "label": os.getpid()}


def test_a_dataset_loads_in_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "PART_ROWS", 16)
    torch.set_num_threads(2)
    assert lbp.extract(Telling(KeyError("x")), tmp_path, FEATURES).failures == [
        {"path": "30", "cause": "KeyError: 'x'"}
    ]
    store = lbp.FeatureStore(tmp_path)
    assert torch.equal(store.features(), FEATURES(Telling.images[torch.arange(40) != 30]))
    assert (len(store.classes) > 1, multiprocessing.active_children()) == (True, [])
    assert str(os.getpid()) not in store.classes
    assert lbp.open_dataset(Telling(), workers=0).classes == [str(os.getpid())]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_lost_connection_is_no_bad_sample(tmp_path, workers):
    lbp.extract(Telling(), tmp_path, FEATURES, workers=0)
    with pytest.raises(OSError, match="could not be fetched"):
        lbp.extract(Telling(ConnectionResetError()), tmp_path, FEATURES, workers=workers)
    assert len(lbp.FeatureStore(tmp_path).features()) == 40


def test_an_iterable_that_breaks_off_costs_no_row(tmp_path):
    def frames(count, error=None):
        frame = np.empty((9, 9, 3), np.uint8)  # filled again for each, as a camera's is
        for number, image in enumerate(Telling.images[:count]):
            frame[:] = image.permute(1, 2, 0)
            yield number // 2, frame, None
        if error:
            raise error

    lbp.extract(frames(40), tmp_path, FEATURES)
    before = files_of(tmp_path)
    with pytest.raises(TimeoutError):
        lbp.extract(frames(30, TimeoutError()), tmp_path, FEATURES)
    with pytest.raises(ValueError, match="40 of the 40|no images"):  # noqa: RUF043
        lbp.extract(frames(0), tmp_path, FEATURES)
    assert files_of(tmp_path) == before
    store = lbp.FeatureStore(tmp_path)
    assert torch.equal(store.features(), FEATURES(Telling.images))
    assert [item.path for item in store.items_at([0, 1, 2])] == ["0", "0#1", "1"]


def test_hugging_faces_class_names(picture):
    class Table(list):
        features = {"img": None, "fine": SimpleNamespace(names=["zebra", "ant"])}  # noqa: RUF012

    found = lbp.open_dataset(Table({"img": picture, "fine": number} for number in (1, 0, -1)))
    assert (found.classes, [item.label for item in found.items]) == (["zebra", "ant"], ["ant", "zebra", None])


def test_what_is_no_source(tmp_path):
    for given, message in [({"train": []}, "got dict"), (5, "got int"), (DataLoader(Telling()), "gives batches")]:
        with pytest.raises(TypeError, match=message):
            lbp.extract(given, tmp_path, FEATURES)
    with pytest.raises(ValueError, match="a sample must be an image"):
        lbp.extract([1.5], tmp_path, FEATURES)
    two = SimpleNamespace(global_rank=0, world_size=2)
    with pytest.raises(ValueError, match="cannot be divided"):
        lbp.extract(iter(TensorDataset(Telling.images)), tmp_path, FEATURES, fabric=two)
