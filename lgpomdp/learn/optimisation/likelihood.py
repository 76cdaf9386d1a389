"""The log-likelihood of one data set as a function of a flat system, with its derivatives."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ...data.sequences import Sequences
from ...evaluation.one_step import compute_marginals
from ...kalman.adjoint import ForwardTape, pack_for_tape
from ...kalman.batching import Chunk, Stream
from ...kalman.information import BLOCK_SIZE, Workspace, compute_information
from ...kalman.system import Dimensions, System

BURN_IN_STEPS = 64
UNOBSERVED_BURN_IN_STEPS = 16

# The information is estimated from a multiple of SAMPLE_BATCH_SIZE sequences, which hold at least
# MIN_SAMPLE_STEPS steps and MIN_SAMPLE_FRACTION of all steps.
SAMPLE_BATCH_SIZE = 16
MIN_SAMPLE_STEPS = 1600
MIN_SAMPLE_FRACTION = 1 / 32

# Gaps are scattered if the missing-value mask changes at a larger fraction of the steps than
# MAX_MASK_CHANGE_RATE, and every output is missing at under MAX_SCATTERED_FRACTION of them.
MAX_MASK_CHANGE_RATE = 0.02
MAX_SCATTERED_FRACTION = 0.3


def _build_burn_in(template: Stream) -> Stream:
    """Steps that belong to no sequence, so that only the covariance changes.

    The first are unobserved, which lets noise into every state. From zero, the covariance could
    otherwise converge to a solution of the Riccati equation whose filter is unstable.
    """
    steps = jax.tree.map(lambda array: np.zeros(array.shape, array.dtype), template.chunks[0].steps)
    steps.observed[UNOBSERVED_BURN_IN_STEPS:] = 1.0
    steps.is_first[0] = True
    steps.next_change[:UNOBSERVED_BURN_IN_STEPS] = UNOBSERVED_BURN_IN_STEPS
    steps.next_change[UNOBSERVED_BURN_IN_STEPS:] = BURN_IN_STEPS
    return template._replace(chunks=jax.device_put([Chunk(steps, np.int32(BURN_IN_STEPS))]))


def _get_chunk_stride(stream: Stream) -> int:
    """The stride at which a sample reads about the square root of the number of chunks."""
    return math.isqrt(len(stream.chunks))


class Sample(NamedTuple):
    """A subset of the sequences, stratified by length, and the weight that scales it to all."""

    data: Sequences
    streams: list[Stream]
    weight: float

    def impute_gaps(self, system: System) -> Sample:
        """Fill each gap with the filter's estimate, so that one Kalman gain serves most steps."""
        y = self.data.y.values
        u = self.data.u.values
        states = compute_marginals(system, self.data, states=True)[1][1].mean
        estimates = states @ system.C.T + u @ system.D[:, :-1].T + system.D[:, -1]
        data = self.data.with_values(np.where(np.isnan(y), estimates, y), u)
        return Sample(data, pack_for_tape(data, narrow=True), self.weight * np.isfinite(y).mean())


class SystemLikelihood(ABC):
    """The log-likelihood of ``data`` as a function of a flat system, for any kind of model."""

    has_free_information = False  # whether the pass that gives the gradient also gives that

    def __init__(self, data: Sequences) -> None:
        self.data = data
        self.observation_count = int(np.isfinite(data.y.values).sum())

    @property
    def is_sampled(self) -> bool:
        """Whether the information with ``exact=False`` differs from the exact one."""
        return False

    @abstractmethod
    def evaluate(
        self, vector: Float[np.ndarray, " flat"], dimensions: Dimensions
    ) -> SystemEvaluation: ...


class SystemEvaluation(ABC):
    """The log-likelihood ``value`` at the flat system ``vector``, which ``system`` views."""

    value: float
    vector: Float[np.ndarray, " flat"]
    system: System

    @abstractmethod
    def compute_gradient(self) -> Float[np.ndarray, " flat"]: ...

    @abstractmethod
    def compute_information(
        self, directions: Float[np.ndarray, "flat k"], *, exact: bool = True
    ) -> Float[np.ndarray, "k k"]:
        """The Fisher information along ``directions``, from all the data or from a sample."""

    @abstractmethod
    def iterate_states(self, *, filtered: bool = False) -> Iterator[Float[np.ndarray, "n+1 steps"]]:
        """Blocks of predicted or filtered states, above a row that is one for real steps."""

    def compute_state_moments(self) -> Float[np.ndarray, "n+1 n+1"]:
        """The second moments of the predicted state with a one appended."""
        total = np.sum([block @ block.T for block in self.iterate_states()], axis=0)
        return total / total[-1, -1]


