"""Priors on named parameters, and the coverage of all standard errors."""

import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose
from plants import OSCILLATOR, has_warning, simulate_data

import lgpomdp as lg
from lgpomdp.metrics import compute_proportion_interval

TRUE_PARAMETERS = {"mass": 2.0, "stiffness": 30.0, "damping": 1.5}


def build_spring_matrices(mass, stiffness, damping, gain=1.0):
    return {"A": [[0, 1], [-stiffness / mass, -damping / mass]], "B": [0, gain / mass], "C": [1, 0]}


def make_spring_prior(**changes):
    parameters = {"mass": (3, 1.5), "stiffness": (20, 10), "damping": (1, 0.5)} | changes
    return lg.PhysicalPrior(build_spring_matrices, parameters, time="continuous", dt=0.1)


def simulate_spring(seed=0, **values):
    """Discretised by SciPy, not by the library."""
    A, B, C = (
        np.reshape(matrix, shape)
        for matrix, shape in zip(
            build_spring_matrices(**TRUE_PARAMETERS | values).values(),
            [(2, 2), (2, 1), (1, 2)],
            strict=True,
        )
    )
    A, B, *_ = scipy.signal.cont2discrete((A, B, C, 0), 0.1)
    return simulate_data(lg.Model(A=A, B=B, C=C, W=np.diag([0, 1e-4]), V=1e-5), 500, seed=seed)


def get_values(result):
    return {estimate.name: estimate.value for estimate in result.estimates}


def test_fit_recovers_spring_parameters():
    result = lg.fit(*simulate_spring(), prior=make_spring_prior())
    assert get_values(result) == pytest.approx(TRUE_PARAMETERS, rel=0.1)
    assert result.parameter_table()["pinned"].all()
    assert result.warnings == []
    matrices = build_spring_matrices(**get_values(result))
    assert_allclose(result.to_continuous().A, matrices["A"], atol=1e-9)
    assert_allclose(result.to_continuous().B[:, 0], matrices["B"], atol=1e-9)


def test_unidentifiable_parameters_are_named_in_warning():
    """The data identify only the ratios of gain, stiffness and damping to the mass."""
    result = lg.fit(*simulate_spring(), prior=make_spring_prior(gain=(1, 0.5)))
    assert not result.parameter_table()["pinned"].any()
    assert has_warning(result, "do not identify the parameter(s) mass, stiffness, damping, gain")


def test_positive_parameter_stays_positive():
    y, u = simulate_spring(gain=-0.01)
    known = TRUE_PARAMETERS | {"gain": lg.Parameter(0.1, 1, positive=True)}
    assert 0 < get_values(lg.fit(y, u, prior=make_spring_prior(**known)))["gain"] < 0.03
    assert (
        get_values(lg.fit(y, u, prior=make_spring_prior(**known | {"gain": (0.1, 1)})))["gain"]
        < 0.03
    )


def build_cooling_matrices(tau, gain, room):
    return {"A": -1 / tau, "B": gain / tau, "C": 1, "state_offset": room / tau}


ROOM = lg.Parameter(20, 5, per_sequence=True)
COOLING_PRIOR = lg.PhysicalPrior(
    build_cooling_matrices, {"tau": (5, 4), "gain": (3, 2), "room": ROOM}, time="continuous"
)


def simulate_cooling(room, seed, tau=10.0):
    a = np.exp(-1 / tau)
    plant = lg.Model(A=a, B=2 * (1 - a), C=1, W=1e-4, V=0.01, state_offset=room * (1 - a), x0=room)
    return simulate_data(plant, 300, seed=seed)


def test_fit_recovers_per_sequence_parameter():
    rooms = [15.0, 21.0, 24.0]
    y, u = zip(*(simulate_cooling(room, seed) for seed, room in enumerate(rooms)), strict=True)
    result = lg.fit(y, u, prior=COOLING_PRIOR, dt=1)
    estimates = result.parameter_table()["value"]
    assert estimates.tolist() == pytest.approx([10, 2, *rooms], rel=0.06)
    assert_allclose(estimates[["room[0]", "room[1]", "room[2]"]], rooms, atol=0.05)
    terms = list(map(lg.log_likelihood, result.models, y, u, strict=True))
    assert result.log_likelihood == pytest.approx(sum(terms))
    assert result.prior.dt == 1

    colder = simulate_cooling(15.0, seed=7)
    assert result.check(*colder, sequence=0).passed
    assert not result.check(*colder, sequence=1).passed
    adapted = lg.fit(*simulate_cooling(12.0, seed=8), prior=COOLING_PRIOR.fixed_at(result))
    assert get_values(adapted) == pytest.approx({"room": 12}, abs=0.05)


