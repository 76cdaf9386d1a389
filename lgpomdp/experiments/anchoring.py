"""Priors for a vehicle benchmark, and a model's estimates on the runs of the paper's figures."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..learn.priors.matrix import Prior
from ..learn.result import Result
from ..linear.model import Model
from ..systems.benchmark import Benchmark
from ..verdict import WarningCode
from .readings import compare_estimate
from .search.measures import HEADING, YAW_RATE, filter_run, get_run

STATE_NAMES = ("position", "heading", "lateral speed", "yaw rate")
# The index of the state that each panel of the paper's Figures 4 and 5 plots.
PANEL_STATES = {"4a": HEADING, "4b": HEADING, "5a": YAW_RATE, "5b": YAW_RATE}
_UNIDENTIFIED_CODES = (WarningCode.UNIDENTIFIED_PARAMETER, WarningCode.UNIDENTIFIED_STATE)


def make_informed_prior(
    benchmark: Benchmark, A_std: float = 0.015, B_relative_std: float = 0.1
) -> Prior:
    """Return a prior that has the true C and the true sparsity pattern of B.

    Its A is ``benchmark.A0``, with ``A_std`` on the diagonal and the other entries known. Each
    entry of B has a random error, and a prior std, of ``B_relative_std`` times its magnitude.
    """
    B = benchmark.rough_B(B_relative_std)
    return Prior(
        A=benchmark.A0,
        B=B,
        C=benchmark.model.C,
        A_std=A_std * np.eye(len(benchmark.A0)),
        B_std=B_relative_std * np.abs(B),
        states=STATE_NAMES,
    )


def replace_prior(prior: Prior, **changes: ArrayLike) -> Prior:
    """Return a copy of ``prior`` with the means or stds in ``changes`` replaced."""
    stds = {f"{name}_std": std for name, std in prior.stds.items()}
    return Prior(**prior.means | stds | changes, states=prior.states)


def rescale_prior(prior: Prior, scales: Sequence[float]) -> Prior:
    """Return the equivalent prior for a state whose entries are multiplied by ``scales``."""
    P = np.array(scales)[:, None]
    factors = {"A": P / P.T, "B": P, "C": 1 / P.T}
    means = {name: factor * prior.means[name] for name, factor in factors.items()}
    stds = {f"{name}_std": factor * prior.stds[name] for name, factor in factors.items()}
    return replace_prior(prior, **means, **stds)


def count_unidentified_directions(prior: Prior) -> int:
    """Return the dimension of the infinitesimal transforms that preserve every known entry.

    To first order, ``P = I + X`` changes A by ``X A − A X``, B by ``X B`` and C by ``−C X``.
    """
    model = prior.model()
    n = model.order
    is_known = np.concatenate([prior.stds[name].ravel() == 0 for name in "ABC"])
    jacobian_rows = []
    for X in np.eye(n * n).reshape(-1, n, n):
        tangents = (X @ model.A - model.A @ X, X @ model.B, -(model.C @ X))
        jacobian_rows.append(np.concatenate([tangent.ravel() for tangent in tangents])[is_known])
    return n * n - int(np.linalg.matrix_rank(jacobian_rows))


def has_identifiability_warning(result: Result) -> bool:
    """Return whether ``result`` warns of an unidentified state or parameter."""
    return any(warning.code in _UNIDENTIFIED_CODES for warning in result.warnings)


def estimate_panel_signal(
    model: Model, panel: str, P: Float[np.ndarray, "n n"] | None = None
) -> Float[np.ndarray, " T"]:
    """Return the estimate that ``panel`` plots, from step 1.

    It is the heading in ``C x̂``, or the yaw rate in ``P x̂``. ``P`` defaults to the identity.
    """
    means = filter_run(model, panel)
    if PANEL_STATES[panel] == HEADING:
        return means @ model.C[HEADING] + model.output_offset[HEADING]
    return means[:, YAW_RATE] if P is None else means @ P[YAW_RATE]


def measure_panels(
    model: Model, P: Float[np.ndarray, "n n"] | None = None
) -> dict[tuple[str, str], float]:
    """Return each value of `compare_estimate` on each panel's run, keyed as ``("4a", "mse")``."""
    return {
        (panel, name): value
        for panel, state_index in PANEL_STATES.items()
        for name, value in compare_estimate(
            estimate_panel_signal(model, panel, P), get_run(panel).x[1:, state_index]
        ).items()
    }
