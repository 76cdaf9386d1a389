"""Minimise SimReg's objective: by the paper's Adam, another optax optimiser, or BFGS."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.optimize
from jaxtyping import Array, Int

from ..._numerics.compilation import SHORT_LOOP_OPTIONS, jit_with_cache
from ..._typing import FloatArray, PyTree
from .objective import Problem, compute_objective
from .parameters import Parameters, Structure

CHECKPOINT_INTERVAL = 100  # optax steps
BFGS_CHECKPOINT_INTERVAL = 20
BFGS_GRADIENT_TOLERANCE = 1e-7  # of the objective per step of the data
MANTISSA_BITS = 12  # that are kept of each gradient and update
INITIAL_MANTISSA_BITS = 24
EXPONENT_BITS = 11  # float64's
# For the finite-difference Hessian.
RELATIVE_STEP = 1e-7
MIN_PARAMETER_SCALE = 1e-2
MIN_CURVATURE_SCALE = 1e-6
MIN_SCALED_CURVATURE = 1e-9


type OptimiserCarry = tuple[Parameters, PyTree]


class Checkpoint(NamedTuple):
    """An iterate, with its objective and log-likelihood on all training data."""

    step: int
    loss: float
    log_likelihood: float
    parameters: Parameters
    structure: Structure


_value_and_grad = jax.value_and_grad(compute_objective, has_aux=True)
_evaluate_objective = jit_with_cache(compute_objective)
_differentiate_objective = jit_with_cache(_value_and_grad)


def make_checkpoint(step: int, parameters: Parameters, problem: Problem) -> Checkpoint:
    loss, log_likelihood = map(float, _evaluate_objective(parameters, problem))
    loss = loss if np.isfinite(loss) else np.inf
    return Checkpoint(
        step, loss, log_likelihood, jax.tree.map(np.asarray, parameters), problem.structure
    )


def _round_mantissas[Tree](tree: Tree, bit_count: int = MANTISSA_BITS) -> Tree:
    """Drop the last bits, in which processors differ, so that a seed gives one run on all of them.

    Adam at a constant rate is chaotic, and would amplify those bits into another model. The
    rounding error of a gradient remains far below the sampling noise of its batch.
    """
    return jax.tree.map(lambda leaf: jax.lax.reduce_precision(leaf, EXPONENT_BITS, bit_count), tree)


def _mask_fixed(tree: Parameters, structure: Structure) -> Parameters:
    return jax.tree.map(lambda leaf, is_free: leaf * is_free, tree, structure.is_free)


def initialise_optimiser(
    initial: Parameters, structure: Structure, transform: optax.GradientTransformation
) -> OptimiserCarry:
    """Round the free parameters, which may come from a processor's own logarithm."""
    rounded = _round_mantissas(initial, INITIAL_MANTISSA_BITS)
    parameters = jax.tree.map(jnp.where, structure.is_free, rounded, initial)
    return parameters, transform.init(parameters)


def take_step(
    carry: OptimiserCarry, batch: Problem, transform: optax.GradientTransformation
) -> OptimiserCarry:
    """One update. A batch on which the filter overflows is skipped."""
    parameters, state = carry
    (loss, _), gradient = _value_and_grad(parameters, batch)
    gradient = _mask_fixed(_round_mantissas(gradient), batch.structure)
    updates, state = optax.with_extra_args_support(transform).update(
        gradient,
        state,
        parameters,
        value=loss,
        grad=gradient,
        value_fn=lambda trial: compute_objective(trial, batch)[0],
    )
    updates = _mask_fixed(_round_mantissas(updates), batch.structure)
    updated = optax.apply_updates(parameters, updates), state
    is_finite = jnp.isfinite(sum((leaf**2).sum() for leaf in gradient))
    return jax.tree.map(lambda new, old: jnp.where(is_finite, new, old), updated, carry)


@functools.partial(jit_with_cache, static_argnames="optimiser", compiler_options=SHORT_LOOP_OPTIONS)
def _take_steps(
    initial: OptimiserCarry,
    problem: Problem,
    learning_rate: np.float64,
    batches: Int[np.ndarray, "interval batch"],
    count: np.int64,
    optimiser: optax.GradientTransformation | None,
) -> OptimiserCarry:
    """An ``optimiser`` of None is Adam, whose traced ``learning_rate`` needs no new executable."""
    transform = optimiser or optax.adam(learning_rate)

    def advance(i: Array, carry: OptimiserCarry) -> OptimiserCarry:
        return take_step(carry, problem.select_sequences(batches[i]), transform)

    return jax.lax.fori_loop(0, count, advance, initial)


