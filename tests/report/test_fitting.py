"""``lgpomdp fit``, from files to files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from report.helpers import COLUMNS, read_all_files, run_command, write_oven_log

import lgpomdp as lg
from lgpomdp.report import fitting
from lgpomdp.systems import oven


def test_a_prior_file_recovers_the_oven():
    result = lg.load("out/model.json")
    estimates = result.parameter_table()
    expected = pd.Series(oven.TRUE_PARAMETERS | {"room": oven.ROOM_TEMPERATURE})[estimates.index]
    assert (abs(estimates.value - expected) < 3 * estimates["std"]).all()
    assert (estimates["std"] < 0.02 * expected).all()
    assert (result.dt, result.outputs, result.inputs) == (5, ("temp",), ("power",))
    assert any("mon.csv" in warning and "gap" in warning for warning in result.warnings)


def test_each_state_row_refers_to_its_source_row():
    states = pd.read_csv("out/states.csv").query("file == 'tue.csv'").dropna()
    source = pd.read_csv("tue.csv")
    assert states.row.tolist() == list(source.index + 2)
    assert states.t.tolist() == source.t.tolist()
    assert abs(states.air.to_numpy() - source.temp).max() < 1


def test_the_saved_model_is_the_library_fit_of_all_rows():
    table = write_oven_log("a.csv")
    run_command(f"fit a.csv {COLUMNS} --order 2 --holdout 0.5 --out a")
    expected = lg.fit(table[["temp"]], table[["power"]], 2)
    saved = lg.load("a/model.json")
    assert saved.steps == len(table)
    assert saved.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)
    assert_allclose(saved.model.poles, oven.build_true_model().poles, atol=0.02)


def test_the_command_and_the_library_agree_on_delays_and_holdout():
    table = write_oven_log("a.csv")
    table = table.assign(power=table.power.shift(-3)).dropna()
    table.loc[300:, "temp"] += 10
    table.loc[[50, 350], "temp"] = -9999
    table.to_csv("a.csv", index=False)
    run_command(f"fit a.csv {COLUMNS} --order 2 --delay 3 --out a")
    saved = lg.load("a/model.json")
    expected = lg.fit(table[["temp"]], table[["power"]], 2, delays=3, holdout=0.25)
    assert saved.delays == expected.delays == (3,)
    assert saved.log_likelihood == pytest.approx(expected.log_likelihood)
    assert_allclose(saved.holdout_score.table(), expected.holdout_score.table(), rtol=1e-5)
    assert sorted(warning.code for warning in saved.warnings) == sorted(
        warning.code for warning in expected.warnings
    )


def test_the_holdout_is_the_end_of_each_file_and_not_of_each_sequence():
    write_oven_log("a.csv").drop(range(90, 130)).to_csv("a.csv", index=False)
    process = run_command(f"fit a.csv {COLUMNS} --order 2 --holdout 0.25 --out a")
    assert process.stdout.count("last value") == 1
    states = pd.read_csv("a/states.csv")
    result = lg.load("a/model.json")
    assert len(states) == 360
    assert result.holdout_score.steps == 90
    assert result.holdout_score.output_std == pytest.approx(
        pd.read_csv("a.csv").temp[-90:].std(ddof=0)
    )


def test_the_report_warns_of_a_change_in_the_held_out_steps():
    table = write_oven_log("a.csv")
    table.loc[300:, "temp"] += 10
    table.to_csv("a.csv", index=False)
    run_command(f"fit a.csv {COLUMNS} --order 2 --out a")
    assert "of the held-out values" in Path("a/report.html").read_text()


def test_an_unidentifiable_parameter_is_reported():
    Path("wide.toml").write_text(oven.PRIOR_TOML.replace("= 300", "= {mean = 300, std = 150}"))
    process = run_command(f"fit mon.csv {COLUMNS} --prior wide.toml --out a")
    warnings = {warning.code: warning for warning in lg.load("a/model.json").warnings}
    assert warnings["unidentified_parameter"] in " ".join(process.stdout.split())


@pytest.mark.parametrize("options", ["--order 2", "--prior oven.toml"])
def test_a_known_delay_is_part_of_the_saved_model(options):
    def compute_step_response(model):
        high = lg.simulate(model, np.ones(400), noise=False).y
        low = lg.simulate(model, np.zeros(400), noise=False).y
        return (high - low).ravel()

    table = write_oven_log("a.csv", 800)
    table.assign(power=table.power.shift(-7)).dropna().to_csv("a.csv", index=False)
    run_command(f"fit a.csv {COLUMNS} {options} --delay 7 --out a")
    result = lg.load("a/model.json")
    expected = np.pad(compute_step_response(oven.build_true_model()), (7, 0))[:400]
    assert_allclose(compute_step_response(result.model), expected, atol=0.02 * expected.max())
    assert not any(test.failed for test in result.residual_tests)
    states = pd.read_csv("a/states.csv")
    assert_allclose(states["power[t-7]"][7:], table.power[7:793])
    assert run_command("predict a/model.json a.csv --strict").exit_code == 0


def test_keep_faults_fits_a_sentinel_value():
    table = write_oven_log("a.csv")
    table.loc[100, "temp"] = -9999
    table.to_csv("a.csv", index=False)
    run_command(f"fit a.csv {COLUMNS} --order 1 --holdout 0 --keep-faults --out a")
    result = lg.load("a/model.json")
    expected = lg.log_likelihood(result.model, table.temp, table.power)
    assert result.log_likelihood == pytest.approx(expected)


def test_a_parameter_may_vary_by_file():
    Path("walls.toml").write_text(
        oven.PRIOR_TOML.replace("std = 1.5}", "std = 1.5, per_file = true}")
    )
    run_command(f"fit tue.csv ajar.csv {COLUMNS} --prior walls.toml --out a")
    estimates = lg.load("a/model.json").estimates
    conductances = [estimate.value for estimate in estimates if estimate.name == "k_wall"]
    assert (conductances[0], conductances[-1]) == pytest.approx((4, 6), rel=0.03)
    assert "k_wall in ajar.csv" in Path("a/report.html").read_text()


@pytest.mark.parametrize(
    ("options", "offset", "verdict"),
    [("", 0, "sound"), ("--holdout 0", 0, "unchecked"), ("", 10, "doubtful")],
)
def test_the_terminal_the_report_and_the_saved_model_have_one_verdict(options, offset, verdict):
    table = write_oven_log("a.csv", 2000)
    table.loc[1500:, "temp"] += offset
    table.to_csv("a.csv", index=False)
    process = run_command(f"fit a.csv {COLUMNS} --order 2 {options} --out a")
    assert process.stdout.startswith(f"Verdict: {verdict}.")
    assert f'<div class="box {verdict}">' in Path("a/report.html").read_text()
    assert lg.load("a/model.json").verdict == verdict


def test_a_file_that_lgpomdp_did_not_write_is_not_replaced():
    Path("out/report.html").write_text("<p>Minutes</p>")
    with pytest.raises(lg.InputError, match=r"report\.html was not written by lgpomdp"):
        run_command(f"fit mon.csv {COLUMNS} --out out")


def test_a_write_error_leaves_the_previous_output_intact(monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    original_files = read_all_files()
    monkeypatch.setattr(fitting, "write_table", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        run_command(f"fit wed.csv {COLUMNS} --order 2 --holdout 0 --out out")
    assert read_all_files() == original_files
