"""Fits with a prior on the matrices' entries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plants import OSCILLATOR, has_warning, simulate_data
from statsmodels.datasets import nile

import lgpomdp as lg
from lgpomdp.experiments.anchoring import make_informed_prior, replace_prior
from lgpomdp.learn.optimisation.parameterisation import FreeCovariance
from lgpomdp.systems.random import make_random_system

Y, U = simulate_data()
A = OSCILLATOR.A
B = OSCILLATOR.B
C = OSCILLATOR.C
PRIOR = lg.Prior(A=A + 0.05, B=B, C=C, A_std=0.1, B_std=0)


@pytest.mark.parametrize("car", [lg.Car(), lg.Car(mass=1800, speed=20)])
def test_fit_recovers_hidden_vehicle_states(car):
    scores = []
    for seed in range(3):
        benchmark = lg.vehicle_benchmark(seed, model=lg.vehicle_model(car))
        result = lg.fit(benchmark.train.y, benchmark.train.u, prior=make_informed_prior(benchmark))
        assert result.converged
        assert result.warnings == []
        scores.append(benchmark.score(result.model))
    assert max(score["gap"] for score in scores) <= 0.004
    for name in ("speed_nrmse", "yaw_nrmse"):
        assert np.median([score[name] for score in scores]) <= 0.15


def test_unidentifiable_state_is_named_in_warning():
    vague = replace_prior(PRIOR, A_std=1, B_std=1)
    result = lg.fit(Y, U, prior=vague)
    assert result.log_likelihood >= lg.log_likelihood(OSCILLATOR, Y, U)
    assert has_warning(result, "do not identify the state(s) x1:")
    assert (
        lg.fit(Y, U, prior=replace_prior(PRIOR, A=A, A_std=0.1 * np.eye(2))).state_errors.max()
        < 0.05
    )


def test_fit_leaves_saddle_point_at_prior_mean():
    result = lg.fit(Y, U, prior=lg.Prior(A=0 * A, B=0 * B, C=C, A_std=1, B_std=1))
    assert_allclose(result.model.poles, OSCILLATOR.poles, atol=0.02)


def test_known_entries_are_unchanged():
    std = np.array([[0, 0.1], [0.1, 0.1]])
    prior = replace_prior(PRIOR, A=A + std / 2, A_std=std, x0=[0.1, 0.2], Sigma0=np.eye(2) / 3)
    model = lg.fit(Y, U, prior=prior, V=0.041, W="diagonal").model
    assert model.A[0, 0] == A[0, 0]
    assert model.A[0, 1] != prior.means["A"][0, 1]
    assert (model.V.item(), model.W[0, 1], model.x0.tolist()) == (0.041, 0, [0.1, 0.2])
    assert model == model.replace(B=B, C=C, D=0, Sigma0=np.eye(2) / 3, output_offset=0)


def test_prior_without_free_parameters_returns_its_mean():
    prior = replace_prior(PRIOR, A=A, A_std=0, x0=[0, 0], Sigma0=OSCILLATOR.Sigma0)
    result = lg.fit(Y, U, prior=prior, V=0.04, W=0.01)
    assert result.model == OSCILLATOR
    assert result.converged


def test_estimate_matches_bayesian_regression():
    """With a noise-free sensor and one unknown entry, the posterior is Gaussian and known."""
    y, u = simulate_data(lg.Model(A=0.6, B=1, C=1, W=1, V=0), 40)
    known = {"x0": 0, "Sigma0": 1, "output_offset": 0}
    prior = lg.Prior(A=0.3, A_std=0.1, B=1, B_std=0, C=1, **known)
    (estimate,) = lg.fit(y, u, prior=prior, W=1, V=0).estimates
    precision = 100 + (y[:-1] ** 2).sum()
    assert estimate.std == pytest.approx(precision**-0.5)
    assert estimate.value == pytest.approx(
        (30 + (y[:-1] * (y[1:] - u[:-1])).sum()) / precision, abs=1e-3
    )


def test_nile_variances_match_published_values():
    """Durbin and Koopman's estimates, with a diffuse initial state."""
    prior = lg.Prior(A=1, A_std=0, C=1, x0=0, Sigma0=1e7)
    result = lg.fit(nile.load_pandas().data["volume"], prior=prior)
    assert result.log_likelihood == pytest.approx(-641.585578, abs=0.02)
    assert_allclose([result.model.V.item(), result.model.W.item()], [15099, 1469.1], rtol=0.15)


