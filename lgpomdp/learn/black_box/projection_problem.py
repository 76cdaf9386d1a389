"""The steps of the fit for many outputs. See `projection` for ``M``, ``z`` and ``r``."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
from jaxtyping import Float

from ..._numerics.linalg import symmetrise
from ..._typing import FloatArray
from ...errors import DataError
from ...kalman.system import System
from ...linear.inference import smooth_data
from ..initialisation.windows import interpolate_gaps
from ..optimisation.balancing import balance_states
from ..optimisation.fisher_scoring import FisherScoring
from ..optimisation.posterior import Posterior
from ..options import FitOptions, parse_covariance_option
from ..standardisation import Standardisation
from .imputation import impute_entries
from .problem import BlackBoxProblem
from .restricted_fit import RestrictedFit

MIN_STEPS_PER_OUTPUT = 2
INITIAL_LAG_COUNT = 3
STEPS_PER_REGRESSOR = 20  # sets the number of principal components whose lags are regressors
CORRELATION_MARGIN = 0.1  # above the largest squared canonical correlation of independent data
WHITENING_RIDGE = 1e-12  # added to V, relative to each output's variance
SMOOTHING_RIDGE = 1e-6  # added to a V of z that may be singular, relative to the variance of r
GRAM_RTOL = 1e-13
NEWTON_STEP_LENGTHS = (1.0, 0.25)


@dataclass(frozen=True)
class ProjectionIterate:
    """A projection and the fit under it.

    :ivar residual_D: The regression coefficients of ``r`` on the inputs and a constant.
    :ivar fit: The fit of ``z``.
    :ivar log_likelihood: Of ``y``, without the normalising constant of the density of ``r``.
    """

    M: Float[np.ndarray, "q q"]
    residual_D: Float[np.ndarray, "q-n p+1"]
    fit: RestrictedFit
    log_likelihood: float


def invert_gram(gram: Float[np.ndarray, "k k"]) -> Float[np.ndarray, "k k"]:
    """The pseudoinverse, computed independently of the regressors' units."""
    norms = np.sqrt(np.diag(gram))
    norms = np.where(norms > 0, norms, np.inf)
    scale = np.outer(norms, norms)
    return np.linalg.pinv(gram / scale, rtol=GRAM_RTOL, hermitian=True) / scale


