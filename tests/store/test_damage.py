"""Whatever has happened to a file, it gives the right result or an error that names it."""

import json
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch
from lightning import Trainer

import lbptorch as lbp

VERSION_1 = Path(__file__).parents[1] / "files" / "version_1"
FEATURES = lbp.LBPHistogram(mapping="uniform")
NAMED = ValueError, OSError


def zero_some(path):
    content = bytearray(path.read_bytes())
    content[-600:-200] = bytes(400)
    path.write_bytes(content)


def mutated_bytes(content, pick):
    content, place = bytearray(content), pick.randrange(len(content))
    pieces = [
        b"",
        b"\0",
        b'"',
        b"\n",
        b"\r",
        b",",
        b"9" * 30,
        bytes([pick.randrange(256)]),
        content[place // 2 : place],
    ]
    content[place : place + pick.choice([0, 1, 1, 5, len(content)])] = pick.choice(pieces)
    return bytes(content)


def mutated_json(value, pick):
    if not isinstance(value, (dict, list)) or not value or pick.random() < 0.1:
        return pick.choice([None, -1, 0, 3, 2.5, "", "x", [], {}, [[]], [0], {"type": "KNN"}, True])
    value, key = value.copy(), pick.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if pick.random() < 0.1:
        del value[key]
    else:
        value[key] = mutated_json(value[key], pick)
    return value


def test_any_change_to_a_model_is_refused_or_changes_nothing(textures, tmp_path):
    model, path = lbp.train(textures, lbp.ImageClassifier(FEATURES)).model, tmp_path / "model"
    lbp.save(model, path)
    content, pick, image, refused = path.read_bytes(), random.Random(0), lbp.read_image(textures / "grass/0.png"), 0
    for number in range(200):
        part = len(content) if number % 2 else 2000  # the header
        path.write_bytes(mutated_bytes(content[:part], pick) + content[part:])
        try:
            loaded = lbp.load(path)
        except ValueError as error:
            refused += str(path) in str(error)
        else:
            assert (loaded.classes, loaded(image).tolist()) == (model.classes, model(image).tolist())
    assert refused > 170
    path.write_bytes(content[: len(content) // 2] + bytes(400) + content[len(content) // 2 + 400 :])
    with pytest.raises(ValueError, match="model is damaged"):
        lbp.load(path)


def test_a_damaged_checkpoint_is_refused(textures, tmp_path):
    trainer = Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(lbp.Classifier(FEATURES), lbp.FolderDataModule(textures))
    trainer.save_checkpoint(path := tmp_path / "task.ckpt")
    content = path.read_bytes()
    start = content.index(trainer.lightning_module.model.head.anchors.numpy().tobytes())
    path.write_bytes(content[:start] + bytes(400) + content[start + 400 :])
    with pytest.raises(ValueError, match="checkpoint is damaged"):
        lbp.Classifier.load_from_checkpoint(path)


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


@pytest.mark.parametrize("name", ["ridge", "knn", "pipeline"])
def test_any_version_1_model_header_gives_a_result_or_a_named_error(name, tmp_path):
    with safetensors.safe_open(VERSION_1 / f"{name}.safetensors", "pt") as file:
        header, tensors = json.loads(file.metadata()["lbptorch"]), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    pick, answered = random.Random(0), 0
    for _ in range(300):
        safetensors.torch.save_file(tensors, tmp_path / "model", {"lbptorch": json.dumps(mutated_json(header, pick))})
        with suppress(*NAMED):
            answered += len(list(lbp.predict_files(lbp.load(tmp_path / "model"), VERSION_1 / "images.png", "cpu")))
    assert 5 < answered < 200


def test_any_list_gives_a_result_or_a_named_error(tmp_path):
    rows = [f"{n}.png,{'ab'[n % 2]},{('train', 'test')[n // 4]},{n // 2}" for n in range(8)]
    clean, pick, read = "\n".join(["image_id,labels,subset,patient_id", *rows]).encode(), random.Random(0), 0
    for _ in range(1500):
        (tmp_path / "list.csv").write_bytes(mutated_bytes(mutated_bytes(clean, pick) or b" ", pick))
        with suppress(*NAMED):
            read += len(lbp.open_dataset(tmp_path / "list.csv").with_split().check_honest().scored_rows()) > 0
    assert 50 < read < 1400


def test_any_outex_suite_gives_a_result_or_a_named_error(tmp_path):
    texts = {"classes": b"2\noak 0 1\nelm 1 1\n", "train": b"2\na.bmp 0\nb.bmp 1\n", "test": b"2\nc.bmp 1\nd.bmp 0\n"}
    for folder in ("images", "000"):
        (tmp_path / folder).mkdir()
    (tmp_path / "images/a.bmp").touch()
    pick, read = random.Random(0), 0
    for _ in range(1000):
        changed = pick.choice(list(texts))
        for name, text in texts.items():
            (tmp_path / f"000/{name}.txt").write_bytes(mutated_bytes(text, pick) if name == changed else text)
        with suppress(*NAMED):
            read += torch.is_tensor(lbp.open_dataset(tmp_path).with_split().check_honest().labels)
    assert 50 < read < 900