def test_output_offsets_are_estimated_only_if_significant():
    unshifted = lg.fit(Y, U, prior=PRIOR)
    shifted = lg.fit(Y + 1000, U, prior=PRIOR)
    assert unshifted.model.output_offset == 0
    assert shifted.model.output_offset == pytest.approx(1000, abs=0.05)
    assert_allclose(shifted.model.poles, unshifted.model.poles, atol=1e-3)
    assert has_warning(shifted, "output offsets")
    assert lg.fit(Y + 0.3, U, prior=PRIOR).model.output_offset == pytest.approx(0.3, abs=0.05)
    assert lg.fit(Y + 0.3, U, prior=replace_prior(PRIOR, output_offset=0)).model.output_offset == 0


def test_significant_initial_state_and_noise_are_not_pruned():
    model = OSCILLATOR.replace(x0=[5, -20], W=np.diag([0, 0.25]))
    fitted = lg.fit(
        *simulate_data(model), prior=replace_prior(PRIOR, A=A, A_std=0.1 * np.eye(2)), W="diagonal"
    ).model
    assert_allclose(fitted.x0, model.x0, atol=2)
    assert fitted.W[1, 1] == pytest.approx(0.25, rel=0.3)


@pytest.mark.parametrize("seed", [9, 10])
def test_fit_converges_from_vague_inaccurate_prior(seed):
    """For seed 9, neither the prior's mean nor draws from it lead to the global optimum."""
    rng = np.random.default_rng([3, seed])
    model = make_random_system(4, 1, 2, rng).replace(D=np.zeros((2, 1)))
    u = rng.normal(size=(1000, 1))
    y = lg.simulate(model, u, seed=rng).y
    A = model.A + 0.5 * rng.normal(size=(4, 4))
    B = model.B + rng.normal(size=(4, 1))
    result = lg.fit(y, u, prior=lg.Prior(A=A, A_std=1, B=B, B_std=1, C=model.C))
    assert result.converged
    assert result.log_likelihood >= lg.log_likelihood(model, y, u)
    assert (result.model.C == model.C).all()


def test_narrow_inaccurate_prior_warns_of_conflict():
    result = lg.fit(Y, U, prior=replace_prior(PRIOR, A=A - 0.2 * np.eye(2), A_std=0.01))
    assert has_warning(result, "conflict with the prior")


def test_underflowing_root_gives_zero_covariance():
    covariance = FreeCovariance("W", np.ones(3))
    root = 1e-162 * np.random.default_rng(0).normal(size=(3, 3))
    assert not covariance.compute_covariance(root).any()


@pytest.mark.parametrize("steps", [45_000, 170_000])
def test_fit_recovers_model_from_long_sequence(steps):
    y, u = simulate_data(steps=steps)
    result = lg.fit(y, u, prior=replace_prior(PRIOR, A=A + 0.05 * np.eye(2), A_std=0.1 * np.eye(2)))
    assert_allclose(result.model.A, A, atol=0.003)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A_std": None}, "Give A_std"),
        ({"B_std": -1}, "B_std must be zero or positive"),
        ({"A_std": np.nan}, "A_std must be zero or positive"),
        ({"A_std": np.ones(3)}, "A_std has shape"),
        ({"C": np.ones((1, 3))}, "C has shape"),
        ({"A": [[np.inf, 0], [0, 0]]}, "must be finite"),
    ],
)
def test_malformed_prior_raises(changes, message):
    with pytest.raises(lg.ModelError, match=message):
        replace_prior(PRIOR, **changes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": 3}, "the prior has 2 states"),
        ({"u": None}, "u was not given"),
        ({"prior": OSCILLATOR}, "must be a Prior"),
        ({"feedthrough": True}, "leave feedthrough out"),
        (
            {"prior": replace_prior(PRIOR, A=np.diag([0.8, 3]), A_std=0)},
            "unstable state is unobservable",
        ),
    ],
)
def test_prior_inconsistent_with_arguments_raises(options, message):
    with pytest.raises(lg.InputError, match=message):
        lg.fit(**{"y": Y, "u": U, "prior": PRIOR} | options)
