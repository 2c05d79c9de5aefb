import threading
import time
from types import SimpleNamespace

import psutil
import pytest
import torch
from samples import random_images, write_image

import lbptorch as lbp
from lbptorch.data import describe, memory


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Eight images that count as large, of which two may be held at once, and a larger one."""
    monkeypatch.setattr(describe, "_VALUES_PER_BATCH", {"cpu": 1000})
    monkeypatch.setattr(memory, "VALUES_AT_ONCE", 2 * 3 * 30 * 30)
    for number in range(9):
        write_image(tmp_path / f"photos/{number}.png", random_images(3, *[50 if number == 4 else 30] * 2))
    return tmp_path / "photos"


def test_threads_take_turns_with_large_images(photos):
    held, seen, lock = [], [], threading.Lock()

    class Watch(torch.nn.Module):
        def forward(self, images):
            with lock:
                held.append(images[0].shape[1])
                seen.append(sorted(held))
            time.sleep(0.02)
            with lock:
                held.remove(images[0].shape[1])
            return torch.zeros(len(images), 1)

    torch.set_num_threads(6)
    lbp.describe_collection(lbp.open_dataset(photos), Watch(), "cpu")
    assert len(seen) == 9
    assert all(together in ([30], [30, 30], [50]) for together in seen)


@pytest.mark.parametrize("how", ["foreseen", "torch", "numpy"])
def test_an_image_that_does_not_fit_fails_alone(photos, tmp_path, monkeypatch, how):
    forward = lbp.LBPHistogram.forward

    def greedy(layer, images):
        if images[0].shape[1] == 50:
            torch.empty(2**60, dtype=torch.uint8) if how == "torch" else bytearray(2**60)
        return forward(layer, images)

    if how == "foreseen":
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=30_000))
    else:
        monkeypatch.setattr(lbp.LBPHistogram, "forward", greedy)
    result = lbp.extract(photos, tmp_path / "store", lbp.LBPHistogram(), device="cpu")
    assert (result.rows, [failure["path"] for failure in result.failures]) == (8, ["4.png"])
    assert "not enough memory" in result.failures[0]["cause"]
