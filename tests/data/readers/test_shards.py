import json
import random
import shutil
import sys
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from sources import files_of, records_of, write_parquet, write_shards, write_tar, write_zip

import lbptorch as lbp
from lbptorch.cli import main
from lbptorch.data.readers import tar
from lbptorch.data.readers.fields import Fields
from lbptorch.store import shards

FEATURES = lbp.LBPHistogram(mapping="riu2")


@pytest.fixture
def records(textures):
    return records_of(textures)


def listed(source, **options):
    return [item[:4] for item in lbp.open_dataset(source, **options).items]


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_a_tar_reads_as_tarfile_reads_it(form, mode, tmp_path):
    pick = random.Random(form)
    folders = ["", "é 草/", "long" * 20 + "/" + "deep" * 15 + "/", "a=b path=c/"]
    members = [
        (f"{pick.choice(folders)}{n}.jpg", pick.randbytes(pick.choice([0, 1, 511, 512, 3000]))) for n in range(30)
    ]
    path = write_tar(tmp_path / "a.tar", [*members, ("notes.bin", bytes(2**20 + 1))], mode, format=form)
    with tarfile.open(path) as archive:
        assert [(one.name, archive.extractfile(one).read()) for one in archive][:-1] == members
    samples = list(tar.scan(str(path), Fields("", None), with_images=True))
    assert [(one.item.path, one.content) for one in samples] == members
    again = tar.read(str(path), Fields("", None), [one.item.position for one in samples[1::3]], scattered=False)
    assert [(one.item.path, one.content) for one in again] == members[1::3]


def test_tars_that_were_joined_lose_nothing_and_a_link_is_reported(records, tmp_path):
    one, two = (write_tar(tmp_path / f"{n}.tar", [record[:2] for record in records[n::2]]) for n in range(2))
    with tarfile.open(two, "a") as archive:
        link = tarfile.TarInfo("brick/link.png")
        link.type, link.linkname = tarfile.LNKTYPE, "brick/1.png"
        archive.addfile(link)
    (tmp_path / "both").write_bytes(one.read_bytes() + two.read_bytes())
    result = lbp.extract(tmp_path / "both", tmp_path / "store", FEATURES)
    assert (result.rows, [failure["path"] for failure in result.failures]) == (27, ["brick/link.png"])


@pytest.mark.parametrize("kind", ["tar", "tgz", "zip", "parquet"])
def test_a_shard_that_is_cut_anywhere_is_an_error_and_costs_no_row(kind, records, tmp_path):
    path, store, members = tmp_path / f"a.{kind}", tmp_path / "store", [record[:2] for record in records[::5]]
    if kind == "parquet":
        write_parquet(path, records[::5])
    else:
        write_zip(path, members) if kind == "zip" else write_tar(path, members, "w:gz" if kind == "tgz" else "w")
    lbp.extract(path, store, FEATURES)
    content, before = path.read_bytes(), files_of(store)
    end = len(content.rstrip(b"\0")) if kind == "tar" else len(content) - 1
    for length in (*range(0, end, 512), *range(7, end, 999), end):
        path.write_bytes(content[:length])
        with pytest.raises(OSError, match=f"a.{kind} could not be read whole"):
            lbp.extract(path, store, FEATURES, prune=True)
    assert files_of(store) == before
    path.write_bytes(content)
    assert lbp.extract(path, store, FEATURES) == (6, 0, [], 0)


def test_a_damaged_header_is_not_the_end_of_a_tar(records, tmp_path):
    path = write_tar(tmp_path / "a.tar", [record[:2] for record in records])
    path.write_bytes(path.read_bytes().replace(b"grass/4.png", b"grass/X.png"))
    with pytest.raises(OSError, match="bad checksum"):
        lbp.open_dataset(path)


def test_a_download_that_left_zeros_is_not_a_short_tar(records, tmp_path):
    content = write_tar(path := tmp_path / "a.tar", [record[:2] for record in records * 5]).read_bytes()
    path.write_bytes(content[: 40 * 512].ljust(len(content), b"\0"))
    with pytest.raises(OSError, match="did not finish"):
        lbp.open_dataset(path)


def test_a_rerun_reads_only_changed_shards_and_gives_the_clean_store(records, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 3)
    folder, store, scanned, scan = tmp_path / "shards", tmp_path / "store", [], tar.scan
    write_shards(folder, [*records[:26], ("", b"not an image", "gravel")])
    monkeypatch.setattr(tar, "scan", lambda location, *others: scanned.append(location[-6:]) or scan(location, *others))

    def rerun(**options):
        scanned.clear()
        result = lbp.extract(folder, store, FEATURES, **options)
        assert [failure["path"] for failure in result.failures] == ["part-02.tar/8.png"]
        return result.rows, result.computed, result.removed, scanned

    assert rerun() == (26, 26, 0, ["00.tar", "01.tar", "02.tar"])
    assert rerun() == (26, 0, 0, [])
    write_shards(folder, [*records[:7], records[26]], 1)
    assert rerun() == (25, 1, 1, ["00.tar"])
    damaged = store / lbp.FeatureStore(store).manifest["shards"][2]["file"]
    damaged.write_bytes(damaged.read_bytes()[:-40] + bytes(40))
    assert rerun() == (25, 5, 0, ["01.tar"])
    (folder / "part-01.tar").unlink()
    assert rerun() == (16, 0, 9, [])
    lbp.extract(folder, tmp_path / "clean", FEATURES)
    assert files_of(store) == files_of(tmp_path / "clean")
    assert lbp.extract(shutil.move(folder, tmp_path / "moved"), store, FEATURES).computed == 0


