import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import filelock
import pytest
import safetensors.numpy
import torch
from samples import random_images, write_image
from torch.utils.data import TensorDataset

import lbptorch as lbp
from lbptorch.store import shards

FEATURES = lbp.LBPHistogram(mapping="riu2")


@pytest.fixture(autouse=True)
def _small_shards(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 4)


@pytest.fixture
def photos(textures, tmp_path):
    return shutil.copytree(textures, tmp_path / "photos")


def contents(store):
    return {path.name: path.read_bytes() for path in store.iterdir() if path.name != ".lock"}


def assert_is_clean(store, images):
    lbp.extract(images, clean := store.with_name("clean"), FEATURES)
    assert contents(store) == contents(clean)
    shutil.rmtree(clean)


def test_a_store_opens_without_lbptorch(photos, tmp_path):
    write_image(photos / "grass/größer.PNG", random_images(3, 70, 33))
    assert lbp.extract(photos, tmp_path / "store", FEATURES) == (28, 28, [], 0)
    manifest = json.loads((tmp_path / "store/manifest.json").read_text())
    assert len(manifest["shards"]) > 3
    for shard in manifest["shards"]:
        rows = safetensors.numpy.load_file(tmp_path / "store" / shard["file"])["features"]
        assert (rows == FEATURES([lbp.read_image(photos / path) for path in shard["paths"]]).numpy()).all()
        assert shard["labels"] == [path.partition("/")[0] for path in shard["paths"]]


def test_a_rerun_does_only_what_has_changed(photos, tmp_path):
    store = tmp_path / "store"
    write_image(changed := photos / "brick/same size.bmp", random_images(3, 20, 20))
    lbp.extract(photos, store, FEATURES)
    assert lbp.extract(photos, store, FEATURES).computed == 0
    before = changed.stat()
    write_image(changed, random_images(3, 20, 20))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    write_image(photos / "grass/new.png", random_images(3, 20, 20))
    (photos / "gravel/3.png").unlink()
    (photos / "gravel/4.png").touch()
    assert lbp.extract(photos, store, FEATURES) == (28, 2, [], 1)
    assert_is_clean(store, photos)
    assert lbp.extract(photos.rename(tmp_path / "moved"), store, FEATURES).computed == 0


def test_a_rerun_keeps_the_exclusions_and_columns(photos, tmp_path):
    (listed := tmp_path / "list.csv").write_text(
        "\n".join(["path,tree", *(f"{path},1" for path in photos.glob("*/*"))])
    )
    lbp.extract(listed, store := tmp_path / "store", FEATURES, exclude="brick", columns={"group": "tree"})
    assert lbp.extract(listed, store, FEATURES)[:2] == (18, 0)
    assert lbp.FeatureStore(store).collection.groups.tolist() == [0] * 18
    assert lbp.extract(listed, store, FEATURES, exclude=[])[:2] == (27, 9)


def test_a_damaged_shard_is_named_and_mended(photos, tmp_path):
    lbp.extract(photos, store := tmp_path / "store", FEATURES)
    next(store.glob("shard-*")).write_bytes(b"oops")
    with pytest.raises(ValueError, match="missing or damaged"):
        lbp.FeatureStore(store).features()
    assert 0 < lbp.extract(photos, store, FEATURES).computed <= 6
    assert_is_clean(store, photos)


def test_bad_images_are_listed_get_no_row_and_stop_an_evaluation(photos, tmp_path):
    (photos / "brick/cut.png").write_bytes((photos / "brick/0.png").read_bytes()[:200])
    write_image(photos / "grass/tiny.png", random_images(3, 2, 2))
    (photos / "gravel/gone.png").symlink_to("nowhere")
    result, store = lbp.extract(photos, tmp_path / "store", FEATURES), lbp.FeatureStore(tmp_path / "store")
    assert len(store) == result.rows == 27
    assert store.failures == result.failures
    for failure, cause in zip(result.failures, ("cut off", "too small", "No such file"), strict=True):
        assert cause in failure["cause"]
    for evaluation in (lambda: lbp.evaluate_store(store), lambda: lbp.train(store.path), lambda: lbp.train(photos)):
        with pytest.raises(ValueError, match=r"cut\.png"):
            evaluation()
    shutil.copy(photos / "brick/1.png", photos / "brick/cut.png")
    assert lbp.extract(photos, store.path, FEATURES)[:2] == (28, 1)


def test_nothing_else_is_mixed_in(photos, textures, tmp_path):
    lbp.extract(photos, store := tmp_path / "store", FEATURES)
    before = contents(store)
    with pytest.raises(ValueError, match="other settings"):
        lbp.extract(photos, store, lbp.LBPHistogram("hsv", mapping="riu2"))
    with pytest.raises(ValueError, match="holds other images"):
        lbp.extract(textures, store, FEATURES)
    with pytest.raises(ValueError, match="holds other files"):
        lbp.extract(photos, photos, FEATURES)
    with filelock.FileLock(store / ".lock"), pytest.raises(RuntimeError, match="another extraction"):
        lbp.extract(photos, store, FEATURES)
    assert contents(store) == before