class ProjectionProblem:
    """Data with many outputs.

    :ivar y: The outputs at the steps ``is_observed``, in the data's units, with gaps imputed.
    :ivar u: The inputs at those steps, and a column of ones.
    :ivar imputation_covariance: The mean covariance that the imputed entries omit.
    """

    def __init__(self, standardisation: Standardisation, options: FitOptions) -> None:
        self.standardisation = standardisation
        self.options = options
        data = standardisation.original
        self.is_observed = ~np.isnan(data.y.values).all(1)
        output_count = len(data.y.names)
        if (step_count := self.is_observed.sum()) < MIN_STEPS_PER_OUTPUT * output_count:
            raise DataError(
                f"The data are too short: {step_count} observed steps cannot determine the noise "
                f"covariance of {output_count} outputs. One sequence has shape (steps, outputs)."
            )
        observed_rows = data.y.values[self.is_observed]
        self.imputed_count = int(np.isnan(observed_rows).sum())
        self.y, self.imputation_covariance = impute_entries(observed_rows)
        self.u = np.column_stack([data.u.values[self.is_observed], np.ones(step_count)])
        self.V = parse_covariance_option("V", options.V, output_count)

    def _project(self, rows: Float[np.ndarray, "k q"]) -> Standardisation:
        """The data with the outputs ``rows @ y``."""
        z = np.full((len(self.is_observed), len(rows)), np.nan)
        z[self.is_observed] = self.y @ rows.T
        names = tuple(f"z{index}" for index in range(len(rows)))
        signal = replace(self.standardisation.original.y, values=z, names=names)
        return self.standardisation.replace_outputs(signal)

    def _find_predictable_rows(self, max_count: int) -> Float[np.ndarray, "k q"]:
        """The combinations of the outputs that the past and the inputs predict significantly."""
        data = self.standardisation.standardised
        interpolated = interpolate_gaps(data)
        component_count = max(max_count, len(self.y) // (STEPS_PER_REGRESSOR * INITIAL_LAG_COUNT))
        components = np.linalg.eigh(interpolated.T @ interpolated)[1][:, -component_count:]
        signals = np.hstack([interpolated @ components, data.u.values])
        steps = np.flatnonzero(self.is_observed)
        positions = data.y.positions[self.is_observed]
        lags = [
            signals[steps - lag] * (positions >= lag)[:, None]
            for lag in range(1, INITIAL_LAG_COUNT + 1)
        ]
        basis = scipy.linalg.orth(np.hstack([*lags, data.u.values[steps]]))
        y_std = self.y.std(0)  # differs from the standardisation's if values were imputed
        y = (self.y - self.y.mean(0)) / y_std
        explained = basis.T @ y
        squared_correlations, directions = scipy.linalg.eigh(explained.T @ explained, y.T @ y)
        size_ratios = np.array([basis.shape[1], y.shape[1]]) / len(y)
        null_maximum = np.sqrt(size_ratios * (1 - size_ratios[::-1])).sum() ** 2
        threshold = null_maximum + CORRELATION_MARGIN * min(null_maximum, 1 - null_maximum)
        count = int(np.clip((squared_correlations > threshold).sum(), 1, max_count))
        return directions[:, ::-1][:, :count].T / y_std

    def build_initial_problem(self) -> BlackBoxProblem:
        """The problem of the most predictable combinations, on which the order is selected."""
        input_count = len(self.standardisation.original.u.names)
        rows = self._find_predictable_rows(self.options.order_limit + input_count)
        return BlackBoxProblem(self._project(rows), replace(self.options, V="full"))

    def constrain_V(self, V: Float[np.ndarray, "q q"]) -> Float[np.ndarray, "q q"]:
        if self.V.known is not None:
            return self.V.known
        return np.diag(np.diag(V)) if self.V.is_diagonal else V

    def _refit(
        self, previous: RestrictedFit, M: FloatArray, residual_D: FloatArray, system: System
    ) -> ProjectionIterate:
        """Optimise the model of ``z`` from ``system``, which is in the units of ``z``."""
        n = previous.order
        V = "full" if self.V.is_full else 1.0
        options = replace(self.options, order=n, V=V, feedthrough=False)
        standardisation = self._project(M[:n])
        problem = BlackBoxProblem(standardisation, options, reference=previous.problem)
        initial = Posterior.from_system(
            problem.build_parameterisation(n, problem.data),
            standardisation.standardise_system(system),
        )
        fit = RestrictedFit(problem, FisherScoring(initial, options, balance_states).optimise())
        residuals = self.y @ M[n:].T - self.u @ residual_D.T
        log_likelihood = fit.log_likelihood + standardisation.log_jacobian
        log_likelihood += len(residuals) * np.linalg.slogdet(M)[1] - (residuals**2).sum() / 2
        return ProjectionIterate(M, residual_D, fit, log_likelihood)

    def compute_regressors(
        self, fit: RestrictedFit
    ) -> tuple[Float[np.ndarray, "T n+p+1"], Float[np.ndarray, "n+p+1 n+p+1"]]:
        """The smoothed states and the inputs with feedthrough, and their expected Gram matrix."""
        n = fit.order
        _, means, covariances = smooth_data(fit.model, fit.problem.standardisation.original)
        direct_inputs = self.u * np.append(fit.problem.has_feedthrough, True)
        regressors = np.hstack([means[self.is_observed], direct_inputs])
        gram = regressors.T @ regressors
        gram[:n, :n] += covariances[self.is_observed].sum(0)
        return regressors, gram

    def update_loadings(self, fit: RestrictedFit) -> ProjectionIterate:
        """One EM step for ``C``, ``D`` and ``V``, which gives a new ``M``."""
        n = fit.order
        regressors, gram = self.compute_regressors(fit)
        mean = self.y.mean(0)
        coefficients = (self.y - mean).T @ regressors @ invert_gram(gram)
        scatter = (self.y - mean).T @ (self.y - mean) - coefficients @ gram @ coefficients.T
        V = self.constrain_V(symmetrise(scatter) / len(self.y))
        C = coefficients[:, :n]
        D = coefficients[:, n:]
        D[:, -1] += mean
        whitener = np.linalg.inv(np.linalg.cholesky(V + WHITENING_RIDGE * np.diag(self.y.var(0))))
        M = np.linalg.qr(whitener @ C, mode="complete")[0].T @ whitener
        system = fit.problem.restore_model(fit.system).system
        system = system._replace(C=M[:n] @ C, D=M[:n] @ D, V=np.eye(n))
        return self._refit(fit, M, M[n:] @ D, system)

    def update_cross_covariance(self, current: ProjectionIterate) -> ProjectionIterate:
        """A Newton step for the covariance of ``r`` with the noise of ``z``, where EM is slow.

        It regresses the leave-one-out residuals of ``z`` on ``r``.
        """
        fit = current.fit
        n = fit.order
        z_data = fit.problem.standardisation.original
        model = fit.model.replace(V=fit.model.V + SMOOTHING_RIDGE * np.eye(n))
        states = smooth_data(model, z_data)[1][self.is_observed]
        noise = z_data.y.values[self.is_observed] - states @ model.C.T - self.u @ model.system.D.T
        residuals = self.y @ current.M[n:].T - self.u @ current.residual_D.T
        step = model.V @ invert_gram(noise.T @ noise) @ noise.T @ residuals
        system = fit.problem.restore_model(fit.system).system
        for length in NEWTON_STEP_LENGTHS:
            M = np.vstack([current.M[:n] - length * step @ current.M[n:], current.M[n:]])
            initial = system._replace(D=system.D - length * step @ current.residual_D)
            trial = self._refit(fit, M, current.residual_D, initial)
            if trial.log_likelihood > current.log_likelihood:
                return trial
        return current
