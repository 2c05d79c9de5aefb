import shutil

import pytest
import torch
from samples import random_images, write_image

import lbptorch as lbp


@pytest.fixture
def photos(textures, tmp_path):
    return shutil.copytree(textures, tmp_path / "photos")


@pytest.mark.parametrize("method", ["default", "porebski"])
def test_training_from_a_store_equals_training_from_files(textures, tmp_path, method):
    from_files = lbp.train(textures, method)
    lbp.extract(textures, tmp_path / "store", from_files.model.features)
    from_store = lbp.train(lbp.FeatureStore(tmp_path / "store"), method)
    torch.testing.assert_close(from_store.model.state_dict(), from_files.model.state_dict())
    assert torch.equal(from_store.confusion, from_files.confusion)
    with pytest.raises(ValueError, match="holds other features"):
        lbp.train(tmp_path / "store", "palai")


def test_the_kept_index_is_never_stale(photos, tmp_path):
    store, query = tmp_path / "store", write_image(tmp_path / "query.png", random_images(3, 30, 30))
    lbp.extract(photos, store)
    assert lbp.search_store(store, [query], ranking="compact")[str(query)][0].distance > 0.1
    assert len(list(store.glob("index-*"))) == 1
    shutil.copy(query, photos / "brick/0.png")
    lbp.extract(photos, store)
    assert lbp.search_store(store, [query], ranking="compact")[str(query)][0].path == "brick/0.png"
