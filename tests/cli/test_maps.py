"""A map on the command line is a file of neighbour pairs."""

import json

import pytest

import credo as cr
from credo.cli.main import main

TABLE = {"area": ["Åre", "b", "c", "d", "b"], "y": [1.0, 2.5, 0.5, 3.0, 2.0]}
MAP = {"Åre": ["b"], "b": ["c"], "c": ["e"], "d": []}
PRIORS = {"car(area)_sigma": 1, "car(area)_rho": 0.8, "sigma": 0.5}


@pytest.fixture
def fit(tmp_path, capsys):
    rows = "".join(f"{area},{y}\n" for area, y in zip(*TABLE.values(), strict=True))
    (tmp_path / "rows.csv").write_text(f"area,y\n{rows}", "utf-8")

    def run(pairs, name="map"):
        (tmp_path / "pairs.csv").write_bytes(pairs)
        arguments = [f"--prior={key}={value}" for key, value in PRIORS.items()]
        arguments += [f"--graph={name}={tmp_path / 'pairs.csv'}", "--json"]
        arguments += [f"--save={tmp_path / 'fit'}"]
        status = main(["fit", str(tmp_path / "rows.csv"), "y ~ car(area, 'map')", *arguments])
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out) and cr.load(tmp_path / "fit")

    return run


@pytest.mark.parametrize(
    "pairs",
    [
        "from,to\nÅre,b\nb,c\nc,e\nd,\n".encode(),
        "Åre,b\nb,Åre\nc,b\nc,e\nd,NA\n".encode(),
        "Neighbours;\r\n;\r\narea;neighbour\r\ne; c\r\nb;c\r\nb;Åre\r\nd;\r\n".encode("utf-16"),
    ],
)
def test_a_file_gives_the_map_that_it_lists(fit, pairs):
    model = cr.regression("y ~ car(area, 'map')", TABLE, priors=PRIORS, graphs={"map": MAP})
    assert fit(pairs)["car(area)"].mean() == pytest.approx(cr.fit(model)["car(area)"].mean())


@pytest.mark.parametrize(
    "pairs, name, message",
    [
        ("Åre,b\nb,c\n", "map", "unknown label"),
        ("Åre,b,1\nb,c,1\nc,d,2\n", "map", "must have two columns"),
        ("Åre,b\nb,b\nc,d\n", "map", "'b' is its own neighbour"),
        ("Åre,b\nc,d\n", "other", "--graph takes NAME=FILE"),
    ],
)
def test_mistakes_are_named(fit, pairs, name, message):
    assert message in fit(pairs.encode(), name)
