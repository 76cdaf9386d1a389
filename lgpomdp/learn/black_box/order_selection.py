"""The choice of the number of states, by a penalised log-likelihood."""

from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Float

from ...errors import Argument, Message
from ...verdict import CodedWarning, WarningCode
from ..optimisation.fisher_scoring import FisherScoring
from .multistart import fit_order
from .problem import BlackBoxProblem

ORDER_P_VALUE = 1e-3
MIN_OBSERVATIONS_PER_PARAMETER = 2  # of an order above one that the search tries
MAX_ORDERS_WITHOUT_IMPROVEMENT = 2


class OrderSelection(NamedTuple):
    """The unrestricted optimum at the given or selected order.

    :ivar order_scores: Rows of (order, log-likelihood, criterion), if the order was selected.
    """

    optimiser: FisherScoring
    warnings: list[CodedWarning]
    order_scores: Float[np.ndarray, "orders 3"] | None = None


def _fit_given_order(problem: BlackBoxProblem, order: int) -> OrderSelection:
    problem.validate_order(order)
    warnings = []
    if (significant_count := problem.count_significant_states(order)) < order:
        text = Message(
            t"Order {order} may be too high: only {significant_count} state(s) are significant in "
            t"the canonical correlations, and the other poles may be spurious. Omit "
            t"{Argument('order')} to select it from the data."
        )
        warnings.append(
            CodedWarning(text, WarningCode.ORDER_TOO_HIGH, visible_order=significant_count)
        )
    return OrderSelection(fit_order(problem, order), warnings)


def _compute_order_penalty(problem: BlackBoxProblem, order: int) -> float:
    """The penalty on the log-likelihood for ``order`` states, in nats.

    Each state must pass a likelihood-ratio test, with a term for the search over its pole that
    grows with the data. BIC, which penalises many outputs far more, is the upper bound.
    """
    parameters_per_state = problem.count_parameters(1) - problem.count_parameters(0)
    degrees_of_freedom = np.full(order, parameters_per_state)
    if len(problem.data.y.lengths) > 1:
        degrees_of_freedom += np.arange(1, order + 1)  # each state's row of Sigma0
    log_step_count = np.log(problem.observation_count / problem.q)
    critical_values = scipy.special.chdtri(degrees_of_freedom, ORDER_P_VALUE) + log_step_count
    return float(np.minimum(critical_values, parameters_per_state * log_step_count).sum() / 2)


def _find_max_feasible_order(problem: BlackBoxProblem) -> int:
    max_order = min(problem.options.max_order, problem.max_identifiable_order)
    max_parameter_count = problem.observation_count / MIN_OBSERVATIONS_PER_PARAMETER
    orders = range(2, max_order + 1)
    feasible = (order for order in orders if problem.count_parameters(order) <= max_parameter_count)
    return max(feasible, default=1)


def _search_orders(problem: BlackBoxProblem) -> OrderSelection:
    """Increase the order until the penalised log-likelihood has twice failed to improve.

    The states of a delay improve nothing until the order spans it. So if more canonical
    correlations are significant than states were tried, that order is fitted, and the search
    continues if it improves enough.
    """
    problem.validate_order(1)
    optimisers: dict[int, FisherScoring] = {}

    def compute_score(order: int) -> float:
        return optimisers[order].iterate.log_likelihood - _compute_order_penalty(problem, order)

    def try_order(order: int, penalised_order: int) -> bool:
        """Fit ``order``. Return whether it is the best under the penalty of ``penalised_order``."""
        best_score = max(map(compute_score, optimisers), default=-np.inf)
        target_value = best_score + _compute_order_penalty(problem, penalised_order)
        if order not in optimisers:
            lower_order = max((fitted for fitted in optimisers if fitted < order), default=None)
            lower_order_fit = optimisers[lower_order].iterate if lower_order else None
            optimisers[order] = fit_order(problem, order, lower_order_fit, target_value)
        return optimisers[order].iterate.log_likelihood >= target_value

    max_order = _find_max_feasible_order(problem)
    significant_order = min(problem.count_significant_states(1), max_order)
    best_order = 1
    for order in range(1, max_order + 1):
        has_stalled = order > best_order + MAX_ORDERS_WITHOUT_IMPROVEMENT
        if has_stalled and not (order <= significant_order and try_order(significant_order, order)):
            break
        try_order(order, order)
        best_order = max((fitted for fitted in optimisers if fitted <= order), key=compute_score)

    warnings = []
    if best_order == problem.options.max_order:
        text = Message(
            t"The selected order {best_order} is the highest that was tried, and a higher one may "
            t"fit better. Increase {Argument('max_order')} or give {Argument('order')} directly."
        )
        warnings.append(CodedWarning(text, WarningCode.ORDER_AT_LIMIT))
    log_jacobian = problem.standardisation.log_jacobian
    rows = [
        (
            order,
            optimisers[order].iterate.log_likelihood + log_jacobian,
            -2 * (compute_score(order) + log_jacobian),
        )
        for order in sorted(optimisers)
    ]
    return OrderSelection(optimisers[best_order], warnings, np.array(rows))


def select_order(problem: BlackBoxProblem) -> OrderSelection:
    """Fit ``options.order``, or select an order up to ``options.max_order`` if that is None."""
    order = problem.options.order
    return _fit_given_order(problem, order) if order else _search_orders(problem)
