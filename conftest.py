import os
import shutil
from pathlib import Path

import pytest
import torch

DATA = Path(os.environ["LBPTORCH_DATA"]).resolve() if "LBPTORCH_DATA" in os.environ else None
HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read when the kernels are imported
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _seed_and_threads():
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=["reference", "numba", "triton"])
def backend(request):
    if request.param == "triton":
        pytest.importorskip("triton")
    return request.param


@pytest.fixture
def device(backend):
    """Where the back end under test runs. Without a GPU, Triton runs in its interpreter."""
    return "cuda" if backend == "triton" and HAS_GPU else "cpu"


@pytest.fixture(scope="session")
def data():
    if DATA is None:
        pytest.skip("set LBPTORCH_DATA to the folder with the papers' image sets")
    return DATA


@pytest.fixture(scope="session")
def photo():
    """A real 8-bit photograph, (3, 96, 112)."""
    import skimage.data

    return torch.from_numpy(skimage.data.astronaut()[64:160, 160:272]).permute(2, 0, 1).contiguous()


@pytest.fixture(scope="session")
def textures(tmp_path_factory):
    """A folder per class: 9 crops each of brick, grass and gravel. Tests that change it copy it first."""
    import skimage.data
    from samples import write_image

    root = tmp_path_factory.mktemp("textures")
    for name in ("brick", "grass", "gravel"):
        pixels = torch.from_numpy(getattr(skimage.data, name)())
        for number in range(9):
            crop = pixels[50 * number : 50 * number + 48, 100:164].expand(3, -1, -1)
            write_image(root / name / f"{number}.png", crop)
    return root


@pytest.fixture(scope="session")
def cloth(tmp_path_factory):
    """MVTec's layout: 20 good training images, and 6 good and 4 defective test images with masks."""
    from samples import flawed, surfaces, write_image

    root = tmp_path_factory.mktemp("cloth")
    for number, image in enumerate(surfaces(30)):
        if number < 26:
            write_image(root / ("train" if number < 20 else "test") / "good" / f"{number}.png", image)
        else:
            write_image(root / "test" / "hole" / f"{number}.png", flawed(image, 20, number))
            mask = flawed(torch.zeros_like(image), 20, number)
            write_image(root / "ground_truth" / "hole" / f"{number}_mask.png", mask)
    return root


@pytest.fixture(autouse=True)
def _files_for_examples(request):
    """A doctest runs in a folder of its own, which has whichever of photos/, cloth/ and query.jpg it names."""
    if not isinstance(request.node, pytest.DoctestItem):
        return
    from samples import write_image

    folder, text = request.getfixturevalue("tmp_path"), request.node.dtest.docstring
    for name, fixture in ("photos", "textures"), ("cloth", "cloth"):
        if f'"{name}' in text:
            shutil.copytree(request.getfixturevalue(fixture), folder / name)
    if "query.jpg" in text:
        write_image(folder / "query.jpg", request.getfixturevalue("photo"))
    request.getfixturevalue("monkeypatch").chdir(folder)
