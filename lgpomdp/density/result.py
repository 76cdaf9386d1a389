"""A learned transition density, in the caller's units."""

import functools
import math
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from .._storage.documents import write_document
from .._typing import FloatArray, IndexArray, PathLike, SignalArray, SignalLike
from ..data.sequences import Signal, as_floats
from ..errors import DataError, InputError, check_count
from ..verdict import CodedWarning
from .discretisation import MAX_BELIEF_ENTRIES, GridModel, build_model_grid, find_covered_cells
from .filtering import Beliefs, compute_log_terms, filter_states
from .frame import Frame
from .grid import Grid
from .likelihood import MAX_DISTANCE, Likelihood, normalise_rows
from .mixture import Mixture
from .observations import (
    find_invalid_actions,
    get_actions,
    mark_first_steps,
    mask_sentinels,
    read_steps,
)
from .schema import ActionRecord, AtomRecord, DensitySchema, Method
from .series import ObservationSeries
from .transition import stack_transitions
lazy from ..plots.density import plot_density

PDF_BLOCK_SIZE = 8192  # values at a time, so that the atoms' arrays stay in the CPU cache


def _read_states(value: ArrayLike, name: str) -> FloatArray:
    states = as_floats(value, name, InputError)
    if np.isnan(states).any():
        raise InputError(f"{name} contains NaN, first at flat index {np.isnan(states).argmax()}.")
    return states


def _broadcast_shapes(**arrays: np.ndarray) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = (f"{array.shape} of {name}" for name, array in arrays.items() if array.ndim)
        raise InputError(f"The shapes {' and '.join(shapes)} do not broadcast.") from None


