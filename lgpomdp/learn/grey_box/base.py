"""What the linear and the nonlinear fit with a prior share: named parameters, noise and scales."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..._typing import FloatArray
from ...data.sequences import Sequences
from ...errors import Argument, DataError, ModelError
from ...kalman.system import Dimensions
from ..initialisation.windows import MAX_REGRESSION_WINDOWS, WindowMoments, find_window_starts
from ..optimisation.likelihood import SystemLikelihood
from ..optimisation.parameterisation import FreeCovariance, SequenceGroup
from ..options import NOISE_FLOOR, FitOptions, parse_covariance_option
from ..priors.physical import Parameter
from ..standardisation import Standardisation

MAX_PARAMETERS = 2000
MIN_ARX_WINDOWS_PER_VARIABLE = 4
MIN_RELATIVE_INNOVATION_VARIANCE = 1e-10
MIN_OBSERVABILITY_STEPS = 10


class NamedParameter(NamedTuple):
    """An uncertain physical parameter. A point holds its z-score under the prior."""

    name: str
    sequence: int | None


class GreyBoxProblem(ABC):
    """A prior, with the data from which the MAP estimate is computed.

    :param given_names: The arrays that the prior specifies.
    :ivar innovation_variances: Of an ARX model. They set the scale of the output noise.
    :ivar state_scales: The change in each state that moves the outputs by about their noise.
    """

    state_scales: Float[np.ndarray, " n"]

    def __init__(
        self,
        standardisation: Standardisation,
        options: FitOptions,
        dimensions: Dimensions,
        *,
        states: tuple[str, ...],
        parameters: Mapping[str, Parameter],
        given_names: Collection[str],
    ) -> None:
        self.standardisation = standardisation
        self.data = standardisation.original
        self.options = options
        self.dimensions = dimensions
        self.states = states
        self.parameters = parameters
        self.given_names = given_names
        self._constraints = {
            "W": parse_covariance_option("W", options.W, dimensions.n),
            "V": parse_covariance_option("V", options.V, dimensions.q),
        }
        self.known_covariances = {}
        for name, constraint in self._constraints.items():
            if constraint.known is None:
                continue
            if name in given_names:
                raise ModelError(t"{name} is given twice: by the prior and by {Argument(name)}.")
            self.known_covariances[name] = constraint.known
        self.noise_floor = np.diag((NOISE_FLOOR * standardisation.y.std) ** 2)
        self.varies_by_sequence = any(parameter.per_sequence for parameter in parameters.values())
        self.named_parameters = self._list_named_parameters()
        self.innovation_variances = self._estimate_innovation_variances()

    def _list_named_parameters(self) -> list[NamedParameter]:
        sequence_count = len(self.data.y.lengths)
        named = []
        for name, parameter in self.parameters.items():
            if np.ndim(parameter.mean) and np.size(parameter.mean) != sequence_count:
                raise DataError(
                    f"{name!r} has {np.size(parameter.mean)} means, but y has {sequence_count} "
                    "sequence(s)."
                )
            if parameter.std > 0:
                sequences = range(sequence_count) if parameter.per_sequence else [None]
                named += [NamedParameter(name, sequence) for sequence in sequences]
        if len(named) > MAX_PARAMETERS:
            raise DataError(
                f"The prior has {len(named)} parameters over all sequences, and fit takes at most "
                f"{MAX_PARAMETERS}. Use fewer sequences, or fewer parameters with per_sequence."
            )
        return named

    def _estimate_innovation_variances(self) -> Float[np.ndarray, " q"]:
        data = self.standardisation.standardised
        y_variances = self.standardisation.y.std**2
        n, p, q = self.dimensions
        for lag_count in range(n + 2, 0, -1):
            span = lag_count + 1
            if len(find_window_starts(data, span)) < MIN_ARX_WINDOWS_PER_VARIABLE * span * (p + q):
                continue
            windows = WindowMoments(data, span, MAX_REGRESSION_WINDOWS)
            regression = windows.regress(
                windows.select_y(lag_count),
                windows.select_steps(0, lag_count),
                windows.select_u(lag_count),
                windows.constant,
            )
            relative_variances = np.diag(windows.compute_moments(regression.residuals))
            return relative_variances.clip(MIN_RELATIVE_INNOVATION_VARIANCE) * y_variances
        return y_variances

    @functools.cached_property
    def signal_to_noise(self) -> float:
        """The largest magnitude of an output, in its innovation stds."""
        magnitudes = np.nanmax(np.abs(self.data.y.values), 0)
        return float((magnitudes / np.sqrt(self.innovation_variances)).max())

    def compute_state_scales(
        self, A: Float[np.ndarray, "*points n n"], C: Float[np.ndarray, "*points q n"]
    ) -> Float[np.ndarray, " n"]:
        """From the diagonal of the observability Gramian, with the outputs whitened.

        For linearisations at several points, it is the upper quartile of their diagonals.
        """
        A = A / np.abs(np.linalg.eigvals(A)).max(-1, initial=1.0)[..., None, None]
        response = C / np.sqrt(self.innovation_variances)[:, None]
        diagonals = np.zeros(A.shape[:-1])
        for _ in range(max(MIN_OBSERVABILITY_STEPS, self.dimensions.n)):
            diagonals = diagonals + (response**2).sum(-2)
            response = response @ A
        diagonal = np.quantile(np.atleast_2d(diagonals), 0.75, axis=0)
        return np.where(diagonal > 0, diagonal, 1.0) ** -0.5

    def list_free_covariances(self) -> list[FreeCovariance]:
        """Those of ``W`` and ``V`` that neither the prior nor the options specify."""
        scales = {"W": self.state_scales, "V": np.sqrt(self.innovation_variances)}
        return [
            FreeCovariance(name, scales[name], constraint.is_diagonal)
            for name, constraint in self._constraints.items()
            if name not in self.given_names and name not in self.known_covariances
        ]

    def compute_values(
        self, named: list[NamedParameter], sequence: int | None, z_scores: FloatArray
    ) -> dict[str, float]:
        """The value of every parameter. Those that are not in ``named`` are at their means."""
        z_by_name = {name: z_score for (name, _), z_score in zip(named, z_scores, strict=True)}
        return {
            name: parameter.at(z_by_name.get(name, 0.0), sequence)[0]
            for name, parameter in self.parameters.items()
        }

    @abstractmethod
    def build_system(
        self, named: list[NamedParameter], sequence: int | None, z_scores: FloatArray
    ) -> Float[np.ndarray, " flat"]:
        """The flat system without its free entries and covariances. NaN where it is undefined."""

    def build_groups(
        self, data: Sequences, pack: Callable[[Sequences], SystemLikelihood]
    ) -> list[SequenceGroup]:
        """One group for each sequence if a parameter varies by sequence, and otherwise one."""
        groups = []
        for sequence in range(len(data.y.lengths)) if self.varies_by_sequence else [None]:
            indices = [
                index
                for index, parameter in enumerate(self.named_parameters)
                if parameter.sequence in (None, sequence)
            ]
            named = [self.named_parameters[index] for index in indices]
            group = SequenceGroup(
                pack(data if sequence is None else data.select([sequence])),
                functools.partial(self.build_system, named, sequence),
                np.array(indices, dtype=int),
            )
            groups.append(group)
        return groups

    def build_averaging(self) -> tuple[list[NamedParameter], Float[np.ndarray, "names named"]]:
        """Each name once, and the matrix that averages its z-scores over the sequences."""
        names = list(dict.fromkeys(parameter.name for parameter in self.named_parameters))
        averaging = np.zeros((len(names), len(self.named_parameters)))
        for index, parameter in enumerate(self.named_parameters):
            averaging[names.index(parameter.name), index] = 1.0
        averaging /= averaging.sum(1, keepdims=True)
        return [NamedParameter(name, None) for name in names], averaging
