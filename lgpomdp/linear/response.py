"""Step and frequency responses, with standard errors by the delta method.

``dynamics_factor`` has shape ``(n + q, n + p, r)``. Its slice ``[..., k]`` is the change in
``[[A, B], [C, D]]`` per unit of the k-th of r independent standard normal variables. A standard
error is the Euclidean norm, over k, of the directional derivatives along these slices.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float
from numpy.typing import ArrayLike

from ..errors import InputError, ModelError, check_count, check_positive
from .model import Model, validate_model
from .validation import as_shape

MIN_DEFAULT_STEP_COUNT = 20
MAX_DEFAULT_STEP_COUNT = 20_000
DECAY_TIME_CONSTANTS = 6  # of the slowest stable pole, in the default step response
GROWTH_TIME_CONSTANTS = 3  # of the fastest unstable pole
UNDAMPED_PERIOD_COUNT = 5
UNIT_CIRCLE_TOLERANCE = 1e-6  # on |log|pole||; rounding splits a double pole by about 1e-8
LOG_FREQUENCY_COUNT = 400
LINEAR_FREQUENCIES_PER_STATE = 4  # a delay of n steps turns the phase by n π
LOW_FREQUENCY_MARGIN = 20  # the slowest pole's frequency, over the lowest default frequency
MAX_LOWEST_ANGLE = math.pi / 100  # radians per step
MAX_DEFAULT_ANGLE = 0.999 * math.pi  # a pole or a zero at -1 is singular at π itself
POLE_DISTANCE_TOLERANCE = 1e-12
NYQUIST_TOLERANCE = 1e-9  # relative


class StepResponse(NamedTuple):
    """The change in each output after a unit step in each input at time zero.

    :ivar times: The sample times, in the unit of ``dt``.
    :ivar values: The responses. ``values[0]`` is ``D``.
    :ivar stds: Their standard errors, or None without a ``dynamics_factor``.
    """

    times: Float[np.ndarray, " steps"]
    values: Float[np.ndarray, "steps q p"]
    stds: Float[np.ndarray, "steps q p"] | None


class FrequencyResponse(NamedTuple):
    """``C (z I − A)⁻¹ B + D`` at ``z = exp(i ω dt)``. Entries are NaN where ``z`` is a pole.

    :ivar frequencies: The angular frequencies ω, in radians per unit of ``dt``.
    :ivar magnitudes: The absolute values, in output units per input unit.
    :ivar phases: The unwrapped phases in radians. NaN where the magnitude is zero.
    :ivar magnitude_stds: Standard errors, or None without a ``dynamics_factor``.
    :ivar phase_stds: Standard errors in radians, or None without a ``dynamics_factor``.
    """

    frequencies: Float[np.ndarray, " count"]
    magnitudes: Float[np.ndarray, "count q p"]
    phases: Float[np.ndarray, "count q p"]
    magnitude_stds: Float[np.ndarray, "count q p"] | None
    phase_stds: Float[np.ndarray, "count q p"] | None


def _read_directions(
    model: Model, dynamics_factor: ArrayLike | None
) -> Float[np.ndarray, "r n+q n+p"] | None:
    """Validate the arguments, and move the factor's last axis first for batched products."""
    validate_model(model)
    if model.n_inputs == 0:
        raise ModelError("The model has no inputs, so it has no step or frequency response.")
    if dynamics_factor is None:
        return None
    shape = (model.order + model.n_outputs, model.order + model.n_inputs, None)
    return np.moveaxis(as_shape("dynamics_factor", dynamics_factor, *shape), -1, 0).copy()


def _compute_log_poles(model: Model) -> Complex[np.ndarray, " count"]:
    """The logarithms of the nonzero poles: growth rate and angle, per step."""
    poles = model.poles
    return np.log(poles[poles != 0])


def choose_step_count(model: Model) -> int:
    """Return enough steps for the stable modes to settle, unless an unstable mode dominates."""
    step_count = float(MIN_DEFAULT_STEP_COUNT)
    max_step_count = float(MAX_DEFAULT_STEP_COUNT)
    for log_pole in _compute_log_poles(model):
        growth_rate = log_pole.real
        if growth_rate < -UNIT_CIRCLE_TOLERANCE:
            step_count = max(step_count, DECAY_TIME_CONSTANTS / -growth_rate)
        elif growth_rate > UNIT_CIRCLE_TOLERANCE:
            step_count = max(step_count, GROWTH_TIME_CONSTANTS / growth_rate)
            max_step_count = min(max_step_count, GROWTH_TIME_CONSTANTS / growth_rate)
        elif abs(log_pole.imag) > UNIT_CIRCLE_TOLERANCE:
            period = 2 * math.pi / abs(log_pole.imag)
            step_count = max(step_count, UNDAMPED_PERIOD_COUNT * period)
    # A chain of n states can delay the response by n steps.
    return model.order + math.ceil(min(step_count, max_step_count))


