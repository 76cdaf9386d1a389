"""State coordinates in which a model without a prior is well conditioned.

The states are made uncorrelated, and so are their effects on the predictions. The Fisher
information for ``A`` is then nearly diagonal, and the log-likelihood is closer to a quadratic.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from .likelihood import Evaluation
from .posterior import Posterior

# The prior std of x0, as a multiple of the states' largest magnitude. If the first outputs are
# missing, x0 could otherwise grow without bound in order to affect the first observed ones.
X0_PRIOR_SCALE = 30
GRAMIAN_DOUBLINGS = 5  # the observability Gramian sums 2 ** GRAMIAN_DOUBLINGS steps
GRAMIAN_RIDGE = 1e-12
MAX_LOG_LIKELIHOOD_CHANGE = 1e-4  # through rounding in the change of coordinates


def _compute_observability_gramian(evaluation: Evaluation) -> Float[np.ndarray, "n n"]:
    """That of the one-step predictor, with the outputs whitened by the innovation covariance."""
    system = evaluation.system
    records, chunk = next(evaluation.tapes[0].iterate_outputs())
    step_count = int(chunk.count)
    observed_counts = np.asarray(chunk.steps.observed)[:step_count].sum(1)
    last_full_step = step_count - 1 - np.argmax(observed_counts[::-1])
    segment = np.asarray(records.segment_start)[last_full_step]
    L, whitener = (np.asarray(part)[segment] for part in records.per_segment[:2])
    whitened_C = whitener @ system.C
    gramian = whitened_C.T @ whitened_C
    transition = system.A - system.A @ L @ system.C
    for _ in range(GRAMIAN_DOUBLINGS):
        gramian = gramian + transition.T @ gramian @ transition
        transition = transition @ transition
    return gramian


def balance_states(posterior: Posterior) -> Posterior:
    """The same model in balanced coordinates, unless rounding would change its likelihood."""
    parameterisation = posterior.parameterisation
    dimensions = parameterisation.dimensions
    evaluation = posterior.evaluations[0]
    assert isinstance(evaluation, Evaluation)
    gramian = _compute_observability_gramian(evaluation)
    moments = evaluation.compute_state_moments()[:-1, :-1]
    scale = np.sqrt(np.diag(gramian))
    if not (np.isfinite(gramian).all() and np.isfinite(moments).all() and scale.all()):
        return posterior
    values, vectors = np.linalg.eigh(gramian / np.outer(scale, scale))
    gramian_root = scale[:, None] * vectors * np.sqrt(values.clip(0) + GRAMIAN_RIDGE)
    rotation = np.linalg.eigh(gramian_root.T @ moments @ gramian_root)[1][:, ::-1]
    P = (gramian_root @ rotation).T
    P_inverse = np.linalg.inv(P)

    vector = parameterisation.compute_shared_term(posterior.point)
    system = dimensions.split(vector)
    system.A[:] = P @ system.A @ P_inverse
    system.B[:] = P @ system.B
    system.C[:] = system.C @ P_inverse
    system.x0[:] = P @ system.x0
    roots = [
        root if covariance.name == "V" else P @ root
        for covariance, _, root in parameterisation.split_roots(posterior.point)
    ]
    block_maxima = [np.abs(P @ block[:-1]).max(1) for block in evaluation.iterate_states()]
    precision = np.zeros(dimensions.total)
    precision[dimensions.slices.x0] = (X0_PRIOR_SCALE * np.max(block_maxima, axis=0).clip(1)) ** -2
    free_indices = parameterisation.free_indices
    balanced = Posterior(
        replace(parameterisation, prior_precision=precision[free_indices]),
        np.concatenate([vector[free_indices], *map(np.ravel, roots)]),
    )
    change = abs(balanced.log_likelihood - posterior.log_likelihood)
    return balanced if change < MAX_LOG_LIKELIHOOD_CHANGE else posterior
