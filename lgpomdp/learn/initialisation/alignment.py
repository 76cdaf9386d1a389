"""An initial point for a vague prior: a subspace estimate in the coordinates closest to the prior.

The mean of such a prior can be far from every good model, and so can draws from it.
"""

import numpy as np
import scipy.linalg
lazy from scipy.optimize import least_squares

from ..._typing import FloatArray
from ...linear.model import Model
from ..priors.matrix import Prior

KNOWN_ENTRY_RELATIVE_STD = 1e-3  # replaces a std of zero, relative to the matrix's magnitude
MAX_ALIGNED_ORDER = 12  # above which the search for coordinates costs more than the fit
MAX_ALIGNMENT_EVALUATIONS = 30


def is_vague(prior: Prior) -> bool:
    """Whether the prior has enough free entries to allow any transfer function of its order."""
    model = prior.model()
    free_count = sum(int(np.count_nonzero(prior.stds.get(name, 0))) for name in "ABC")
    required_count = model.order * (model.n_inputs + model.n_outputs)
    return model.order <= MAX_ALIGNED_ORDER and free_count >= required_count


def align_with_prior(model: Model, prior: Prior) -> dict[str, FloatArray]:
    """``A``, ``B``, ``C`` and ``W``, in the coordinates that maximise the prior's density."""
    mean = prior.model()
    n = model.order
    stds = {}
    for name in "ABC":
        std = prior.stds.get(name, 0.0)
        max_finite_std = np.max(np.nan_to_num(std, posinf=0.0), initial=0)
        magnitude = max(np.abs(getattr(mean, name)).max(initial=0), max_finite_std) or 1.0
        stds[name] = np.maximum(std, KNOWN_ENTRY_RELATIVE_STD * magnitude)

    def transform_model(flat_P: FloatArray) -> dict[str, FloatArray]:
        P = flat_P.reshape(n, n)
        P_inverse = np.linalg.pinv(P)
        return {
            "A": P @ model.A @ P_inverse,
            "B": P @ model.B,
            "C": model.C @ P_inverse,
            "W": P @ model.W @ P.T,
        }

    def compute_residuals(flat_P: FloatArray) -> FloatArray:
        matrices = transform_model(flat_P)
        return np.concatenate(
            [np.ravel((matrices[name] - getattr(mean, name)) / std) for name, std in stds.items()]
        )

    # The outputs determine P on the row space of the prior's C. On its null space, P starts from
    # rows that are orthogonal to those.
    observed_part = np.linalg.pinv(mean.C) @ model.C
    null_basis = scipy.linalg.null_space(mean.C)
    nullity = null_basis.shape[1]
    row_norm = np.linalg.norm(observed_part, 2) or 1.0
    null_rows = np.linalg.svd(observed_part)[2][n - nullity :] * row_norm
    # The search cannot change the sign of det(P), so it runs from both signs.
    signs = [np.append(sign, np.ones(nullity - 1)) for sign in (1, -1)] if nullity else [1]
    solutions = [
        least_squares(
            compute_residuals,
            np.ravel(observed_part + null_basis * sign @ null_rows),
            max_nfev=MAX_ALIGNMENT_EVALUATIONS,
        )
        for sign in signs
    ]
    return transform_model(min(solutions, key=lambda solution: solution.cost).x)
