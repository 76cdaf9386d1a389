"""Greedy search over the number of atoms and the grid size, by penalised log posterior."""

import functools
from collections import deque
from collections.abc import Iterable, Iterator
from operator import attrgetter

import numpy as np

from ...verdict import CodedWarning, WarningCode
from ..estimate import MixtureEstimate, compute_background_weight
from ..grid import STANDARD_GRID, Grid
from ..likelihood import Likelihood
from ..mixture import Coefficients, Mixture
from ..series import ObservationSeries
from ..transition import stack_transitions
from .posterior import Candidate, Optimum, Posterior, maximise_posterior, maximise_surrogate
from .proposals import GroupCoefficients, SplitKind, propose_removals, propose_splits
from .segmentation import append_broad_atom, fit_segments, fit_shared_segments

# The nats that an atom must gain. Nine redundant coefficients gain about half of it by chance.
ATOM_PENALTY = 8.0
SHIFT_PENALTY = ATOM_PENALTY / 9  # for each further action that shares the atom
MIN_PENALTY_PER_TRANSITION = 1e-3  # so that the search does not lengthen with the data
MAX_SEARCH_ROUNDS = 100  # for each action

BAUM_WELCH_ITERATIONS = 8  # before the initial segmentation
SEGMENT_PENALTY_FACTOR = 2  # times the atom penalty
# Above so many transitions, the search starts on one segment of the data in THINNING_FACTOR.
THINNING_THRESHOLD = 30_000
THINNING_FACTOR = 5

# If the actions share their atoms, the prior's scale of their differences. The search uses the
# first, and the marginal likelihood then selects among all.
SPREADS = (0.01, 0.03, 0.1, 0.3, 1.0)

MAX_COARSE_CELL_COUNT = 96  # the limit until no split or removal is accepted
MAX_CELL_COUNT = 512
MAX_ARRAY_ENTRIES = 2**26  # steps × cells: half a gigabyte for each array that a pass keeps
GRID_TOLERANCE = 2e-3  # nats a step by which the next finer grid may differ
DOUBLE_REFINEMENT_FACTOR = 10  # refine twice if the grid error exceeds so many tolerances
RESTART_PENALTY_FACTOR = 10  # reinitialise if refining the grid loses so many atom penalties

# The optimiser's tolerances, in nats, and iteration limits: during the search, and after it.
SEARCH_TOLERANCE = 0.4
FINAL_TOLERANCE = 0.08
TOLERANCE_TRANSITION_COUNT = 2000  # for longer data, the tolerances apply per so many transitions
MAX_SEARCH_ITERATIONS = 40
MAX_FINAL_ITERATIONS = 200
MAX_UNRESOLVED_ITERATIONS = 5  # if even the finest grid is too coarse
# The noise level trades off against the atoms' widths, and more damping would hide that direction.
MAX_FINAL_NOISE_DAMPING = 1e-3


