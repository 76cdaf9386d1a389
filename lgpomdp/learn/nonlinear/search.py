"""The optimisation of a nonlinear fit: initial points, data subsets and integration accuracy."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from ..._typing import FloatArray
from ...data.sequences import Sequences
from ...errors import ModelError
from ...evaluation.diagnostics import run_residual_tests
from ...kalman.system import System
from ...linear.inference import filter_data
from ...nonlinear.accuracy import MAX_GROWTH_FACTOR, MAX_SELECTED_COUNT, select_substep_count
from ...nonlinear.model import NonlinearModel
from ..grey_box.multistart import HIGH_PROCESS_NOISE, LOW_PROCESS_NOISE, MIN_CONFIRMATIONS
from ..initialisation.preparation import prepare_initial_point
from ..optimisation.fisher_scoring import FisherScoring, run_multistart, run_warm_start
from ..optimisation.posterior import Posterior
from .likelihood import NonlinearEvaluation
from .problem import NonlinearProblem

# The sizes of the subsets for the search from one initial point, and for that from several. Data
# that are less than twice as long are used whole.
QUICK_SUBSET_STEPS = 700
SUBSET_STEPS = 3000
MIN_SUBSET_LENGTH = 250  # of a sequence that is shortened for the subset
# The subset is not representative if the rest of the data is less likely by this many nats for
# each observation.
MAX_SUBSET_DEFICIT = 0.5
MAX_REFINEMENT_LOSS = 100  # nats; an optimum that loses more with more substeps was an artefact
MAX_QUICK_Z_SCORE = 3
DRAW_COUNT = 2  # antithetic pairs of draws from the prior
NOISE_REDUCTIONS = (1e-1, 1e-2, 1e-3)  # factors on an estimated W, on the path to a fixed one


def _select_subset(data: Sequences, step_count: int, *, keep_every_sequence: bool) -> Sequences:
    """The first steps of the sequences, where the prior of the initial state holds."""
    lengths = data.y.lengths
    if lengths.sum() <= 2 * step_count:
        return data
    proportional_lengths = lengths * step_count // lengths.sum()
    lengths = np.minimum(lengths, np.maximum(proportional_lengths, MIN_SUBSET_LENGTH))
    stride = 1 if keep_every_sequence else max(1, int(lengths.sum()) // step_count)
    subset = data.extract_segments(data.y.starts[::stride], lengths[::stride])
    is_well_observed = np.isfinite(subset.y.values).sum(0) >= MIN_SUBSET_LENGTH
    return subset if is_well_observed.all() else data


def _generate_z_scores(count: int) -> Iterator[FloatArray]:
    """The prior's mean, and then antithetic draws."""
    yield np.zeros(count)
    for draw in np.random.default_rng(0).normal(size=(DRAW_COUNT if count else 0, count)):
        yield draw
        yield -draw


def _get_mean_log_likelihood(posterior: Posterior) -> float:
    return posterior.log_likelihood / posterior.parameterisation.observation_count


def _explains_data(optimiser: FisherScoring) -> bool:
    """Whether it converged near the prior, with innovations that pass the residual tests.

    A local optimum leaves structure in the innovations, so the other initial points are not needed.
    """
    posterior = optimiser.iterate
    if not optimiser.converged or (np.abs(posterior.coefficients) > MAX_QUICK_Z_SCORE).any():
        return False
    evaluations = cast(list[NonlinearEvaluation], posterior.evaluations)
    return not any(
        run_residual_tests(evaluation.get_residuals(), evaluation.likelihood.data).problems
        for evaluation in evaluations
    )


