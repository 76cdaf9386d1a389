"""`fit_density`: validate the arguments, prepare the data, and run one of the three methods."""

from typing import NamedTuple

import numpy as np

from .._numerics.context import numerical_context
from .._typing import SignalLike
from ..data.sequences import as_floats
from ..errors import InputError, check_choice, check_count, check_positive
from .normalised.noise import check_given_noise, check_noise_estimate
from .normalised.search import MAX_COARSE_CELL_COUNT, fit_normalised
from .observations import read_steps
from .preparation import check_arguments_against_data, prepare_training_data
from .pursuit.fit import fit_dense, fit_pursuit
from .result import Density
from .schema import Method

DEFAULT_ETA = 100.0
MIN_ETA = 1e-3
MAX_ETA = 1e8


class AtomLimits(NamedTuple):
    """The minimum and default of ``max_atoms`` for each action, and its maximum in total."""

    minimum: int
    default: int
    maximum: int


ATOM_LIMITS = {
    "normalised": AtomLimits(1, 32, 64),
    "pursuit": AtomLimits(1, 24, 128),
    "dense": AtomLimits(4, 576, 1024),
}


def _validate_bounds(bounds: tuple[float, float]) -> tuple[float, float]:
    pair = as_floats(bounds, "bounds", InputError)
    if pair.shape != (2,) or not np.isfinite(pair).all() or pair[0] >= pair[1]:
        raise InputError(f"bounds must be two finite numbers, the lower first, not {bounds!r}.")
    return float(pair[0]), float(pair[1])


def _validate_max_atoms(method: Method, max_atoms: int | None, action_count: int) -> int:
    limits = ATOM_LIMITS[method]
    if max_atoms is None:
        return min(limits.default * action_count, limits.maximum)
    max_atoms = check_count("max_atoms", max_atoms, limits.minimum * action_count)
    if max_atoms > limits.maximum:
        raise InputError(
            f"max_atoms must be at most {limits.maximum} for method={method!r}, not {max_atoms}."
        )
    return max_atoms


def _validate_eta(method: Method, eta: float | None) -> float:
    if eta is None:
        return DEFAULT_ETA
    if method == "normalised":
        raise InputError(
            "eta applies only to method='pursuit' and method='dense': method='normalised' has no "
            "penalty."
        )
    if not MIN_ETA <= check_positive("eta", eta) <= MAX_ETA:
        raise InputError(f"eta must lie between {MIN_ETA:g} and {MAX_ETA:g}, not {eta!r}.")
    return float(eta)


def fit_density(
    z: SignalLike,
    obs_std: float | None,
    bounds: tuple[float, float],
    method: Method = "normalised",
    *,
    actions: SignalLike | None = None,
    max_atoms: int | None = None,
    eta: float | None = None,
) -> Density:
    """Learn the transition density of a hidden scalar state, observed with Gaussian noise.

    The fit is deterministic, and its result does not depend on the units of ``z``.

    :param z: An array ``(sequences, steps)``, one sequence, or a list of sequences of any lengths,
        with at most two million steps in total. NaN means not observed. Sentinel values and
        isolated outliers are treated as missing, with a warning in the result.
    :param obs_std: The standard deviation of the observation noise. None estimates it, with a
        standard error, and a value that the data contradict gives a warning. All methods use the
        normalised method for both, since atoms of fixed widths would bias the noise level.
    :param bounds: The lowest and highest value of the state. Wide bounds reduce neither speed nor
        accuracy.
    :param method: ``"normalised"`` selects its own number of atoms and is the most accurate.
        ``"pursuit"`` is the poster's method, and ``"dense"`` a fixed grid of atoms.
    :param actions: Integers from 0 to at most 15, in the layout of ``z``. ``actions[t]`` is taken
        after ``z[t]``, and selects the density of the next state. Each must occur in the data.
    :param max_atoms: The maximum number of atoms, over all actions. The default for each action is
        32 for ``"normalised"``, 24 for ``"pursuit"``, and 576 for ``"dense"``, which uses the
        largest square grid within the limit. The total is at most 64, 128 and 1024 respectively.
    :param eta: The final weight of the poster's penalty, in units where the data span [−1, 1].
        By default 100. Only ``"pursuit"`` and ``"dense"`` accept it.
    :returns: The learned density, with its convergence status and warnings.
    :raises InputError: If an argument is invalid, ``z`` contains no transition, an action below the
        highest is never taken, or over 5% of the observations lie far outside ``bounds``.
    """
    check_choice("method", method, ATOM_LIMITS)
    obs_std = None if obs_std is None else check_positive("obs_std", obs_std)
    bounds = _validate_bounds(bounds)
    eta = _validate_eta(method, eta)
    frame, series, data_warnings = prepare_training_data(read_steps(z, actions), obs_std, bounds)
    max_atoms = _validate_max_atoms(method, max_atoms, series.action_count)
    standard_bounds = frame.standard_bounds
    is_normalised = method == "normalised"
    with numerical_context():
        estimate, posterior = fit_normalised(
            series,
            standard_bounds,
            max_atoms if is_normalised else ATOM_LIMITS["normalised"].maximum,
            with_noise=obs_std is None,
            max_cell_count=None if is_normalised else MAX_COARSE_CELL_COUNT,
        )
        if obs_std is None:
            series = posterior.likelihood.series._replace(obs_std=posterior.obs_std)
            obs_std = frame.scale * posterior.obs_std
            obs_std_error = obs_std * posterior.compute_noise_error()
            noise_warnings = check_noise_estimate(posterior, frame.scale, estimate.converged)
        else:
            obs_std_error = None
            noise_warnings = check_given_noise(posterior, frame.scale) if estimate.converged else []
        if not is_normalised:
            fit_penalised = fit_pursuit if method == "pursuit" else fit_dense
            estimate = fit_penalised(series, standard_bounds, max_atoms, eta)
    argument_warnings = check_arguments_against_data(series.z, series.obs_std, standard_bounds)
    return Density(
        method=method,
        converged=estimate.converged,
        warnings=argument_warnings + data_warnings + estimate.warnings + noise_warnings,
        obs_std=obs_std,
        obs_std_error=obs_std_error,
        frame=frame,
        mixtures=estimate.mixtures,
        initial=series.initial,
        cells=estimate.visit_counts.shape[1],
        visit_counts=estimate.visit_counts,
    )
