"""Similarity space regularisation (SimReg), as the paper prints it."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np
import optax
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..._numerics.context import numerical_context
from ..._typing import FloatArray, SignalLike
from ...data.indexes import read_data
from ...data.sequences import Sequences
from ...errors import DataError, InputError, check_count, check_positive
from ...linear.model import Model
from ...linear.validation import as_square
from ...verdict import CodedWarning, WarningCode
from ..result import Result
from .objective import Penalty, Problem
from .optimisers import Checkpoint, predict_improvement, run_bfgs, run_optax
from .parameters import Parameters, Structure, build_model, build_params, initialise_parameters

MAX_SEQUENCE_LENGTH = 20_000
MAX_PADDED_STEPS = 2_000_000  # the number of sequences times the longest one's length
DEFAULT_STEP_COUNT = 8000
DEFAULT_LEARNING_RATE = 3e-3
DEFAULT_BATCH_SIZE = 8
CONVERGENCE_TOLERANCE = 0.1  # on the improvement that a Newton step predicts, in nats


def _validate_penalty(penalty: Penalty, parameters: Parameters, structure: Structure) -> None:
    try:
        value = jax.eval_shape(
            lambda at: penalty(build_params(at, structure), at.P, at.x0), parameters
        )
    except Exception as cause:
        raise InputError(
            f"penalty(params, P, x) must be a function that JAX can trace, but it raised "
            f"{type(cause).__name__}: {cause}"
        ) from cause
    if getattr(value, "shape", None) != ():
        raise InputError(f"penalty(params, P, x) must return a scalar, not {value}.")


def optimise_parameters(
    data: Sequences,
    A0: Float[np.ndarray, "n n"],
    *,
    alpha: float,
    start: str | Model,
    seed: int = 0,
    optimiser: str | optax.GradientTransformation = "adam",
    penalty: Penalty | None = None,
    initial: Mapping[str, ArrayLike] | None = None,
    fixed: Mapping[str, ArrayLike] | None = None,
    at_rest: bool | None = None,
    steps: int = DEFAULT_STEP_COUNT,
    learning_rate: float = DEFAULT_LEARNING_RATE,
    batch_size: int = DEFAULT_BATCH_SIZE,
) -> list[Checkpoint]:
    """Run one optimisation. A seed gives the same initial point and batches for every ``alpha``."""
    rng = np.random.default_rng(seed)
    parameters, structure = initialise_parameters(
        data, A0, start, rng, initial=initial, fixed=fixed, at_rest=at_rest
    )
    if not any(
        leaf.size * is_free for leaf, is_free in zip(parameters, structure.is_free, strict=True)
    ):
        raise InputError("fixed holds every matrix, so there is nothing to learn.")
    if penalty is not None:
        _validate_penalty(penalty, parameters, structure)
    problem = Problem.from_sequences(data, structure, A0, alpha, penalty)
    if optimiser == "bfgs":
        return run_bfgs(parameters, problem, steps)
    if optimiser != "adam" and not isinstance(optimiser, optax.GradientTransformation):
        raise InputError(
            "optimiser must be one of 'adam', 'bfgs', or an optax optimiser such as "
            f"optax.adamw(1e-3), not {optimiser!r}."
        )
    checkpoints = run_optax(
        parameters,
        problem,
        optimiser=None if isinstance(optimiser, str) else optimiser,
        step_count=steps,
        learning_rate=learning_rate,
        batch_size=batch_size,
        rng=rng,
    )
    return list(checkpoints)


def select_best_checkpoint(checkpoints: Sequence[Checkpoint]) -> Checkpoint:
    """Adam at a constant rate does not converge, so the estimate is its best checkpoint."""
    best = min(checkpoints, key=lambda checkpoint: checkpoint.loss)
    if not np.isfinite(best.loss):
        raise DataError(
            "The objective overflows at the start and at every later checkpoint. Scale the data "
            "to about one, or use lgpomdp.fit, which does so itself."
        )
    return best


def _collect_warnings(improvement: float, P: FloatArray, problem: Problem) -> list[CodedWarning]:
    warnings = []
    if not improvement < CONVERGENCE_TOLERANCE:
        text = (
            f"The optimiser did not converge: a Newton step predicts an improvement of "
            f"{improvement:.3g} nats (tolerance {CONVERGENCE_TOLERANCE}). Try more steps or "
            "optimiser='bfgs', or use lgpomdp.fit."
        )
        warnings.append(CodedWarning(text, WarningCode.NOT_CONVERGED))
    if problem.alpha > 0 and problem.penalty is None and problem.structure.is_free.P:
        text = (
            "The objective does not determine P, so P x need not be the physical state. Its "
            f"smallest singular value is {np.linalg.svdvals(P)[-1]:.2g}. "
            "For physical states, give lgpomdp.fit a Prior."
        )
        warnings.append(CodedWarning(text, WarningCode.UNIDENTIFIED_STATE))
    return warnings


@numerical_context()
def fit_simreg(
    y: SignalLike,
    u: SignalLike | None = None,
    *,
    A0: ArrayLike,
    alpha: float = 1.0,
    start: str | Model = "prior",
    seed: int = 0,
    optimiser: str | optax.GradientTransformation = "adam",
    steps: int = DEFAULT_STEP_COUNT,
    learning_rate: float = DEFAULT_LEARNING_RATE,
    batch_size: int = DEFAULT_BATCH_SIZE,
    penalty: Penalty | None = None,
    initial: Mapping[str, ArrayLike] | None = None,
    fixed: Mapping[str, ArrayLike] | None = None,
    at_rest: bool | None = None,
) -> Result:
    """Learn a model by the paper's method: minimise eq. 36 over ``A, B, C, W, V`` and ``P``.

    As in the paper the noises are diagonal, and there are no offsets. For your own data, `fit` is
    faster and more dependable.

    :param y: The outputs. A sequence may have up to 20,000 steps, and the number of sequences
        times the longest may be 2,000,000.
    :param u: The inputs, laid out like ``y``.
    :param A0: The biased prior for ``A``.
    :param alpha: The weight of the penalty. Zero gives the paper's MLE.
    :param start: ``"prior"`` begins at ``A0`` with the first states as the outputs, ``"random"``
        at a random stable model, and a `Model` at its ``A``, ``B``, ``C`` and noise variances.
        ``P`` begins as the identity.
    :param seed: Selects the initial point and the batches.
    :param optimiser: ``"adam"``, ``"bfgs"``, which uses all sequences at each step, or any optax
        optimiser. Its parameters are a named tuple of ``A``, ``B``, ``C``, ``log_w``, ``log_v``,
        ``P``, ``x0`` and ``log_sigma0``, and it is passed ``value``, ``grad`` and ``value_fn`` for
        the current batch.
    :param steps: The number of steps, or for BFGS the limit on them.
    :param learning_rate: For ``"adam"``. An optax optimiser has its own.
    :param batch_size: The number of sequences in each step of Adam or an optax optimiser.
    :param penalty: A JAX function ``penalty(params, P, x)`` that returns a scalar, and replaces the
        paper's ``‖(P A − A0 P) x‖²``. It is summed over the filtered states ``x`` of all steps and
        weighted by ``alpha``. ``params`` maps ``"A"``, ``"B"``, ``"C"``, ``"W"``, ``"V"``,
        ``"x0"`` and ``"Sigma0"`` to the current arrays.
    :param initial: Initial values that replace those of ``start``, such as ``{"B": B0}``. The keys
        can be ``A``, ``B``, ``C``, ``W``, ``V``, ``P``, ``x0`` and ``Sigma0``. A covariance keeps
        its correlations and its zero variances.
    :param fixed: The same for matrices that are held at the given value.
    :param at_rest: Whether the state is zero one step before each sequence. If not, ``x0`` and the
        variances of ``Sigma0`` are learned. By default it is true only if the first outputs are
        within three typical increments of zero, and neither ``x0`` nor ``Sigma0`` is given.
    :returns: The best checkpoint. ``result.P`` maps its state to the prior's.
    :raises InputError: If an argument is invalid, or the data exceed the limits.
    """
    data = read_data(y, u)
    A0 = as_square("A0", A0)
    sequence_count = len(data.y.lengths)
    max_length = int(data.y.lengths.max())
    if max_length > MAX_SEQUENCE_LENGTH or sequence_count * max_length > MAX_PADDED_STEPS:
        raise DataError(
            f"y has {sequence_count:,} sequence(s) of up to {max_length:,} steps, but fit_simreg "
            f"takes at most {MAX_SEQUENCE_LENGTH:,} steps in one and {MAX_PADDED_STEPS:,} in their "
            "product. Use lgpomdp.fit."
        )
    if not isinstance(at_rest, bool | None):
        raise InputError(f"at_rest must be True, False or None, not {at_rest!r}.")
    checkpoints = optimise_parameters(
        data,
        A0,
        alpha=check_positive("alpha", alpha, or_zero=True),
        start=start,
        seed=check_count("seed", seed, 0),
        optimiser=optimiser,
        penalty=penalty,
        initial=initial,
        fixed=fixed,
        at_rest=at_rest,
        steps=check_count("steps", steps),
        learning_rate=check_positive("learning_rate", learning_rate),
        batch_size=check_count("batch_size", batch_size),
    )
    best = select_best_checkpoint(checkpoints)
    problem = Problem.from_sequences(data, best.structure, A0, alpha, penalty)
    improvement = predict_improvement(best.parameters, problem)
    history = np.array([(checkpoint.step, checkpoint.log_likelihood) for checkpoint in checkpoints])
    return Result(
        model=build_model(best.parameters, best.structure),
        method="simreg",
        converged=improvement < CONVERGENCE_TOLERANCE,
        log_likelihood=best.log_likelihood,
        warnings=_collect_warnings(improvement, best.parameters.P, problem),
        P=best.parameters.P,
        history=history[np.isfinite(history[:, 1])],
    )
