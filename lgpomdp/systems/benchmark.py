"""A benchmark for any linear plant: simulated data, a biased prior, and the scores of a model."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..data.sequences import as_floats
from ..errors import InputError, ModelError, check_count, check_positive
from ..linear.controller import Controller
from ..linear.inference import kalman_filter, log_likelihood
from ..linear.model import Model, validate_model
from ..linear.simulation import Trajectories, simulate
from ..linear.validation import as_shape, validate_names
from ..metrics import compute_nrmse, fit_linear_map
from .feedback import design_default_controller, is_divergent, simulate_with_feedback

DEFAULT_DEVIATION = 0.0049  # the prior's relative bias in the paper's figures
WINDOW_LENGTH_SCALES = 6  # the smoothing window is truncated at this many of the largest scale
CONSTANT_STATE_TOLERANCE = 1e-12  # on a state's standard deviation, relative to its magnitude

# Maps a generator, a sequence count N and a step count T to inputs of shape (N, T, p).
type InputSampler = Callable[[np.random.Generator, int, int], ArrayLike]


def compute_outputs(
    model: Model, x: Float[np.ndarray, "*steps n"], u: Float[np.ndarray, "*steps p"]
) -> Float[np.ndarray, "*steps q"]:
    """Return the outputs without measurement noise."""
    return x @ model.C.T + u @ model.D.T + model.output_offset


@dataclass(frozen=True, repr=False)
class Benchmark:
    """A true model, data simulated from it, and a biased prior for its A (eq. 30).

    :ivar model: The true model.
    :ivar A0: The prior's A. A random one differs from the true A on the diagonal only.
    :ivar train: The training sequences.
    :ivar test: The test sequences.
    :ivar B_error: The standard normal draws that `rough_B` scales.
    :ivar seed: The seed of the data. Pass it to a method that draws random numbers.
    :ivar states: The labels of the states.
    :ivar inputs: The labels of the inputs.
    :ivar outputs: The labels of the outputs.
    :ivar controller: The controller under which the data were simulated, or None for an open loop.
    """

    model: Model
    A0: Float[np.ndarray, "n n"]
    train: Trajectories
    test: Trajectories
    B_error: Float[np.ndarray, "n p"]
    _: KW_ONLY
    seed: int = 0
    states: Sequence[str] = ()
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    controller: Controller | None = None

    def __post_init__(self) -> None:
        for kind, symbol, count in (
            ("states", "x", self.model.order),
            ("inputs", "u", self.model.n_inputs),
            ("outputs", "y", self.model.n_outputs),
        ):
            labels = validate_names(kind, getattr(self, kind), count)
            if len(set(labels)) < len(labels):
                raise InputError(f"{kind} must be distinct, not {labels}.")
            object.__setattr__(self, kind, tuple(labels or (f"{symbol}{i}" for i in range(count))))

    def __repr__(self) -> str:
        sequence_count, step_count, _ = self.train.y.shape
        loop = "open" if self.controller is None else "closed"
        return (
            f"<Benchmark: {self.model}, seed {self.seed}, {sequence_count} training sequence(s) "
            f"of {step_count} steps in {loop} loop>"
        )

    @functools.cached_property
    def hidden_states(self) -> list[int]:
        """The indices of the states that C does not measure: ``C x`` does not determine them."""
        C = self.model.C
        rank = np.linalg.matrix_rank(C)
        masks = 1 - np.eye(self.model.order)
        return [i for i, mask in enumerate(masks) if np.linalg.matrix_rank(C * mask) == rank]

    def rough_B(self, share: float) -> Float[np.ndarray, "n p"]:
        """Perturb the true B, for use as a prior mean.

        :param share: The standard deviation of each entry's relative error.
        :returns: ``B * (1 + share * B_error)``.
        """
        return self.model.B * (1 + share * self.B_error)

    @functools.cached_property
    def _true_log_likelihood(self) -> float:
        return log_likelihood(self.model, self.test.y, self.test.u)

    def _compute_state_errors(
        self, states: Float[np.ndarray, "N T m"]
    ) -> tuple[Float[np.ndarray, " n"], float]:
        """Return each state's NRMSE, and the mean over the hidden states that are not constant."""
        x = self.test.x
        errors = np.full(self.model.order, np.nan)
        is_varying = x.std((0, 1)) > CONSTANT_STATE_TOLERANCE * np.abs(x).max((0, 1))
        if states.shape != x.shape or not is_varying.any():
            return errors, math.nan
        errors[is_varying] = compute_nrmse(states, x)[is_varying]
        hidden_indices = [i for i in self.hidden_states if is_varying[i]]
        return errors, float(errors[hidden_indices or is_varying].mean())

    def _apply_best_map(
        self, model: Model, test_means: Float[np.ndarray, "N T m"]
    ) -> Float[np.ndarray, "N T n"]:
        """Map ``test_means`` by the regression of the true training states on the filtered ones."""
        train_means = kalman_filter(model, self.train.y, self.train.u).means
        if not (np.isfinite(train_means).all() and np.isfinite(test_means).all()):
            raise ModelError("The filtered state overflows: an unstable mode is not observed.")
        if self.model.state_offset.any() or self.model.output_offset.any():
            train_means = np.insert(train_means, 0, 1.0, axis=2)
            test_means = np.insert(test_means, 0, 1.0, axis=2)
        return test_means @ fit_linear_map(train_means, self.train.x).T

    def score(self, model: Model, P: ArrayLike | None = None) -> dict[str, float]:
        """Evaluate a model on the test sequences.

        :param model: The model to evaluate, of any order.
        :param P: The transform from its state to the true state. The default is the identity.
        :returns: ``log_likelihood``, in nats per step, and ``gap``, which is the true model's
            minus that. ``mse``, the error of the filtered outputs against the noise-free ones.
            ``nrmse[LABEL]`` for each state: the RMS error of ``P x̂`` over the state's standard
            deviation, or NaN if the state is constant or ``P x̂`` has another size. ``nrmse``, the
            mean of these over the hidden states, or over all if none is hidden. ``best_nrmse``,
            that mean for the least-squares map to the true training states, which has an
            intercept if the plant has offsets.
        :raises ModelError: If the model's filter overflows, or ``P`` does not match its order.
        """
        test = self.test
        filtered = kalman_filter(model, test.y, test.u)
        means = filtered.means
        step_count = test.y.size // model.n_outputs
        with np.errstate(all="ignore"):  # a score that overflows is infinite
            states = means if P is None else means @ as_shape("P", P, None, model.order).T
            state_errors, nrmse = self._compute_state_errors(states)
            _, best_nrmse = self._compute_state_errors(self._apply_best_map(model, means))
            true_outputs = compute_outputs(self.model, test.x, test.u)
            mse = np.mean((compute_outputs(model, means, test.u) - true_outputs) ** 2)
        return {
            "log_likelihood": filtered.log_likelihood / step_count,
            "gap": (self._true_log_likelihood - filtered.log_likelihood) / step_count,
            "mse": float(mse),
            "nrmse": nrmse,
            "best_nrmse": best_nrmse,
            **{
                f"nrmse[{label}]": float(error)
                for label, error in zip(self.states, state_errors, strict=True)
            },
        }


