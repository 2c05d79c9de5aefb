import pytest
import torch
from samples import random_images

import lbptorch as lbp
from lbptorch.data import describe
from lbptorch.data.upload import Upload

pytestmark = pytest.mark.gpu


def test_a_batch_of_any_sizes_and_dtypes_is_views_of_one_buffer():
    images = [
        random_images(3, 5, 7),
        random_images(3, 4, 4, dtype=torch.uint16),
        random_images(1, 3, 3).expand(3, 3, 3),
    ]
    images += torch.rand(3, 6, 2).transpose(1, 2), random_images(5, 4, 3).permute(2, 0, 1)
    with Upload(torch.device("cuda:0"))(images) as uploaded:
        assert all(one.is_cuda and torch.equal(one.cpu(), image) for one, image in zip(uploaded, images, strict=True))
        assert [one.storage_offset() * one.element_size() for one in uploaded] == [0, 106, 202, 232, 376]


def test_extract_makes_at_most_two_copies_to_the_device_for_a_batch(standin, tmp_path, monkeypatch):
    monkeypatch.setitem(describe._IMAGES_PER_TASK, "cuda", 10)
    images, features = [random_images(3, 9 + n % 7, 9 + n % 5) for n in range(30)], lbp.color_texture()
    lbp.extract(iter(images), tmp_path / "warm", features, device="cuda")
    torch.set_num_threads(2)
    with standin.counted() as counts:
        lbp.extract(iter(images), tmp_path / "store", features, device="cuda")
    for kind in ("pinnings", "copies"):
        assert sum(count for line, count in counts.lines(kind).items() if "upload.py" in line) == 3
    assert counts.copies <= 2 * 3, counts.lines("copies")
    assert torch.equal(lbp.FeatureStore(tmp_path / "store").features(), features(images))
