"""The fit without a prior for many outputs, on as many combinations of them as there are states.

With q outputs and n < q states there is an invertible ``M`` with ``M y = (z, r)``: ``z`` has n
entries and all the information on the states, and the residual ``r`` is standard white noise about
a function of the inputs. So the likelihood is that of a reduced model of ``z`` times that of a
regression, and the q²/2 parameters of ``V`` need no curvature. The fit alternates between the
reduced model and ``M``.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from ..._numerics.linalg import symmetrise
from ..._typing import FloatArray
from ...data.sequences import Sequences
from ...linear.model import Model
from ...verdict import CodedWarning, WarningCode
from ..optimisation.damped import Status, Termination
from ..outcome import Outcome
from .fit import build_outcome
from .order_selection import select_order
from .problem import count_identifiable_parameters
from .projection_problem import ProjectionIterate, ProjectionProblem, invert_gram
from .restricted_fit import RestrictedFit
from .restrictions import restrict_fit

MAX_DIRECT_OUTPUTS = 12
MAX_DIRECT_OUTPUTS_WITH_GAPS = 20  # only the direct fit is exact where a step is partly observed
ALTERNATION_TOLERANCE = 0.5  # on the predicted improvement of all further iterations, in nats
MIN_ALTERNATION_IMPROVEMENT = ALTERNATION_TOLERANCE / 50  # of one iteration
REGRESSION_RANK_TOLERANCE = 1e-14  # on the eigenvalues of the coefficients' correlation matrix


def needs_projection(data: Sequences, order: int) -> bool:
    is_missing = np.isnan(data.y.values)
    has_partial_steps = (is_missing.any(1) & ~is_missing.all(1)).any()
    max_outputs = MAX_DIRECT_OUTPUTS_WITH_GAPS if has_partial_steps else MAX_DIRECT_OUTPUTS
    return is_missing.shape[1] > max(max_outputs, order)


def _run_alternation(
    problem: ProjectionProblem, initial: RestrictedFit
) -> tuple[ProjectionIterate, Status, int]:
    """Return the best iterate, the status and the number of iterations."""
    best = problem.update_loadings(initial)
    previous_improvement = 0.0
    for iteration in range(1, problem.options.max_iterations + 1):
        trial = problem.update_loadings(best.fit)
        if problem.V.is_full:
            trial = problem.update_cross_covariance(trial)
        improvement = trial.log_likelihood - best.log_likelihood
        if not improvement > 0:
            is_negligible = improvement > -ALTERNATION_TOLERANCE
            return best, Status.CONVERGED if is_negligible else Status.NO_IMPROVEMENT, iteration
        best = trial
        # If the improvements keep decreasing at this rate, their sum is improvement / (1 - rate).
        decrease = previous_improvement - improvement
        has_small_sum = improvement * previous_improvement < ALTERNATION_TOLERANCE * decrease
        if has_small_sum or improvement < MIN_ALTERNATION_IMPROVEMENT:
            return best, Status.CONVERGED, iteration
        previous_improvement = improvement
    return best, Status.ITERATION_LIMIT, problem.options.max_iterations


def _compute_regression_factor(
    problem: ProjectionProblem, fit: RestrictedFit
) -> Float[np.ndarray, "n+p rank"]:
    """A factor of the covariance of one row of ``[C, D]``, for a residual of unit variance."""
    covariance = invert_gram(problem.compute_regressors(fit)[1])[:-1, :-1]
    stds = np.sqrt(np.diag(covariance).clip(0))
    divisors = np.where(stds > 0, stds, np.inf)
    values, vectors = np.linalg.eigh(covariance / np.outer(divisors, divisors))
    is_nonzero = values > REGRESSION_RANK_TOLERANCE
    return stds[:, None] * vectors[:, is_nonzero] * np.sqrt(values[is_nonzero])


def _expand_dynamics_factor(
    reduced_factor: Float[np.ndarray, "2*n n+p k"],
    z_loadings: Float[np.ndarray, "q n"],
    regression_factor: FloatArray,
    residual_stds: Float[np.ndarray, " q"],
) -> Float[np.ndarray, "n+q n+p r"]:
    """Combine the error of the model of ``z`` with that of the regression for ``C`` and ``D``.

    All outputs share the regression's variables, which keeps the rank low. Each output's own
    covariance is then correct, but the covariance between two outputs is not.
    """
    n = z_loadings.shape[1]
    reduced_part = np.vstack([reduced_factor[:n], np.tensordot(z_loadings, reduced_factor[n:], 1)])
    regression_part = np.append(np.zeros(n), residual_stds)[:, None, None] * regression_factor
    return np.concatenate([reduced_part, regression_part], axis=2)


def _expand_outcome(
    problem: ProjectionProblem, iterate: ProjectionIterate, fit: RestrictedFit, outcome: Outcome
) -> Outcome:
    """Convert the outcome for ``z`` to that for ``y``. ``fit`` is ``iterate.fit``, restricted."""
    assert isinstance(outcome.model, Model) and outcome.dynamics_factor is not None
    reduced = outcome.model.system
    n = fit.order
    z_loadings, residual_loadings = np.split(np.linalg.inv(iterate.M), [n], axis=1)
    residual_V = residual_loadings @ residual_loadings.T
    V = symmetrise(z_loadings @ reduced.V @ z_loadings.T + residual_V)
    system = reduced._replace(
        C=z_loadings @ reduced.C,
        D=z_loadings @ reduced.D + residual_loadings @ iterate.residual_D,
        V=problem.constrain_V(V + problem.imputation_covariance),
    )
    dynamics_factor = _expand_dynamics_factor(
        outcome.dynamics_factor,
        z_loadings,
        _compute_regression_factor(problem, fit),
        np.sqrt(np.diag(residual_V)),
    )
    warnings = list(outcome.warnings)
    offset = None
    if problem.imputed_count:
        text = (
            f"With over {MAX_DIRECT_OUTPUTS_WITH_GAPS} outputs, the {problem.imputed_count:,} "
            "value(s) missing from partly observed steps were imputed from the other outputs. The "
            "model only approximates the maximum-likelihood estimate."
        )
        warnings.append(CodedWarning(text, WarningCode.IMPUTED_VALUES, count=problem.imputed_count))
    else:
        log_normaliser = len(problem.y) * len(iterate.residual_D) * np.log(2 * np.pi) / 2
        offset = iterate.log_likelihood - iterate.fit.log_likelihood - log_normaliser
    return replace(
        outcome,
        model=Model.from_system(system),
        log_likelihood_offset=offset,
        parameter_count=count_identifiable_parameters(
            problem.standardisation.standardised, n, problem.V, fit.restriction
        ),
        dynamics_factor=dynamics_factor,
        warnings=tuple(warnings),
    )


def fit_projected(problem: ProjectionProblem) -> Outcome:
    """Select the order on the most predictable combinations, alternate, and restrict the fit."""
    initial_problem = problem.build_initial_problem()
    selection = select_order(initial_problem)
    initial = RestrictedFit(initial_problem, selection.optimiser)
    iterate, status, iteration_count = _run_alternation(problem, initial)
    fit, stability_loss = restrict_fit(iterate.fit)
    outcome = _expand_outcome(problem, iterate, fit, build_outcome(fit, stability_loss, selection))
    if status is Status.CONVERGED:
        return outcome
    termination = Termination(
        status,
        iteration_count,
        evaluation_count=iteration_count,
        predicted_improvement=np.inf,
        tolerance=ALTERNATION_TOLERANCE,
        damping=0.0,
    )
    return replace(outcome, termination=termination)