def draw_smooth_noise(
    rng: np.random.Generator, shape: tuple[int, int, int], length_scale_range: tuple[float, float]
) -> Float[np.ndarray, "N T p"]:
    """Draw Gaussian processes of unit variance, each with a uniformly random length scale ℓ.

    White noise smoothed by a Gaussian of width ℓ/√2 has the kernel exp(−Δt²/2ℓ²).
    """
    sequence_count, step_count, input_count = shape
    max_lag = math.ceil(WINDOW_LENGTH_SCALES * length_scale_range[1])
    lags = np.arange(-max_lag, max_lag + 1)
    values = np.empty(shape)
    length_scales = rng.uniform(*length_scale_range, (sequence_count, input_count))
    for (sequence, column), length_scale in np.ndenumerate(length_scales):
        window = np.exp(-((lags / length_scale) ** 2))
        white_noise = rng.standard_normal(step_count + len(lags) - 1)
        values[sequence, :, column] = np.convolve(
            white_noise, window / np.linalg.norm(window), "valid"
        )
    return values


def _broadcast_option(name: str, value: ArrayLike, size: int) -> Float[np.ndarray, " size"]:
    """Convert a scalar, or a vector of ``size`` entries, to a finite vector."""
    array = as_floats(value, name, InputError)
    return as_shape(name, np.full(size, array) if array.ndim == 0 else array, size)


