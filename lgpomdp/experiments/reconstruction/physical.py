"""From the fitted matrices to physical values, and how well the curves determine each."""

import numpy as np
import pandas as pd
import scipy.optimize
from jaxtyping import Float

from ...errors import check_positive
from ...systems import paper
from ...systems.paper import TIME_STEP
from ...systems.vehicle import Car, vehicle_model
from .candidate import DrawLayout, Setup
from .curves import HEADING, PLOTTED_STATES, compute_residuals, compute_rms

CAR_NAMES = ["u", "a", "b", "I_zz / m", "k₁ / m", "k₂ / m"]
PROCESS_NAMES = [f"process std {state}" for state in "yφvω"]
OUTPUT_NAMES = [f"output std {output}" for output in "yφ"]
INITIAL_NAMES = [f"initial std {state}" for state in "yφvω"]
AMPLITUDE_NAMES = [f"steering {panel}" for panel in PLOTTED_STATES]
NAMES = [
    *CAR_NAMES,
    *PROCESS_NAMES,
    *OUTPUT_NAMES,
    *INITIAL_NAMES,
    "bias scale",
    *AMPLITUDE_NAMES,
    "period",
]
HAS_LENGTH_UNIT = np.array([True, False, True, False])  # for each state
DIFFERENCE_STEP = 1e-5  # relative, for the Jacobian
MAX_ITERATIONS = 4


def estimate_speeds(setup: Setup) -> pd.Series:
    """Solve ``δAᵢᵢ = s Uᵢ Σⱼ≠ᵢ |Aᵢⱼ|`` for the speed, in a set-up of `fit_prior`.

    The row of φ has no length in it, and gives s.

    :returns: The speed that each of the other rows implies, by state.
    """
    ratios = setup.bias / setup.layout.stream.draw_uniform()
    row_sums = TIME_STEP * ratios / ratios[HEADING]
    return pd.Series(
        {
            "y": row_sums[0] / TIME_STEP - 1,
            "v": row_sums[2] / abs(setup.A[2, 3]),
            "ω": abs(setup.A[3, 2]) / row_sums[3],
        }
    )


def convert_setup(setup: Setup, speed: float) -> pd.Series:
    """Invert eq. 37 for a set-up of `fit_prior`, given the ``speed``. Returns values by `NAMES`."""
    units = np.where(HAS_LENGTH_UNIT, speed, 1.0)
    A_c = (units[:, None] * setup.A / units - np.eye(4)) / TIME_STEP
    B_v, B_w = (units * setup.B[:, 0])[2:] / TIME_STEP
    # Per unit mass: k₁ + k₂, a k₁ − b k₂ and a² k₁ + b² k₂.
    stiffness_sum = speed * A_c[2, 2]
    first_moment = speed * (A_c[2, 3] + speed)
    inertia = first_moment / (speed * A_c[3, 2])
    second_moment = speed * inertia * A_c[3, 3]
    a = inertia * B_w / B_v
    b = (second_moment - a * first_moment) / (a * stiffness_sum - first_moment)
    k1 = (first_moment + b * stiffness_sum) / (a + b)
    steering_unit = -B_v / k1
    values = [
        *(speed, a, b, inertia, k1, stiffness_sum - k1),
        *(units * setup.process_stds),
        *(units[:2] * setup.output_stds),
        *(units * setup.initial_stds),
        (setup.bias / setup.layout.stream.draw_uniform())[HEADING] / TIME_STEP,
        *(steering_unit * setup.amplitudes[panel] for panel in PLOTTED_STATES),
        setup.period,
    ]
    return pd.Series(values, NAMES)


def get_library_values() -> pd.Series:
    """Return the values of `lgpomdp.systems.paper`, by `NAMES`."""
    car = paper.PAPER_CAR
    values = [
        *(car.speed, car.front_arm, car.rear_arm),
        *np.divide([car.inertia, car.front_stiffness, car.rear_stiffness], car.mass),
        *paper.PROCESS_NOISE_STDS,
        *paper.OUTPUT_NOISE_STDS,
        *paper.INITIAL_STDS,
        paper.FIGURE_BIAS_SCALE,
        *(paper.FIGURE_RUNS[panel].amplitude for panel in PLOTTED_STATES),
        paper.SINUSOID_PERIOD,
    ]
    return pd.Series(values, NAMES)


def compute_curves(values: pd.Series, layout: DrawLayout) -> pd.DataFrame:
    """Compute the seven curves from physical ``values``, which are indexed by `NAMES`."""
    speed, a, b, inertia, k1, k2 = values[CAR_NAMES]
    model = vehicle_model(Car(1.0, inertia, a, b, k1, k2, speed), dt=TIME_STEP)
    row_sums = np.abs(model.A).sum(1) - np.abs(np.diag(model.A))
    return Setup(
        A=model.A,
        B=model.B,
        process_stds=values[PROCESS_NAMES].to_numpy(),
        output_stds=values[OUTPUT_NAMES].to_numpy(),
        initial_stds=values[INITIAL_NAMES].to_numpy(),
        bias=values["bias scale"] * layout.stream.draw_uniform() * row_sums,
        amplitudes=dict(zip(PLOTTED_STATES, values[AMPLITUDE_NAMES], strict=True)),
        period=values["period"],
        layout=layout,
    ).compute_curves()


def _get_scales(values: pd.Series) -> pd.Series:
    """The size of each value, or one for the initial stds of v and ω, which may be zero."""
    return values.abs().mask(values.index.isin(INITIAL_NAMES[2:]), 1.0)


def refine_values(
    published: pd.DataFrame, values: pd.Series, layout: DrawLayout, free_names: list[str] = NAMES
) -> pd.DataFrame:
    """Fit the ``values`` in ``free_names`` together to the columns of ``published``.

    :returns: Each free ``value``, and its ``bound``: to first order, the most that it can change,
        with the others free, if the curves change by the RMS error of the worst-fitted one.
    """
    scales = _get_scales(values)[free_names]

    def update_values(factors: Float[np.ndarray, " free"]) -> pd.Series:
        return values + (scales * (factors - 1)).reindex(NAMES, fill_value=0.0)

    solution = scipy.optimize.least_squares(
        lambda x: compute_residuals(compute_curves(update_values(x), layout), published),
        np.ones(len(free_names)),
        diff_step=DIFFERENCE_STEP,
        gtol=None,
        max_nfev=MAX_ITERATIONS,
    )
    refined = update_values(solution.x)
    error_norm = compute_worst_rms(published, refined, layout) * np.sqrt(len(solution.fun))
    bounds = scales * np.linalg.norm(np.linalg.pinv(solution.jac), axis=1) * error_norm
    return pd.DataFrame({"value": refined[free_names], "bound": bounds})


def compute_worst_rms(published: pd.DataFrame, values: pd.Series, layout: DrawLayout) -> float:
    """Return the largest RMS error among the columns of ``published``."""
    return (compute_curves(values, layout)[published.columns] - published).apply(compute_rms).max()


def measure_near_misses(
    published: pd.DataFrame, values: pd.Series, layout: DrawLayout, fraction: float
) -> pd.Series:
    """Return `compute_worst_rms` with each of ``values`` alone increased by ``fraction`` of it."""
    changes = np.diag(check_positive("fraction", fraction) * _get_scales(values))
    errors = [compute_worst_rms(published, values + change, layout) for change in changes]
    return pd.Series(errors, values.index)
