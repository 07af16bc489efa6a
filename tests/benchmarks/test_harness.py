import numpy as np
import pytest

from benchmarks import accuracy, scores
from benchmarks.processes import CREDO


@pytest.fixture
def standard_normal_reference(monkeypatch):
    draws = np.random.default_rng(0).normal(size=(10, 1000, 3))
    found = {"beta": accuracy.moments("wells", "beta", draws)}
    monkeypatch.setattr(accuracy, "reference", lambda name: found)


@pytest.mark.parametrize(
    ("mean", "sd", "right"), [(0, 1, True), (0.15, 1, False), (0, 0.88, False), (np.nan, 1, False)]
)
def test_a_wrong_mean_or_spread_is_caught(standard_normal_reference, mean, sd, right):
    draws = np.random.default_rng(1).normal([0, 0, mean], [1, 1, sd], size=(4, 1000, 3))
    z = accuracy.z_scores("wells", {"beta": draws})
    assert (accuracy.largest(z) <= accuracy.z_limit(z)) == right


def run(ess, right=True):
    return {"ess": ess, "right": right, "seconds": {"wall": 2.0}, "divergences": 0}


def test_the_ratio_is_against_the_best_right_peer():
    found = {
        CREDO: [run(3000), run(9000), run(4000)],
        "wrong": [run(2000, right=False)],
        "best": [run(1000)],
        "close": [run(700)],
        "slow": [run(600)],
        "capped": [{"stopped": "capped at 150 s"}],
    }
    assert scores.competitive(found, "wall") == ["best", "close", "wrong"]
    table = scores.table({"clock": "wall", "setting": "", "models": {"wells": found}})
    assert "| 2,000 | 2 | best | 500 | 2 | 4x | best: 1 seed |" in table


def test_a_wrong_answer_earns_credo_nothing():
    found = {CREDO: [run(4000, right=False)], "peer": [run(1000)]}
    table = scores.table({"clock": "wall", "setting": "", "models": {"wells": found}})
    assert "| 0x | Credo: 1 of 1 wrong" in table
