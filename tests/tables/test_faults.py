"""Sensor faults in a file are masked, and true responses are kept."""

import numpy as np
import pandas as pd
import pytest
import scipy.signal

import lgpomdp as lg
from lgpomdp.verdict import WarningCode

ROWS = np.arange(1500)


def simulate_response(u, numerator=(0, 0.5), pole=0.95, noise=0.3):
    clean = scipy.signal.lfilter(numerator, [1, -pole], u)
    return 900 + clean + noise * np.random.default_rng(1).normal(size=len(u))


STEP_INPUT = np.repeat(np.random.default_rng(0).uniform(-3, 3, 30), 50)
PULSE_INPUT = 1.0 * (ROWS % 200 == 100)
CLEAN_OUTPUT = simulate_response(STEP_INPUT)


def write_and_read(directory, y, u=STEP_INPUT, **options):
    pd.DataFrame({"y": y, "u": u}).to_csv(directory / "log.csv", index_label="t")
    return lg.read_log(directory / "log.csv", lg.Reading("y", "u", "t", **options))


def with_faults(rows, values):
    y = CLEAN_OUTPUT.copy()
    y[rows] = values
    return y, np.asarray(rows)


@pytest.mark.parametrize(
    ("y", "faulty_rows", "kind"),
    [
        (*with_faults([0, 330, 334, 375, 900, 1499], [0, -9000, 0, 960, 3000, 0]), "spike"),
        (*with_faults(range(420, 429), -9000 + ROWS[:9]), "spike"),
        (*with_faults(range(420, 520), -9000), "sentinel"),
        (*with_faults(range(500, 620), CLEAN_OUTPUT[500]), "stuck"),
        (*with_faults(range(1400, 1500), CLEAN_OUTPUT[1400]), "stuck"),
        (np.where(abs(ROWS - 550) < 50, 870, CLEAN_OUTPUT.round(1)), np.arange(501, 600), "stuck"),
        (np.repeat(CLEAN_OUTPUT[::5], 5), ROWS[ROWS % 5 > 0], "repeat"),
    ],
)
def test_exactly_the_faults_are_masked(tmp_path, y, faulty_rows, kind):
    log = write_and_read(tmp_path, y)
    assert np.flatnonzero(log.y[0].y.isna()).tolist() == faulty_rows.tolist()
    (note,) = log.notes
    assert note.fields["kind"] == kind and f"row {faulty_rows[0] + 2}," in note
    assert write_and_read(tmp_path, y, keep_faults=True).y[0].y.tolist() == y.tolist()


@pytest.mark.parametrize(
    ("y", "u"),
    [
        (CLEAN_OUTPUT, STEP_INPUT),
        (CLEAN_OUTPUT.round(), STEP_INPUT),
        (simulate_response(STEP_INPUT, pole=0.7, noise=0.01).round(1), STEP_INPUT),
        (simulate_response(STEP_INPUT, pole=0.3, noise=0).round(6), STEP_INPUT),
        (simulate_response(STEP_INPUT, (0, 10, -10), 0.0, 0.01), STEP_INPUT),
        (simulate_response(PULSE_INPUT, (0, 0, 100), 0.0), PULSE_INPUT),
        (simulate_response(PULSE_INPUT, (100,), 0.6), STEP_INPUT),
        (simulate_response(PULSE_INPUT, (100,), -0.9), STEP_INPUT),
        (CLEAN_OUTPUT + 100 * (ROWS > 700), STEP_INPUT),
    ],
)
def test_coarse_sensors_and_sharp_responses_are_kept(tmp_path, y, u):
    assert write_and_read(tmp_path, y, u).notes == ()


@pytest.mark.parametrize("noise", [0, 0.001, 0.03])
@pytest.mark.parametrize("pole", [0.0, 0.1, -0.7])
def test_fast_low_noise_responses_to_held_inputs_are_kept(tmp_path, pole, noise):
    rng = np.random.default_rng(0)
    held = np.repeat(rng.normal(size=300), 5)
    sparse = rng.normal(size=1500) * (ROWS % 47 == 0)
    for u in (held, np.sign(held), sparse, sparse.cumsum()):
        assert (
            write_and_read(tmp_path, simulate_response(u, (0, 1), pole, noise).round(4), u).notes
            == ()
        )


