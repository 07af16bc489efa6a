import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import credo as cr
from credo.cli.main import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "made_up_plants.csv"
CLEAN = EXAMPLE.read_text("utf-8")
FORMULA = "height ~ light + fed + (1 | tray)"
FIXED = "--prior", "sigma=1.5", "--prior", "1|tray_sigma=2"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def credo(capsys):
    def run(*arguments):
        return main([str(each) for each in arguments]), *capsys.readouterr()

    return run


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture(scope="module")
def posterior():
    priors = {"sigma": 1.5, "1|tray_sigma": 2}
    return cr.fit(cr.regression(FORMULA, pd.read_csv(EXAMPLE), priors=priors))


def _written(method, **options):
    file = io.BytesIO()
    getattr(pd.read_csv(EXAMPLE), method)(file, index=False, **options)
    return file.getvalue()


VARIANTS = {
    "clean.csv": CLEAN,
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "semicolons.csv": EUROPEAN,
    "mark.csv": CLEAN.encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "windows.csv": EUROPEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "title.csv": "Plants, spring\n\n" + CLEAN,
    "long title.csv": "Plants, by tray, spring, shed 2, final, checked\n" + CLEAN,
    "short empty rows.csv": EUROPEAN.replace("\nDill", "\n;\n\t\nDill"),
    "european title.csv": "Plants, spring\n\n" + EUROPEAN,
    "padded title.csv": "Plants;;;\n;;;\n" + EUROPEAN,
    "empty rows.csv": CLEAN.replace("\nDill", "\n\n  \n,,,\nDill"),
    "spaces [1].csv": CLEAN.replace(",", " , "),
    "case.csv": CLEAN.replace("yes", "Yes").replace("Yes", "yes", 1).replace("Yes", "YES", 5),
    "book.xlsx": _written("to_excel", startrow=2, startcol=1),
    "table.parquet": _written("to_parquet"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_files_as_people_save_them_give_the_clean_result(credo, saved, posterior, name):
    assert credo("fit", saved(VARIANTS[name], name), FORMULA, *FIXED) == (0, f"{posterior}\n", "")


@pytest.mark.parametrize("blank", ["", "NA", " n/a "])
def test_missing_outcomes(credo, saved, blank):
    data = saved(f"id,y\n1,1.2\n2,{blank}\n3,0.7\n4,2.0\n")
    priors = "--prior", "Intercept ~ Normal(0, sigma=2)", "--prior", "sigma=1"
    result = json.loads(credo("fit", data, "y ~ 1", *priors, "--json")[1])
    assert_allclose(result["summary"]["Intercept"]["sd"], 0.554700196225)
    assert result["diagnostics"]["rows_given"] == 4


def test_an_empty_line_is_a_missing_value_if_there_is_one_column(credo, saved):
    assert "3 of 4" in credo("fit", saved("y\n1.2\n\n0.7\n2.0\n"), "y ~ 1", "--prior", "sigma=1")[1]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("y\n1,5\n2,5\n", []),
        ("x;y\n0,1;1,5\n0,2;2,5\n", []),
        ("y by x, again\nx;y\n0,1;1,5\n0,2;2,5\n", []),
        ("x, cm, dry;y\n0,1;1,5\n0,2;2,5\n", ["--delimiter", ";"]),
    ],
)
def test_a_decimal_comma_in_every_cell_is_no_delimiter(credo, saved, content, options):
    out = credo("fit", saved(content), "y ~ 1", "--json", "--prior", "sigma=1", *options)[1]
    assert_allclose(json.loads(out)["summary"]["Intercept"]["mean"], 2)


def test_a_plain_formula_loads_neither_pandas_nor_formulaic():
    command = [sys.executable, "-X", "importtime", "-m", "credo", "fit", EXAMPLE, FORMULA, *FIXED]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "duckdb" in loaded and not {"pandas", "formulaic"} & {*loaded}


