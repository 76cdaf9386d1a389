"""The log posterior of the actions' mixtures and of the noise level, and its maximisation."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from ...learn.optimisation.damped import Curvature, DampedOptimiser, Termination
from ...learn.optimisation.damping_options import DampingOptions, DampingSchedule
from ..grid import Grid
from ..likelihood import Likelihood
from ..mixture import Mixture
from ..transition import Transition
from .prior import CoefficientMatrix, CoefficientVector, evaluate_log_prior, list_groups

DAMPING_OPTIONS = DampingOptions(
    convergence_damping=None,
    initial_damping=0.1,
    schedule=DampingSchedule(thresholds=(0.6, 0.25), factors=(1 / 3, 1.0, 4.0)),
    rejection_factor=4.0,
    retry_rejected_steps=False,
    min_damping=0.0,
    max_damping=np.inf,
    early_stop_factor=5.0,
)
SURROGATE_STEP_COUNT = 2
# For an unknown noise level, in standard units.
MAX_OBS_STD = 10.0
MAX_LOG_NOISE_STEP = 1.0
MIN_NOISE_INFORMATION = 0.01  # about log obs_std; it keeps the standard error finite

type TransitionCounts = Float[np.ndarray, "actions cells cells"]


class _Derivatives(NamedTuple):
    transition_counts: TransitionCounts
    gradient: CoefficientVector
    information: CoefficientMatrix


def _add_step(mixtures: Sequence[Mixture], step: CoefficientVector) -> tuple[Mixture, ...]:
    """Add the leading entries of ``step`` to the mixtures' coefficients."""
    ends = np.cumsum([mixture.coefficients.size for mixture in mixtures])
    return tuple(
        mixture._replace(coefficients=mixture.coefficients + part.reshape(-1, 3, 3))
        for mixture, part in zip(mixtures, np.split(step, ends), strict=False)
    )


def _join_blocks(blocks: Sequence[CoefficientMatrix]) -> CoefficientMatrix:
    """A block diagonal matrix. SciPy's ``block_diag`` takes longer than a step of the surrogate."""
    ends = np.cumsum([len(block) for block in blocks])
    matrix = np.zeros((ends[-1], ends[-1]))
    for block, end in zip(blocks, ends, strict=True):
        matrix[end - len(block) : end, end - len(block) : end] = block
    return matrix


def _list_complete_information(
    transitions: Sequence[Transition], transition_counts: TransitionCounts
) -> list[CoefficientMatrix]:
    visit_counts = transition_counts.sum(2)
    return list(
        map(Transition.compute_complete_information, transitions, visit_counts, strict=True)
    )


