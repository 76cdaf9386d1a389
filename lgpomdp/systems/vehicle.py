"""The paper's lateral vehicle model (eq. 37 and 38), with this project's parameter values."""

from dataclasses import dataclass, fields

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..errors import InputError, ModelError, check_positive
from ..linear.model import Model, validate_model
from .benchmark import DEFAULT_DEVIATION, Benchmark, draw_smooth_noise, make_benchmark

STATE_LABELS = ("position (m)", "heading (rad)", "lateral speed (m/s)", "yaw rate (rad/s)")
INPUT_LABELS = ("steering (rad)",)
HIDDEN_STATES = slice(2, None)  # the lateral speed and the yaw rate
PROCESS_NOISE_STDS = (5e-5, 5e-5, 5e-4, 5e-4)
STEERING_STD = 0.01  # rad
STEERING_LENGTH_SCALE_RANGE = (5, 20)  # steps


@dataclass(frozen=True)
class Car:
    """The parameters of a single-track model. The defaults are those of a saloon car.

    :ivar mass: The mass, in kg.
    :ivar inertia: The yaw moment of inertia, in kg m².
    :ivar front_arm: The distance a from the centre of mass to the front axle, in m.
    :ivar rear_arm: The distance b from the centre of mass to the rear axle, in m.
    :ivar front_stiffness: The front cornering stiffness k₁, in N/rad. Negative, as in the paper.
    :ivar rear_stiffness: The rear cornering stiffness k₂, in N/rad. Negative too.
    :ivar speed: The constant forward speed, in m/s.
    :raises InputError: If a stiffness is not negative, or another field is not positive.
    """

    mass: float = 1500.0
    inertia: float = 2420.0
    front_arm: float = 1.14
    rear_arm: float = 1.4
    front_stiffness: float = -88_000.0
    rear_stiffness: float = -94_000.0
    speed: float = 15.0

    def __post_init__(self) -> None:
        for name in ("mass", "inertia", "front_arm", "rear_arm", "speed"):
            check_positive(name, getattr(self, name))
        if not (self.front_stiffness < 0 and self.rear_stiffness < 0):
            raise InputError(
                f"front_stiffness={self.front_stiffness} and rear_stiffness={self.rear_stiffness} "
                "must be negative, because a tyre's lateral force opposes its slip angle."
            )

    def continuous(self) -> tuple[Float[np.ndarray, "4 4"], Float[np.ndarray, "4 1"]]:
        """Compute the continuous-time dynamics of the state (y, φ, v, ω).

        :returns: The matrices A and B of ``dx/dt = A x + B δ``, where δ is the steering angle.
        """
        m = self.mass
        inertia = self.inertia
        a = self.front_arm
        b = self.rear_arm
        k1 = self.front_stiffness
        k2 = self.rear_stiffness
        u = self.speed
        A = [
            [0, u, 1, 0],
            [0, 0, 0, 1],
            [0, 0, (k1 + k2) / (m * u), (a * k1 - b * k2) / (m * u) - u],
            [0, 0, (a * k1 - b * k2) / (inertia * u), (a**2 * k1 + b**2 * k2) / (inertia * u)],
        ]
        return np.array(A), np.array([[0], [0], [-k1 / m], [-a * k1 / inertia]])


def vehicle_model(car: Car | None = None, *, obs_std: float = 0.0375, dt: float = 0.1) -> Model:
    """Discretise a car's dynamics by forward Euler.

    :param car: The car's parameters. The default is ``Car()``.
    :param obs_std: The standard deviation of the noise on both outputs.
    :param dt: The sampling interval, in seconds.
    :returns: A model with four states, whose outputs are the position and the heading. Its
        initial state is exactly zero.
    :raises InputError: If ``dt`` is so large that a stable mode of the car becomes unstable.
    """
    A, B = (car or Car()).continuous()
    lateral_poles = np.linalg.eigvals(A[HIDDEN_STATES, HIDDEN_STATES])
    max_dt = min(-2 * pole.real / abs(pole) ** 2 for pole in lateral_poles if pole.real < 0)
    if check_positive("dt", dt) >= max_dt:
        raise InputError(
            f"With dt={dt:g}, forward Euler makes a stable mode of this car unstable. "
            f"Pass a dt well below {max_dt:.2g}."
        )
    return Model(
        A=np.eye(4) + dt * A,
        B=dt * B,
        C=np.eye(2, 4),
        W=np.diag(PROCESS_NOISE_STDS) ** 2,
        V=check_positive("obs_std", obs_std) ** 2 * np.eye(2),
        Sigma0=np.zeros((4, 4)),
    )


def draw_steering(
    rng: np.random.Generator, sequence_count: int, step_count: int
) -> Float[np.ndarray, "N T 1"]:
    """Draw steering angles from Gaussian processes, with a random length scale per sequence."""
    shape = (sequence_count, step_count, 1)
    return STEERING_STD * draw_smooth_noise(rng, shape, STEERING_LENGTH_SCALE_RANGE)


class VehicleBenchmark(Benchmark):
    """A benchmark with four states, whose last two also have scores under the car's names."""

    def score(self, model: Model, P: ArrayLike | None = None) -> dict[str, float]:
        """Return `Benchmark.score`, with the aliases ``speed_nrmse`` and ``yaw_nrmse``."""
        scores = super().score(model, P)
        speed, yaw_rate = (scores[f"nrmse[{label}]"] for label in self.states[HIDDEN_STATES])
        return scores | {"speed_nrmse": speed, "yaw_nrmse": yaw_rate}


def label_as_vehicle(benchmark: Benchmark) -> Benchmark:
    """Give a benchmark with four states and one input the car's labels and score names."""
    values = {field.name: getattr(benchmark, field.name) for field in fields(benchmark)}
    values |= {"states": STATE_LABELS, "inputs": INPUT_LABELS}
    if np.array_equal(benchmark.model.C, np.eye(2, 4)):
        values["outputs"] = STATE_LABELS[:2]
    return VehicleBenchmark(**values)


def vehicle_benchmark(
    seed: int = 0,
    *,
    model: Model | None = None,
    sequences: int = 100,
    steps: int = 100,
    deviation: float = DEFAULT_DEVIATION,
) -> Benchmark:
    """Draw training data, test data and a biased prior.

    :param seed: Determines the data and the direction of the bias, whatever ``deviation`` is.
    :param model: The true model. The default is ``vehicle_model()``.
    :param sequences: The number of training sequences, and of test sequences.
    :param steps: The length of each sequence.
    :param deviation: The prior's relative bias: ``‖A0 − A‖₂ = deviation ‖A‖₂``.
    :returns: What `make_benchmark` returns for random steering. For a model with four states,
        its scores include ``speed_nrmse`` and ``yaw_nrmse``, the errors of the last two.
    :raises ModelError: If ``model`` does not have exactly one input.
    """
    model = vehicle_model() if model is None else model
    validate_model(model)
    if model.n_inputs != 1:
        raise ModelError(
            f"model has {model.n_inputs} inputs, but vehicle_benchmark draws one, the steering "
            "angle. Use make_benchmark."
        )
    benchmark = make_benchmark(
        model,
        seed,
        sequences=sequences,
        steps=steps,
        deviation=deviation,
        draw_inputs=draw_steering,
    )
    return label_as_vehicle(benchmark) if model.order == len(STATE_LABELS) else benchmark
