"""The figures in the docs, on the real image sets."""

import pytest

import lbptorch as lbp
from benchmarks import robustness
from lbptorch.workflows.papers.report import Table
from lbptorch.workflows.papers.reproduce import reproduce


def tables(folder):
    found = (report for report in reproduce(folder) if isinstance(report, Table))
    return [{row[0]: dict(zip(table.columns, row, strict=True)) for row in table.rows} for table in found]


@pytest.mark.parametrize("name", ["Outex_TC_00013", "Contrib_TC_00006"])
def test_porebski_table_1(data, name):
    (table,) = tables(data / name)
    for space, row in table.items():
        tolerance = 0.00005 if space == "rgb" else 0.003
        assert row["ours"] == pytest.approx(row["paper"], abs=tolerance)
        assert row["ours, all nine"] == pytest.approx(row["paper, all nine"], abs=tolerance)
        assert row["ours kept"] == row["paper kept"]
    assert table["rgb"]["honest kept"] == table["rgb"]["paper kept"]


def test_palai_tables_on_wang(data):
    _, precision, _, accuracy = tables(data / "wang1k")
    grey = [row for method, row in precision.items() if method.startswith("LBP,")]
    assert [row["leaking"] for row in grey] == pytest.approx([row["paper"] for row in grey], abs=0.03)
    assert len(grey) == 5
    assert all(row["honest"] < row["leaking"] for row in [*precision.values(), accuracy["SVM, LBPCW"]])


def near(published):
    return pytest.approx(published, abs=1)


@pytest.mark.parametrize(
    ("name", "published"),
    [("Outex_TC_00010", 99.9), ("Contrib_TC_00006", 100), ("kth-tips-grey", 98.5), ("wang1k", 96), ("corel-ten", 97.2)],
)
def test_the_default(data, name, published):
    assert 100 * lbp.train(data / name).accuracy == near(published)


@pytest.mark.parametrize(
    ("is_fixed", "published"),
    [
        (False, [95.7, 95.3, 92.4, 82.9, 82.4, 91.0, 93.7, 94.4, 91.6]),
        (True, [97.6, 91.5, 93.5, 79.1, 64.3, 86.0, 77.8, 82.6, 83.7]),
    ],
    ids=["default", "fixed camera"],
)
def test_outex_under_changes(data, is_fixed, published):
    model = lbp.ImageClassifier().fix_camera() if is_fixed else lbp.ImageClassifier()
    assert list(robustness.accuracy_under_changes(data / "Outex_TC_00013", model, "cpu").values()) == near(published)


@pytest.mark.parametrize(("layer", "published"), [(lbp.CLBP, 97.4), (lbp.MRELBP, 99.8)])
def test_the_family_on_turned_textures(data, layer, published):
    assert 100 * robustness.nearest_neighbour(data / "Outex_TC_00010", layer(), "cpu") == near(published)


def test_the_default_search(data, tmp_path):
    assert list(robustness.search_scores(data / "wang1k", tmp_path, "cpu").values()) == near(
        [86.1, 100, 99.2, 93.7, 100]
    )
