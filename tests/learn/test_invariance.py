"""The default fit ignores the changes that its labels allow it to, and no others."""

import shutil

import pytest
import skimage.data
import torch
from samples import random_images
from torchvision.transforms.v2 import functional as F

import lbptorch as lbp

NAMES = "brick", "grass", "gravel"


def crops(name, half, count=16, side=48):
    """From the upper or the lower half of a texture."""
    pixels = torch.from_numpy(getattr(skimage.data, name)())[256 * half : 256 * (half + 1)].expand(3, -1, -1)
    places = zip(torch.randint(256 - side, (count,)), torch.randint(512 - side, (count,)), strict=True)
    return torch.stack([pixels[:, top : top + side, left : left + side] for top, left in places])


def turned(images):
    return images.rot90(1, (-2, -1))


def darker(images):
    return (images * 0.8).round().byte()


def labelled(classes):
    return torch.cat(classes), torch.arange(len(classes)).repeat_interleave(len(classes[0]))


def accuracy(model, images, labels):
    return (model.predict(images) == labels).double().mean()


@pytest.fixture(scope="module")
def fitted():
    torch.manual_seed(0)
    return lbp.ImageClassifier().fit(*labelled([crops(name, 0) for name in NAMES]))


@pytest.mark.parametrize(
    "change",
    [turned, darker, lambda images: F.jpeg(images.contiguous(), 70), lambda images: F.gaussian_blur(images, 5, 0.75)],
    ids=["turn", "light", "jpeg", "blur"],
)
def test_changes_that_no_label_depends_on_are_ignored(fitted, change):
    images, labels = labelled([crops(name, 1, 30) for name in NAMES])
    assert accuracy(fitted, change(images), labels) >= 0.95


@pytest.mark.parametrize("change", [turned, darker])
def test_classes_that_differ_only_in_such_a_change_are_learnt(change, tmp_path):
    def classes(half, count):
        plain = [crops(name, half, count) for name in NAMES]
        return labelled([*plain, change(crops("brick", half, count))])

    lbp.save(lbp.ImageClassifier().fit(*classes(0, 24)), tmp_path / "model")
    model, (images, labels) = lbp.load(tmp_path / "model"), classes(1, 50)
    assert accuracy(model, images, labels) >= 0.95
    assert accuracy(model, change(images[labels == 1]), 1) >= 0.95


def test_copies_tell_nothing_about_an_image_that_is_left_out():
    images, labels = torch.cat([crops("gravel", 0, 60), crops("gravel", 1, 60)]), torch.arange(120) % 3
    model = lbp.ImageClassifier().fit(images[:60], labels[:60])
    assert model(images[60:]).softmax(1).amax(1).mean() < 0.5


def test_copies_depend_on_the_image_alone():
    images, jittered = [random_images(3, 30 + n, 200 - 80 * n) for n in range(3)], lbp.Jittered(lbp.ColorHistogram())
    found, state = jittered(images), torch.get_rng_state()
    assert torch.equal(jittered(images[::-1]), found.flip(0))
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.equal(found[:, 0], found[:, 1])


def test_the_copies_of_a_grey_image_are_grey():
    found = lbp.Jittered(lbp.ColorHistogram(), 8)(crops("brick", 0, 4))
    assert torch.equal(found[:, :, 0], found[:, :, 2])


def test_a_fixed_camera_has_weights_and_no_copies(textures, monkeypatch):
    monkeypatch.delattr(lbp.Jittered, "forward")
    run = lbp.train(textures, fixed_camera=True)
    assert run.accuracy == 1
    assert run.model.head.block_weights.shape == (len(lbp.color_texture().names),)


def test_a_store_says_when_its_images_are_gone(textures, tmp_path, caplog):
    lbp.extract(shutil.copytree(textures, tmp_path / "images"), tmp_path / "store")
    assert lbp.train(tmp_path / "store").model.head.invariance is not None
    assert "less robust" not in caplog.text
    shutil.rmtree(tmp_path / "images")
    assert lbp.train(tmp_path / "store").accuracy == 1
    assert "less robust" in caplog.text
