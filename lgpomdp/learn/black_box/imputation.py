"""Imputation of the missing entries of partly observed steps, by EM for a static Gaussian."""

import numpy as np
from jaxtyping import Float

from ..._numerics.linalg import symmetrise

IMPUTATION_TOLERANCE = 0.5  # on the improvement of one iteration, in nats
MAX_IMPUTATION_ITERATIONS = 100


def impute_entries(
    y: Float[np.ndarray, "T q"],
) -> tuple[Float[np.ndarray, "T q"], Float[np.ndarray, "q q"]]:
    """Replace each NaN by its conditional mean, given the other entries of its row.

    :returns: The completed rows, and the mean conditional covariance of the imputed entries.
    """
    is_missing = np.isnan(y)
    y = np.where(is_missing, np.nanmean(y, axis=0), y)
    imputation_covariance = np.zeros((y.shape[1],) * 2)
    missing_counts = is_missing.sum(1)
    # Rows with equally many missing entries are solved as one batch.
    batches = [
        np.flatnonzero(missing_counts == count)
        for count in np.unique(missing_counts[missing_counts > 0])
    ]
    if not batches:
        return y, imputation_covariance
    previous_log_det = np.inf
    for _ in range(MAX_IMPUTATION_ITERATIONS):
        covariance = np.cov(y.T, bias=True) + imputation_covariance
        log_det = np.linalg.slogdet(covariance)[1]
        if previous_log_det - log_det < 2 * IMPUTATION_TOLERANCE / len(y):
            break
        previous_log_det = log_det
        precision = np.linalg.inv(covariance)
        scores = (y - y.mean(0)) @ precision
        imputation_covariance = np.zeros_like(covariance)
        for rows in batches:
            columns = np.nonzero(is_missing[rows])[1].reshape(len(rows), -1)
            blocks = columns[:, :, None], columns[:, None]
            conditional = np.linalg.inv(precision[blocks])
            y[rows[:, None], columns] -= np.matvec(conditional, scores[rows[:, None], columns])
            np.add.at(imputation_covariance, blocks, conditional / len(y))
    return y, symmetrise(imputation_covariance)