class Likelihood(SystemLikelihood):
    """Data packed for repeated evaluation of a linear model.

    :param with_burn_in: Whether the initial covariance is the system's ``Sigma0`` plus the
        covariance that the filter reaches in a burn-in. No first output is then predicted better
        than later ones, which bounds the likelihood when a free ``x0`` could match it exactly.
    """

    def __init__(self, data: Sequences, *, with_burn_in: bool, workspace: Workspace) -> None:
        super().__init__(data)
        self.streams = pack_for_tape(data)
        self.workspace = workspace
        self.burn_in = _build_burn_in(self.sample.streams[0]) if with_burn_in else None

    @cached_property
    def narrow_streams(self) -> list[Stream]:
        """All the data, at the batch width for which the information is compiled."""
        if all(stream.width <= SAMPLE_BATCH_SIZE for stream in self.streams):
            return self.streams
        return pack_for_tape(self.data, narrow=True)

    @cached_property
    def sample(self) -> Sample:
        lengths = self.data.y.lengths
        fraction = max(MIN_SAMPLE_STEPS / lengths.sum(), MIN_SAMPLE_FRACTION)
        count = SAMPLE_BATCH_SIZE * math.ceil(fraction * len(lengths) / SAMPLE_BATCH_SIZE - 1e-9)
        ranks = ((np.arange(count) + 0.5) / count * len(lengths)).astype(int)
        indices = np.argsort(lengths, kind="stable")[ranks]
        # A sample must halve the work, and must not miss a much longer sequence.
        if 2 * count > len(lengths) or lengths.max() > 2 * lengths[indices].max():
            return Sample(self.data, self.narrow_streams, 1.0)
        data = self.data.select(indices)
        return Sample(data, pack_for_tape(data, narrow=True), lengths.sum() / len(data.y.values))

    @cached_property
    def has_scattered_gaps(self) -> bool:
        """Whether gaps keep the Kalman gain from converging, but remove little information."""
        is_missing = np.isnan(self.data.y.values)
        change_count = (is_missing[1:] != is_missing[:-1]).any(1).sum()
        return bool(
            change_count > MAX_MASK_CHANGE_RATE * len(is_missing)
            and is_missing.mean(0).max() < MAX_SCATTERED_FRACTION
        )

    @property
    def is_sampled(self) -> bool:
        is_strided = any(_get_chunk_stride(stream) > 1 for stream in self.sample.streams)
        return self.has_scattered_gaps or self.sample.weight != 1 or is_strided

    def evaluate(self, vector: Float[np.ndarray, " flat"], dimensions: Dimensions) -> Evaluation:
        return Evaluation(self, vector, dimensions)


class Evaluation(SystemEvaluation):
    """The log-likelihood at one system. The derivatives reuse its forward pass.

    :ivar vector: The flat system, whose ``Sigma0`` includes the burn-in covariance.
    """

    def __init__(
        self, likelihood: Likelihood, vector: Float[np.ndarray, " flat"], dimensions: Dimensions
    ) -> None:
        self.likelihood = likelihood
        self.dimensions = dimensions
        self._burn_in_tape = None
        if likelihood.burn_in:
            Sigma0_slice = dimensions.slices.Sigma0
            burn_in_vector = vector.copy()
            burn_in_vector[Sigma0_slice] = 0.0
            self._burn_in_tape = ForwardTape(burn_in_vector, dimensions, likelihood.burn_in)
            root = np.asarray(self._burn_in_tape.final.root)
            vector = vector.copy()
            vector[Sigma0_slice] += (root @ root.T).ravel()
        self.vector = vector
        self.system = dimensions.split(vector)
        self.tapes = [ForwardTape(vector, dimensions, stream) for stream in likelihood.streams]
        self.value = sum(float(tape.final.log_likelihood) for tape in self.tapes)

    def compute_gradient(self) -> Float[np.ndarray, " flat"]:
        gradient = np.sum([tape.compute_gradient() for tape in self.tapes], axis=0)
        if self._burn_in_tape:
            burn_in_gradient = self._burn_in_tape.compute_gradient(
                self.dimensions.split(gradient).Sigma0
            )
            burn_in_gradient[self.dimensions.slices.Sigma0] = 0.0
            gradient += burn_in_gradient
        return gradient

    def compute_information(
        self, directions: Float[np.ndarray, "flat k"], *, exact: bool = True
    ) -> Float[np.ndarray, "k k"]:
        likelihood = self.likelihood
        workspace = likelihood.workspace
        if self._burn_in_tape:
            Sigma0_slice = self.dimensions.slices.Sigma0
            burn_in_directions = directions.copy()
            burn_in_directions[Sigma0_slice] = 0.0
            tangents = compute_information(self._burn_in_tape, burn_in_directions, workspace)[1]
            directions = directions.copy()
            directions[Sigma0_slice] += tangents.reshape(directions[Sigma0_slice].shape)
        sample = Sample(likelihood.data, likelihood.narrow_streams, 1.0)
        if not exact:
            sample = likelihood.sample
            if likelihood.has_scattered_gaps and directions.shape[1] > BLOCK_SIZE:
                sample = sample.impute_gaps(self.system)
        tapes = self.tapes
        if sample.streams is not likelihood.streams:
            tapes = [ForwardTape(self.vector, self.dimensions, stream) for stream in sample.streams]
        terms = []
        for tape in tapes:
            stride = 1 if exact else _get_chunk_stride(tape.stream)
            terms.append(compute_information(tape, directions, workspace, stride)[0])
        return sample.weight * np.sum(terms, axis=0)

    def iterate_states(self, *, filtered: bool = False) -> Iterator[Float[np.ndarray, "n+1 steps"]]:
        for tape in self.tapes:
            for records, chunk in tape.iterate_outputs():
                step_count = int(chunk.count)
                ones = np.asarray(chunk.steps.u)[:step_count, -1:]
                means, innovations = (np.asarray(part)[:step_count] for part in records.per_step)
                if filtered:
                    segments = np.asarray(records.segment_start)[:step_count]
                    means = means + np.asarray(records.per_segment.L)[segments] @ innovations
                block = np.concatenate([means, ones], axis=1)
                yield block.swapaxes(0, 1).reshape(self.dimensions.n + 1, -1)
