"""These tests need a CUDA device, real or a stand-in. ``.ci/standin`` runs them without a card."""

import sys

import pytest
import torch
from samples import write_image

from lbptorch import photo_crops


@pytest.fixture
def standin():
    if "gpu_standin" not in sys.modules:
        pytest.skip("needs stand-in devices")
    return sys.modules["gpu_standin"]


@pytest.fixture(params=["float64", "no float64"])
def _with_and_without_float64(request, monkeypatch):
    if request.param == "no float64":
        request.getfixturevalue("standin")
        monkeypatch.setenv("GPU_STANDIN_NO_FLOAT64", "1")


@pytest.fixture
def _two_cards(monkeypatch):
    monkeypatch.setenv("GPU_STANDIN_DEVICES", "2")
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")


@pytest.fixture
def launches(monkeypatch):
    """The device of each launch of an LBP kernel."""
    from lbptorch.kernels.cuda import blocks, evaluate

    devices, launch = [], blocks.launch

    def noting(kernel, programs, first, *arguments, **constants):
        devices.append(first.device)
        launch(kernel, programs, first, *arguments, **constants)

    for module in (blocks, evaluate):
        monkeypatch.setattr(module, "launch", noting)
    return devices


@pytest.fixture(scope="session")
def crops(tmp_path_factory):
    """A folder per class, with four crops each of three colour photographs."""
    root, (images, labels, names) = tmp_path_factory.mktemp("crops"), photo_crops("left")
    for name in ("cat", "coffee", "tissue"):
        for number, image in enumerate(images[labels == names.index(name)][:4]):
            write_image(root / name / f"{number}.png", image[:, :24, : 28 + number % 2])
    return root