@dataclass(frozen=True, eq=False)
class Density:
    """The transition density of a scalar state, as `fit_density` returns it.

    :ivar method: The method that fitted it.
    :ivar converged: Whether the search met its stopping rule, on a grid that resolves the density.
    :ivar warnings: Problems with the data or the fit. Each is a string with a ``code``, which is
        ``"unknown"`` after loading from a file.
    :ivar obs_std: The standard deviation of the observation noise, as given or as estimated.
    :ivar obs_std_error: The standard error of an estimated ``obs_std``, or None if it was given.
    :ivar frame: The ``bounds``, and the ``window`` of the training data, which is [−1, 1] in
        standard units.
    :ivar mixtures: Each action's atoms, in standard units.
    :ivar initial: The mean and standard deviation of a sequence's first state, in standard units.
    :ivar cells: The number of cells of the grid on which it was fitted.
    :ivar visit_counts: The expected number of logged transitions under each action from each of
        those cells, which span the window. None for a file of format version 1.
    """

    method: Method
    converged: bool
    warnings: list[CodedWarning]
    obs_std: float
    obs_std_error: float | None
    frame: Frame
    mixtures: tuple[Mixture, ...] = field(repr=False)
    initial: tuple[float, float] = field(repr=False)
    cells: int
    visit_counts: Float[np.ndarray, "actions cells"] | None = field(repr=False)

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and highest value of the state."""
        return self.frame.bounds

    @property
    def n_atoms(self) -> int:
        """The number of atoms whose weight is not zero, over all actions."""
        return sum(mixture.atom_count for mixture in self.mixtures)

    @property
    def n_actions(self) -> int:
        """The number of actions, which is one for a fit without actions."""
        return len(self.mixtures)

    @property
    def mixture(self) -> Mixture:
        """The atoms of a density that has one action, in standard units."""
        return self.mixtures[self._read_actions(None, "action")]

    def _read_actions(self, value: ArrayLike | None, name: str) -> IndexArray:
        if value is None:
            if self.n_actions > 1:
                raise InputError(f"The density has {self.n_actions} actions, so {name} is needed.")
            value = 0
        actions = as_floats(value, name, InputError)
        if (is_invalid := find_invalid_actions(actions, self.n_actions)).any():
            raise InputError(
                f"{name} is {actions[is_invalid][0]:g}, but the density was fitted only to the "
                f"actions 0 to {self.n_actions - 1}."
            )
        return actions.astype(np.intp)

    def pdf(self, x: ArrayLike, y: ArrayLike, action: ArrayLike | None = None) -> FloatArray:
        """Evaluate the density of the next state ``x`` after the state ``y``.

        It is zero outside the bounds and integrates to one within them. For ``y`` beyond the
        range of the training data, it equals the density at the edge of that range.

        :param x: The next states.
        :param y: The previous states. They broadcast against ``x``.
        :param action: The action taken in ``y``, or an array of them that broadcasts too. It is
            needed if the density has several.
        :returns: The densities, in the broadcast shape.
        :raises InputError: If ``x`` or ``y`` contains NaN, the shapes do not broadcast, or an
            action is not one of the density's.
        """
        x = _read_states(x, "x")
        y = _read_states(y, "y")
        actions = self._read_actions(action, "action")
        shape = _broadcast_shapes(x=x, y=y, action=actions)
        if not actions.ndim:
            return self._evaluate_mixture(self.mixtures[actions], x, y, shape)
        x = np.broadcast_to(x, shape)
        y = np.broadcast_to(y, shape)
        densities = np.empty(shape)
        for index, mixture in enumerate(self.mixtures):
            mask = np.broadcast_to(actions == index, shape)
            densities[mask] = self._evaluate_mixture(mixture, x[mask], y[mask], (int(mask.sum()),))
        return densities

    def _evaluate_mixture(
        self, mixture: Mixture, x: FloatArray, y: FloatArray, shape: tuple[int, ...]
    ) -> FloatArray:
        densities = np.empty(shape or 1)
        x = np.array(x, ndmin=densities.ndim, copy=None)
        y = np.array(y, ndmin=densities.ndim, copy=None)
        row_count = max(1, PDF_BLOCK_SIZE * len(densities) // max(densities.size, 1))
        for start in range(0, len(densities), row_count):
            rows = slice(start, start + row_count)
            x_block = x if len(x) == 1 else x[rows]
            y_block = y if len(y) == 1 else y[rows]
            densities[rows] = self._evaluate_block(mixture, x_block, y_block)
        return densities.reshape(shape)[()]

    def _evaluate_block(self, mixture: Mixture, x: FloatArray, y: FloatArray) -> FloatArray:
        frame = self.frame
        is_inside = (x >= frame.bounds[0]) & (x <= frame.bounds[1])
        densities = mixture.pdf(frame.standardise_values(x), frame.standardise_values(y))
        return densities * is_inside / frame.scale

    def sample(
        self,
        y: ArrayLike,
        seed: int | np.random.Generator | None = None,
        *,
        action: ArrayLike | None = None,
    ) -> FloatArray:
        """Draw one next state after each state in ``y``.

        :param y: The previous states.
        :param seed: A seed or generator, as for `numpy.random.default_rng`.
        :param action: As for `pdf`.
        :returns: The next states, in the broadcast shape of ``y`` and ``action``.
        :raises InputError: If ``y`` contains NaN, or an action is not one of the density's.
        """
        states = np.asarray(self.frame.standardise_values(_read_states(y, "y")))
        actions = self._read_actions(action, "action")
        next_states = np.empty(_broadcast_shapes(y=states, action=actions))
        states, actions = np.broadcast_arrays(states, actions)
        rng = np.random.default_rng(seed)
        for index, mixture in enumerate(self.mixtures):
            mask = actions == index
            next_states[mask] = mixture.sample(states[mask], rng)
        return np.clip(self.frame.restore_values(next_states), *self.bounds)

    def simulate(
        self,
        sequences: int,
        steps: int,
        seed: int | np.random.Generator | None = None,
        *,
        actions: ArrayLike | None = None,
    ) -> tuple[FloatArray, FloatArray]:
        """Simulate sequences of states and their noisy observations.

        :param sequences: The number of sequences.
        :param steps: The length of each sequence.
        :param seed: A seed or generator, as for `numpy.random.default_rng`.
        :param actions: The action after each step, which broadcasts to ``(sequences, steps)``. It
            is needed if the density has several.
        :returns: The states and the observations, each of shape ``(sequences, steps)``.
        :raises InputError: If ``sequences`` or ``steps`` is not a positive integer, or ``actions``
            is invalid.
        """
        rng = np.random.default_rng(seed)
        x = np.empty((check_count("sequences", sequences), check_count("steps", steps)))
        actions = self._read_actions(actions, "actions")
        if _broadcast_shapes(states=x, actions=actions) != x.shape:
            raise InputError(f"actions has shape {actions.shape}, but the states have {x.shape}.")
        actions = np.broadcast_to(actions, x.shape)
        x[:, 0] = self.frame.restore_values(rng.normal(*self.initial, sequences)).clip(*self.bounds)
        for t in range(1, steps):
            x[:, t] = self.sample(x[:, t - 1], rng, action=actions[:, t - 1])
        return x, rng.normal(x, self.obs_std)

    def _read_series(
        self, z: SignalLike, actions: SignalLike | None
    ) -> tuple[Signal, ObservationSeries]:
        """The caller's observations, and the same in standard units with their actions."""
        if actions is None:
            self._read_actions(None, "actions")
        data = read_steps(z, actions, self.n_actions)
        signal = mask_sentinels(data.y)
        return signal, ObservationSeries(
            z=self.frame.standardise_values(signal.values[:, 0]).clip(-MAX_DISTANCE, MAX_DISTANCE),
            is_first=mark_first_steps(signal),
            obs_std=self.frame.standardise_std(self.obs_std),
            initial=self.initial,
            actions=get_actions(data),
            action_count=self.n_actions,
        )

    def _sum_log_terms(self, log_terms: FloatArray, series: ObservationSeries) -> float:
        """The log-likelihood in the caller's units, from its terms in standard units."""
        observed_count = (~np.isnan(series.z)).sum()
        return float(log_terms.sum() - observed_count * math.log(self.frame.scale))

    def filter(self, z: SignalLike, actions: SignalLike | None = None) -> Beliefs:
        """Estimate each state from the observations of its sequence up to that step.

        :param z: Observations in any layout that `fit_density` accepts. NaN and sentinel values
            count as missing.
        :param actions: The action after each step, in the layout of ``z``, if there are several.
        :returns: The ``means`` and ``stds`` of the states, in the layout of ``z``, and the
            ``log_likelihood``.
        :raises DataError: If ``z`` is empty, infinite or not scalar at each step.
        """
        signal, series = self._read_series(z, actions)
        states = filter_states(self.mixtures, series, self.cells)
        return Beliefs(
            means=signal.restore_layout(self.frame.restore_values(states.means)),
            stds=signal.restore_layout(self.frame.scale * states.stds),
            log_likelihood=self._sum_log_terms(states.log_terms, series),
        )

    def log_likelihood(self, z: SignalLike, actions: SignalLike | None = None) -> float:
        """Compute the log-density of observations.

        :param z: Observations in any layout that `fit_density` accepts. NaN and sentinel values
            count as missing.
        :param actions: The action after each step, in the layout of ``z``, if there are several.
        :returns: The sum over all sequences, in nats.
        :raises DataError: If ``z`` is empty, infinite or not scalar at each step.
        """
        _, series = self._read_series(z, actions)
        return self._sum_log_terms(compute_log_terms(self.mixtures, series, self.cells), series)

    def _build_standard_grid(self, cell_count: int | None) -> Grid:
        return build_model_grid(self.frame.standard_bounds, self.cells, cell_count)

    def discretise(self, cell_count: int | None = None) -> GridModel:
        """Convert the density to a hidden Markov model on a grid.

        The grid spans one and a half times the window of the training data, within the bounds. A
        transition that would leave it is redistributed over it.

        :param cell_count: The number of cells, from 2 to 768. By default the grid is at least as
            fine as the fit's.
        :returns: The ``states`` at the cells' midpoints, the ``transitions[action, from, to]``, the
            ``initial_belief``, ``obs_std``, and which cells the logs cover under each action.
        :raises InputError: If ``cell_count`` is out of range.
        """
        grid = self._build_standard_grid(cell_count)
        K = normalise_rows(stack_transitions(self.mixtures, grid))
        return GridModel(
            states=self.frame.restore_values(grid.points),
            transitions=K.reshape(self.n_actions, grid.cell_count, grid.cell_count),
            initial_belief=grid.discretise_gaussian(*self.initial),
            obs_std=max(self.obs_std, self.frame.scale * grid.resolution),
            is_covered=find_covered_cells(grid, self.visit_counts, self.n_actions),
        )

    def compute_beliefs(
        self, z: SignalLike, actions: SignalLike | None = None, cell_count: int | None = None
    ) -> SignalArray:
        """Compute the belief at each step: each cell's probability, given the steps up to it.

        :param z: Observations, as for `filter`.
        :param actions: The action after each step, in the layout of ``z``, if there are several.
        :param cell_count: As for `discretise`, whose ``states`` are the cells' midpoints.
        :returns: Probabilities in the layout of ``z``, with a last axis for the cells.
        :raises DataError: If ``z`` or ``actions`` is invalid, or steps × cells exceeds 2²⁶.
        """
        signal, series = self._read_series(z, actions)
        grid = self._build_standard_grid(cell_count)
        if len(series.z) * grid.cell_count > MAX_BELIEF_ENTRIES:
            raise DataError(
                f"z has {len(series.z):,} steps, but with {grid.cell_count} cells the limit is "
                f"{MAX_BELIEF_ENTRIES // grid.cell_count:,}. filter gives each belief's moments."
            )
        K = normalise_rows(stack_transitions(self.mixtures, grid))
        return signal.restore_layout(Likelihood(series, grid).evaluate(K).beliefs)

    def plot(self, axes: Axes | None = None, *, action: int | None = None) -> Axes:
        """Draw the density as a heat map over the range of the training data.

        :param axes: The Matplotlib axes to draw on. By default those of a new pyplot figure.
        :param action: The action whose density is drawn, if there are several.
        :returns: The axes.
        """
        pdf = functools.partial(self.pdf, action=self._read_actions(action, "action"))
        return plot_density(pdf, self.frame.window, axes)

    def save(self, path: PathLike) -> None:
        """Write the density as versioned JSON, which `lgpomdp.load` reads.

        :param path: The file to write. An existing file is replaced atomically.
        """
        actions = [
            ActionRecord(
                atoms=[
                    AtomRecord(gate=gate, mean=mean, log_std=log_std)
                    for gate, mean, log_std in mixture.coefficients.tolist()
                ],
                visit_counts=None if self.visit_counts is None else self.visit_counts[i].tolist(),
            )
            for i, mixture in enumerate(self.mixtures)
        ]
        document = DensitySchema(
            method=self.method,
            converged=self.converged,
            warnings=[str(warning) for warning in self.warnings],
            obs_std=self.obs_std,
            obs_std_error=self.obs_std_error,
            bounds=self.bounds,
            window=self.frame.window,
            cells=self.cells,
            initial=self.initial,
            min_std=self.mixtures[0].min_std,
            background=self.mixtures[0].background_weight,
            actions=actions,
        )
        write_document(path, document)
