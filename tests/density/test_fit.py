"""`fit_density`: accuracy, invariances, edge cases, warnings and errors."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import lgpomdp as lg
from lgpomdp.density.preparation import MAX_STEP_COUNT
from lgpomdp.experiments.poster import DataSet
from lgpomdp.systems.scalar import ADDITIONAL_SYSTEMS, BENCHMARK_SYSTEMS, SYSTEMS
from lgpomdp.verdict import WarningCode

MAX_ATOMS = {"normalised": None, "pursuit": 6, "dense": 36}  # few, for speed
WELL = DataSet("well", 0, sequences=6)
Z = WELL.z
BOUNDS = (-3, 3)
POINTS = np.linspace(-3, 3, 25)


def fit_density(z=Z, obs_std=0.2, bounds=BOUNDS, method="normalised"):
    return lg.fit_density(z, obs_std, bounds, method, max_atoms=MAX_ATOMS[method])


def tabulate_pdf(density, scale=1.0, shift=0.0):
    points = scale * POINTS[1:-1] + shift
    return scale * density.pdf(points, points[:, None])


def insert_value(value):
    z = Z.copy()
    z[2, 40] = value
    return z


@pytest.mark.parametrize("system", SYSTEMS)
def test_default_method_is_accurate(system):
    max_gap = 0.02 if system in ADDITIONAL_SYSTEMS else 0.013 if system == "skew" else 0.008
    gaps = []
    for seed in range(3):
        data = DataSet(system, seed)
        density = data.fit_density()
        assert density.converged
        assert not density.warnings
        gaps.append(data.scorer.compute_gap(density.pdf))
    assert np.median(gaps) < max_gap


@pytest.mark.parametrize(
    ("method", "system"), [*(("pursuit", name) for name in BENCHMARK_SYSTEMS), ("dense", "tent")]
)
def test_penalised_methods_are_accurate(method, system):
    data = DataSet(system, 0)
    density = data.fit_density(method)
    assert density.converged
    assert data.scorer.compute_gap(density.pdf) < 0.08


@settings(max_examples=6)
@given(st.sampled_from([1e-200, 1e-6, 1.0, 1e9]), st.sampled_from([0.0, 1000.0, -1e6]))
def test_fit_is_equivariant_under_affine_maps(scale, shift):
    z = scale * (Z + shift)
    transformed = fit_density(z, 0.2 * scale, (scale * (shift - 3), scale * (shift + 3)))
    reference = fit_density()
    actual = tabulate_pdf(transformed, scale, scale * shift)
    np.testing.assert_allclose(actual, tabulate_pdf(reference), atol=1e-3)
    expected = reference.log_likelihood(Z) - Z.size * np.log(scale)
    assert transformed.log_likelihood(z) == pytest.approx(expected, abs=0.01)


EDGE_CASES = {
    "ragged": ([row[: 1 + 19 * i] for i, row in enumerate(Z)], 0.2, BOUNDS),
    "missing": (np.where(np.arange(100) % 7 < 3, np.nan, Z), 0.2, BOUNDS),
    "outlier": (insert_value(1e300), 0.2, BOUNDS),
    "offset 1000": (Z + 1000, 0.2, (997, 1003)),
    "scale 1e-6": (Z * 1e-6, 2e-7, (-3e-6, 3e-6)),
    "obs_std 1e-300": (WELL.x[:2], 1e-300, BOUNDS),
    "obs_std 1e300": (Z, 1e300, BOUNDS),
    "two values": ([0.1, 0.3], 0.2, BOUNDS),
    "constant": (np.ones((2, 30)), 0.2, BOUNDS),
    "narrow bounds": (Z, 0.2, (-1.1, 1.1)),
}


@pytest.mark.parametrize("method", MAX_ATOMS)
@pytest.mark.parametrize("case", EDGE_CASES)
def test_edge_case_gives_a_normalised_density(case, method):
    z, obs_std, bounds = EDGE_CASES[case]
    density = fit_density(z, obs_std, bounds, method)
    x = np.linspace(*bounds, 2001)
    mass = integrate.simpson(density.pdf(x, np.linspace(*bounds, 13)[:, None]), x=x)
    np.testing.assert_allclose(mass, 1, atol=1e-6)
    assert np.isfinite(density.log_likelihood(z))


@pytest.mark.parametrize(("value", "bounds"), [(50.0, BOUNDS), (500.0, (-1e3, 1e3))])
def test_distant_outlier_is_treated_as_missing(value, bounds):
    density = fit_density(insert_value(value), bounds=bounds)
    expected = fit_density(insert_value(np.nan), bounds=bounds)
    np.testing.assert_array_equal(tabulate_pdf(density), tabulate_pdf(expected))
    (warning,) = density.warnings
    assert warning.code is WarningCode.MASKED_VALUES
    assert warning.fields == {"count": 1}
    assert "sequence 2, step 40" in warning


def test_wide_bounds_change_neither_grid_nor_accuracy():
    wide = fit_density(bounds=(-1e300, 1e300))
    reference = fit_density()
    assert wide.cells == reference.cells
    expected_gap = WELL.scorer.compute_gap(reference.pdf)
    assert WELL.scorer.compute_gap(wide.pdf) == pytest.approx(expected_gap, abs=1e-3)


@pytest.mark.parametrize("convert", [list, np.ndarray.tolist, pd.DataFrame, lambda z: z[..., None]])
def test_all_layouts_give_the_same_density(convert):
    expected = tabulate_pdf(fit_density())
    np.testing.assert_array_equal(tabulate_pdf(fit_density(convert(Z))), expected)


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("obs_std", 2.0, WarningCode.WEAK_EXCITATION),
        ("bounds", (-0.7, 0.7), WarningCode.PRIOR_CONFLICT),
    ],
)
def test_argument_that_contradicts_the_data_gives_a_warning(name, value, code):
    warning = fit_density(**{name: value}).warnings[0]
    assert warning.code is code
    assert warning.fields["argument"] == name
    assert name in warning


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        ({"bounds": (10, 20)}, r"bounds=\(10, 20\) does not contain the data: 600 of 600"),
        ({"bounds": (3, -3)}, "bounds must be two finite numbers"),
        ({"bounds": (0, np.inf)}, "bounds must be two finite numbers"),
        ({"bounds": 3}, "bounds must be two finite numbers"),
        ({"obs_std": 0}, "obs_std must be a positive"),
        ({"obs_std": -1.0}, "obs_std must be a positive"),
        ({"obs_std": np.nan}, "obs_std must be a positive"),
        ({"z": []}, "z is empty"),
        ({"z": np.empty((0, 5))}, "z is empty"),
        ({"z": np.empty((5, 0))}, "z is empty"),
        ({"z": [Z[0], []]}, "Sequence 1 of z is empty"),
        ({"z": np.full((2, 9), np.nan)}, "no transition"),
        ({"z": [0.5]}, "no transition"),
        ({"z": insert_value(np.inf)}, "infinite at sequence 2, step 40"),
        ({"z": np.zeros((3, 9, 2))}, "must be a scalar"),
        ({"z": ["a", "b"]}, "real numbers"),
        ({"z": np.zeros(MAX_STEP_COUNT + 1)}, "the limit is 2,000,000"),
        ({"method": "newton"}, "method must be one of"),
        ({"max_atoms": 0}, "max_atoms must be"),
        ({"method": "dense", "max_atoms": 10**6}, "at most 1024"),
        ({"eta": 10.0}, "eta applies only to method='pursuit'"),
        ({"method": "pursuit", "eta": 1e300}, "eta must lie between"),
    ],
)
def test_invalid_argument_is_named_in_the_error(overrides, pattern):
    with pytest.raises(lg.InputError, match=pattern):
        lg.fit_density(**{"z": Z, "obs_std": 0.2, "bounds": BOUNDS} | overrides)


def test_one_outlying_first_state_does_not_affect_the_fit():
    rng = np.random.default_rng(0)
    states = np.column_stack([np.zeros(5000), rng.normal(size=5000)])
    states[0, 0] = 3.0
    density = lg.fit_density(rng.normal(states, 0.02), 0.02, (-9, 9))
    assert density.converged
    assert density.pdf(POINTS, 0.0) == pytest.approx(stats.norm.pdf(POINTS), abs=0.02)


def test_fit_imports_no_unused_modules_and_leaves_jax_in_single_precision():
    script = (
        "import sys, jax, lgpomdp as lg; lg.fit_density([0, 1, 0.5, 0.2], 0.2, (-3, 3));"
        "unused = {'matplotlib', 'sympy', 'lgpomdp.learn.fit', 'lgpomdp.learn.result'};"
        "print(sorted(unused & set(sys.modules)), jax.numpy.ones(1).dtype)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[] float32\n"
