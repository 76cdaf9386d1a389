"""The parameterisations of a fit without a prior, whose state coordinates are arbitrary."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from ...data.sequences import Sequences
from ...errors import Argument, DataError, InputError
from ...kalman.information import Workspace
from ...kalman.system import Dimensions, System
from ...linear.model import Model
from ..data_checks import find_collinear_inputs
from ..initialisation import subspace
from ..initialisation.preparation import needs_burn_in
from ..initialisation.stages import build_stages
from ..initialisation.windows import WindowMoments
from ..optimisation.likelihood import Likelihood
from ..optimisation.parameterisation import FreeCovariance, Parameterisation, SequenceGroup
from ..options import NOISE_FLOOR, CovarianceConstraint, FitOptions, parse_covariance_option
from ..standardisation import Standardisation
from .feedthrough import FeedthroughTests

DEFAULT_HORIZON = 15  # steps of past and of future in CVA, unless the order requires more


@dataclass(frozen=True)
class Restriction:
    """Constraints on a fit without a prior.

    :ivar has_feedthrough: The inputs whose column of ``D`` is free.
    :ivar rest_input: If given, the mean initial state is the equilibrium under this standardised
        input.
    :ivar has_zero_initial_state: Whether ``x0``, ``Sigma0`` and the state offset are zero in the
        data's units. It excludes ``rest_input``.
    :ivar drift_count: The number of trailing states that no input or other state drives.
    :ivar max_radius: The bound on the poles' moduli.
    """

    has_feedthrough: Bool[np.ndarray, " p"]
    rest_input: Float[np.ndarray, " p"] | None = None
    has_zero_initial_state: bool = False
    drift_count: int = 0
    max_radius: float | None = None

    @property
    def has_free_x0(self) -> bool:
        """Whether ``x0`` and the state offset are free."""
        return self.rest_input is None and not self.has_zero_initial_state

    def has_free_Sigma0(self, data: Sequences) -> bool:
        return len(data.y.lengths) > 1 and not self.has_zero_initial_state


def count_identifiable_parameters(
    standardised: Sequences, order: int, V: CovarianceConstraint, restriction: Restriction
) -> int:
    """The number of parameters that the likelihood depends on: the rank of its information.

    The n² parameters of a similarity transform and the n of a state translation are excluded. The
    process noise counts through the Kalman gain of the innovations form. That gain has n q entries,
    but fewer are free for several outputs, since the process and output noise are independent.
    """
    n = order
    q = len(standardised.y.names)
    is_varying = standardised.u.values.any(0)
    count = n * q + (n - restriction.drift_count) * int(is_varying.sum())  # A, C and B
    count += q * int((restriction.has_feedthrough & is_varying).sum()) + q  # D and output offset
    C_rank = min(n, q)
    count += n * C_rank - C_rank * (C_rank - 1) // 2 + V.count_parameters(q)
    if restriction.has_free_x0:
        count += n
    if restriction.has_free_Sigma0(standardised):
        count += n * (n + 1) // 2
    return count


class BlackBoxProblem:
    """Standardised data and their regressions, shared by the fits of every order.

    :param reference: A problem with the same inputs, whose feedthrough tests are reused.
    :ivar data: The standardised data.
    :ivar max_identifiable_order: The highest order that the longest sequence can determine.
    :ivar decay_radius: The modulus of a pole that decays by 1/e over the longest sequence.
    :ivar collinear_inputs: The inputs that are an exact function of the same step's outputs.
    :ivar has_feedthrough: The inputs whose column of ``D`` is free in the unrestricted fit.
    :ivar has_feedback: The inputs that are known to respond to the outputs.
    """

    def __init__(
        self,
        standardisation: Standardisation,
        options: FitOptions,
        reference: BlackBoxProblem | None = None,
    ) -> None:
        if not (isinstance(options.W, str) and options.W == "full"):
            raise InputError(
                t"{Argument('W')} can be restricted only with a prior, which defines the state "
                t"coordinates."
            )
        self.standardisation = standardisation
        self.options = options
        self.data = data = standardisation.standardised
        self.p = data.u.values.shape[1]
        self.q = data.y.values.shape[1]
        self.V = parse_covariance_option("V", options.V, self.q)
        self.observation_count = int(np.isfinite(data.y.values).sum())
        self.max_length = int(data.y.lengths.max())
        if self.max_length == 1:
            raise DataError("Every sequence has one step, so the data contain no transition.")
        self.max_identifiable_order = self.q * (self.max_length - 1)
        self.decay_radius = float(np.exp(-1 / self.max_length))
        self.stages = build_stages(data)
        requested_horizon = max(DEFAULT_HORIZON, -(-2 * options.order_limit // self.q))
        self.horizon = subspace.find_max_horizon(data, requested_horizon)
        self._likelihoods: dict[tuple[int, bool, bytes], Likelihood] = {}
        self._variates: dict[int, subspace.CanonicalVariates] = {}
        self._workspace = Workspace()
        self.collinear_inputs = find_collinear_inputs(data)
        self.has_feedthrough = np.full(self.p, bool(options.feedthrough))
        self.has_feedback = np.isin(np.arange(self.p), self.collinear_inputs)
        if reference:
            self.has_feedthrough = reference.has_feedthrough
            self.has_feedback = reference.has_feedback
        else:
            self._run_feedthrough_tests()

    @cached_property
    def _feedthrough_tests(self) -> FeedthroughTests:
        return FeedthroughTests(self.data, max(1, 2 * self.horizon - 3))

    def _run_feedthrough_tests(self) -> None:
        for index in np.flatnonzero(self.data.u.values.any(0)).tolist():
            tests = self._feedthrough_tests
            self.has_feedback[index] |= tests.responds_to_outputs(index)
            is_direct = tests.is_significant(index) and not self.detect_feedback(index)
            if is_direct and self.options.feedthrough is None:
                self.has_feedthrough[index] = True

    def detect_feedback(self, index: int) -> bool:
        """Test whether feedback explains the feedthrough of an input, and record the answer."""
        if not self.has_feedback[index]:
            self.has_feedback[index] = self._feedthrough_tests.is_explained_by_feedback(index)
        return bool(self.has_feedback[index])

    def count_parameters(self, order: int) -> int:
        """The parameters of the unrestricted innovations form, with its offset and ``x0``."""
        noise_count = 0 if self.V.known is not None else self.q * (self.q + 1) // 2
        D_count = self.q * (int(self.has_feedthrough.sum()) + 1)
        return order * (2 * self.q + self.p + 1) + D_count + noise_count

    def validate_order(self, order: int) -> None:
        """Require enough data for a model of ``order`` states."""
        if order > self.max_identifiable_order:
            raise DataError(
                f"The sequences are too short for order {order}: {self.max_length} steps "
                f"determine at most {self.max_identifiable_order} state(s)."
            )
        if self.observation_count < self.count_parameters(order) + order + 2:
            raise DataError(
                f"The data are too short: {self.observation_count} observed values cannot "
                f"determine the {self.count_parameters(order)} parameters of a model of order "
                f"{order}."
            )

    @cached_property
    def _cva_windows(self) -> WindowMoments:
        return subspace.build_cva_windows(self.data, self.horizon)

    def _get_variates(self, order: int) -> list[subspace.CanonicalVariates]:
        """Those of the shortest horizon that spans ``order``, a middle one and the longest."""
        shortest = min(-(-order // self.q) + 1, self.horizon)
        horizons = sorted({shortest, (shortest + self.horizon) // 2, self.horizon})
        for horizon in horizons:
            if horizon not in self._variates:
                variates = subspace.compute_canonical_variates(self._cva_windows, horizon)
                self._variates[horizon] = variates
        return [self._variates[horizon] for horizon in horizons]

    def count_significant_states(self, order: int) -> int:
        """The number of significant canonical correlations, at the horizons used for ``order``."""
        return max(
            subspace.count_significant_variates(self._cva_windows, variates)
            for variates in self._get_variates(order)
        )

    def estimate_cva_systems(self, order: int) -> list[System]:
        return [
            subspace.estimate_cva_system(self._cva_windows, variates, order, self.has_feedthrough)
            for variates in self._get_variates(order)
        ]

    def get_input_origin(self, restriction: Restriction) -> Float[np.ndarray, " p"]:
        """The standardised input from which a fit under ``restriction`` measures the inputs."""
        if restriction.has_zero_initial_state:
            statistics = self.standardisation.u
            return -statistics.mean / statistics.divisor
        return np.zeros(self.p) if restriction.rest_input is None else restriction.rest_input

    def _get_likelihood(
        self, data: Sequences, dimensions: Dimensions, input_origin: Float[np.ndarray, " p"]
    ) -> Likelihood:
        with_burn_in = needs_burn_in(data, dimensions)
        key = id(data), with_burn_in, input_origin.tobytes()
        if key not in self._likelihoods:
            if input_origin.any():
                data = data.with_values(data.y.values, data.u.values - input_origin)
            self._likelihoods[key] = Likelihood(
                data, with_burn_in=with_burn_in, workspace=self._workspace
            )
        return self._likelihoods[key]

    def build_parameterisation(
        self, order: int, data: Sequences, restriction: Restriction | None = None
    ) -> Parameterisation:
        """The free parameters of a fit to ``data``, which is one of ``stages``."""
        restriction = restriction or Restriction(self.has_feedthrough)
        dimensions = Dimensions(order, self.p, self.q)
        flat_is_free = np.ones(dimensions.total, dtype=bool)
        is_free = dimensions.split(flat_is_free)
        is_free.W[:] = is_free.V[:] = is_free.Sigma0[:] = False
        is_free.D[:, :-1] = restriction.has_feedthrough
        is_free.x0[:] = is_free.B[:, -1] = restriction.has_free_x0
        driven_count = order - restriction.drift_count
        is_free.A[driven_count:, :driven_count] = is_free.B[driven_count:, :-1] = False
        free_indices = np.flatnonzero(flat_is_free)

        constant_term = np.zeros(dimensions.total)
        covariances = [FreeCovariance("W", np.ones(order))]
        if self.V.known is None:
            dimensions.split(constant_term).V[:] = NOISE_FLOOR**2 * np.eye(self.q)
            covariances.append(FreeCovariance("V", np.ones(self.q), self.V.is_diagonal))
        else:
            y_std = self.standardisation.y.std
            dimensions.split(constant_term).V[:] = self.V.known / np.outer(y_std, y_std)
        if restriction.has_free_Sigma0(data):
            covariances.append(FreeCovariance("Sigma0", np.ones(order)))

        likelihood = self._get_likelihood(data, dimensions, self.get_input_origin(restriction))
        return Parameterisation(
            dimensions=dimensions,
            groups=[SequenceGroup(likelihood, lambda _: constant_term)],
            free_indices=free_indices,
            covariances=covariances,
            prior_precision=np.zeros(len(free_indices)),
            max_radius=restriction.max_radius,
        )

    def restore_model(self, system: System, restriction: Restriction | None = None) -> Model:
        """The model in the data's units, from a system that was fitted under ``restriction``."""
        input_origin = None if restriction is None else self.get_input_origin(restriction)
        restored = self.standardisation.restore_system(system, input_origin)
        if self.V.known is not None:
            restored = restored._replace(V=self.V.known)
        return Model.from_system(restored)
