"""Sources over HTTP, from a server on loopback that drops connections."""

import shutil
import sys

import pytest
import torch
from sources import files_of, records_of, serving, write_parquet, write_shards, write_zip

import lbptorch as lbp
from lbptorch.cli import main
from lbptorch.data import locations

FEATURES = lbp.LBPHistogram(mapping="riu2")


@pytest.fixture
def served(tmp_path):
    (tmp_path / "served").mkdir()
    return tmp_path / "served"


@pytest.fixture
def server(served):
    with serving(served) as server:
        yield server


@pytest.mark.parametrize("fault", ["drop", "drop unannounced", "hang up", 503, 404])
@pytest.mark.parametrize("kind", ["tar", "zip", "parquet"])
def test_a_failing_shard_is_retried_and_finished_ones_are_not(fault, kind, textures, served, server, tmp_path):
    records, store, url = records_of(textures), tmp_path / "store", f"{server.url}/part-{{00..02}}.{kind}"
    write_shards(served, records)
    for number in range(3):
        write_zip(served / f"part-0{number}.zip", [record[:2] for record in records[number::3]])
        write_parquet(served / f"part-0{number}.parquet", records[number::3])
    lbp.extract(url.replace("{00..02}", "{00,00}"), store, FEATURES)
    server.faults[f"part-02.{kind}"] = fault
    with pytest.raises(OSError, match=f"part-02.{kind} could not be read whole"):
        lbp.extract(url, store, FEATURES)
    assert (len(lbp.FeatureStore(store).features()), lbp.FeatureStore(store).failures) == (9, [])
    server.faults.clear()
    del server.asked[f"part-02.{kind}"]
    assert lbp.extract(url, store, FEATURES) == (27, 9, [], 0)
    assert list(server.asked.values()) == [1, 1, 1]
    lbp.extract(url, tmp_path / "clean", FEATURES)
    assert files_of(store) == files_of(tmp_path / "clean")


@pytest.mark.parametrize(
    ("name", "fault"), [("grass/3.png", "drop"), ("grass/3.png", 500), ("grass", "hang up"), ("grass", 503)]
)
def test_a_failing_file_or_listing_is_no_bad_or_deleted_image(name, fault, textures, served, server, tmp_path):
    shutil.copytree(textures, served, dirs_exist_ok=True)
    lbp.extract(server.url, store := tmp_path / "store", FEATURES)
    before, server.faults[name] = files_of(store), fault
    assert main(["extract", server.url, "--out", str(tmp_path / "other"), "--method=porebski"]) == 2
    with pytest.raises(OSError, match="could not be read whole"):
        lbp.extract(server.url, store, FEATURES, prune=True)
    assert files_of(store) == before


def test_a_list_of_urls(textures, served, server, tmp_path):
    (served / "é #1 100%").mkdir()
    shutil.copy(textures / "brick/0.png", served / "é #1 100%/a b.png")
    assert [item[:2] for item in lbp.open_dataset(server.url).items] == [("é #1 100%/a b.png", "é #1 100%")]
    assert torch.equal(lbp.open_dataset(server.url)[0][0], lbp.read_image(textures / "brick/0.png"))
    shutil.copy(textures / "brick/0.png", served / "a.png")
    (tmp_path / "list.csv").write_text(f"path\n{server.url}/a.png\n{server.url}/gone.png")
    result = lbp.extract(tmp_path / "list.csv", tmp_path / "store", FEATURES)
    assert (result.rows, result.failures) == (1, [{"path": f"{server.url}/gone.png", "cause": "No such file"}])
    assert lbp.search_store(tmp_path / "store", f"{server.url}/a.png").popitem()[1][0].distance < 1e-5


def test_training_reads_each_shard_once(textures, served, server):
    write_shards(served, records_of(textures))
    lbp.train(f"{server.url}/part-{{00..02}}.tar", "porebski")
    assert list(server.asked.values()) == [1, 1, 1]


def test_large_files_are_read_by_ranges(textures, served, server, tmp_path, monkeypatch):
    monkeypatch.setattr(locations, "_FETCHED_WHOLE_BYTES", 0)
    server.has_ranges = True
    write_parquet(served / "a.parquet", records_of(textures))
    server.faults["a.parquet"] = "drop"
    with pytest.raises(OSError, match="could not be read whole"):
        lbp.extract(f"{server.url}/a.parquet", tmp_path / "store", FEATURES)
    server.faults.clear()
    assert lbp.extract(f"{server.url}/a.parquet", tmp_path / "store", FEATURES) == (27, 27, [], 0)


def test_a_store_keeps_no_secret_of_a_url(textures, served, server, tmp_path):
    write_shards(served, records_of(textures))
    url = server.url.replace("//", "//me:secret@") + "/part-{00..02}.tar?token=secret"
    assert lbp.extract(url, tmp_path / "store", FEATURES).rows == 27
    assert lbp.extract(url + "2", tmp_path / "store", FEATURES).computed == 0
    signed = [f"{server.url}/part-0{number}.tar?token=secret{number}" for number in range(3)]
    assert lbp.extract(signed, tmp_path / "store", FEATURES) == (27, 0, [], 0)
    assert not any(b"secret" in content for content in files_of(tmp_path / "store").values())


def test_chained_and_file_urls(textures, tmp_path):
    write_zip(tmp_path / "a.zip", [(f"photos/{key}", image) for key, image, _ in records_of(textures)])
    expected = lbp.describe_collection(lbp.open_dataset(textures), FEATURES)
    for url in (f"zip://photos::file://{tmp_path}/a.zip", f"file://{textures}"):
        assert torch.equal(lbp.describe_collection(lbp.open_dataset(url), FEATURES), expected)


def test_a_missing_file_system_names_its_extra(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "s3fs", None)  # so that nothing is ever contacted
    assert main(["extract", "s3://bucket/part-{0..9}.tar", "--out", str(tmp_path)]) == 2
    assert 'pip install "lbptorch[s3]"' in capsys.readouterr().err
