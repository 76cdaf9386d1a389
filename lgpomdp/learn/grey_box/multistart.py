"""The optimisation of a fit with a prior, from several initial points."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..._typing import FloatArray
from ...kalman.system import System
from ..black_box.multistart import find_best_cva_point
from ..black_box.problem import BlackBoxProblem
from ..initialisation.alignment import align_with_prior, is_vague
from ..initialisation.preparation import prepare_initial_point
from ..initialisation.stages import build_stages
from ..optimisation.fisher_scoring import FisherScoring, run_multistart, run_warm_start
from ..optimisation.parameterisation import Parameterisation
from ..optimisation.posterior import Posterior
from ..priors.matrix import Prior
from .problem import MapProblem, flatten_matrices

# Initial process noise variances, relative to the squared state scales. With a high one, the filter
# relies on the data more than on the prior's dynamics.
LOW_PROCESS_NOISE = 1.0
HIGH_PROCESS_NOISE = 10.0
DIFFUSE_VARIANCE_FACTOR = 10  # on the squared signal-to-noise ratio
MAX_DIFFUSE_VARIANCE = 1e10  # relative to the squared state scales
MIN_CONFIRMATIONS = 2


class MapSearch:
    """Searches for the MAP estimate. The searches with and without offsets share a CVA estimate."""

    def __init__(self, problem: MapProblem) -> None:
        self.problem = problem

    def _build_initial_covariances(self, process_noise: float) -> System:
        problem = self.problem
        scale_matrix = np.diag(problem.state_scales**2)
        diffuse_variance = DIFFUSE_VARIANCE_FACTOR * problem.signal_to_noise**2
        covariances = {
            "W": process_noise * scale_matrix,
            "V": np.diag(problem.innovation_variances) / 2,
            "Sigma0": scale_matrix * min(diffuse_variance, MAX_DIFFUSE_VARIANCE),
        }
        return problem.dimensions.split(flatten_matrices(problem.dimensions, covariances))

    @cached_property
    def _aligned_estimate(self) -> dict[str, FloatArray] | None:
        """For a vague prior, a CVA estimate in the prior's coordinates."""
        problem = self.problem
        prior = problem.prior
        order = problem.dimensions.n
        if not (isinstance(prior, Prior) and is_vague(prior)):
            return None
        if problem.data.y.lengths.max() <= order:
            return None
        options = replace(problem.options, order=order, W="full", feedthrough=False)
        black_box = BlackBoxProblem(problem.standardisation, options)
        model = black_box.restore_model(find_best_cva_point(black_box, order).system)
        return align_with_prior(model, prior)

    def _generate_initial_points(
        self, parameterisation: Parameterisation, *, with_offsets: bool
    ) -> Iterator[Posterior]:
        """The prior's mean with high and low noise, antithetic draws, and the aligned estimate."""
        problem = self.problem
        dimensions = problem.dimensions
        free_indices = parameterisation.free_indices
        low_noise = self._build_initial_covariances(LOW_PROCESS_NOISE)
        high_noise = self._build_initial_covariances(HIGH_PROCESS_NOISE)
        offsets = {"output_offset": problem.standardisation.y.mean} if with_offsets else {}
        entries = flatten_matrices(dimensions, offsets)[free_indices]
        centre = np.concatenate([np.zeros(parameterisation.named_count), entries])
        yield prepare_initial_point(parameterisation, centre, high_noise, shrink=False)
        yield prepare_initial_point(parameterisation, centre, low_noise, shrink=True)

        flat_stds = np.nan_to_num(flatten_matrices(dimensions, problem.stds), posinf=0.0)
        stds = np.concatenate([np.ones(parameterisation.named_count), flat_stds[free_indices]])
        draw = stds * np.random.default_rng(0).normal(size=len(stds))
        for coefficients in (centre + draw, centre - draw):
            yield prepare_initial_point(parameterisation, coefficients, high_noise, shrink=False)

        if estimate := self._aligned_estimate:
            deviations = {name: estimate[name] - problem.means.get(name, 0) for name in "ABC"}
            coefficients = centre + flatten_matrices(dimensions, deviations)[free_indices]
            covariances = low_noise._replace(W=estimate["W"])
            yield prepare_initial_point(parameterisation, coefficients, covariances, shrink=True)

    def optimise(self, *, with_offsets: bool) -> FisherScoring:
        """Maximise the log posterior, with or without free output offsets."""
        problem = self.problem
        options = problem.options
        # Segments would lose each sequence's own parameters and its given initial state.
        needs_whole_sequences = problem.varies_by_sequence or problem.means.keys() & {
            "x0",
            "Sigma0",
        }
        stages = [problem.data] if needs_whole_sequences else build_stages(problem.data)
        parameterisation = problem.build_parameterisation(stages[0], with_offsets=with_offsets)
        initial_points = self._generate_initial_points(parameterisation, with_offsets=with_offsets)
        best = run_multistart(initial_points, options, min_confirmations=MIN_CONFIRMATIONS)
        if not np.isfinite(best.iterate.value):
            return best
        for data in stages[1:]:
            Sigma0 = self._build_initial_covariances(LOW_PROCESS_NOISE).Sigma0
            initial = prepare_initial_point(
                problem.build_parameterisation(data, with_offsets=with_offsets),
                best.iterate.coefficients,
                best.iterate.free_system._replace(Sigma0=Sigma0),
                shrink=False,
            )
            if data is problem.data:
                best = FisherScoring(initial, options).optimise()
            else:
                best = run_warm_start(initial, options)
        return best
