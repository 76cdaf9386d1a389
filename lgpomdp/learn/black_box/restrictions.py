"""Give a fit without a prior only the degrees of freedom that the data support.

Each step refits under one more restriction, and keeps it unless a likelihood-ratio test rejects it.
The output offset always stays free, so that a fit does not depend on the zero of an output's unit.
"""

import itertools
from dataclasses import replace

import numpy as np
import scipy.linalg
import scipy.special

from ..._numerics.linalg import compute_spectral_radius
from ...errors import Argument, DataError
from ...kalman.system import Dimensions, System
from ..initialisation.preparation import needs_burn_in
from ..model_checks import MAX_GAIN_ERROR
from ..optimisation.dynamics_factor import compute_pole_stds
from ..optimisation.posterior import Posterior
from ..optimisation.stability import MAX_INTEGRATOR_GROWTH, STABLE_RADIUS, reflect_poles
from ..optimisation.uncertainty import LaplaceApproximation
from .feedthrough import FEEDTHROUGH_P_VALUE
from .problem import Restriction
from .restricted_fit import RestrictedFit

RESTRICTION_P_VALUE = 1e-3
TARGET_GAIN_ERROR = 0.05  # the relative std above which a DC gain is poorly determined
MIN_ERROR_REDUCTION = 2.0  # the factor by which a restriction must reduce that std
MIN_DRIFT_TIME = 0.1  # a drift's time constant, as a fraction of the longest sequence
MAX_REST_RANGE = 0.05  # of standardised inputs that count as the same rest input
MAX_POLE_Z_SCORE = 6.0  # standard errors outside a circle, beyond which no refit is tried
CLOSED_LOOP_INSTABILITY_PENALTY = 2.0  # nats: a one-sided test at about 2.5%
# Nats, for a mode that does not decay. A true one improves the log-likelihood far more than a
# redundant state or a drift can.
PERSISTENT_MODE_PENALTY = 25.0


def _compute_penalty(parameter_count: int, p_value: float = RESTRICTION_P_VALUE) -> float:
    """The improvement in nats that redundant parameters exceed with probability ``p_value``."""
    return float(scipy.special.chdtri(parameter_count, p_value)) / 2


def _add_feedthrough(fit: RestrictedFit) -> RestrictedFit:
    """Free the columns of ``D`` that pass a score test. ARX misses them for a smooth input."""
    problem = fit.problem
    has_feedthrough = fit.restriction.has_feedthrough
    is_candidate = ~has_feedthrough & ~problem.has_feedback & problem.data.u.values.any(0)
    if problem.options.feedthrough is not None or not is_candidate.any():
        return fit
    parameterisation = problem.build_parameterisation(
        fit.order, problem.data, Restriction(has_feedthrough | is_candidate)
    )
    posterior = Posterior.from_system(parameterisation, fit.system)
    factor = LaplaceApproximation(posterior, exact=False).factor
    newton_step = factor @ (posterior.gradient @ factor)
    dimensions = parameterisation.dimensions
    D_indices = dimensions.split(np.arange(dimensions.total)).D
    penalty = _compute_penalty(problem.q, FEEDTHROUGH_P_VALUE)
    for index in np.flatnonzero(is_candidate).tolist():
        rows = np.searchsorted(parameterisation.free_indices, D_indices[:, index])
        improvement = (np.linalg.lstsq(factor[rows], newton_step[rows])[0] ** 2).sum() / 2
        if improvement > penalty and not problem.detect_feedback(index):
            has_feedthrough = fit.restriction.has_feedthrough | (np.arange(problem.p) == index)
            fit = fit.refit(Restriction(has_feedthrough), [fit.system], -penalty) or fit
    return fit


def _refit_from_equilibrium(
    fit: RestrictedFit, restriction: Restriction, removed_parameter_count: int
) -> RestrictedFit | None:
    """Refit with the mean initial state at the equilibrium of the restriction's input origin."""
    system = fit.system
    u = fit.problem.data.u.values
    input_origin = fit.problem.get_input_origin(restriction)
    augmented_origin = np.append(input_origin, 1.0)
    first_change = (np.abs(u - input_origin).max(1, initial=0) > MAX_REST_RANGE).argmax()
    # The data determine the state at the input's first change better than they determine x0.
    state = system.x0
    for _ in range(first_change):
        state = system.A @ state + system.B @ augmented_origin
    equilibrium_error = system.A @ state + system.B @ augmented_origin - state
    B = system.B.copy()
    B[:, -1] = 0.0
    D = system.D.copy()
    D[:, -1] = system.C @ state + system.D @ augmented_origin
    shifted = system._replace(B=B, D=D, x0=np.zeros_like(state))
    # After a step the input is constant, so B can absorb the effect of the state offset.
    input_step = u[first_change:].mean(0) - input_origin
    compensation = np.outer(equilibrium_error, np.linalg.pinv(input_step[None]))
    compensated = shifted._replace(B=B + np.pad(compensation, ((0, 0), (0, 1))))
    return fit.refit(restriction, [shifted, compensated], _compute_penalty(removed_parameter_count))


