"""Slow, obviously right references that share no code with the library."""

import numpy as np
import scipy.linalg
import scipy.stats
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import lgpomdp as lg


def make_random_covariance(rng, size, rank=None):
    root = rng.normal(size=(size, size + 2 if rank is None else rank))
    return root @ root.T / (size + 2)


def make_random_model(rng, n=3, p=2, q=2, radius=0.9):
    """A model in which all ten arrays matter."""
    A = rng.normal(size=(n, n))
    return lg.Model(
        A=A * radius / np.abs(np.linalg.eigvals(A)).max(),
        B=rng.normal(size=(n, p)),
        C=rng.normal(size=(q, n)),
        D=rng.normal(size=(q, p)),
        W=make_random_covariance(rng, n),
        V=make_random_covariance(rng, q),
        x0=rng.normal(size=n),
        Sigma0=make_random_covariance(rng, n),
        state_offset=rng.normal(size=n),
        output_offset=rng.normal(size=q),
    )


def make_random_transform(rng, n):
    """An invertible matrix of modest condition number."""
    left, right = (np.linalg.qr(rng.normal(size=(n, n)))[0] for _ in range(2))
    return left * rng.uniform(0.3, 3, n) @ right


def build_joint_gaussian(model, u):
    """Means and covariances of all states and outputs, stacked: (mx, my, Sxx, Sxy, Syy)."""
    steps, n = len(u), model.order
    response = np.zeros((steps * n, steps * n))
    for t in range(steps):
        for s in range(t + 1):
            response[t * n : t * n + n, s * n : s * n + n] = np.linalg.matrix_power(model.A, t - s)
    mx = response @ np.concatenate([model.x0, *(u[:-1] @ model.B.T + model.state_offset)])
    Sxx = response @ scipy.linalg.block_diag(model.Sigma0, *[model.W] * (steps - 1)) @ response.T
    C = np.kron(np.eye(steps), model.C)
    my = C @ mx + (u @ model.D.T + model.output_offset).ravel()
    return mx, my, Sxx, Sxx @ C.T, C @ Sxx @ C.T + np.kron(np.eye(steps), model.V)


def run_dense_smoother(model, y, u):
    """Condition the joint Gaussian on what was observed: (log-likelihood, means, covariances)."""
    mx, my, Sxx, Sxy, Syy = build_joint_gaussian(model, u)
    is_observed = ~np.isnan(y.ravel())
    Syy, Sxy, error = (
        Syy[np.ix_(is_observed, is_observed)],
        Sxy[:, is_observed],
        (y.ravel() - my)[is_observed],
    )
    total = scipy.stats.multivariate_normal(cov=Syy).logpdf(error) if is_observed.any() else 0.0
    gain = np.linalg.solve(Syy, Sxy.T).T
    blocks = (Sxx - gain @ Sxy.T).reshape(len(y), model.order, len(y), model.order)
    return total, (mx + gain @ error).reshape(len(y), -1), np.einsum("titj->tij", blocks)


def run_dense_filter(model, y, u):
    prefixes = [run_dense_smoother(model, y[: t + 1], u[: t + 1]) for t in range(len(y))]
    return (
        prefixes[-1][0],
        np.array([e[1][-1] for e in prefixes]),
        np.array([e[2][-1] for e in prefixes]),
    )


def run_statsmodels_smoother(model, y, u):
    smoother = KalmanSmoother(model.n_outputs, model.order, tolerance=0)
    smoother.bind(np.ascontiguousarray(y))
    smoother["transition"], smoother["design"] = model.A, model.C
    smoother["selection"], smoother["state_cov"] = np.eye(model.order), model.W
    smoother["obs_cov"] = model.V
    smoother["state_intercept"] = (u @ model.B.T + model.state_offset).T
    smoother["obs_intercept"] = (u @ model.D.T + model.output_offset).T
    smoother.initialize_known(model.x0.copy(), model.Sigma0.copy())
    return smoother.smooth()