class Posterior:
    """The log posterior at one mixture for each action, as an iterate of the damped optimiser.

    The parameters are the mixtures' coefficients and then, if ``with_noise``, log ``obs_std``.
    With a ``spread``, the prior ties the mixtures together, which then have equally many atoms. The
    derivatives are computed on demand, so a rejected step costs only a forward pass.
    """

    def __init__(
        self,
        mixtures: tuple[Mixture, ...],
        likelihood: Likelihood,
        spread: float | None = None,
        with_noise: bool = False,
    ) -> None:
        self.mixtures = mixtures
        self.likelihood = likelihood
        self.spread = spread
        self.with_noise = with_noise
        self.groups = list_groups(len(mixtures), spread)
        self.transitions = [Transition(mixture, likelihood.grid) for mixture in mixtures]
        self._priors = [evaluate_log_prior(mixtures[group], spread) for group in self.groups]
        K = np.concatenate([transition.K for transition in self.transitions])
        self._evaluation = likelihood.evaluate(K, with_noise=with_noise)
        self.log_terms = self._evaluation.log_terms
        self.value = self._evaluation.value + sum(prior.value for prior in self._priors)

    @property
    def obs_std(self) -> float:
        """The noise level in the likelihood, which is at least the grid's resolution."""
        return self.likelihood.emission_std

    @property
    def is_noise_at_resolution(self) -> bool:
        return self.obs_std <= self.likelihood.grid.resolution

    @functools.cached_property
    def _derivatives(self) -> _Derivatives:
        """The information is the scatter matrix of the gradients of many segments of the data.

        Near the true model it estimates the Fisher information, which accounts for the noise.
        """
        K = np.array([transition.K for transition in self.transitions])
        K_gradient = np.zeros_like(K)
        batches = []
        for gradients in self._evaluation.iterate_segment_gradients():
            by_action = gradients.K.reshape(-1, *K.shape).swapaxes(0, 1)
            K_gradient += by_action.sum(1)
            columns = list(map(Transition.pull_back, self.transitions, by_action, strict=True))
            if self.with_noise:
                columns.append(gradients.log_obs_std[:, None])
            batches.append(np.hstack(columns))
        del self._evaluation  # frees its array of steps × cells
        scores = np.concatenate(batches)
        centred_scores = scores - scores.mean(0)
        prior_gradient = np.concatenate([prior.gradient for prior in self._priors])
        gradient = scores.sum(0)
        gradient[: len(prior_gradient)] += prior_gradient
        information = centred_scores.T @ centred_scores + self._prior_precision
        return _Derivatives(K_gradient * K, gradient, information)

    def _join_with_noise(self, blocks: list[CoefficientMatrix], noise: float) -> CoefficientMatrix:
        return _join_blocks([*blocks, np.array([[noise]])] if self.with_noise else blocks)

    @functools.cached_property
    def _prior_precision(self) -> CoefficientMatrix:
        blocks = [prior.precision for prior in self._priors]
        return self._join_with_noise(blocks, MIN_NOISE_INFORMATION)

    @property
    def transition_counts(self) -> TransitionCounts:
        """The expected number of transitions between each pair of cells, under each action."""
        return self._derivatives.transition_counts

    @property
    def gradient(self) -> CoefficientVector:
        return self._derivatives.gradient

    @functools.cached_property
    def curvature(self) -> Curvature:
        """The damping matrix includes the prior, which damps coefficients that no data affect."""
        blocks = _list_complete_information(self.transitions, self.transition_counts)
        complete = self._join_with_noise(blocks, 2.0 * len(self.log_terms))
        matrix = self._derivatives.information
        damping_matrix = complete + self._prior_precision
        if self.with_noise and self.is_noise_at_resolution and self.gradient[-1] < 0:
            basis = np.eye(len(matrix))[:, :-1]  # the noise level stays at its lower bound
            return Curvature(matrix[:-1, :-1], damping_matrix[:-1, :-1], basis)
        return Curvature(matrix, damping_matrix)

    def compute_noise_error(self) -> float:
        """The standard error of log ``obs_std``, with all coefficients free to compensate."""
        return math.sqrt(np.linalg.inv(self._derivatives.information)[-1, -1])

    def compute_log_evidence(self) -> float:
        """The Laplace approximation of the log marginal likelihood, if this is an optimum."""
        prior_term = np.linalg.slogdet(self._prior_precision).logabsdet
        posterior_term = np.linalg.slogdet(self._derivatives.information).logabsdet
        return self.value + float(prior_term - posterior_term) / 2

    def move(self, step: CoefficientVector) -> Self:
        likelihood = self.likelihood
        if self.with_noise:
            factor = math.exp(np.clip(step[-1], -MAX_LOG_NOISE_STEP, MAX_LOG_NOISE_STEP))
            series = likelihood.series._replace(obs_std=min(self.obs_std * factor, MAX_OBS_STD))
            likelihood = Likelihood(series, likelihood.grid)
        return type(self)(_add_step(self.mixtures, step), likelihood, self.spread, self.with_noise)


class Optimum(NamedTuple):
    """The last iterate of the optimiser, and why it stopped."""

    posterior: Posterior
    termination: Termination

    @property
    def mixtures(self) -> tuple[Mixture, ...]:
        return self.posterior.mixtures

    @property
    def atom_count(self) -> int:
        return sum(mixture.atom_count for mixture in self.mixtures)

    @property
    def value(self) -> float:
        return self.posterior.value


def maximise_posterior(
    initial: Posterior,
    tolerance: float,
    max_iterations: int,
    *,
    target_value: float = -np.inf,
    initial_damping: float = DAMPING_OPTIONS.initial_damping,
) -> Optimum:
    """Take damped Gauss-Newton steps until the predicted improvement is below ``tolerance``.

    Stops early if the log posterior is not predicted to reach ``target_value``.
    """
    options = dataclasses.replace(
        DAMPING_OPTIONS, tolerance=tolerance, initial_damping=initial_damping
    )
    optimiser = DampedOptimiser(initial, options, target_value)
    termination = optimiser.run(max_iterations)
    return Optimum(optimiser.iterate, termination)


class Candidate(NamedTuple):
    """The mixtures of one group of actions, with their value of the surrogate objective."""

    value: float
    mixtures: tuple[Mixture, ...]


def maximise_surrogate(
    mixtures: tuple[Mixture, ...], spread: float | None, grid: Grid, counts: TransitionCounts
) -> Candidate:
    """Take Fisher scoring steps on EM's surrogate objective, which needs no pass over the data.

    The surrogate is one group's log posterior if the transition ``counts`` had been observed.
    """
    best = Candidate(-np.inf, mixtures)
    for step_index in range(SURROGATE_STEP_COUNT + 1):
        transitions = [Transition(mixture, grid) for mixture in mixtures]
        K = np.array([transition.K for transition in transitions])
        prior = evaluate_log_prior(mixtures, spread)
        value = prior.value + float(np.vdot(counts, np.log(K)))
        if value < best.value:
            break
        best = Candidate(value, mixtures)
        if step_index < SURROGATE_STEP_COUNT:
            gradients = map(Transition.pull_back, transitions, counts / K, strict=True)
            gradient = np.concatenate(list(gradients))
            information = _join_blocks(_list_complete_information(transitions, counts))
            step = np.linalg.solve(information + prior.precision, gradient + prior.gradient)
            mixtures = _add_step(mixtures, step)
    return best
