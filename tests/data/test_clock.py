"""Every row gets its true sample index, or an error or warning names the ambiguity."""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lgpomdp as lg
from lgpomdp.errors import InputError
from lgpomdp.tables import Reading, read_log


def write_and_read(directory, *times, u=None, **options):
    """Each output is its row's number, which identifies it on the time grid."""
    paths = [directory / f"run{i}.csv" for i in range(len(times))]
    for path, t in zip(paths, times, strict=True):
        pd.DataFrame({"t": t, "y": range(len(t)), "u": u}).to_csv(path, index=False)
    return read_log(paths, Reading(("y",), () if u is None else ("u",), "t", **options))


def get_sample_indices(log):
    return np.flatnonzero(np.isfinite(log.data.y.values)).tolist()


@settings(max_examples=60)
@given(
    step=st.sampled_from([1 / 30, 0.001, 1.0, 7.3, 600.0]),
    origin=st.sampled_from([-5.0, 0.0, 1.7e9]),
    jitter=st.floats(0, 0.2),
    drop_rate=st.floats(0, 0.5),
    seed=st.integers(0, 999),
)
def test_jitter_with_dropped_samples(tmp_path_factory, step, origin, jitter, drop_rate, seed):
    rng = np.random.default_rng(seed)
    kept = np.flatnonzero(rng.random(400) >= drop_rate)
    times = origin + step * (kept + rng.uniform(-jitter, jitter, len(kept)))
    log = write_and_read(tmp_path_factory.mktemp("clock"), times)
    assert get_sample_indices(log) == (kept - kept[0]).tolist()
    assert log.dt == pytest.approx(step, rel=0.02)


@pytest.mark.parametrize("drop_rate", [0, 0.1])
@pytest.mark.parametrize("seed", range(5))
def test_jitter_that_makes_intervals_look_like_gaps(tmp_path, drop_rate, seed):
    rng = np.random.default_rng(seed)
    kept = np.flatnonzero(rng.random(2000) >= drop_rate)
    log = write_and_read(tmp_path, 2 * (kept + rng.uniform(-0.3, 0.3, len(kept))))
    assert get_sample_indices(log) == (kept - kept[0]).tolist()
    assert log.dt == pytest.approx(2, rel=1e-3)


def count_outcomes(directory, make_times, row_count=40):
    """Read 60 logs that drop 5% of their samples. None may be misaligned without a warning."""
    outcomes = Counter()
    for seed in range(60):
        rng = np.random.default_rng(seed)
        kept = np.flatnonzero(rng.random(row_count) > 0.05)
        try:
            log = write_and_read(directory, 0.7 * make_times(rng, row_count)[kept])
        except InputError as error:
            assert re.search(r"run0.csv, row \d+, .*(irregular|backwards)", str(error))
            outcomes["error"] += 1
            continue
        is_aligned = get_sample_indices(log) == (kept - kept[0]).tolist()
        has_warning = any("ambiguous" in note for note in log.notes)
        assert is_aligned or has_warning, f"seed {seed}"
        outcomes["aligned"] += is_aligned
        outcomes["warning"] += has_warning
    return outcomes


def make_grid_clock(jitter):
    return lambda rng, count: np.arange(count) + rng.uniform(-jitter, jitter, count)


def make_accumulating_clock(jitter):
    return lambda rng, count: np.cumsum(1 + rng.uniform(-jitter, jitter, count))


def make_rounding_clock(ticks_per_step):
    return lambda rng, count: np.floor(ticks_per_step * (np.arange(count) + rng.random()))


@pytest.mark.parametrize("clock", [make_grid_clock(0.15), make_accumulating_clock(0.15)])
def test_short_logs_with_mild_jitter_are_aligned_and_rarely_warn(tmp_path, clock):
    outcomes = count_outcomes(tmp_path, clock)
    assert outcomes["aligned"] == 60
    assert outcomes["warning"] <= 12


@pytest.mark.parametrize(
    "clock", [make_grid_clock(0.33), make_accumulating_clock(0.25), make_rounding_clock(2.4)]
)
def test_short_logs_with_strong_jitter_are_mostly_aligned(tmp_path, clock):
    outcomes = count_outcomes(tmp_path, clock)
    assert outcomes["aligned"] >= 40
    assert outcomes["aligned"] + outcomes["error"] >= 58


@pytest.mark.parametrize(
    ("clock", "row_count"),
    [
        (make_grid_clock(0.25), 8),
        (make_grid_clock(0.4), 15),
        (make_accumulating_clock(0.35), 40),
        (make_rounding_clock(1.7), 40),
        (make_rounding_clock(1.3), 40),
        (make_rounding_clock(1.3), 200),
    ],
)
def test_undecidable_clocks_give_an_error_or_a_warning(tmp_path, clock, row_count):
    outcomes = count_outcomes(tmp_path, clock, row_count)
    assert outcomes["aligned"] + outcomes["error"] < 60  # so some log depends on its warning