def _make_noise_sampler(
    input_count: int, input_std: ArrayLike | None, input_length_scale: ArrayLike | None
) -> InputSampler:
    stds = _broadcast_option("input_std", 1.0 if input_std is None else input_std, input_count)
    if (stds < 0).any():
        raise InputError(f"input_std must not be negative, but is {input_std!r}.")
    if input_length_scale is None:
        return lambda rng, *counts: stds * rng.standard_normal((*counts, input_count))
    low, high = _broadcast_option("input_length_scale", input_length_scale, 2)
    if not 0 < low <= high:
        raise InputError(
            "input_length_scale must be a positive number of steps or a range (minimum, maximum), "
            f"not {input_length_scale}."
        )

    def draw_inputs(rng: np.random.Generator, sequence_count: int, step_count: int) -> ArrayLike:
        return stds * draw_smooth_noise(rng, (sequence_count, step_count, input_count), (low, high))

    return draw_inputs


def make_benchmark(
    model: Model,
    seed: int = 0,
    *,
    sequences: int = 100,
    steps: int = 100,
    deviation: float = DEFAULT_DEVIATION,
    A0: ArrayLike | None = None,
    input_std: ArrayLike | None = None,
    input_length_scale: ArrayLike | None = None,
    draw_inputs: InputSampler | None = None,
    controller: Controller | None = None,
    states: Sequence[str] = (),
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
) -> Benchmark:
    """Draw training data, test data and a biased prior for any plant.

    A plant runs in open loop, integrators included, unless ``controller`` is given or a mode would
    more than double within a sequence. In closed loop, the drawn inputs are added to the
    controller's action, and ``u`` is their sum.

    :param model: The true model.
    :param seed: Determines the data and the direction of the bias, whatever ``deviation`` is.
    :param sequences: The number of training sequences, and of test sequences.
    :param steps: The length of each sequence.
    :param deviation: The prior's relative bias: ``‖A0 − A‖₂ = deviation ‖A‖₂``.
    :param A0: A prior to use for every seed, in place of the random one that ``deviation`` scales.
    :param input_std: The standard deviation of the Gaussian inputs: a scalar, or one value for
        each input. The default is one.
    :param input_length_scale: Makes the inputs smooth, with the kernel exp(−Δt²/2ℓ²). It is ℓ in
        steps, or a range from which ℓ is drawn for each sequence. The default is white noise.
    :param draw_inputs: Replaces the Gaussian inputs. ``draw_inputs(rng, sequences, steps)`` takes
        a NumPy generator and returns an array ``(sequences, steps, p)``.
    :param controller: A result of `design_lqg`. Its gain acts on the predicted state, so that
        ``u[t]`` does not reveal the noise in ``y[t]``. For an unstable plant, the default is an
        LQG controller designed on ``model``.
    :param states: The labels of the states, for scores and figures.
    :param inputs: The labels of the inputs.
    :param outputs: The labels of the outputs.
    :returns: The true ``model``, the prior ``A0``, and the data ``train`` and ``test``.
    :raises ModelError: If the plant is unstable and has no inputs, is not stabilisable or is not
        detectable, or if ``controller`` does not stabilise it.
    """
    validate_model(model)
    shape = (check_count("sequences", sequences), check_count("steps", steps))
    if draw_inputs is None:
        draw_inputs = _make_noise_sampler(model.n_inputs, input_std, input_length_scale)
    elif input_std is not None or input_length_scale is not None:
        raise InputError("draw_inputs replaces input_std and input_length_scale, so omit them.")
    elif not callable(draw_inputs):
        raise InputError(
            "draw_inputs must be a function of (rng, sequences, steps), not "
            f"{type(draw_inputs).__name__}."
        )
    prior_rng, *data_rngs = np.random.default_rng(check_count("seed", seed, 0)).spawn(3)
    excitations = [
        as_shape("draw_inputs(...)", draw_inputs(rng, *shape), *shape, model.n_inputs)
        for rng in data_rngs
    ]
    if controller is None and is_divergent(model, steps):
        controller = design_default_controller(model, excitations[0])
    train, test = (
        simulate(model, excitation, seed=rng)
        if controller is None
        else simulate_with_feedback(model, controller, excitation, rng)
        for excitation, rng in zip(excitations, data_rngs, strict=True)
    )
    if A0 is None:
        bias = prior_rng.standard_normal(model.order)
        bias *= check_positive("deviation", deviation, or_zero=True) / np.abs(bias).max()
        A0 = model.A + np.diag(bias) * np.linalg.norm(model.A, 2)
    return Benchmark(
        model,
        as_shape("A0", A0, model.order, model.order),
        train,
        test,
        prior_rng.standard_normal(model.B.shape),
        seed=seed,
        states=states,
        inputs=inputs,
        outputs=outputs,
        controller=controller,
    )
