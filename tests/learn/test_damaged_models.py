"""Whatever has happened to a model's file, it gives the right result or an error that names it."""

import json
import random
from contextlib import suppress
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
from mutations import mutated_bytes, mutated_json

import lbptorch as lbp

VERSION_1 = Path(__file__).parents[1] / "files" / "version_1"
FEATURES = lbp.LBPHistogram(mapping="uniform")
NAMED = ValueError, OSError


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
