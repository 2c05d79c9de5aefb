"""The figures in the docs, on the real image sets."""

import pytest

import lbptorch as lbp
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


@pytest.mark.parametrize(("name", "best_in_the_paper"), [("Outex_TC_00013", 0.9294), ("Contrib_TC_00006", 0.9884)])
def test_the_default_beats_porebski(data, name, best_in_the_paper):
    assert lbp.train(data / name).accuracy > best_in_the_paper + 0.01


def test_the_default_beats_palai(data, tmp_path):
    lbp.extract(data / "wang1k", tmp_path)
    assert lbp.evaluate_store(tmp_path)["precision"] > 0.8408
    assert lbp.train(tmp_path).accuracy > 0.96
