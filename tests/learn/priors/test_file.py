"""The prior file and its formulas."""

import math

import numpy as np
import pandas as pd
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st
from plants import simulate_data

import lgpomdp as lg
from lgpomdp.learn.priors.file import load_prior
from lgpomdp.learn.priors.formulas import parse_formula

SPRING_FILE = """\
time = "continuous"
states = ["position", "speed"]
A = [[0, 1], ["-k / m", "-2 * 0.1 * sqrt(k / m)"]]
B = [[0], ["1 / m"]]
C = [[1, 0]]

[parameters]
m = 2
k = {mean = 8, std = 3, per_file = true}
"""
MATRIX_FILE = 'time = "discrete"\nstep = 1\nA = [[0.9, "1/4"], [0, 1]]\nC = [[1, 0]]\n'


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, dt=1.0, encoding="utf-8"):
        (tmp_path / "prior.toml").write_text(text, encoding=encoding)
        return load_prior(tmp_path / "prior.toml", dt)

    return load_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_discretisation_matches_scipy(load_text, encoding):
    prior = load_text(SPRING_FILE, 0.1, encoding)
    matrices = [np.array(rows) for rows in ([[0, 1], [-4, -0.4]], [[0], [0.5]], [[1, 0]], [[0]])]
    A, B = scipy.signal.cont2discrete(matrices, 0.1)[:2]
    np.testing.assert_allclose(np.hstack([prior.model().A, prior.model().B]), np.hstack([A, B]))
    assert prior.states == ("position", "speed")
    assert prior.parameters["k"] == lg.Parameter(8, 3, True, True)
    assert prior.parameters["m"].std == 0


def test_matrix_prior_has_a_std_for_each_entry(load_text):
    prior = load_text(MATRIX_FILE + "A_std = [[0.1, inf], [0, 0]]")
    assert prior.means["A"].tolist() == [[0.9, 0.25], [0, 1]]
    assert prior.stds["A"].tolist() == [[0.1, math.inf], [0, 0]]


@given(st.floats(0.1, 9), st.floats(0.1, 9))
def test_formula_matches_python_arithmetic(a, b):
    formula = parse_formula("-a^2 + 2*a^b / (a + b) - exp(-b) * cos(pi * a)", "ab", set())
    expected = -(a**2) + 2 * a**b / (a + b) - math.exp(-b) * math.cos(math.pi * a)
    assert formula({"a": a, "b": b}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SPRING_FILE.replace("1 / m", "1 / M"), r"B\[1, 0\]: 'M' is not among"),
        (SPRING_FILE.replace("1 / m", "2 m"), "not a formula"),
        (SPRING_FILE.replace("1 / m", "1 / (m - 2)"), r"B\[1, 0\]: .*zero"),
        (SPRING_FILE.replace("1 / m", "9^9^9^9"), r"B\[1, 0\]: .*range"),
        (SPRING_FILE.replace("1 / m", "open(m)"), "not allowed"),
        (SPRING_FILE.replace("1 / m", "m.real"), "not allowed"),
        (SPRING_FILE.replace('"1 / m"', "1 / m"), r"not valid TOML.*line 4"),
        (SPRING_FILE.replace("[[0, 1],", "[[0],"), "rows of A differ"),
        (SPRING_FILE.replace("[[1, 0]]", "[[1, 0, 0]]"), "C has shape"),
        (SPRING_FILE.replace("C = [[1, 0]]", ""), "needs C"),
        (SPRING_FILE.replace("std = 3", "sd = 3"), r"parameters\.k\.std"),
        (SPRING_FILE.replace("std = 3", "std = -3"), "std of 'k'"),
        (SPRING_FILE.replace('time = "continuous"', ""), "continuous"),
        (SPRING_FILE.replace("states", "state"), "'state' is not a key"),
        (SPRING_FILE + "c = 1", "no formula uses the parameter 'c'"),
        (SPRING_FILE + "lambda = 1", "'lambda' cannot be a name"),
        ("A_std = 1\n" + SPRING_FILE, "A_std needs discrete time"),
        (MATRIX_FILE, "Give A_std"),
        ("step = 2\n" + SPRING_FILE, "time step of 2, but the data have 1"),
        (MATRIX_FILE.replace("step = 1", "step = 2\nA_std = 1"), "time step of 2, but"),
    ],
)
def test_error_names_the_file_and_cause(load_text, text, message):
    with pytest.raises(lg.InputError, match=rf"prior\.toml.*{message}"):
        load_text(text)


def test_another_encoding_is_rejected_with_advice(load_text):
    with pytest.raises(lg.FileFormatError, match=r"line 2\. Save it with the encoding UTF-8"):
        load_text("\n# 20 °C\n" + SPRING_FILE, encoding="cp1252")


def test_continuous_prior_without_a_step_takes_it_from_fit(load_text):
    prior = load_text(SPRING_FILE.replace(", per_file = true", ""), None)
    plant = prior.replace(dt=0.1).model({"k": 10.0}, W=1e-6 * np.eye(2), V=1e-4)
    y, u = simulate_data(plant, 300)
    with pytest.raises(lg.ModelError, match="give dt"):
        lg.fit(y, u, prior=prior)
    result = lg.fit(y, u, prior=prior, dt=0.1)
    assert result.parameter_table()["value"]["k"] == pytest.approx(10, rel=0.02)


@pytest.mark.parametrize("text", [MATRIX_FILE + "A_std = 0.1", "step = 1\n" + SPRING_FILE])
def test_fit_rejects_data_that_contradict_the_step(load_text, text):
    prior = load_text(text, None)
    y, u = np.random.default_rng(0).normal(size=(2, 100))
    u = u if prior.model().n_inputs else None
    with pytest.raises(lg.ModelError, match="step of 1"):
        lg.fit(y, u, prior=prior, dt=2)
    indexed_y = pd.Series(y, pd.date_range("2024-01-01", periods=100, freq="2s"))
    with pytest.raises(lg.ModelError, match="time step of 1, but the data have 2"):
        lg.fit(indexed_y, u, prior=prior)
