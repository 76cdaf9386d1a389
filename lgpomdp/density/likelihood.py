"""The likelihood of a transition matrix ``K[y, x] = h ρ(x|y)``, with its exact derivatives.

The symbols e_t, α_t, c_t and u_t, and the rows of K with actions, are those of `recursion`.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from .._numerics.context import numerical_context
from .._typing import FloatArray
from . import recursion
from .grid import Grid
from .recursion import BAND_WIDTH, CHUNK_LENGTH, BackwardCarry, Chunk, ForwardCarry, Tape
from .series import ObservationSeries

MAX_DISTANCE = 1e100  # in standard deviations; its square must not overflow
BAND_TOLERANCE = 1e-6  # the fraction of a step's likelihood that a band may omit, in the worst case
BAUM_WELCH_PSEUDOCOUNT = 1e-9
# One call of the sensitivity recursion processes so many directions and steps.
DIRECTION_BLOCK_SIZE = 24
STEP_BLOCK_SIZE = 512
# The gradient is split into at least so many segments an action, but none is shorter than this.
MIN_SEGMENT_COUNT = 100
MIN_SEGMENT_LENGTH = 4
# A batch of segment gradients fits in the CPU cache, unless it would then have too few segments.
CACHED_BATCH_ENTRIES = 2**18
MIN_BATCH_SIZE = 32
MAX_BATCH_ENTRIES = 2**21

type GridMatrix = Float[np.ndarray, "rows cells"]  # axes: action and previous state, next state
type RowDirections = Float[np.ndarray, "directions rows"]
type CellDirections = Float[np.ndarray, "directions cells"]


class GradientFactors(NamedTuple):
    """α_{t−1} and u_t. The derivative of step t along p qᵀ is (α_{t−1}·p)(u_t·q)."""

    previous_alpha: Float[np.ndarray, "steps rows"]  # zero in the rows of the other actions
    u: Float[np.ndarray, "steps cells"]


class SegmentGradients(NamedTuple):
    """The contributions of some segments of the data to the gradient."""

    K: Float[np.ndarray, "segments rows cells"]
    log_obs_std: Float[np.ndarray, " segments"]  # zero unless the evaluation is ``with_noise``


def _multiply_by_initial_prior(
    mean: FloatArray, precision: FloatArray, series: ObservationSeries, grid: Grid
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Multiply Gaussians by the first state's prior. Returns means, precisions and log-scales.

    The product is analytic, since on the grid it underflows for a first value far from the prior.
    """
    prior_mean = grid.compute_index(series.initial[0])
    prior_precision = (grid.cell_width / max(series.initial[1], grid.resolution)) ** 2
    distances = np.arange(grid.cell_count) - prior_mean
    log_mass = np.logaddexp.reduce(-prior_precision * distances**2 / 2)
    gain = precision / (precision + prior_precision)
    innovation = mean - prior_mean
    log_scale = -gain * prior_precision * innovation**2 / 2 - log_mass
    return prior_mean + gain * innovation, precision + prior_precision, log_scale


def normalise_rows(counts: FloatArray) -> FloatArray:
    """Divide by the sums along the last axis."""
    return counts / counts.sum(-1, keepdims=True)


def _pad_to_chunks(column: np.ndarray) -> np.ndarray:
    """Pad one value for each step with zeros, and put each chunk in a row."""
    padding = np.zeros(-len(column) % CHUNK_LENGTH, column.dtype)
    return np.append(column, padding).reshape(-1, CHUNK_LENGTH)


def _split_into_chunks(*columns: np.ndarray) -> list[Chunk]:
    """Pad the per-step fields of `Chunk` with zeros, and split them."""
    length = len(columns[0])
    rows = map(_pad_to_chunks, columns)
    step_counts = np.minimum(length - np.arange(0, length, CHUNK_LENGTH), CHUNK_LENGTH)
    return list(map(Chunk, *rows, step_counts.astype(np.int32), strict=True))


