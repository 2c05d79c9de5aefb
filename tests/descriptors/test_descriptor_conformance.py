"""What every descriptor of images does, be it lbptorch's or a user's. LBPTOP takes clips, and has its own tests."""

import pytest
import torch
from samples import random_images
from torch.testing import assert_close

import lbptorch as lbp


@lbp.register
class Ridges(lbp.Descriptor):
    """It declares what to count."""

    def __init__(self, height: int = 4, normalize: bool = True):
        super().__init__()
        self.height, self.normalize = height, normalize

    def counts(self):
        green = lbp.plane("rgb", "G")
        rises = [green > one + self.height for one in green.ring(8, 2, "square")]
        codes = {"sides": lbp.Code.of_bits(rises[::2]), "all": lbp.Code.of_ones(rises)}
        return [lbp.Count([code], name, normalize=self.normalize) for name, code in codes.items()]


@lbp.register
class Quarters(lbp.Descriptor):
    """It computes its histograms with torch."""

    def __init__(self, normalize: bool = True):
        super().__init__()
        self.normalize = normalize

    def all_names(self):
        return ["R", "G", "B"]

    def all_widths(self):
        return [4, 4, 4]

    def describe(self, images, mask):
        levels = (images * 255).round().long() if images.is_floating_point() else images.long()
        votes = torch.nn.functional.one_hot(levels // 64, 4)
        counts = (votes if mask is None else votes * mask[:, None, :, :, None]).sum((2, 3))
        return counts / counts.sum(2, keepdim=True).clamp(min=1) if self.normalize else counts


DESCRIPTORS = {
    "a user's counts": lambda **given: Ridges(6, **given),
    "a user's method": Quarters,
    "lbp": lambda **given: lbp.LBPHistogram("hsv", "within", radius=(1, 2), mapping="uniform", **given),
    "lbpnz": lbp.LBPNZ,
    "lbpsm": lbp.LBPSM,
    "colours": lambda **given: lbp.ColorHistogram("lab", 8, **given),
    "ltp": lbp.LTP,
    "clbp": lambda **given: lbp.CLBP("yuv", **given),
    "mrelbp": lbp.MRELBP,
    "cslbp": lambda **given: lbp.CSLBP("rgb", **given),
    "mblbp": lambda **given: lbp.MBLBP("rgb", 2, **given),
    "robust": lbp.RobustLBP,
    "surface": lbp.SurfaceTexture,
    "join": lambda **given: lbp.Join([lbp.CSLBP(**given), Ridges(**given)]),
    "mixed join": lambda **given: lbp.Join([lbp.CSLBP(**given), Quarters(**given)]),
}
every_descriptor = pytest.mark.parametrize("name", DESCRIPTORS)


def test_every_public_descriptor_is_tested_here():
    public = (getattr(lbp, name) for name in lbp.__all__)
    kinds = {kind for kind in public if isinstance(kind, type) and issubclass(kind, lbp.Descriptor)}
    assert kinds - {type(make()) for make in DESCRIPTORS.values()} == {lbp.Descriptor, lbp.LBPTOP}


@every_descriptor
def test_a_list_of_any_sizes_equals_its_images(name, photo):
    layer, images = DESCRIPTORS[name](), [photo, photo[:, 3:40, 5:36], random_images(3, 29, 70)]
    found = layer(images)
    assert found.shape == (3, len(layer.names), layer.bins)
    assert len(set(layer.names)) == len(layer.widths)
    assert not any(found[:, row, width:].any() for row, width in enumerate(layer.widths))
    assert torch.equal(found, torch.stack([layer(image) for image in images]))
    assert torch.equal(found[:1], layer(photo[None] / 255))


@every_descriptor
def test_a_mask_and_its_opposite_add_up(name, photo):
    layer, mask = DESCRIPTORS[name](normalize=False), torch.rand(photo.shape[1:]) < 0.3
    assert torch.equal(layer(photo, mask) + layer(photo, ~mask), layer(photo))
    assert 0 < layer(photo, mask).sum() < layer(photo, ~mask).sum()


@every_descriptor
def test_a_selection_survives_saving(name, photo, tmp_path):
    layer = DESCRIPTORS[name]()
    lbp.save(layer.select([layer.names[-1], 0]), tmp_path / "layer")
    assert torch.equal(lbp.load(tmp_path / "layer")(photo), layer(photo)[[-1, 0]])


@every_descriptor
def test_cells_add_up_to_windows_and_to_the_image(name, photo):
    layer = DESCRIPTORS[name](normalize=False)
    cells, whole = lbp.Pool2d(layer, 16)(photo), layer(photo)
    assert torch.equal(cells.sum((1, 2)), torch.cat([one[:n] for one, n in zip(whole, layer.widths, strict=True)]))
    windows = cells.unfold(1, 3, 1).unfold(2, 2, 2).sum((3, 4))
    assert torch.equal(lbp.Pool2d(layer, (48, 32), stride=(16, 32))(photo), windows)


@every_descriptor
def test_tiles_give_the_maps_of_the_whole_image_or_are_refused(name, photo):
    pool = lbp.Pool2d(DESCRIPTORS[name](), 32, stride=12, ceil_mode=True)
    if name in ("lbpsm", "a user's method", "mixed join"):
        with pytest.raises(ValueError, match="nearby pixels"):
            lbp.pool_in_tiles(pool, photo, tile=40)
    else:
        assert torch.equal(lbp.pool_in_tiles(pool, photo, tile=40), pool(photo))


@every_descriptor
def test_it_is_extracted_with_and_trained_with(name, textures, tmp_path):
    layer = DESCRIPTORS[name]()
    lbp.extract(textures, tmp_path / "store", layer, device="cpu")
    assert torch.equal(lbp.FeatureStore(tmp_path / "store").features()[0], layer(lbp.open_dataset(textures)[0][0]))
    stored, direct = lbp.train(tmp_path / "store", device="cpu"), lbp.train(textures, lbp.ImageClassifier(layer))
    assert_close(stored.model.state_dict(), direct.model.cpu().state_dict())
    lbp.save(stored.model, tmp_path / "model")
    predicted = [list(lbp.predict_files(model, textures)) for model in (lbp.load(tmp_path / "model"), stored.model)]
    assert predicted[0] == predicted[1]