def compute_step_response(
    model: Model,
    dynamics_factor: ArrayLike | None = None,
    *,
    dt: float | None = None,
    steps: int | None = None,
) -> StepResponse:
    """Compute the response to a unit step in each input. Offsets and ``x0`` have no effect.

    :param model: A model with at least one input.
    :param dynamics_factor: The uncertainty of the matrices, or None for no standard errors.
    :param dt: The sampling interval. None measures time in steps.
    :param steps: The number of samples. None chooses it from the poles.
    :returns: The times, the responses and their standard errors.
    :raises ModelError: If the model has no inputs, or the response overflows.
    """
    directions = _read_directions(model, dynamics_factor)
    interval = 1.0 if dt is None else check_positive("dt", dt)
    steps = choose_step_count(model) if steps is None else check_count("steps", steps)
    n = model.order
    p = model.n_inputs
    matrix = np.block([[model.A, model.B], [model.C, model.D]])
    state_and_input = np.eye(n + p, p, k=-n)  # one column for each stepped input
    state_tangents = np.zeros((0 if directions is None else len(directions), n, p))
    values = np.empty((steps, model.n_outputs, p))
    stds = np.zeros_like(values)
    with np.errstate(over="ignore", invalid="ignore"):
        for step in range(steps):
            if directions is not None:
                tangents = directions @ state_and_input + matrix[:, :n] @ state_tangents
                state_tangents = tangents[:, :n]
                stds[step] = np.linalg.norm(tangents[:, n:], axis=0)
            state_and_output = matrix @ state_and_input
            state_and_input[:n] = state_and_output[:n]
            values[step] = state_and_output[n:]
    is_finite = (np.isfinite(values) & np.isfinite(stds)).all(axis=(1, 2))
    if not is_finite.all():
        raise ModelError(
            f"The step response overflows at step {is_finite.argmin()} of steps={steps}, because "
            "A is unstable. Reduce steps."
        )
    return StepResponse(interval * np.arange(steps), values, None if directions is None else stds)


def _choose_angles(model: Model) -> Float[np.ndarray, " count"]:
    """The default frequencies in radians per step, dense enough to unwrap the phase."""
    log_poles = _compute_log_poles(model)
    natural_angles = np.abs(log_poles)
    slowest_angle = natural_angles[natural_angles > UNIT_CIRCLE_TOLERANCE].min(initial=np.inf)
    min_angle = min(slowest_angle / LOW_FREQUENCY_MARGIN, MAX_LOWEST_ANGLE)
    resonances = log_poles.imag[np.abs(log_poles.real) > UNIT_CIRCLE_TOLERANCE]
    grids = [
        np.geomspace(min_angle, MAX_DEFAULT_ANGLE, LOG_FREQUENCY_COUNT),
        np.linspace(min_angle, MAX_DEFAULT_ANGLE, LINEAR_FREQUENCIES_PER_STATE * model.order),
        resonances[(resonances > min_angle) & (resonances < MAX_DEFAULT_ANGLE)],
    ]
    return np.unique(np.concatenate(grids))


def _read_frequencies(frequencies: ArrayLike, interval: float) -> Float[np.ndarray, " count"]:
    values = as_shape("frequencies", frequencies, None)
    nyquist = math.pi / interval
    if not len(values):
        raise InputError("frequencies is empty.")
    is_valid = (values > 0) & (values <= nyquist * (1 + NYQUIST_TOLERANCE))
    if not is_valid.all():
        index = is_valid.argmin()
        raise InputError(
            f"frequencies[{index}] is {values[index]:g}, but angular frequencies must be positive "
            f"and at most the Nyquist frequency, pi / dt = {nyquist:g}."
        )
    return values


def _compute_resolvents(
    model: Model, angles: Float[np.ndarray, " count"]
) -> Complex[np.ndarray, "count n n"]:
    """``(z I − A)⁻¹`` at ``z = exp(i angle)``, or NaN where ``z`` is a pole."""
    points = np.exp(1j * angles)
    is_regular = np.abs(points[:, None] - model.poles).min(1) > POLE_DISTANCE_TOLERANCE
    resolvents = np.full((len(angles), *model.A.shape), np.nan, dtype=complex)
    shifted = points[is_regular, None, None] * np.eye(model.order) - model.A
    resolvents[is_regular] = np.linalg.inv(shifted)
    return resolvents