def run_optax(
    initial: Parameters,
    problem: Problem,
    *,
    optimiser: optax.GradientTransformation | None,
    step_count: int,
    learning_rate: float,
    batch_size: int,
    rng: np.random.Generator,
) -> Iterator[Checkpoint]:
    """Take ``step_count`` steps, on batches of sequences drawn with replacement."""
    sequence_count = int(np.count_nonzero(problem.lengths))
    transform = optimiser or optax.adam(learning_rate)
    carry = jax.device_put(initialise_optimiser(initial, problem.structure, transform))
    problem = jax.device_put(problem)
    batches = np.tile(np.arange(min(sequence_count, batch_size)), (CHECKPOINT_INTERVAL, 1))
    yield make_checkpoint(0, carry[0], problem)
    for step in range(0, step_count, CHECKPOINT_INTERVAL):
        if sequence_count > batch_size:
            batches = rng.integers(sequence_count, size=(CHECKPOINT_INTERVAL, batch_size))
        count = min(CHECKPOINT_INTERVAL, step_count - step)
        carry = _take_steps(
            carry, problem, np.float64(learning_rate), batches, np.int64(count), optimiser
        )
        yield make_checkpoint(step + count, carry[0], problem)


class _VectorObjective:
    """The objective and its gradient as a function of one vector of the free parameters."""

    def __init__(self, initial: Parameters, problem: Problem) -> None:
        self.problem = jax.device_put(problem)
        self._template = initial
        self._values = np.concatenate(initial, axis=None)
        sizes = [leaf.size for leaf in initial]
        self._ends = np.cumsum(sizes)
        self._is_free = np.repeat(problem.structure.is_free, sizes) > 0
        self.initial = self._values[self._is_free]

    def unflatten(self, vector: FloatArray) -> Parameters:
        values = self._values.copy()
        values[self._is_free] = vector
        pairs = zip(self._template, self._ends, strict=True)
        return Parameters(*(values[end - a.size : end].reshape(a.shape) for a, end in pairs))

    def __call__(self, vector: FloatArray) -> tuple[float, FloatArray]:
        (loss, _), leaves = _differentiate_objective(self.unflatten(vector), self.problem)
        gradient = np.concatenate([np.ravel(leaf) for leaf in leaves])[self._is_free]
        is_finite = np.isfinite(float(loss)) and np.isfinite(gradient).all()
        return (float(loss), gradient) if is_finite else (np.inf, np.zeros_like(vector))


def run_bfgs(initial: Parameters, problem: Problem, max_iterations: int) -> list[Checkpoint]:
    """Run SciPy's BFGS on all sequences at once."""
    objective = _VectorObjective(initial, problem)
    iterates = [objective.initial]
    row_count = problem.lengths.sum()

    def evaluate_mean(vector: FloatArray) -> tuple[float, FloatArray]:
        loss, gradient = objective(vector)
        return loss / row_count, gradient / row_count

    with np.errstate(all="ignore"):  # the line search meets infinite losses
        scipy.optimize.minimize(
            evaluate_mean,
            objective.initial,
            jac=True,
            method="BFGS",
            callback=iterates.append,
            options={"maxiter": max_iterations, "gtol": BFGS_GRADIENT_TOLERANCE},
        )
    steps = sorted({*range(0, len(iterates), BFGS_CHECKPOINT_INTERVAL), len(iterates) - 1})
    return [make_checkpoint(i, objective.unflatten(iterates[i]), objective.problem) for i in steps]


def predict_improvement(parameters: Parameters, problem: Problem) -> float:
    """The decrease of the objective that a Newton step predicts: zero at a stationary point.

    It uses absolute curvatures, since changes of coordinates leave some of them near zero.
    """
    objective = _VectorObjective(parameters, problem)
    point = objective.initial
    steps = np.diag(RELATIVE_STEP * np.maximum(np.abs(point), MIN_PARAMETER_SCALE))
    rows = [(objective(point + h)[1] - objective(point - h)[1]) / (2 * h.max()) for h in steps]
    hessian = (np.array(rows) + np.transpose(rows)) / 2
    scale = np.sqrt(np.abs(np.diag(hessian))).clip(MIN_CURVATURE_SCALE)
    curvatures, directions = np.linalg.eigh(hessian / np.outer(scale, scale))
    gradient = directions.T @ (objective(point)[1] / scale)
    return float(np.sum(gradient**2 / np.abs(curvatures).clip(MIN_SCALED_CURVATURE)) / 2)