@pytest.mark.parametrize("sentinel", [-9999, -99.9, 9999.9, -32768, 6553.5, 9.9e37])
@pytest.mark.parametrize("rows", [ROWS[:5], ROWS[-1:], ROWS[::3], ROWS[100:900], ROWS[101::200]])
def test_sentinel_is_masked_at_any_frequency(tmp_path, sentinel, rows):
    y = simulate_response(PULSE_INPUT, (0, 5)).round(3)
    y[rows] = sentinel
    log = write_and_read(tmp_path, y, PULSE_INPUT)
    assert np.flatnonzero(log.y[0].y.isna()).tolist() == rows.tolist()
    assert f"{sentinel:g}" in log.notes[0]
    expected = [WarningCode.MASKED_VALUES]
    if len(rows) > len(ROWS) / 4:
        expected.append(WarningCode.FAULTY_SENSOR)
    assert [note.code for note in log.notes] == expected
    assert write_and_read(tmp_path, y, PULSE_INPUT, keep_faults=True).y[0].y.tolist() == y.tolist()


def test_sentinel_in_an_input_is_a_missing_input(tmp_path):
    u = np.where(ROWS == 720, -9999, STEP_INPUT)
    with pytest.raises(
        lg.DataError, match=r"row 722, column 'u': .* \('-9999.0'\).*keep_faults=True"
    ):
        write_and_read(tmp_path, CLEAN_OUTPUT, u)
    for log in (
        write_and_read(tmp_path, CLEAN_OUTPUT, u, missing_inputs="hold"),
        write_and_read(tmp_path, with_faults([720], -9999)[0], u),
    ):
        assert log.u[0].u.tolist() == STEP_INPUT.tolist()


def test_true_value_that_equals_a_sentinel_is_kept(tmp_path):
    assert write_and_read(tmp_path, CLEAN_OUTPUT - CLEAN_OUTPUT.max() + 999, STEP_INPUT).notes == ()
    u = np.select([STEP_INPUT > 1, STEP_INPUT > 0], [65535, 5000], 0)
    assert write_and_read(tmp_path, simulate_response(u / 5000), u).notes == ()


def test_input_outlier_raises_unless_an_output_responds(tmp_path):
    u = np.where(ROWS == 700, -9000, STEP_INPUT)
    with pytest.raises(lg.DataError, match=r"row 702, column 'u': .* far outside .*-9000"):
        write_and_read(tmp_path, CLEAN_OUTPUT, u)
    assert write_and_read(tmp_path, CLEAN_OUTPUT, u, keep_faults=True).notes == ()
    assert write_and_read(tmp_path, simulate_response(u), u).notes == ()


@pytest.mark.parametrize("start", [300, 1485])
def test_rare_input_with_a_slow_response_is_kept(tmp_path, start):
    u = 0.01 * np.random.default_rng(0).normal(size=1500) + (abs(ROWS - start - 7) <= 7)
    assert write_and_read(tmp_path, simulate_response(u, (0, 0.01), 0.99, 0.002), u).notes == ()


def test_a_log_with_faults_gives_the_true_model(tmp_path):
    y = with_faults([330, 900], [-9000, 0])[0]
    y[500:620] = y[500]
    log = write_and_read(tmp_path, y)
    model = lg.fit(log.y, log.u, order=1).model
    assert (model.A.item(), (model.C @ model.B).item()) == pytest.approx((0.95, 0.5), rel=0.01)


def list_fault_fields(warnings):
    fault_codes = (WarningCode.MASKED_VALUES, WarningCode.FAULTY_SENSOR)
    return [(warning.code, warning.fields) for warning in warnings if warning.code in fault_codes]


@pytest.mark.parametrize(("sentinel_count", "is_faulty"), [(300, False), (900, True)])
def test_file_and_array_give_the_same_fault_warnings(tmp_path, sentinel_count, is_faulty):
    y, _ = with_faults(ROWS[100 : 100 + sentinel_count], -9999)
    array_faults = list_fault_fields(lg.fit(y, STEP_INPUT, order=1).warnings)
    log = write_and_read(tmp_path, y)
    file_faults = list_fault_fields(log.notes)
    assert [code for code, _ in file_faults] == [code for code, _ in array_faults]
    assert file_faults[0][1]["count"] == array_faults[0][1]["count"] == sentinel_count
    assert (WarningCode.FAULTY_SENSOR in dict(file_faults)) == is_faulty


def test_fault_warnings_are_exempt_from_the_limit_on_notes(tmp_path):
    y, _ = with_faults(ROWS[100:1000], -9999)
    names = [f"y{index}" for index in range(12)]
    table = pd.DataFrame(dict.fromkeys(names, y)).drop(index=50)
    table.to_csv(tmp_path / "log.csv", index_label="t")
    notes = lg.read_log([tmp_path / "log.csv"] * 23, lg.Reading(names, time="t")).notes
    faulty = [note.fields["column"] for note in notes if note.code is WarningCode.FAULTY_SENSOR]
    assert faulty == names
    assert notes[-1] == "3 more notes are omitted."