class Likelihood:
    """Observations on a grid. An ``obs_std`` below the grid's resolution is increased to it."""

    def __init__(self, series: ObservationSeries, grid: Grid) -> None:
        self.series = series
        self.grid = grid
        self.transition_count = series.transition_count
        self.emission_std = std = max(series.obs_std, grid.resolution)
        is_observed = ~np.isnan(series.z)
        self._has_missing_values = not is_observed.all()

        z = np.where(is_observed, series.z, 0.0).clip(-MAX_DISTANCE * std, MAX_DISTANCE * std)
        mean = grid.compute_index(z)
        precision = is_observed * (grid.cell_width / std) ** 2
        log_peaks = -math.log(std * math.sqrt(2 * math.pi)) * is_observed
        starts = np.flatnonzero(series.is_first)
        mean[starts], precision[starts], log_scale = _multiply_by_initial_prior(
            mean[starts], precision[starts], series, grid
        )
        log_peaks[starts] += log_scale
        nearest = np.rint(mean.clip(0, grid.cell_count - 1))
        offset = mean - nearest
        self._log_scales = log_peaks - precision * offset**2 / 2  # factored out of each e_t
        first_rows = series.step_actions * grid.cell_count
        self.chunks = _split_into_chunks(
            nearest.astype(int), offset, precision, series.is_first, first_rows
        )

    @functools.cached_property
    def previous_actions(self) -> Int[np.ndarray, "chunks steps"]:
        """The action before each step. At the first step of a sequence it has no effect."""
        return _pad_to_chunks(np.roll(self.series.step_actions, 1))

    def compute_noise_scores(
        self, chunk_index: int, moments: Float[np.ndarray, "steps 2"]
    ) -> Float[np.ndarray, " steps"]:
        """A chunk's derivatives in log ``emission_std``: E[(z − x)²] / σ² − 1, or 0 without z.

        ``moments`` are the first two smoothed moments of each state's cell index.
        """
        start = chunk_index * CHUNK_LENGTH
        z = self.grid.compute_index(self.series.z[start : start + CHUNK_LENGTH])
        mean, mean_square = moments[: len(z)].T
        squares = z * (z - 2 * mean) + mean_square
        scores = squares * (self.grid.cell_width / self.emission_std) ** 2 - 1
        return _pad_to_chunks(np.where(np.isnan(z), 0.0, scores))[0]

    @functools.cached_property
    @numerical_context()
    def emissions(self) -> list[Float[Array, "steps cells"]]:
        """Each chunk's e_t on the whole grid."""
        return [recursion.compute_emissions(chunk, self.grid.cell_count) for chunk in self.chunks]

    def select_band_width(self, K: GridMatrix) -> int:
        """The number of cells that the filter needs at each step: `BAND_WIDTH`, or all.

        Compare a path through a cell outside the band with the same path through the nearest cell.
        The band suffices if their emission ratio is negligible for any two transitions of ``K``.
        """
        cell_count = self.grid.cell_count
        if self._has_missing_values or cell_count <= BAND_WIDTH:
            return cell_count
        precision = (self.grid.cell_width / self.emission_std) ** 2
        emission_ratio = math.exp(-((BAND_WIDTH / 2) ** 2 - 0.25) * precision / 2)
        is_accurate = emission_ratio < BAND_TOLERANCE * (K.min() / K.max()) ** 2
        return BAND_WIDTH if is_accurate else cell_count

    @numerical_context()
    def run_filter(self, K: GridMatrix, *, with_moments: bool) -> list[FloatArray]:
        """Each c_t and, if ``with_moments``, each state's mean and variance in cell indices."""
        carry = ForwardCarry(np.zeros(self.select_band_width(K)), np.int64(0))
        outputs = []
        for chunk in self.chunks:
            carry, chunk_outputs = recursion.filter_chunk(K, carry, chunk, with_moments)
            outputs.append(chunk_outputs)
        step_count = len(self._log_scales)
        return [np.concatenate(column)[:step_count] for column in zip(*outputs, strict=True)]

    def convert_normalisers(self, c: FloatArray) -> Float[np.ndarray, " steps"]:
        """Convert each c_t to log p(z_t | z_0, ..., z_{t−1})."""
        with np.errstate(divide="ignore"):
            return np.log(c[: len(self._log_scales)]) + self._log_scales

    def compute_log_terms(self, K: GridMatrix) -> Float[np.ndarray, " steps"]:
        """Each step's term of the log-likelihood."""
        return self.convert_normalisers(*self.run_filter(K, with_moments=False))

    def evaluate(self, K: GridMatrix, *, with_noise: bool = False) -> LikelihoodEvaluation:
        """Run the forward pass, and keep what the derivatives need.

        If ``with_noise``, they include the derivative in the logarithm of ``emission_std``.
        """
        return LikelihoodEvaluation(self, K, with_noise)

    def run_baum_welch(self, iteration_count: int) -> GridMatrix:
        """The expected transition counts after EM on an unconstrained K, which starts uniform."""
        cell_count = self.grid.cell_count
        counts = np.ones((self.series.action_count * cell_count, cell_count))
        for _ in range(iteration_count):
            K = normalise_rows(counts + BAUM_WELCH_PSEUDOCOUNT)
            counts = K * self.evaluate(K).gradient
        return counts