class MixtureSearch:
    """The data on a grid, which is refined whenever it does not resolve the current mixtures.

    If ``with_noise``, the ``obs_std`` of ``series`` is only the initial value of a parameter.
    """

    def __init__(
        self,
        series: ObservationSeries,
        bounds: tuple[float, float],
        max_atoms: int,
        with_noise: bool = False,
    ) -> None:
        self.series = series
        self.bounds = bounds
        self.max_atoms = max_atoms
        self.with_noise = with_noise
        self.grid = STANDARD_GRID
        self.is_resolved = True
        self.background_weight = compute_background_weight(series)
        transitions_per_action = series.transition_count / series.action_count
        self.atom_penalty = max(ATOM_PENALTY, MIN_PENALTY_PER_TRANSITION * transitions_per_action)
        self.tolerance_scale = max(1.0, series.transition_count / TOLERANCE_TRANSITION_COUNT)
        # Caches the current grid and the next finer one.
        self._get_likelihood = functools.lru_cache(maxsize=2)(self._build_likelihood)

    def _build_likelihood(self, grid: Grid, obs_std: float) -> Likelihood:
        return Likelihood(self.series._replace(obs_std=obs_std), grid)

    def _get_obs_std(self, optimum: Optimum) -> float:
        return optimum.posterior.obs_std if self.with_noise else self.series.obs_std

    def optimise_mixtures(
        self,
        mixtures: Iterable[Mixture],
        obs_std: float,
        spread: float | None,
        target_value: float = -np.inf,
    ) -> Optimum:
        """Optimise the parameters on the current grid, to the search's tolerance."""
        mixtures = tuple(mixture._replace(min_std=self.grid.resolution) for mixture in mixtures)
        return maximise_posterior(
            Posterior(mixtures, self._get_likelihood(self.grid, obs_std), spread, self.with_noise),
            SEARCH_TOLERANCE * self.tolerance_scale,
            MAX_SEARCH_ITERATIONS,
            target_value=target_value,
        )

    def _reoptimise(
        self, optimum: Optimum, mixtures: Iterable[Mixture], target_value: float = -np.inf
    ) -> Optimum:
        """Optimise ``mixtures``, from the noise level and with the spread of ``optimum``."""
        obs_std = self._get_obs_std(optimum)
        return self.optimise_mixtures(mixtures, obs_std, optimum.posterior.spread, target_value)

    def _update_initial_state(self, optimum: Optimum) -> Optimum:
        """Match the first state's distribution to an estimated noise level, and optimise again."""
        if not self.with_noise:
            return optimum
        obs_std = optimum.posterior.obs_std
        self.series = self.series._replace(obs_std=obs_std).estimate_initial_state()
        self._get_likelihood.cache_clear()
        return self._reoptimise(optimum, optimum.mixtures)

    def _estimate_grid_error(self, optimum: Optimum) -> float:
        """Half the mean squared change of the log terms on the next grid: about a KL divergence."""
        finer_grid = self.grid.refine()
        mixtures = (mixture._replace(min_std=0.0) for mixture in optimum.mixtures)
        obs_std = self._get_obs_std(optimum)
        if self.with_noise and optimum.posterior.is_noise_at_resolution:
            obs_std = finer_grid.resolution
        likelihood = self._get_likelihood(finer_grid, obs_std)
        log_terms = likelihood.compute_log_terms(stack_transitions(mixtures, finer_grid))
        return float(np.minimum((log_terms - optimum.posterior.log_terms) ** 2, 1.0).mean() / 2)

    def _compute_penalty(self, group: slice) -> float:
        """The nats that one more atom of ``group`` must gain."""
        return self.atom_penalty + SHIFT_PENALTY * (group.stop - group.start - 1)

    def _compute_penalised_value(self, optimum: Optimum) -> float:
        return optimum.value - sum(
            self._compute_penalty(group) * optimum.mixtures[group.start].atom_count
            for group in optimum.posterior.groups
        )

    def refine_grid(self, optimum: Optimum, max_cell_count: int) -> Optimum:
        """Refit on finer grids, up to ``max_cell_count``, until the grid error is in tolerance."""
        max_cell_count = min(max_cell_count, MAX_ARRAY_ENTRIES // len(self.series.z))

        def can_refine() -> bool:
            return self.grid.refine().cell_count <= max_cell_count

        while (error := self._estimate_grid_error(optimum)) > GRID_TOLERANCE and can_refine():
            self.grid = self.grid.refine()
            if error > DOUBLE_REFINEMENT_FACTOR * GRID_TOLERANCE and can_refine():
                self.grid = self.grid.refine()
            coarse_value = optimum.value
            optimum = self._reoptimise(optimum, optimum.mixtures)
            if optimum.value < coarse_value - RESTART_PENALTY_FACTOR * self.atom_penalty:
                # The atoms had overfitted the points of the coarse grid.
                restart = self._initialise_from_segments(self._get_obs_std(optimum))
                optimum = max(optimum, restart, key=self._compute_penalised_value)
        self.is_resolved = error <= GRID_TOLERANCE
        return optimum

    def _initialise_from_segments(self, obs_std: float) -> Optimum:
        """Segment the transition counts of a few Baum-Welch iterations, then optimise.

        Several actions are segmented separately and jointly, and the better optimum is returned.
        """
        grid = self.grid
        counts = self._get_likelihood(grid, obs_std).run_baum_welch(BAUM_WELCH_ITERATIONS)
        counts = counts.reshape(-1, grid.cell_count, grid.cell_count)
        penalty = SEGMENT_PENALTY_FACTOR * self.atom_penalty
        max_atoms = self.max_atoms // len(counts)

        def optimise_atoms(coefficients: Iterable[Coefficients], spread: float | None) -> Optimum:
            mixtures = (
                Mixture(atoms, self.bounds, grid.resolution, self.background_weight)
                for atoms in coefficients
            )
            return self.optimise_mixtures(mixtures, obs_std, spread)

        if len(counts) == 1 or max_atoms == 1:
            separate = [fit_segments(matrix, grid, penalty, max_atoms) for matrix in counts]
            return optimise_atoms(separate, None)
        separate = [
            append_broad_atom(fit_segments(matrix, grid, penalty, max_atoms - 1), matrix, grid)
            for matrix in counts
        ]
        shared = [
            append_broad_atom(atoms, counts.sum(0), grid)
            for atoms in fit_shared_segments(counts, grid, penalty, max_atoms - 1)
        ]
        optima = optimise_atoms(separate, None), optimise_atoms(shared, SPREADS[0])
        return max(optima, key=self._compute_penalised_value)

    def _initialise_mixtures(self) -> Optimum:
        if self.series.transition_count > THINNING_THRESHOLD:
            subset = self.series.thin_segments(THINNING_FACTOR)
            if subset.transition_count:
                # A subset determines most of the atoms, at a fraction of the cost.
                pilot = MixtureSearch(subset, self.bounds, self.max_atoms, self.with_noise)
                optimum, _ = pilot.run(MAX_COARSE_CELL_COUNT)
                self.grid = pilot.grid
                weight = self.background_weight
                mixtures = (item._replace(background_weight=weight) for item in optimum.mixtures)
                return self._reoptimise(optimum, mixtures)
        return self._initialise_from_segments(self.series.obs_std)

    def _screen_proposal(
        self, optimum: Optimum, group: slice, coefficients: GroupCoefficients
    ) -> Candidate:
        posterior = optimum.posterior
        mixtures = tuple(optimum.mixtures[0]._replace(coefficients=atoms) for atoms in coefficients)
        counts = posterior.transition_counts[group]
        return maximise_surrogate(mixtures, posterior.spread, self.grid, counts)

    def _try_candidate(
        self, optimum: Optimum, group: slice, candidate: Candidate, target_value: float
    ) -> Optimum:
        """Give ``group`` the mixtures of ``candidate``, and optimise all parameters."""
        mixtures = list(optimum.mixtures)
        mixtures[group] = candidate.mixtures
        return self._reoptimise(optimum, mixtures, target_value)

    def try_split(self, optimum: Optimum, group: slice) -> Optimum | None:
        """Rank the splits by the surrogate, then optimise the best of each kind on the data.

        Returns the first that gains more than the atom penalty, or None.
        """
        candidates = [
            (split.kind, self._screen_proposal(optimum, group, split.coefficients))
            for split in propose_splits(optimum.posterior, group)
        ]
        best_by_kind: dict[SplitKind, Candidate] = {}
        for kind, candidate in sorted(candidates, key=lambda pair: pair[1].value, reverse=True):
            best_by_kind.setdefault(kind, candidate)
        target_value = optimum.value + self._compute_penalty(group)
        for candidate in best_by_kind.values():
            trial = self._try_candidate(optimum, group, candidate, target_value)
            if trial.value > target_value:
                return trial
        return None

    def try_removal(self, optimum: Optimum, group: slice) -> Optimum | None:
        """Remove the least important atom, if that loses less than the atom penalty.

        If it loses less than two penalties, the next atom is removed too, and so on.
        """
        penalty = self._compute_penalty(group)
        target_value = optimum.value
        while (
            optimum.mixtures[group.start].atom_count > 1 and optimum.value > target_value - penalty
        ):
            target_value -= penalty
            proposals = propose_removals(optimum.mixtures[group])
            candidates = [self._screen_proposal(optimum, group, item) for item in proposals]
            best = max(candidates, key=attrgetter("value"))
            optimum = self._try_candidate(optimum, group, best, target_value)
            if optimum.value > target_value:
                return optimum
        return None

    def _try_atom_change(
        self, optimum: Optimum, group: slice, *, split_first: bool
    ) -> Optimum | None:
        if optimum.atom_count + len(optimum.mixtures[group]) > self.max_atoms:
            return self.try_removal(optimum, group)
        if split_first:
            return self.try_split(optimum, group) or self.try_removal(optimum, group)
        return self.try_removal(optimum, group) or self.try_split(optimum, group)

    def _iterate_rounds(self, max_cell_count: int) -> Iterator[Optimum]:
        """Yield the initial optimum, then the optimum after each change of atoms or grid.

        The groups of actions take turns, and one drops out when no change of its atoms is accepted.
        """
        optimum = self._update_initial_state(self._initialise_mixtures())
        cell_limit = MAX_COARSE_CELL_COUNT
        groups: list[slice] = []
        while True:
            optimum = self.refine_grid(optimum, cell_limit)
            yield optimum
            if cell_limit > MAX_COARSE_CELL_COUNT and not self.is_resolved:
                return  # more atoms would fit the discretisation error, at a high cost
            if groups != optimum.posterior.groups:
                groups = optimum.posterior.groups
                turns = deque((group, False) for group in groups)
            changed = None
            while turns and not changed:
                group, was_split = turns.popleft()
                changed = self._try_atom_change(optimum, group, split_first=was_split)
            if changed:
                turns.append((group, changed.atom_count > optimum.atom_count))
                optimum = changed
            elif not self.is_resolved and cell_limit < max_cell_count:
                cell_limit = max_cell_count
                groups = []
            else:
                return

    def run(self, max_cell_count: int) -> tuple[Optimum, bool]:
        """Return the last optimum, and whether the search reached its limit on the rounds."""
        for round_count, optimum in enumerate(self._iterate_rounds(max_cell_count), 1):
            if round_count == MAX_SEARCH_ROUNDS * self.series.action_count:
                return optimum, True
        return optimum, False

    def _select_spread(self, optimum: Optimum) -> Optimum:
        """Let actions that share atoms differ more, while the marginal likelihood increases."""
        for spread in SPREADS[1:] if optimum.posterior.spread else ():
            trial = self.optimise_mixtures(optimum.mixtures, self._get_obs_std(optimum), spread)
            if trial.posterior.compute_log_evidence() < optimum.posterior.compute_log_evidence():
                break
            optimum = trial
        return optimum

    def finalise_optimum(self, optimum: Optimum) -> Optimum:
        """Select the spread, and optimise the parameters to the final tolerance."""
        optimum = self._select_spread(self._update_initial_state(optimum))
        damping = optimum.termination.damping
        return maximise_posterior(
            optimum.posterior,
            FINAL_TOLERANCE * self.tolerance_scale,
            MAX_FINAL_ITERATIONS if self.is_resolved else MAX_UNRESOLVED_ITERATIONS,
            initial_damping=min(damping, MAX_FINAL_NOISE_DAMPING) if self.with_noise else damping,
        )


def fit_normalised(
    series: ObservationSeries,
    bounds: tuple[float, float],
    max_atoms: int,
    with_noise: bool = False,
    max_cell_count: int | None = None,
) -> tuple[MixtureEstimate, Posterior]:
    """Select at most ``max_atoms`` atoms, then optimise them to a tighter tolerance."""
    search = MixtureSearch(series, bounds, max_atoms, with_noise)
    optimum, reached_round_limit = search.run(max_cell_count or MAX_CELL_COUNT)
    optimum = search.finalise_optimum(optimum)
    cell_count = search.grid.cell_count
    warnings = []
    if reached_round_limit:
        round_count = MAX_SEARCH_ROUNDS * series.action_count
        text = f"The search over the atoms did not converge in {round_count} rounds."
        warnings.append(CodedWarning(text, WarningCode.NOT_CONVERGED, rounds=round_count))
    elif search.is_resolved and not optimum.termination.converged:
        termination = optimum.termination
        text = (
            f"The optimiser did not converge in {termination.iteration_count} iteration(s) "
            f"(predicted improvement {termination.predicted_improvement:.2g}, tolerance "
            f"{termination.tolerance:.2g})."
        )
        warnings.append(
            CodedWarning(text, WarningCode.NOT_CONVERGED, iterations=termination.iteration_count)
        )
    if not search.is_resolved:
        text = (
            f"A grid of {cell_count} cells over the range of z does not resolve the transition "
            "density, so the estimate is too broad."
        )
        warnings.append(CodedWarning(text, WarningCode.NOT_CONVERGED, cells=cell_count))
    visit_counts = optimum.posterior.transition_counts.sum(2)
    estimate = MixtureEstimate(optimum.mixtures, visit_counts, not warnings, warnings)
    return estimate, optimum.posterior