class NonlinearSearch:
    """Searches for the MAP estimate, and increases the substeps as the estimate requires.

    :ivar is_accurate: Whether the integration error at the last optimum is negligible.
    """

    def __init__(self, problem: NonlinearProblem) -> None:
        self.problem = problem
        self.options = problem.options
        self.quick_subset, self.subset = (
            _select_subset(problem.data, count, keep_every_sequence=problem.varies_by_sequence)
            for count in (QUICK_SUBSET_STEPS, SUBSET_STEPS)
        )
        self.is_accurate = True
        self.substep_count = 1
        self.options.status_callback("Compiling the model's filter.")
        model = self._find_initial_model()
        self.substep_count = model.substep_count
        problem.template = problem.template.replace(substep_count=model.substep_count)
        problem.update_scales(filter_data(model, self.quick_subset)[1])

    def _build_covariances(self, process_noise: float) -> System:
        problem = self.problem
        return problem.dimensions.split(np.zeros(problem.dimensions.total))._replace(
            W=process_noise * np.diag(problem.state_scales**2),
            V=np.diag(problem.innovation_variances) / 2,
        )

    def _find_initial_model(self) -> NonlinearModel:
        """The first initial point at which the filter is finite, with enough substeps."""
        problem = self.problem
        named, averaging = problem.build_averaging()
        failures = []
        for z_scores in _generate_z_scores(len(problem.named_parameters)):
            values = problem.compute_values(named, None, averaging @ z_scores)
            for process_noise in (HIGH_PROCESS_NOISE, 0.0):
                system = self._build_covariances(process_noise)
                model = problem.template.replace(
                    parameters=values, W=system.W, V=system.V, substep_count=1
                )
                try:
                    choice = select_substep_count(model, self.quick_subset, strict=False)
                except ModelError as cause:
                    failures.append(cause)
                else:
                    return model.replace(substep_count=choice.substep_count)
        raise ModelError(f"The filter fails at the prior's mean and near it. {failures[0]}")

    def build_posterior(
        self, problem: NonlinearProblem, data: Sequences, z_scores: FloatArray, noise: System
    ) -> Posterior:
        """The point with ``z_scores`` and the free covariances of ``noise``."""
        parameterisation = problem.build_parameterisation(data, self.substep_count)
        return Posterior(parameterisation, parameterisation.build_point(z_scores, noise))

    def transfer_point(
        self, problem: NonlinearProblem, data: Sequences, posterior: Posterior
    ) -> Posterior:
        """The same point in another problem, on other data, or with more substeps."""
        return self.build_posterior(problem, data, posterior.coefficients, posterior.free_system)

    def build_models(self, posterior: Posterior) -> list[NonlinearModel]:
        """The model of each group of sequences."""
        return [
            self.problem.build_model(evaluation.vector, self.substep_count)
            for evaluation in posterior.evaluations
        ]

    def _generate_initial_points(
        self, problem: NonlinearProblem, data: Sequences
    ) -> Iterator[Posterior]:
        """With a high process noise the filter follows the data, which smooths the likelihood."""
        parameterisation = problem.build_parameterisation(data, self.substep_count)
        is_W_free = "W" not in problem.known_covariances
        high_noise = self._build_covariances(HIGH_PROCESS_NOISE)
        low_noise = self._build_covariances(LOW_PROCESS_NOISE)
        for index, z_scores in enumerate(_generate_z_scores(parameterisation.named_count)):
            initial = prepare_initial_point(parameterisation, z_scores, high_noise, shrink=False)
            yield initial
            if is_W_free and (index == 0 or not np.isfinite(initial.value)):
                yield prepare_initial_point(parameterisation, z_scores, low_noise, shrink=True)

    def _update_substep_count(self, posterior: Posterior, *, strict: bool) -> bool:
        """Return whether the optimum needs more substeps."""
        previous_count = self.substep_count
        # A poor optimum may need many more substeps than the one that the next run finds.
        max_count = min(MAX_GROWTH_FACTOR * previous_count, MAX_SELECTED_COUNT)
        self.is_accurate = True
        groups = posterior.parameterisation.groups
        for group, model in zip(groups, self.build_models(posterior), strict=True):
            model = model.replace(substep_count=self.substep_count)
            choice = select_substep_count(
                model, group.likelihood.data, strict=strict, max_count=max_count
            )
            self.substep_count = choice.substep_count
            self.is_accurate &= choice.is_accurate
        return self.substep_count > previous_count

    def _refine_integration(
        self, problem: NonlinearProblem, data: Sequences, optimiser: FisherScoring
    ) -> FisherScoring:
        """Optimise again with more substeps, until the optimum needs no more."""
        while np.isfinite(optimiser.iterate.value) and self._update_substep_count(
            optimiser.iterate, strict=data is problem.data
        ):
            initial = self.transfer_point(problem, data, optimiser.iterate)
            if not initial.value > optimiser.iterate.value - MAX_REFINEMENT_LOSS:
                return self.run_multistart(problem, data, initial)
            had_converged = optimiser.converged
            history = optimiser.log_likelihoods[:-1]
            optimiser = FisherScoring(initial, self.options, history=history).optimise()
            if not (had_converged or optimiser.converged):
                break  # at a singularity, where each optimum exploits the error of its own count
        return optimiser

    def run_multistart(
        self, problem: NonlinearProblem, data: Sequences, *others: Posterior
    ) -> FisherScoring:
        """Optimise from ``others``, and from the prior's mean and draws around it."""
        initial_points = [*others, *self._generate_initial_points(problem, data)]
        best = run_multistart(initial_points, self.options, min_confirmations=MIN_CONFIRMATIONS)
        return self._refine_integration(problem, data, best)

    def _reduce_process_noise(self, problem: NonlinearProblem, posterior: Posterior) -> Posterior:
        """Follow the optimum from the estimated ``W`` of ``posterior`` towards the known one."""
        estimated_W = posterior.system.W
        for factor in NOISE_REDUCTIONS:
            stage = problem.with_process_noise(
                problem.known_covariances["W"] + factor * estimated_W
            )
            initial = self.transfer_point(stage, self.subset, posterior)
            if np.isfinite(initial.value):
                posterior = run_warm_start(initial, self.options).iterate
        return self.transfer_point(problem, self.subset, posterior)

    def _run_quick_search(self, problem: NonlinearProblem) -> FisherScoring | None:
        """Optimise from the prior's mean. Return None unless the optimum explains the data."""
        data = self.quick_subset
        z_scores = np.zeros(len(problem.named_parameters))
        initial = self.build_posterior(
            problem, data, z_scores, self._build_covariances(LOW_PROCESS_NOISE)
        )
        best = FisherScoring(initial, self.options).optimise()
        if data is not problem.data and _explains_data(best):
            best = FisherScoring(
                self.transfer_point(problem, problem.data, best.iterate), self.options
            ).optimise()
        if not _explains_data(best):
            return None
        best = self._refine_integration(problem, problem.data, best)
        return best if _explains_data(best) else None

    def optimise(self, problem: NonlinearProblem) -> FisherScoring:
        """Maximise the log posterior: first with a free ``W``, and on a subset of long data."""
        data = problem.data
        is_W_known = "W" in problem.known_covariances
        if not is_W_known and (best := self._run_quick_search(problem)):
            return best
        best = self.run_multistart(problem.with_process_noise(None), self.subset)
        if is_W_known:
            initial = self._reduce_process_noise(problem, best.iterate)
            best = self.run_multistart(problem, self.subset, initial)
        if self.subset is data:
            return best
        initial = self.transfer_point(problem, data, best.iterate)
        deficit = _get_mean_log_likelihood(best.iterate) - _get_mean_log_likelihood(initial)
        if not (np.isfinite(initial.value) and deficit < MAX_SUBSET_DEFICIT):
            return self.run_multistart(problem, data, initial)
        if self._update_substep_count(initial, strict=True):
            initial = self.transfer_point(problem, data, initial)
        best = FisherScoring(initial, self.options).optimise()
        return self._refine_integration(problem, data, best)