def test_shards_that_are_missing_or_other(records, tmp_path):
    pattern, store = write_shards(tmp_path / "shards", records), tmp_path / "store"
    lbp.extract(pattern, store, FEATURES)
    with pytest.raises(OSError, match=r"part-03\.tar .*not there"):
        lbp.extract(pattern.replace("02", "03"), store, FEATURES, prune=True)
    with pytest.raises(ValueError, match="18 of the 27 images"):
        lbp.extract(tmp_path / "shards/*-00.tar", store, FEATURES)
    with pytest.raises(ValueError, match="holds other images"):
        lbp.extract(write_shards(tmp_path / "others", records), store, FEATURES)
    with pytest.raises(FileNotFoundError, match="no image files"):
        lbp.extract(tmp_path / "shards/*.zip", store, FEATURES)
    with pytest.raises(ValueError, match="no images"):
        lbp.extract(write_tar(tmp_path / "texts.tar", [("a.txt", b"a")]), tmp_path / "empty", FEATURES)
    write_shards(tmp_path / "shards", records[:6], 1)
    with pytest.raises(OSError, match=r"part-00\.tar"):
        list(lbp.FeatureStore(store).collection.images())


def test_labels_splits_and_groups_of_webdataset(records, tmp_path):
    about = json.dumps({"label": "oak", "patient_id": 7, "colour": "red", "split": "validation"}).encode()
    image = records[0][1]
    path = write_tar(
        tmp_path / "a.tar", [("x.jpg", image), ("x.json", about), ("x.seg.png", image), ("x.txt", b"Hi\n")]
    )
    assert listed(path, exclude="*.seg.png") == [("x.jpg", "oak", "val", "7")]
    assert listed(path, columns={"image": "seg.png", "label": "colour", "split": ""}) == [
        ("x.seg.png", "red", None, "7")
    ]
    assert listed(path, columns={"label": "txt"})[0][1] == "Hi"
    with pytest.raises(ValueError, match="no column 'kind'"):
        listed(path, columns={"label": "kind"})


def test_folders_in_archives(records, tmp_path):
    image = records[0][1]
    names = [f"set/{split}/{label}/0.png" for split in ("test", "train") for label in "ab"]
    path = write_zip(tmp_path / "a.zip", [(name.replace("/", "\\"), image) for name in names])
    expected = [(name, name.split("/")[2], name.split("/")[1], None) for name in names]
    lbp.extract(path, tmp_path / "store", FEATURES)
    assert listed(path) == [item[:4] for item in lbp.FeatureStore(tmp_path / "store").collection.items] == expected
    assert listed(write_zip(tmp_path / "flat.zip", [("0.png", image)])) == [("0.png", None, None, None)]


def test_hugging_face_parquet(records, tmp_path):
    classes = ["gravel", "brick", "grass"]
    write_parquet(tmp_path / "data/train-00000-of-00001.parquet", records[::2], classes)
    write_parquet(tmp_path / "data/validation-00000-of-00001.parquet", records[1::2], classes)
    write_parquet(tmp_path / "data/test-00000-of-00001.parquet", [(None, records[0][1], None)], classes)
    lbp.extract(tmp_path / "data", tmp_path / "store", FEATURES)
    for found in (lbp.open_dataset(tmp_path / "data"), lbp.FeatureStore(tmp_path / "store").collection):
        assert (found.classes, found.given_split, len(found.rows("train"))) == (classes, "val", 14)
        assert found.items[0][:3] == ("test-00000-of-00001.parquet/0", None, "test")
    assert len(lbp.train(tmp_path / "store").predictions) == 13


def test_other_parquet_tables(records, tmp_path, monkeypatch):
    path, images = tmp_path / "a.parquet", [records[0][1], None]
    pq.write_table(pa.table({"left": images, "right": images[::-1], "id": ["a", "b"], "class": ["x", "y"]}), path)
    with pytest.raises(ValueError, match="'left', 'right'; name it with --image-column"):
        lbp.open_dataset(path)
    result = lbp.extract(path, tmp_path / "store", FEATURES, columns={"image": "right"})
    assert result.failures == [{"path": "a", "cause": "its cell holds no image"}]
    (item,) = (found := lbp.FeatureStore(tmp_path / "store").collection).items
    assert (item[:2], found[0][0].shape) == (("b", "y"), (3, 48, 64))
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ImportError, match=r"lbptorch\[parquet\]"):
        lbp.open_dataset(path)


def test_the_commands_take_what_a_shell_makes_of_a_pattern(records, textures, tmp_path, capsys):
    pattern, store, model = write_shards(tmp_path / "shards", records), f"{tmp_path}/store", f"{tmp_path}/model"
    files = sorted(map(str, tmp_path.glob("shards/*")))
    assert main(["extract", pattern, "--method=porebski", "--out", store]) == 0
    assert main(["extract", *files, "--method=porebski", "--out", store]) == 0
    assert "0 computed" in capsys.readouterr().out
    assert main(["train", *files, "--method=porebski", "--out", model]) == 0
    assert main(["predict", model, files[1]]) == 0
    assert f"{files[1]}/8.png,grass," in capsys.readouterr().out
    query = write_tar(tmp_path / "query.tar", [records[0][:2]])
    assert main(["search", store, str(query), "-k=2", "--plots", str(tmp_path)]) == 0
    assert "1,part-00.tar/0.png,brick" in capsys.readouterr().out
    assert torch.is_tensor(lbp.read_image(tmp_path / "hits-1-0.png"))
    assert main(["train", str(textures / "brick"), str(textures / "grass")]) == 2
