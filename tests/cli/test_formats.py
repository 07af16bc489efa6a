"""Workbooks, Parquet and other encodings give the clean table, or a message with the cause."""

import json

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from credo.cli.main import main

X = np.arange(12.0) - 5.5
FRAME = pd.DataFrame({"x": X, "y": 2 * X})
DOSES = ["low", "medium", "high"]


@pytest.fixture
def fit(capsys):
    """The posterior means by name, or else the message."""

    def run(path, formula, *options):
        status = main(["fit", str(path), formula, "--prior", "sigma=0.001", "--json", *options])
        out, err = capsys.readouterr()
        return err if status else {k: v["mean"] for k, v in json.loads(out)["summary"].items()}

    return run


@pytest.fixture
def labelled(tmp_path):
    def write(labels, encoding="utf-8"):
        rows = "".join(f"{label},{at}\n" for at, label in enumerate(labels))
        (tmp_path / "t.csv").write_text("g,y\n" + rows * 3, encoding)
        return tmp_path / "t.csv"

    return write


def test_the_first_visible_sheet_is_the_default(fit, tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="openpyxl") as book:
        FRAME.assign(y=-X).to_excel(book, sheet_name="old", index=False)
        FRAME.to_excel(book, sheet_name="new", index=False)
        book.sheets["old"].sheet_state = "hidden"
    assert_allclose(fit(tmp_path / "t.xlsx", "y ~ x")["x"], 2)
    assert_allclose(fit(tmp_path / "t.xlsx", "y ~ x", "--sheet", "old")["x"], -1)


@pytest.mark.parametrize(
    ("engine", "cell", "message"),
    [
        ("openpyxl", "#DIV/0!", "a formula failed"),
        ("openpyxl", "=A4*2", "no value yet"),
        ("xlsxwriter", "=A4*2", "no value yet"),
    ],
)
def test_cells_without_a_value_are_refused_where_they_are_used(
    fit, tmp_path, engine, cell, message
):
    z = [*X[:2], cell, *X[3:]]
    FRAME.assign(z=z).to_excel(tmp_path / "t.xlsx", engine=engine, index=False, startcol=26)
    for formula in ("z ~ x", "y ~ (1 | z)"):
        assert "row 2" in (found := fit(tmp_path / "t.xlsx", formula)) and message in found
    assert_allclose(fit(tmp_path / "t.xlsx", "y ~ x")["x"], 2)


def test_labels_that_a_spreadsheet_rounded_are_refused(fit, labelled, tmp_path):
    book = openpyxl.Workbook()
    for row in [("g", "y"), (1234567890123456781, 1), (1234567890123456782, 2)]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    for path in (tmp_path / "t.xlsx", labelled(["1.23457E+18", "1.23458E+18"])):
        assert "rounded a long label" in fit(path, "y ~ (1 | g)")


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_parquet_keeps_a_declared_order_and_the_case_of_names(fit, tmp_path, writer):
    codes = np.array([2, 0, 1] * 4)
    columns = {"Y": X, "y": 1.0 * codes}
    if writer == "pandas":
        dose = pd.Categorical.from_codes(codes, DOSES, ordered=True)
        pd.DataFrame(columns | {"d": dose}).to_parquet(tmp_path / "t.parquet")
    else:
        dose = pl.Series([DOSES[k] for k in codes], dtype=pl.Enum(DOSES))
        pl.DataFrame(columns | {"d": dose}).write_parquet(tmp_path / "t.parquet")
    means = fit(tmp_path / "t.parquet", "y ~ d")
    assert_allclose([means["d[medium]"], means["d[high]"]], [1, 2], rtol=1e-5)


def test_a_folder_of_parquet_files_gives_what_one_file_gives(fit, tmp_path):
    codes = np.array([2, 0, 1] * 4)
    ids = pa.array([None, *(2**60 + int(k) % 2 for k in range(11))])
    dose = pd.Categorical.from_codes(codes, DOSES, ordered=True)
    table = pa.table({"d": pa.array(dose), "g": ids, "y": 1.0 * codes})
    (tmp_path / "parts").mkdir()
    for name, rows in (("parts/0", table[:2]), ("parts/1", table[2:]), ("whole", table)):
        pq.write_table(rows, tmp_path / f"{name}.parquet")
    options = "y ~ d + C(g)", "--missing", "drop"
    whole = fit(tmp_path / "whole.parquet", *options)
    assert {"d[medium]", f"C(g)[{2**60 + 1}]"} <= whole.keys()
    assert fit(tmp_path / "parts", *options) == pytest.approx(whole, abs=1e-5)


def test_a_parquet_dictionary_that_nobody_ordered_is_sorted(fit, tmp_path):
    g = pl.Series(["b", "a"] * 6, dtype=pl.Categorical)
    pl.DataFrame({"g": g, "y": X}).write_parquet(tmp_path / "t.parquet")
    assert "g[b]" in fit(tmp_path / "t.parquet", "y ~ g")


@pytest.mark.parametrize(
    ("labels", "encoding"),
    [
        (["Москва", "Пермь"], "cp1251"),
        (["Αθήνα", "Πάτρα"], "cp1253"),
        (["Wrocław", "Kraków"], "cp1250"),
        (["Plzeň", "Brno"], "cp1250"),
        (["Śląsk", "Opole"], "iso8859_2"),
        (["Muğla", "Bursa"], "cp1254"),
        (["Klaipėda", "Vilnius"], "cp1257"),
        (["España", "Malta"], "mac_roman"),
        (["Niccolò", "São João"], "cp1252"),
        (["東京", "大阪"], "shift_jis"),
        (["男", "女"], "gbk"),
        (["서울", "부산"], "euc_kr"),
    ],
)
def test_other_encodings_are_refused_until_they_are_named(fit, labelled, labels, encoding):
    path = labelled(labels, encoding)
    assert "--encoding" in fit(path, "y ~ 0 + g")
    assert set(fit(path, "y ~ 0 + g", "--encoding", encoding)) == {f"g[{x}]" for x in labels}


def test_letters_on_which_latin_encodings_agree_need_no_option(fit, labelled):
    labels = ["Größe", "Jyväskylä", "été", "20 °C", "Kraków"]
    assert set(fit(labelled(labels, "cp1252"), "y ~ 0 + g")) == {f"g[{x}]" for x in labels}


def test_na_among_codes_is_not_guessed_at(fit, labelled):
    path = labelled(["DE", "NA", "US"])
    assert "--na" in fit(path, "y ~ 0 + g", "--missing", "drop")
    assert set(fit(path, "y ~ 0 + g", "--na", "")) == {"g[DE]", "g[NA]", "g[US]"}
    assert set(fit(path, "y ~ 0 + g", "--na", "NA", "--missing", "drop")) == {"g[DE]", "g[US]"}
    assert "g[Na]" in fit(labelled(["Ca", "Na", "K"]), "y ~ 0 + g")


def test_numerals_keep_their_spelling_and_rise_by_value(fit, labelled):
    means = fit(labelled(["10", "1.10", "2", "1.1"]), "y ~ 0 + C(g)")
    assert list(means) == [f"C(g)[{x}]" for x in ("1.1", "1.10", "2", "10")]


def test_dots_beside_bare_numbers_may_set_off_thousands(fit, tmp_path):
    (tmp_path / "t.tsv").write_text("id\ty\na\t1.210\nb\t990\n")
    assert "--decimal" in fit(tmp_path / "t.tsv", "y ~ 1")
    assert_allclose(fit(tmp_path / "t.tsv", "y ~ 1", "--decimal", ",")["Intercept"], 1100)
