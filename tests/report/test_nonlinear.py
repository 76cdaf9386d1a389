"""The commands and the saved format with a nonlinear prior file."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from report.helpers import COLUMNS, run_command

import lgpomdp as lg

# The physics of the sample's linear prior, as formulas.
PRIOR = """
time = "continuous"
states = ["element", "air"]
inputs = ["power"]
dynamics = ["(power - inner) / C_element", "(inner - k_wall * (air - room)) / C_air"]
outputs = ["air"]

[definitions]
inner = "k_inner * (element - air)"

[parameters]
C_element = 300
C_air = {mean = 1000, std = 500}
k_inner = {mean = 10, std = 5}
k_wall = {mean = 3, std = 1.5}
room = {mean = 20, std = 3}
"""


def test_formulas_fit_and_predict_like_the_same_matrices():
    Path("formulas.toml").write_text(PRIOR)
    process = run_command(f"fit mon.csv tue.csv {COLUMNS} --prior formulas.toml --out formulas")
    assert process.exit_code == 0
    assert "k_wall" in Path("formulas/report.html").read_text()
    Path("formulas.toml").unlink()  # the saved model must not need it
    actual, expected = (lg.load(f"{n}/model.json").parameter_table() for n in ("formulas", "out"))
    assert (abs(actual.value - expected.value) < expected["std"]).all()
    predictions = []
    for name in ("formulas", "out"):
        process = run_command(f"predict {name}/model.json wed.csv --steps 20 --out {name}-wed")
        assert "still fit" in process.stdout
        predictions.append(pd.read_csv(f"{name}-wed/predictions.csv")["temp free run"][50:])
    assert_allclose(*predictions, atol=0.3)
    process = run_command("predict formulas/model.json ajar.csv --strict --out ajar")
    assert process.exit_code == 3


def test_formulas_match_numpy():
    formula = "max(x, u)^2 + tanh(a * x) - atan2(x, 2) * sign(u) + abs(x - pi)"
    Path("prior.toml").write_text(
        f'time = "discrete"\nstates = ["x"]\ninputs = ["u"]\ndynamics = ["{formula}"]\n'
        'outputs = ["x"]\nx0 = 0.5\nx0_std = 0\n[parameters]\na = 3'
    )
    model = lg.load_prior("prior.toml").model(W=0, V=1)
    expected = 0.25 + np.tanh(1.5) + np.arctan2(0.5, 2) + np.pi - 0.5
    assert lg.simulate(model, [-1.0, 0.0]).x[1].item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("power - inner", "powr - inner", "dynamics[0]"),
        ("k_inner * (", "open('created', 'w') * (", "the definition of inner"),
        ('"air"]\ninputs', '"air", "wall"]\ninputs', "states has 3 names"),
        ("C_element = 300", "C_element = 300\nair = 2", "'air' names more than one"),
        ("C_element = 300", "C_element = 300\nmass = 2", "no formula uses the parameter 'mass'"),
        ('outputs = ["air"]', 'outputs = ["air", "element"]', "outputs"),
        ('outputs = ["air"]', 'outputs = ["air"]\nA = [[1]]', "not a key of a nonlinear prior"),
        ("power - inner", "sqrt(-1 - air^2) - inner", "dynamics"),
    ],
)
def test_bad_file_names_the_cause(old, new, message):
    Path("bad.toml").write_text(PRIOR.replace(old, new))
    with pytest.raises(lg.InputError, match=re.escape(message)):
        run_command(f"fit mon.csv {COLUMNS} --prior bad.toml --out bad")
    assert not Path("created").exists()
    assert not Path("bad/model.json").exists()
