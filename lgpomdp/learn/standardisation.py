"""The affine map that gives each column of the data zero mean and unit std."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .._typing import FloatArray
from ..data.sequences import Sequences, Signal
from ..kalman.system import System

CONSTANT_COLUMN_RTOL = 1e-14  # the range of a constant column, relative to its largest magnitude


class ColumnStatistics(NamedTuple):
    """Each column's mean and std, ignoring NaN. A constant column has its value and zero."""

    mean: Float[np.ndarray, " columns"]
    std: Float[np.ndarray, " columns"]

    @property
    def divisor(self) -> Float[np.ndarray, " columns"]:
        """The std, or infinity for a constant column, which is thereby standardised to zero."""
        return np.where(self.std > 0, self.std, np.inf)

    def standardise(self, values: FloatArray) -> FloatArray:
        return (values - self.mean) / self.divisor


def _compute_column_statistics(signal: Signal) -> ColumnStatistics:
    means = []
    stds = []
    for column in signal.values.T:
        observed = column[~np.isnan(column)]
        magnitude = np.abs(observed).max()
        if np.ptp(observed) <= CONSTANT_COLUMN_RTOL * magnitude:
            means.append(observed[0])
            stds.append(0.0)
        else:
            means.append(observed.mean())
            stds.append((observed / magnitude).std() * magnitude)  # the squares must not overflow
    return ColumnStatistics(np.array(means), np.array(stds))


@dataclass(frozen=True)
class Standardisation:
    """Data in their original and in standardised units, and the maps between the two."""

    original: Sequences
    standardised: Sequences
    y: ColumnStatistics
    u: ColumnStatistics

    @property
    def log_jacobian(self) -> float:
        """The log-likelihood of the original data minus that of the standardised data."""
        observation_counts = np.isfinite(self.original.y.values).sum(0)
        return -float(observation_counts @ np.log(self.y.std))

    def replace_outputs(self, y: Signal) -> Standardisation:
        """Standardise other outputs, with the same inputs."""
        original = Sequences(y, self.original.u)
        statistics = _compute_column_statistics(y)
        values = statistics.standardise(y.values)
        standardised = original.with_values(values, self.standardised.u.values)
        return Standardisation(original, standardised, statistics, self.u)

    def restore_system(self, system: System, input_origin: FloatArray | None = None) -> System:
        """Convert a system to the original units.

        :param input_origin: The standardised input from which its inputs are measured, if not zero.
        """
        u_origin = self.u.mean if input_origin is None else self.u.mean + self.u.std * input_origin
        input_map = np.diag(np.append(1 / self.u.divisor, 1.0))
        input_map[:-1, -1] = -u_origin * np.diag(input_map)[:-1]
        y_std = self.y.std[:, None]
        D = y_std * system.D @ input_map
        D[:, -1] += self.y.mean
        V = system.V * (y_std * y_std.T)
        return system._replace(B=system.B @ input_map, C=y_std * system.C, D=D, V=V)

    def standardise_system(self, system: System) -> System:
        """The inverse of `restore_system`."""
        input_map = np.diag(np.append(self.u.std, 1.0))
        input_map[:-1, -1] = self.u.mean
        y_std = self.y.std[:, None]
        D = system.D @ input_map
        D[:, -1] -= self.y.mean
        V = system.V / (y_std * y_std.T)
        return system._replace(B=system.B @ input_map, C=system.C / y_std, D=D / y_std, V=V)

    def restore_dynamics_factor(
        self, factor: Float[np.ndarray, "n+q n+p r"]
    ) -> Float[np.ndarray, "n+q n+p r"]:
        """Convert changes in ``[[A, B], [C, D]]`` to the original units."""
        state_scale = np.ones(len(factor) - len(self.y.std))
        row_scale = np.append(state_scale, self.y.std)
        column_scale = np.append(state_scale, 1 / self.u.divisor)
        return factor * np.outer(row_scale, column_scale)[..., None]


def standardise_data(data: Sequences) -> Standardisation:
    """Standardise data in which every output is observed at least once."""
    y = _compute_column_statistics(data.y)
    u = _compute_column_statistics(data.u)
    standardised = data.with_values(y.standardise(data.y.values), u.standardise(data.u.values))
    return Standardisation(data, standardised, y, u)