def _assume_zero_initial_state(fit: RestrictedFit) -> RestrictedFit:
    """Start many sequences from a zero state, with no state offset, unless that is rejected."""
    system = fit.system
    if needs_burn_in(fit.problem.data, Dimensions.from_system(system)):
        return fit
    if np.trace(system.C @ system.Sigma0 @ system.C.T) > np.trace(system.V):
        return fit  # the first outputs differ by more than their noise
    restriction = replace(fit.restriction, has_zero_initial_state=True)
    n = fit.order
    restricted = _refit_from_equilibrium(fit, restriction, n + n * (n + 1) // 2)
    return restricted if restricted and restricted.optimiser.converged else fit


def _assume_rest(fit: RestrictedFit) -> RestrictedFit:
    """Start at rest if only that determines the gains, as in a step test with a short baseline."""
    u = fit.problem.data.u
    first_inputs = u.values[u.starts]
    if np.ptp(first_inputs, axis=0).max() > MAX_REST_RANGE or fit.gain_error < TARGET_GAIN_ERROR:
        return fit
    restriction = replace(fit.restriction, rest_input=first_inputs.mean(0))
    restricted = _refit_from_equilibrium(fit, restriction, fit.order)
    if restricted is None or not restricted.optimiser.converged:
        return fit
    return restricted if MIN_ERROR_REDUCTION * restricted.gain_error < fit.gain_error else fit


def _sort_modes(system: System, modulus: float) -> tuple[System, int]:
    """Transform to a Schur basis with the poles below ``modulus`` first, and count those."""
    T, U, count = scipy.linalg.schur(
        system.A, sort=lambda real, imaginary: np.hypot(real, imaginary) < modulus
    )
    transformed = system._replace(
        A=T,
        B=U.T @ system.B,
        C=system.C @ U,
        W=U.T @ system.W @ U,
        x0=U.T @ system.x0,
        Sigma0=U.T @ system.Sigma0 @ U,
    )
    return transformed, count


def _assume_drift(fit: RestrictedFit) -> RestrictedFit:
    """Disconnect the slowest modes from the inputs, if only they make the gains uncertain.

    A mode that models a drift has a pole near one, so any spurious entry of ``B`` gives it a large
    DC gain.
    """
    problem = fit.problem
    moduli = np.unique(np.abs(np.linalg.eigvals(fit.system.A)).round(12))[::-1]
    min_modulus = np.exp(-1 / (MIN_DRIFT_TIME * problem.max_length))
    best = fit
    for slower, faster in itertools.pairwise(moduli):
        if best.gain_error < TARGET_GAIN_ERROR or slower < min_modulus:
            break
        system, driven_count = _sort_modes(fit.system, (slower + faster) / 2)
        restriction = replace(fit.restriction, drift_count=fit.order - driven_count)
        penalty = _compute_penalty(restriction.drift_count * problem.p)
        if slower > problem.decay_radius:
            penalty = max(penalty, PERSISTENT_MODE_PENALTY)
        if (restricted := fit.refit(restriction, [system], penalty)) is None:
            break
        if restricted.gain_error < min(best.gain_error / MIN_ERROR_REDUCTION, MAX_GAIN_ERROR):
            best = restricted
    return best


def _refit_within_radius(
    fit: RestrictedFit, radius: float, max_loss: float
) -> RestrictedFit | None:
    system = fit.system
    A = reflect_poles(system.A, radius)
    # The mean state keeps its rate of change, so that only the deviations from it are damped.
    mean_state = fit.posterior.evaluations[0].compute_state_moments()[:-1, -1]
    B = system.B.copy()
    B[:, -1] += (system.A - A) @ mean_state
    systems = [system._replace(A=A), system._replace(A=A, B=B)]
    return fit.refit(replace(fit.restriction, max_radius=radius), systems, max_loss)


def _prefer_stable_poles(fit: RestrictedFit) -> RestrictedFit:
    """Prefer modes that decay within the longest sequence, and then modes that decay at all."""
    problem = fit.problem
    moduli = np.sort(np.abs(np.linalg.eigvals(fit.system.A)))[::-1]
    if moduli[0] < problem.decay_radius:
        return fit
    log_growth = np.log(moduli[0]) * problem.max_length
    # Without feedback, an unstable plant gives bounded data only by chance.
    is_closed_loop = problem.has_feedback.any()
    penalty = CLOSED_LOOP_INSTABILITY_PENALTY if is_closed_loop else PERSISTENT_MODE_PENALTY
    modulus_stds = compute_pole_stds(fit.system.A, fit.dynamics_factor)[:, 2]
    if (moduli < problem.decay_radius + MAX_POLE_Z_SCORE * modulus_stds).all():
        max_loss = penalty if log_growth > 1 else min(penalty, _compute_penalty(1))
        if restricted := _refit_within_radius(fit, problem.decay_radius, max_loss):
            return restricted
    is_integrator = log_growth < MAX_INTEGRATOR_GROWTH and not fit.restriction.drift_count
    if moduli[0] < STABLE_RADIUS or is_integrator:
        return fit
    return _refit_within_radius(fit, STABLE_RADIUS, penalty) or fit


def restrict_fit(unrestricted: RestrictedFit) -> tuple[RestrictedFit, float]:
    """Apply every restriction that the data support, and stability if the options require it.

    :returns: The fit, and the log-likelihood lost to required stability if that is significant.
    """
    problem = unrestricted.problem
    fit = _add_feedthrough(unrestricted)
    if unrestricted.optimiser.converged:
        fit = _assume_zero_initial_state(fit)
        if problem.p and not fit.restriction.has_zero_initial_state:
            fit = _assume_drift(_assume_rest(fit))
    fit = _prefer_stable_poles(fit)
    if not (problem.options.stable and compute_spectral_radius(fit.system.A) >= STABLE_RADIUS):
        return fit, 0.0
    if (stable_fit := _refit_within_radius(fit, STABLE_RADIUS, np.inf)) is None:
        raise DataError(
            t"{Argument('stable', True)} was given, but the filter overflows for a stable model."
        )
    loss = fit.log_likelihood - stable_fit.log_likelihood
    return stable_fit, loss if loss > CLOSED_LOOP_INSTABILITY_PENALTY else 0.0