@pytest.mark.parametrize("marks", [",.", ".,"])
def test_an_ambiguous_mark_needs_an_option(credo, saved, marks):
    data = saved("id;y\na;1,200\nb;1,400\n".replace(",", marks[0]))
    arguments = "fit", data, "y ~ 1", "--json", "--prior", "sigma=1"
    status, _, message = credo(*arguments)
    assert status == 2 and "--decimal" in message
    for mark, mean in zip(marks, (1.3, 1300), strict=True):
        result = json.loads(credo(*arguments, "--decimal", mark)[1])
        assert_allclose(result["summary"]["Intercept"]["mean"], mean)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN + "Dill,dim,no,3\n", [], "row 48 (light[48] = 'dim')"),
        (EUROPEAN + "Dill;1.5;no;3\n", [], "mixes decimal marks: row 48"),
        (CLEAN + "Dill,,no,3\n", [], "--missing drop"),
        (CLEAN + "Dill,1,no,3,5\n", [], "Line 50 of"),
        ("Plants\n\n" + EUROPEAN.replace("\n", "\nDill;1\n", 1), [], "Line 4 of"),
        (CLEAN.replace("\n", '\n"', 1), [], "has a stray quote"),
        (CLEAN + "Total,400,,1200\n", [], "'Total'"),
        (CLEAN.replace("light", "Light"), [], "Did you mean 'Light'"),
        ("", [], "empty"),
        (CLEAN.partition("\n")[0], [], "no rows"),
        (CLEAN, ["--prior", "light=Normal(0, -1)"], "sigma"),
        (CLEAN, ["--prior", "light=print(1)"], "The distributions are"),
        (CLEAN, ["--family", "weird"], "gaussian"),
        (CLEAN, ["--save", "no/such/folder"], "cannot be written"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_mistakes_get_a_message_and_status_2(credo, saved, content, options, message):
    status, out, err = credo("fit", saved(content), FORMULA, *options)
    assert (status, out) == (2, "") and message in err


@pytest.mark.parametrize("name", ["bad.xlsx", "bad.parquet"])
def test_damaged_files(credo, saved, name):
    assert credo("fit", saved(CLEAN, name), FORMULA)[0] == 2


def test_any_mutation_of_a_file_gives_a_fit_or_a_message(credo, saved):
    pieces = [
        b"",
        b",",
        b";",
        b'"',
        b"\n",
        b"\r",
        b"\t",
        b" ",
        b"\0",
        b"\xff",
        b"NA",
        b"e999",
        b"-",
    ]
    rng, statuses = np.random.default_rng(0), []
    for _ in range(80):
        content = bytearray((CLEAN, EUROPEAN)[rng.integers(2)][:300].rpartition("\n")[0].encode())
        for at in rng.integers(len(content), size=rng.integers(1, 4)):
            content[at : at + rng.integers(3)] = pieces[rng.integers(len(pieces))]
        statuses.append(credo("fit", saved(content), "height ~ light", *FIXED[:2])[0])
    assert set(statuses) == {0, 2}


def test_an_unreliable_fit_has_status_3(credo):
    options = "--method", "nuts", "--draws", 5, "--seed", 1
    status, out, _ = credo("fit", EXAMPLE, FORMULA, *options)
    assert status == 3 and out.startswith("UNRELIABLE")


def test_saved_fits_are_summarised_compared_and_predicted_from(credo, saved, posterior, tmp_path):
    good, poor, report = tmp_path / "good", tmp_path / "poor", tmp_path / "report.html"
    fitted = credo("fit", EXAMPLE, FORMULA, *FIXED, "--save", good, "--seed", 1)
    credo("fit", EXAMPLE, "height ~ 1", "--save", poor, "--seed", 1)
    assert credo("summary", good, "--report", report)[1] == fitted[1]
    assert "fed[yes]" in report.read_text("utf-8")
    assert json.loads(credo("compare", poor, good, "--json")[1])[0]["fit"] == str(good)

    new = saved("fed,light,tray\nYES,8,Dill\nno,5,=1+1\nno,5,\x1b[31m\n")
    _, out, err = credo("predict", good, new)
    assert "'=1+1'" in err and "Dill" not in err
    table = pd.read_csv(io.StringIO(out))
    expected = posterior.predict(pd.read_csv(new))
    assert_allclose(table["mu_mean"], expected["mu"].mean())
    assert_allclose(table["height_sd"], expected["height"].std())
    assert list(table["tray"]) == ["Dill", "'=1+1", r"\x1b[31m"]
    assert credo("predict", good, saved("fed,light,tray", "none.csv"))[1].count("\n") == 1
    assert len(json.loads(credo("predict", poor, new, "--json")[1])) == 3
    assert len(json.loads(credo("predict", poor, saved(",x\n1,5\n2,6\n"), "--json")[1])) == 2


@pytest.mark.parametrize("encoding", [None, "gbk", "utf-16-le", "utf-8-sig"])
def test_labels_in_any_script_are_read_as_written(credo, saved, encoding):
    data = saved(CLEAN.replace("Cèdre", "凉鹤敦潦").encode(encoding or "utf-8"))
    options = ("--encoding", encoding) if encoding else ()
    out = credo("fit", data, FORMULA, *FIXED, *options, "--json")[1]
    assert "1|tray[凉鹤敦潦]" in json.loads(out)["summary"]


def test_a_windows_1252_file_gives_the_clean_result_once_it_is_named(credo, saved, posterior):
    words = "fit", saved(EUROPEAN.encode("cp1252")), FORMULA, *FIXED
    assert "--encoding cp1252" in credo(*words)[2]
    assert credo(*words, "--encoding", "cp1252") == (0, f"{posterior}\n", "")


@pytest.mark.parametrize("label", ["栈", "М", "ñ–"])
def test_valid_utf8_is_not_taken_for_windows_1252(credo, saved, label):
    data = saved("g,y\n" + f"{label},1.5\n" * 50)
    out = credo("fit", data, "y ~ (1|g)", "--prior", "sigma=1", "--prior", "1|g_sigma=1", "--json")
    assert f"1|g[{label}]" in json.loads(out[1])["summary"]


def test_group_labels_that_look_like_numbers_stay_as_written(credo, saved):
    data = saved("g,y\n1.1,1\n1.10,2\n007,3\n")
    out = credo("fit", data, "y ~ (1|g)", "--prior", "sigma=1", "--prior", "1|g_sigma=1", "--json")
    assert {"1|g[1.1]", "1|g[1.10]", "1|g[007]"} <= set(json.loads(out[1])["summary"])


def test_the_module_runs_and_a_missing_file_shows_no_traceback():
    command = [sys.executable, "-m", "credo", "summary", "absent.credo"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.startswith("credo: absent.credo")


def test_a_workbooks_numbers_ignore_the_decimal_option(credo, tmp_path):
    pd.DataFrame({"y": [1.234, 1.236]}).to_excel(tmp_path / "book.xlsx", index=False)
    options = "--decimal", ",", "--prior", "sigma=1", "--json"
    result = json.loads(credo("fit", tmp_path / "book.xlsx", "y ~ 1", *options)[1])
    assert_allclose(result["summary"]["Intercept"]["mean"], 1.235)