def test_known_per_sequence_values_are_used():
    y, u = zip(simulate_cooling(15.0, 0), simulate_cooling(25.0, 1), strict=True)
    prior = COOLING_PRIOR.replace({"room": lg.Parameter([15, 25])}, dt=1)
    assert get_values(lg.fit(y, u, prior=prior)) == pytest.approx({"tau": 10, "gain": 2}, rel=0.06)
    with pytest.raises(lg.DataError, match="2 means, but y has 1"):
        lg.fit(y[0], u[0], prior=prior)


def test_fit_accepts_partial_function_that_sets_noise():
    def build_matrices(a, noise):
        if a > 0.75:
            raise ValueError("out of range")
        return {"A": a, "B": 1, "C": 1, "V": noise**2}

    prior = lg.PhysicalPrior(build_matrices, {"a": (0.4, 0.4), "noise": (1, 1)}, time="discrete")
    result = lg.fit(*simulate_data(lg.Model(A=0.7, B=1, C=1, W=0, V=0.09)), prior=prior)
    assert get_values(result) == pytest.approx({"a": 0.7, "noise": 0.3}, abs=0.03)


def assert_covers(errors):
    """Errors over their stds: 95% intervals cover, and are not much too wide."""
    for column in np.transpose(errors):
        assert compute_proportion_interval(np.abs(column) < 1.96).high >= 0.95
        assert 0.7 < np.sqrt(np.mean(column**2)) < 1.3


def test_coverage_of_physical_parameters():
    fits = (lg.fit(*simulate_spring(seed), prior=make_spring_prior()) for seed in range(40))
    assert_covers(
        [[(e.value - TRUE_PARAMETERS[e.name]) / e.std for e in fit.estimates] for fit in fits]
    )


def test_coverage_of_matrix_entries():
    A = OSCILLATOR.A
    B = OSCILLATOR.B
    C = OSCILLATOR.C
    errors = []
    for seed in range(40):
        deviations = 0.1 * np.random.default_rng([seed, 1]).normal(size=3)
        stds = {"A_std": 0.1 * np.eye(2), "B_std": [0.1, 0]}
        prior = lg.Prior(
            A=A + np.diag(deviations[:2]), B=B + np.array([[deviations[2]], [0]]), C=C, **stds
        )
        estimates = lg.fit(*simulate_data(steps=400, seed=seed), prior=prior).estimates
        errors.append(
            [(e.value - true) / e.std for e, true in zip(estimates, [0.8, 0.8, 1], strict=True)]
        )
    assert_covers(errors)


def test_coverage_of_poles():
    true = OSCILLATOR.poles[0]
    errors = []
    for seed in range(100):
        result = lg.fit(*simulate_data(steps=400, seed=seed), order=2)
        pole = result.model.poles[0]
        errors.append(
            [(pole - true).real, (pole - true).imag, abs(pole) - abs(true)] / result.pole_stds[0]
        )
    assert_covers(errors)


@pytest.mark.parametrize(
    ("function", "parameters", "message"),
    [
        (build_cooling_matrices, {"tau": 1}, "fails at the parameters' means.*gain"),
        (build_cooling_matrices, {"tau": 0, "gain": 1, "room": 1}, "division by zero"),
        (lambda a: [a], {"a": 1}, "must return a dict"),
        (lambda a: {"A": a}, {"a": 1}, "needs C"),
        (lambda a: {"A": a, "C": 1, "Q": 1}, {"a": 1}, "'Q' is not a part"),
        (build_cooling_matrices, {"tau": (1, -1)}, "std of 'tau'"),
        (build_cooling_matrices, {"tau": (np.nan, 1)}, "mean of 'tau'"),
        (build_cooling_matrices, {"tau": [1, 2, 3]}, "a pair"),
        (build_cooling_matrices, {"tau": lg.Parameter(-1, 1, positive=True)}, "declared positive"),
    ],
)
def test_malformed_prior_raises(function, parameters, message):
    with pytest.raises(lg.InputError, match=message):
        lg.PhysicalPrior(function, parameters, time="continuous")


def test_missing_or_conflicting_dt_raises():
    with pytest.raises(lg.ModelError, match="give dt"):
        lg.fit(*simulate_cooling(20, 0), prior=COOLING_PRIOR)
    with pytest.raises(lg.ModelError, match=r"made for a step of 0\.1"):
        lg.fit(*simulate_spring(), prior=make_spring_prior(), dt=1)
