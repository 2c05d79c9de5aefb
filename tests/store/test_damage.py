"""Whatever has happened to a file, it gives the right result or an error that names it."""

import json
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from mutations import mutated_bytes, mutated_json

import lbptorch as lbp

VERSION_1 = Path(__file__).parents[1] / "files" / "version_1"
FEATURES = lbp.LBPHistogram(mapping="uniform")
NAMED = ValueError, OSError


def zero_some(path):
    content = bytearray(path.read_bytes())
    content[-600:-200] = bytes(400)
    path.write_bytes(content)


def test_zeros_in_a_shard_or_an_index_never_reach_a_result(textures, tmp_path):
    lbp.extract(textures, tmp_path, lbp.Join([FEATURES]))
    expected = lbp.search_store(tmp_path, textures)
    zero_some(next(tmp_path.glob("index-*")))
    assert lbp.search_store(tmp_path, textures) == expected
    zero_some(shard := next(tmp_path.glob("shard-*")))
    for use in (lbp.train, lbp.evaluate_store, lambda store: lbp.search_store(store, textures, ranking="l1")):
        with pytest.raises(ValueError, match=f"{shard.name} is missing or damaged"):
            use(tmp_path)
    assert lbp.extract(textures, tmp_path, lbp.Join([FEATURES])).computed == 27
    assert lbp.search_store(tmp_path, textures) == expected


def test_any_change_to_a_manifest_is_refused_or_changes_nothing(textures, tmp_path):
    lbp.extract(textures, tmp_path, FEATURES)
    content, items = (tmp_path / "manifest.json").read_bytes(), lbp.FeatureStore(tmp_path).collection.items
    pick, messages = random.Random(0), []
    for _ in range(300):
        (tmp_path / "manifest.json").write_bytes(mutated_bytes(content, pick))
        try:
            assert lbp.FeatureStore(tmp_path).collection.items == items
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > 250
    assert all(str(tmp_path) in message for message in messages)


def test_any_version_1_manifest_gives_a_result_or_a_named_error(tmp_path):
    store, pick, scored = shutil.copytree(VERSION_1 / "store", tmp_path / "store"), random.Random(0), 0
    manifest = json.loads((store / "manifest.json").read_text())
    for _ in range(400):
        (store / "manifest.json").write_text(json.dumps(mutated_json(manifest, pick)))
        with suppress(*NAMED):
            scored += 0 <= lbp.evaluate_store(store, 2)["map"] <= 1
    assert 10 < scored < 300