@pytest.mark.parametrize("writes", [0, 1, 4, "all shards"])
def test_after_a_full_disk_a_rerun_gives_the_clean_store(photos, tmp_path, monkeypatch, writes):
    store, done = tmp_path / "store", []
    writes = len(list(shards.cut(lbp.open_dataset(photos).items))) + 1 if writes == "all shards" else writes

    def fill_up(descriptor):
        if len(done) == writes:
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, "No space left on device")
        done.append(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        with pytest.raises(OSError, match="No space"):
            lbp.extract(photos, store, FEATURES)
    with pytest.raises((ValueError, FileNotFoundError), match=r"did not finish|not a feature store"):
        lbp.FeatureStore(store)
    lbp.extract(photos, store, FEATURES)
    assert_is_clean(store, photos)


KILLED = """if True:
    import os, signal, sys, threading, lbptorch
    from lbptorch.store import shards
    shards.SHARD_ROWS, features = 4, lbptorch.LBPHistogram(mapping="riu2")
    lbptorch.extract(sys.argv[1], sys.argv[2] + "-warm", features)
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            print(os.getpid(), flush=True)
            lbptorch.extract(sys.argv[1], sys.argv[2], features)
            signal.pause()
        os.waitpid(child, 0)"""


def test_after_kill_9_at_random_moments_a_rerun_gives_the_clean_store(photos, tmp_path):
    store, pick, states = tmp_path / "store", random.Random(0), set()
    command = [sys.executable, "-c", KILLED, photos, store]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as runner:
        for number in range(15):
            for _ in range(12):
                write_image(photos / f"brick/{pick.random()}.png", random_images(3, 30, 30))
            shards_before = set(store.glob("shard-*"))
            print(file=runner.stdin, flush=True)
            child, deadline = int(runner.stdout.readline()), time.monotonic() + 60
            while number % 3 and set(store.glob("shard-*")) <= shards_before and time.monotonic() < deadline:
                time.sleep(0.001)
            time.sleep(pick.random() * 0.02)
            os.kill(child, signal.SIGKILL)
            states.add(frozenset(store.glob("shard-*")))
    assert len(states) > 5
    lbp.extract(photos, store, FEATURES)
    assert_is_clean(store, photos)


def test_losing_most_rows_needs_permission(photos, tmp_path):
    lbp.extract(photos, store := tmp_path / "store", FEATURES)
    for name in ("brick", "grass"):
        shutil.rmtree(photos / name)
    with pytest.raises(ValueError, match="18 of the 27 images"):
        lbp.extract(photos, store, FEATURES)
    assert lbp.extract(photos, store, FEATURES, prune=True) == (9, 0, [], 18)

    lbp.extract(TensorDataset(images := random_images(5, 3, 9, 9)), tmp_path / "samples", FEATURES)
    with pytest.raises(ValueError, match="5 of the 5 images"):
        lbp.extract(TensorDataset(random_images(5, 3, 9, 9)), tmp_path / "samples", FEATURES)
    assert torch.equal(lbp.FeatureStore(tmp_path / "samples").features(), FEATURES(images))


def test_a_sample_that_fails_is_listed(tmp_path):
    class Flaky(TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index) if index != 2 else {}["label"]

    result = lbp.extract(Flaky(random_images(5, 3, 9, 9)), tmp_path, FEATURES)
    assert (result.rows, result.failures) == (4, [{"path": "2", "cause": "KeyError: 'label'"}])


def test_a_dataset(tmp_path):
    images, labels = random_images(9, 3, 12, 12), torch.arange(9) % 2
    lbp.extract(TensorDataset(images, labels), tmp_path / "store", FEATURES)
    images[4] = 0
    assert lbp.extract(TensorDataset(images, labels), tmp_path / "store", FEATURES).computed == 1
    store = lbp.FeatureStore(tmp_path / "store")
    assert torch.equal(store.features(), FEATURES(images))
    assert torch.equal(store.features([7, 2]), FEATURES(images[[7, 2]]))
    assert torch.equal(store.collection.labels, labels)


@pytest.mark.parametrize("exclude", [None, torch.arange(27)], ids=["all", "left out"])
def test_streaming_search_equals_search_in_memory(photos, tmp_path, exclude):
    for number in range(9):
        shutil.copy(photos / "brick/0.png", photos / f"gravel/{number}.png")
    lbp.extract(photos, tmp_path / "store", FEATURES)
    store = lbp.FeatureStore(tmp_path / "store")
    x = store.features()
    assert all(map(torch.equal, store.nearest(x, 12, exclude=exclude), lbp.nearest(x, x, 12, exclude=exclude)))


def test_a_list_whose_files_are_mostly_missing_keeps_its_rows(photos, tmp_path):
    (listed := tmp_path / "list.csv").write_text("\n".join(["path", *map(str, photos.glob("*/*"))]))
    lbp.extract(listed, store := tmp_path / "store", FEATURES)
    for name in ("brick", "grass"):
        shutil.rmtree(photos / name)
    with pytest.raises(ValueError, match="18 of the 27 images"):
        lbp.extract(listed, store, FEATURES)
    assert len(lbp.FeatureStore(store).features()) == 27
    assert lbp.extract(listed, store, FEATURES, prune=True).rows == 9