class LikelihoodEvaluation:
    """The log-likelihood at one K, and its derivatives, which are computed on demand.

    A direction is a matrix p qᵀ, with p a function of the row of K and q of the next state.
    """

    @numerical_context()
    def __init__(self, likelihood: Likelihood, K: GridMatrix, with_noise: bool) -> None:
        self.K = K
        self._likelihood = likelihood
        self._with_noise = with_noise
        self._chunks = likelihood.chunks
        self._e = likelihood.emissions
        # The allocator reuses one large block, but returns many small ones to the system.
        shape = (len(self._chunks), CHUNK_LENGTH, K.shape[1])
        alphas = np.empty((shape[0] * CHUNK_LENGTH + 1, shape[2]))
        alphas[-1] = 0.0
        self._previous_alpha = alphas[:-1].reshape(shape)
        self._alpha = alphas[1:].reshape(shape)
        self._c = np.empty(shape[:2])
        carry = ForwardCarry(np.zeros(shape[2]), np.int64(0))
        for index, chunk in enumerate(self._chunks):
            carry, self._previous_alpha[index], self._c[index] = recursion.run_forward(
                K, carry, self._e[index], chunk
            )
        self.log_terms = likelihood.convert_normalisers(self._c.ravel())
        self.value = float(self.log_terms.sum())
        self.beliefs = alphas[1 : len(self.log_terms) + 1]  # each α_t
        self.beliefs[-1] = carry.alpha

    def _expand_previous_alpha(self, index: int, length: int) -> Float[np.ndarray, "steps rows"]:
        """The first α_{t−1} of a chunk, each in the rows of the action that followed it."""
        alpha = self._previous_alpha[index, :length]
        if (action_count := self._likelihood.series.action_count) == 1:
            return alpha
        expanded = np.zeros((length, action_count, alpha.shape[1]))
        expanded[np.arange(length), self._likelihood.previous_actions[index, :length]] = alpha
        return expanded.reshape(length, -1)

    def _iterate_backward(self, multiple: int) -> Iterator[tuple[GradientFactors, FloatArray]]:
        """Yield each chunk's factors and noise scores, last first, padded to a ``multiple``."""
        cell_count = self.K.shape[1]
        blocks = self.K.reshape(-1, cell_count, cell_count)
        K_transposed = np.ascontiguousarray(blocks.swapaxes(1, 2)).reshape(self.K.shape)
        carry = BackwardCarry(np.zeros(cell_count), np.True_)
        for index, chunk in reversed(list(enumerate(self._chunks))):
            alpha = self._alpha[index] if self._with_noise else None
            with numerical_context():
                carry, u, moments = recursion.run_backward(
                    K_transposed, carry, self._e[index], self._c[index], chunk, alpha
                )
            scores = np.zeros(CHUNK_LENGTH)
            if self._with_noise:
                scores = self._likelihood.compute_noise_scores(index, np.asarray(moments))
            length = math.ceil(chunk.step_count / multiple) * multiple
            previous_alpha = self._expand_previous_alpha(index, length)
            yield GradientFactors(previous_alpha, np.asarray(u)[:length]), scores[:length]

    @functools.cached_property
    def _backward_outputs(self) -> list[tuple[GradientFactors, FloatArray]]:
        return list(self._iterate_backward(STEP_BLOCK_SIZE))[::-1]

    @property
    def factors(self) -> list[GradientFactors]:
        """The factors of each chunk, in time order."""
        return [factors for factors, _ in self._backward_outputs]

    @functools.cached_property
    def gradient(self) -> GridMatrix:
        """Σ α_{t−1} u_tᵀ. Its elementwise product with K is the expected transition counts."""
        return np.asarray(sum(alpha.T @ u for alpha, u in self.factors))

    @property
    def noise_gradient(self) -> float:
        """The derivative in the logarithm of ``emission_std``, if evaluated ``with_noise``."""
        return float(sum(scores.sum() for _, scores in self._backward_outputs))

    def iterate_segment_gradients(self) -> Iterator[SegmentGradients]:
        """Yield the contributions of equally long segments to the gradient, in batches."""
        segment_count = MIN_SEGMENT_COUNT * self._likelihood.series.action_count
        max_length = max(len(self.log_terms) / segment_count, MIN_SEGMENT_LENGTH)
        length = 2 ** int(math.log2(min(max_length, CHUNK_LENGTH)))
        batch_size = max(CACHED_BATCH_ENTRIES // self.K.size, MIN_BATCH_SIZE)
        batch_size = max(min(batch_size, MAX_BATCH_ENTRIES // self.K.size), 1)
        for factors, scores in self._iterate_backward(length):
            alpha, u = (array.reshape(-1, length, array.shape[1]) for array in factors)
            noise_gradients = scores.reshape(-1, length).sum(1)
            for start in range(0, len(u), batch_size):
                batch = slice(start, start + batch_size)
                K_gradients = alpha[batch].swapaxes(1, 2) @ u[batch]
                yield SegmentGradients(K_gradients, noise_gradients[batch])

    @numerical_context()
    def compute_hessian(
        self, p: RowDirections, q: CellDirections
    ) -> Float[np.ndarray, "directions directions"]:
        """The second derivatives along the directions ``p[i] q[i]ᵀ``."""
        padding = ((0, -len(p) % DIRECTION_BLOCK_SIZE), (0, 0))
        p_blocks = np.pad(p, padding).reshape(-1, DIRECTION_BLOCK_SIZE, p.shape[1])
        q_blocks = np.pad(q, padding).reshape(-1, DIRECTION_BLOCK_SIZE, q.shape[1])
        blocks = zip(p_blocks, q_blocks, strict=True)
        sensitivities = np.concatenate([self._sum_sensitivities(*pair) for pair in blocks])
        covariances = np.einsum("aby,by->ab", q @ sensitivities[: len(p)].swapaxes(1, 2), p)
        scores = ((alpha @ p.T) * (u @ q.T) for alpha, u in self.factors)
        return covariances + covariances.T - sum(score.T @ score for score in scores)

    def _iterate_tape(self) -> Iterator[tuple[Tape, np.int32]]:
        """Yield blocks of `STEP_BLOCK_SIZE` steps, each with the number that are not padding."""
        for index, (previous_alpha, u) in enumerate(self.factors):
            chunk = self._chunks[index]
            first_rows = self._likelihood.previous_actions[index] * self.K.shape[1]
            e = np.asarray(self._e[index])
            tape = Tape(
                previous_alpha, self._alpha[index], e, self._c[index], u, chunk.is_first, first_rows
            )
            for start in range(0, len(u), STEP_BLOCK_SIZE):
                block = Tape._make(field[start : start + STEP_BLOCK_SIZE] for field in tape)
                yield block, np.int32(min(STEP_BLOCK_SIZE, int(chunk.step_count) - start))

    def _sum_sensitivities(
        self, p: RowDirections, q: CellDirections
    ) -> Float[np.ndarray, "directions rows cells"]:
        """Σ d_{t−1} u_tᵀ over the steps after each action, for one block of directions."""
        row_count, cell_count = self.K.shape
        d = np.zeros_like(q)
        total = np.zeros((len(p), row_count, cell_count))
        for tape, step_count in self._iterate_tape():
            d, previous_d = recursion.run_sensitivity(self.K, p, q, d, tape, step_count)
            previous_d = np.asarray(previous_d).reshape(STEP_BLOCK_SIZE, -1)
            for row in range(0, row_count, cell_count):
                steps = tape.previous_first_row == row if row_count > cell_count else slice(None)
                products = previous_d[steps].T @ tape.u[steps]
                total[:, row : row + cell_count] += products.reshape(len(p), cell_count, -1)
        return total
