"""``lgpomdp predict``, from files to files."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from report.helpers import COLUMNS, read_all_files, run_command, write_oven_log

import lgpomdp as lg
from lgpomdp.systems import oven


def test_a_series_needs_neither_inputs_nor_times():
    y = lg.simulate(lg.Model(A=0.9, C=1, W=1, V=0.1), steps=300, seed=0).y
    np.savetxt("y.csv", y, header="y")
    run_command("fit y.csv --outputs y --order 1 --out a")
    process = run_command("predict a/model.json y.csv --steps 3")
    predictions = pd.read_csv(io.StringIO(process.stdout))
    expected = lg.load("a/model.json").forecast(y, steps=3).mean[:, 0]
    assert_allclose(predictions["y predicted"][300:], expected, rtol=1e-7)


def test_the_hidden_state_is_estimated_and_the_bands_are_calibrated():
    table = write_oven_log("new.csv", 1000)
    table.assign(temp=table.temp[:900]).to_csv("new.csv", index=False)
    process = run_command("predict out/model.json new.csv --steps 5 --level 0.8")
    predictions = pd.read_csv(io.StringIO(process.stdout))
    assert "still fit" in process.stderr
    assert predictions.t.tolist() == list(range(0, 5025, 5))
    assert abs(predictions.element - table.truth)[20:].mean() < 1
    lower = predictions["temp predicted low"][:1000]
    upper = predictions["temp predicted high"][:1000]
    assert table.temp.between(lower, upper)[:900].mean() == pytest.approx(0.8, abs=0.05)
    assert abs(predictions["temp predicted"] - table.temp)[900:].max() < 1.5
    assert (upper - lower)[999] > (upper - lower)[899]


def test_the_printed_errors_are_the_library_score():
    table = write_oven_log("a.csv")
    score = lg.load("out/model.json").score(table, table)
    assert (
        f"temp: {score.rmse[0]:.3g} one step ahead (the last value gives "
        f"{score.last_value_rmse[0]:.3g}), {score.free_run_rmse[0]:.3g} in a free run (std "
        f"{score.output_std[0]:.3g})"
    ) in run_command("predict out/model.json a.csv").stderr


def test_strict_exits_with_3_if_the_data_no_longer_fit():
    # predict adds its files to the manifest in out/.lgpomdp, and changes no other file.
    original_files = {
        path: content for path, content in read_all_files().items() if ".lgpomdp" not in path.parts
    }
    assert run_command("predict out/model.json wed.csv --strict --out out").exit_code == 0
    process = run_command("predict out/model.json ajar.csv --strict --out out")
    assert process.exit_code == 3
    assert process.stdout.splitlines()[0] == "The data no longer fit the model."
    assert "no longer fit" in Path("out/predictions.html").read_text()
    assert original_files.items() <= read_all_files().items()


def test_a_small_offset_is_a_warning_and_not_a_misfit():
    table = write_oven_log("a.csv", 2000)
    table.assign(temp=table.temp + 0.8).to_csv("a.csv", index=False)
    process = run_command("predict out/model.json a.csv --strict")
    assert process.exit_code == 0
    assert "only in part" in process.stderr
    assert "are biased" in process.stderr


@pytest.mark.parametrize(("first_row", "exit_code"), [(200, 3), (0, 3), (1900, 0)])
def test_a_stuck_sensor_is_never_reported_as_fitting(first_row, exit_code):
    table = write_oven_log("a.csv", 2000)
    table.loc[first_row:, "temp"] = table.temp[first_row]
    table.to_csv("a.csv", index=False)
    process = run_command("predict out/model.json a.csv --strict")
    assert process.exit_code == exit_code
    assert "still fit" not in process.stderr


def test_a_log_without_observed_outputs_is_forecast_and_not_assessed():
    write_oven_log("a.csv", 40).assign(temp=np.nan).to_csv("a.csv", index=False)
    process = run_command("predict out/model.json a.csv --strict --out a")
    assert process.exit_code == 0
    assert process.stdout.startswith("Too few outputs were observed")
    assert pd.read_csv("a/predictions.csv")["temp free run"].notna().all()


def test_a_per_file_parameter_is_adapted_to_the_new_file():
    Path("walls.toml").write_text(
        oven.PRIOR_TOML.replace("std = 1.5}", "std = 1.5, per_file = true}")
    )
    run_command(f"fit tue.csv ajar.csv {COLUMNS} --prior walls.toml --holdout 0 --out a")
    for leak in (1.0, 1.5):
        table = write_oven_log("new.csv", leak=leak)
        process = run_command("predict a/model.json new.csv --strict")
        assert process.exit_code == 0
        assert "most likely" in " ".join(process.stderr.split())
        free_run = pd.read_csv(io.StringIO(process.stdout))["temp free run"]
        assert abs(free_run - table.temp)[10:].mean() < 1


def test_a_different_time_step_is_an_error():
    write_oven_log("a.csv")[::2].to_csv("a.csv", index=False)
    with pytest.raises(lg.InputError, match="step of 10, but the model was fitted at 5"):
        run_command("predict out/model.json a.csv")