def _unwrap_phases(
    gains: Complex[np.ndarray, "count q p"], angles: Float[np.ndarray, " count"]
) -> Float[np.ndarray, "count q p"]:
    """Unwrap along increasing ``angles``, from -π/2 per integrator and -π for a negative gain."""
    phases = np.full(gains.shape, np.nan)
    for output_index, input_index in np.ndindex(gains.shape[1:]):
        gain = gains[:, output_index, input_index]
        rows = np.flatnonzero(np.abs(gain) > 0)
        if len(rows) < 2:
            continue
        phase = np.unwrap(np.angle(gain[rows]))
        first = rows[0]
        second = rows[min(np.searchsorted(angles[rows], 2 * angles[first]), len(rows) - 1)]
        slope = math.log(abs(gain[second] / gain[first])) / math.log(angles[second] / angles[first])
        branch_centre = (round(slope) - 1) * math.pi / 2
        turns = round((phase[0] - branch_centre) / (2 * math.pi))
        phases[rows, output_index, input_index] = phase - 2 * math.pi * turns
    return phases


def _compute_polar_stds(
    model: Model,
    directions: Float[np.ndarray, "r n+q n+p"],
    resolvents: Complex[np.ndarray, "count n n"],
    gains: Complex[np.ndarray, "count q p"],
) -> tuple[Float[np.ndarray, "count q p"], Float[np.ndarray, "count q p"]]:
    """The standard errors of the magnitude and the phase, which have no derivative at zero gain.

    With ``R`` the resolvent, ``dG = [C R, I] d[[A, B], [C, D]] [R B; I]``, and the real and
    imaginary parts of ``dG / G`` are the changes in the log magnitude and in the phase.
    """
    relative_stds = np.empty(gains.shape)
    phase_stds = np.empty(gains.shape)
    with np.errstate(invalid="ignore"):
        reciprocals = 1 / np.where(gains == 0, np.nan, gains)
    for index, resolvent in enumerate(resolvents):
        left = np.hstack([model.C @ resolvent, np.eye(model.n_outputs)])
        right = np.vstack([resolvent @ model.B, np.eye(model.n_inputs)])
        log_tangents = left @ (directions @ right) * reciprocals[index]
        relative_stds[index] = np.linalg.norm(log_tangents.real, axis=0)
        phase_stds[index] = np.linalg.norm(log_tangents.imag, axis=0)
    return np.abs(gains) * relative_stds, phase_stds


def compute_frequency_response(
    model: Model,
    dynamics_factor: ArrayLike | None = None,
    *,
    dt: float | None = None,
    frequencies: ArrayLike | None = None,
) -> FrequencyResponse:
    """Compute the magnitude and the unwrapped phase from each input to each output.

    :param model: A model with at least one input.
    :param dynamics_factor: The uncertainty of the matrices, or None for no standard errors.
    :param dt: The sampling interval. None measures time in steps.
    :param frequencies: Angular frequencies in ``(0, π / dt]``. None chooses them from the poles.
    :returns: The frequencies, the magnitudes, the phases and their standard errors.
    :raises ModelError: If the model has no inputs.
    """
    directions = _read_directions(model, dynamics_factor)
    interval = 1.0 if dt is None else check_positive("dt", dt)
    default_angles = _choose_angles(model)
    if frequencies is None:
        requested_angles = default_angles
        frequencies = default_angles / interval
    else:
        frequencies = _read_frequencies(frequencies, interval)
        requested_angles = frequencies * interval
    # The phase is unwrapped on the default grid too, since the requested one may be too coarse.
    angles = np.union1d(default_angles, requested_angles)
    rows = np.searchsorted(angles, requested_angles)
    resolvents = _compute_resolvents(model, angles)
    gains = model.C @ resolvents @ model.B + model.D
    magnitudes = np.abs(gains[rows])
    phases = _unwrap_phases(gains, angles)[rows]
    if directions is None:
        return FrequencyResponse(frequencies, magnitudes, phases, None, None)
    stds = _compute_polar_stds(model, directions, resolvents[rows], gains[rows])
    return FrequencyResponse(frequencies, magnitudes, phases, *stds)