def test_a_given_step_resolves_the_ambiguity_of_rounding(tmp_path):
    times = [0, 1, 3, 4, 5, 7, 8, 10]
    assert any("ambiguous" in note for note in write_and_read(tmp_path, times).notes)
    log = write_and_read(tmp_path, times, step=1.0)
    assert get_sample_indices(log) == times
    assert not any("ambiguous" in note for note in log.notes)


def test_extreme_jitter_raises(tmp_path):
    times = np.arange(500) + np.random.default_rng(0).uniform(-0.45, 0.45, 500)
    with pytest.raises(InputError, match="irregular"):
        write_and_read(tmp_path, times)


def test_a_clock_that_drifts_has_no_gaps(tmp_path):
    times = np.cumsum(1 + np.random.default_rng(0).exponential(0.03, 3000))
    log = write_and_read(tmp_path, times)
    assert get_sample_indices(log) == list(range(3000))
    assert log.dt == pytest.approx(1.03, abs=0.002)


def test_rounded_time_stamps_give_the_true_step(tmp_path):
    assert write_and_read(tmp_path, (np.arange(900) / 30).round(2)).dt == pytest.approx(
        1 / 30, rel=1e-3
    )


def test_a_late_sample_is_no_gap(tmp_path):
    log = write_and_read(tmp_path, [0, 1, 2, 3.8, 4, 5, 6, 8, 9, 10])
    assert (log.dt, get_sample_indices(log)) == (1, [0, 1, 2, 3, 4, 5, 6, 8, 9, 10])


@pytest.mark.parametrize("gap_length", [1e3, 1e12])
def test_a_long_gap_starts_a_sequence_and_is_not_filled(tmp_path, gap_length):
    log = write_and_read(tmp_path, np.append(np.arange(20), gap_length + np.arange(30)))
    assert (log.dt, log.data.y.lengths.tolist()) == (1, [20, 30])
    assert "before row 22" in log.notes[0]


@pytest.mark.parametrize(
    "times",
    [
        np.cumsum(np.random.default_rng(0).exponential(size=200)),
        np.cumsum([1.0] * 200 + [1.3] * 100),
        np.cumsum([1.0] * 200 + [0.5] * 30),
        np.sort(np.append(np.arange(50.0), 20.5)),
    ],
)
def test_non_uniform_sampling_raises(tmp_path, times):
    with pytest.raises(InputError, match=r"run0.csv, row \d+, .*irregular"):
        write_and_read(tmp_path, times)


def test_files_must_share_a_step(tmp_path):
    with pytest.raises(InputError, match=r"differs between files: .*1 in .*run0.* 2 in .*run1"):
        write_and_read(tmp_path, range(9), range(0, 8, 2))
    assert write_and_read(tmp_path, range(9), range(0, 8, 2), step=1.0).data.y.lengths.tolist() == [
        9,
        7,
    ]


def test_only_a_gap_with_a_linear_input_is_bridged(tmp_path):
    times = np.delete(np.arange(120), [20, 37, 80])
    power = np.where(np.arange(120) < 40, np.arange(120), np.where(np.arange(120) < 80, 0, 50))
    log = write_and_read(tmp_path, times, u=power[times])
    assert log.data.y.lengths.tolist() == [80, 39]
    np.testing.assert_allclose(log.data.u.values.ravel(), np.delete(power, 80))
    assert np.flatnonzero(log.places.row == 0).tolist() == [20, 37]


def test_skipped_inputs_do_not_bias_the_fit(tmp_path):
    """Holding or interpolating these inputs would add fifty times the true process noise."""
    rng = np.random.default_rng(0)
    truth = lg.Model(A=0.8, B=1, C=1, W=1e-3, V=1e-3)
    run = lg.simulate(truth, rng.choice([-1.0, 1.0], 3000), seed=rng)
    table = pd.DataFrame({"y": run.y[:, 0], "u": run.u[:, 0]})[rng.random(3000) > 0.03]
    table.to_csv(tmp_path / "log.csv", index_label="t")
    log = read_log([tmp_path / "log.csv"], Reading(("y",), ("u",), "t"))
    model = lg.fit(log.y, log.u, order=1).model
    assert model.A.item() == pytest.approx(0.8, abs=0.003)
    assert (model.C**2 * model.W).item() == pytest.approx(1e-3, rel=0.3)
