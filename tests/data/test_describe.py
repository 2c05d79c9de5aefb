import shutil
from dataclasses import replace

import pytest
import torch

import lbptorch as lbp

FEATURES = lbp.LBPHistogram(mapping="riu2")


@pytest.fixture
def photos(textures, tmp_path):
    return shutil.copytree(textures, tmp_path / "photos")


def test_describing_applies_the_collections_transform(textures):
    found = replace(lbp.open_dataset(textures), transform=lambda image: image[:, :9])
    assert torch.equal(lbp.describe_collection(found, FEATURES), FEATURES([image for image, _ in found]))


def test_one_error_names_the_other_bad_images(photos):
    for name in ("brick/a.png", "gravel/b.png"):
        (photos / name).touch()
    with pytest.raises(ValueError, match=r"a\.png: the file is empty; 1 more .*b\.png"):
        lbp.describe_collection(lbp.open_dataset(photos), FEATURES)
