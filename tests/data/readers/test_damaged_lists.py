"""Whatever has happened to a list, it gives a result or an error that names it."""

import random
from contextlib import suppress

import torch
from mutations import mutated_bytes

import lbptorch as lbp

NAMED = ValueError, OSError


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
