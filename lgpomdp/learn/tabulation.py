"""The columns of a result's tables. The summary prints them without importing pandas."""

import numpy as np
from jaxtyping import Float

from .._typing import FloatArray
from ..errors import InputError
from ..linear.model import Model
from ..verdict import WarningCode
from .estimates import Estimate
from .result_fields import AnyResultFields, get_linear_model

type Column = FloatArray | list[str] | list[float] | list[bool]
type Columns = dict[str, Column]

INTEGRATOR_MARGIN = 3.0  # a pole within this many standard errors of one may be an integrator


def compute_pole_columns(result: AnyResultFields) -> dict[str, FloatArray]:
    """Return a row for each pole. Times are in the unit of ``result.dt``, or in steps."""
    poles = get_linear_model(result, "poles").poles
    dt = result.dt or 1.0
    stds = np.full((len(poles), 3), np.nan) if result.pole_stds is None else result.pole_stds
    with np.errstate(divide="ignore"):
        time_constants = dt / np.log(1 / np.abs(poles))
        periods = 2 * np.pi * dt / np.abs(np.angle(poles))
    return {
        "real": poles.real,
        "real std": stds[:, 0],
        "imaginary": poles.imag,
        "imaginary std": stds[:, 1],
        "modulus": np.abs(poles),
        "modulus std": stds[:, 2],
        "time constant": time_constants,
        "period": periods,
    }


def get_fitted_order(result: AnyResultFields) -> int:
    """Return the number of states without the delay states, which are last, as are their poles."""
    return result.model.order - sum(result.delays)


def get_state_errors(result: AnyResultFields) -> list[tuple[str, float]]:
    """Return the name and error of each fitted state. Without a prior, the list is empty."""
    if result.state_errors is None:
        return []
    pairs = zip(result.states, result.state_errors.tolist(), strict=True)
    return list(pairs)[: get_fitted_order(result)]


def _has_dc_gain(result: AnyResultFields) -> bool:
    """Whether the DC gain is finite: it is not if the inputs drive an integrator."""
    model = get_linear_model(result, "DC gain")
    if not (model.n_inputs and model.stable):
        return False
    margins = INTEGRATOR_MARGIN * compute_pole_columns(result)["real std"]
    may_integrate = (np.abs(1 - model.poles) < margins).any()
    is_drift = any(warning.code is WarningCode.ASSUMED_DRIFT for warning in result.warnings)
    return is_drift or not may_integrate


def compute_gain_columns(result: AnyResultFields) -> Columns:
    """Return a row for each output and input, or no rows if the DC gain may be infinite."""
    if not _has_dc_gain(result):
        return {"output": [], "input": [], "gain": [], "std": []}
    model = result.model
    stds = np.full(model.D.shape, np.nan) if result.gain_stds is None else result.gain_stds
    return {
        "output": [output for output in result.outputs for _ in result.inputs],
        "input": list(result.inputs) * len(result.outputs),
        "gain": model.dc_gain.ravel(),
        "std": stds.ravel(),
    }


def _format_label(estimate: Estimate) -> str:
    return estimate.name if estimate.sequence is None else f"{estimate.name}[{estimate.sequence}]"


def get_parameter_columns(result: AnyResultFields) -> Columns:
    """Return a row for each of ``result.estimates``."""
    estimates = result.estimates
    return {
        "parameter": [_format_label(estimate) for estimate in estimates],
        "value": [estimate.value for estimate in estimates],
        "std": [estimate.std for estimate in estimates],
        "prior mean": [estimate.prior_mean for estimate in estimates],
        "prior std": [
            np.inf if estimate.prior_std is None else estimate.prior_std for estimate in estimates
        ],
        "pinned": [estimate.pinned for estimate in estimates],
    }


def compute_parameter_covariance(
    result: AnyResultFields,
) -> tuple[list[str], Float[np.ndarray, "k k"]]:
    """Return the labels and covariance of the estimates, or else of the entries of A, B, C, D."""
    is_nonlinear = not isinstance(result.model, Model)
    if (result.estimates or is_nonlinear) and result.estimate_covariance is not None:
        return list(map(_format_label, result.estimates)), result.estimate_covariance
    if result.estimates or result.dynamics_factor is None:
        raise InputError(
            "This result has no parameter covariance. fit computes one, but fit_simreg does not, "
            "and a file saved in format version 1 or 2 does not hold one."
        )
    n = result.model.order
    factor = result.dynamics_factor
    blocks = {"A": factor[:n, :n], "B": factor[:n, n:], "C": factor[n:, :n], "D": factor[n:, n:]}
    labels = [
        f"{name}[{i}, {j}]"
        for name, block in blocks.items()
        for i, j in np.ndindex(block.shape[:2])
    ]
    rows = np.concatenate([row for block in blocks.values() for row in block])
    return labels, rows @ rows.T
