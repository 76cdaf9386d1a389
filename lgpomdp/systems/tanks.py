"""The cascaded tanks with overflow: the record, and physical models of increasing detail."""

import jax
import jax.numpy as jnp
import pandas as pd
from jaxtyping import Array

from ..learn.priors.nonlinear import NonlinearPrior
from . import datasets
from .nonlinear import Record, Values

SAMPLING_INTERVAL = 4.0  # s
FULL_LEVEL = 10.0  # V, at which a tank overflows and the sensor saturates
OVERFLOW_RATE = 0.25  # 1/s, for each volt above the full level
OVERFLOW_WIDTH = 0.1  # V, over which the overflow sets in

# Published free-run RMSEs on the test record, in V.
QUOTED_ERRORS = {
    "Grey box with overflow (Rogers et al. 2017)": 0.18,
    "Neural state space (Forgione and Piga)": 0.33,
}
FLOW_PARAMETERS = dict.fromkeys(["k1", "k2", "k3", "k4"], (0.05, 0.04))
OVERFLOW_PARAMETERS = {"pump_offset": (0, 0.05), "sensor_offset": (0, 1), "spill": (0.5, 0.3)}
AREA_PARAMETERS = {"upper_taper": (0, 0.2), "lower_taper": (0, 0.2)}


def compute_flows(x: Array, u: Array, p: Values) -> Array:
    """Torricelli's law: each tank's outflow grows with the square root of its level."""
    upper, lower = jnp.sqrt(jnp.maximum(x, 0))
    return jnp.array([p["k4"] * u[0] - p["k1"] * upper, p["k2"] * upper - p["k3"] * lower])


def compute_overflowing_flows(x: Array, u: Array, p: Values) -> Array:
    """Both tanks overflow, and the fraction ``spill`` of the upper overflow reaches the lower."""
    excess = OVERFLOW_WIDTH * jax.nn.softplus((x - FULL_LEVEL) / OVERFLOW_WIDTH)
    overflow = OVERFLOW_RATE * excess
    inflow = jnp.array([p["pump_offset"], p["spill"] * overflow[0]])
    return compute_flows(x, u, p) + inflow - overflow


def compute_tapered_flows(x: Array, u: Array, p: Values) -> Array:
    """Each tank's area changes linearly with its level, by its taper from half full to full."""
    tapers = jnp.array([p["upper_taper"], p["lower_taper"]])
    areas = 1 + tapers * (2 * jnp.clip(x / FULL_LEVEL, 0, 1) - 1)
    return compute_overflowing_flows(x, u, p) / areas


def read_level(x: Array, u: Array, p: Values) -> Array:
    return jnp.minimum(x[1] + p.get("sensor_offset", 0.0), FULL_LEVEL)


def build_priors() -> dict[str, NonlinearPrior]:
    """The candidate models by name, each an extension of the one before."""
    overflow_parameters = FLOW_PARAMETERS | OVERFLOW_PARAMETERS
    candidates = {
        "Outflows only": (compute_flows, FLOW_PARAMETERS),
        "With overflow": (compute_overflowing_flows, overflow_parameters),
        "With overflow and taper": (compute_tapered_flows, overflow_parameters | AREA_PARAMETERS),
    }
    return {
        name: NonlinearPrior(
            function,
            read_level,
            parameters,
            time="continuous",
            states=["upper level", "lower level"],
            x0=FULL_LEVEL / 2,
            x0_std=3.0,
            dt=SAMPLING_INTERVAL,
        )
        for name, (function, parameters) in candidates.items()
    }


def load_records() -> tuple[Record, Record]:
    """Read the training record and the test record: the lower level and the pump's voltage."""
    table = pd.read_csv(*datasets.get_files("tanks"))
    train, test = (Record(*table[[f"y{key}", f"u{key}"]].to_numpy().T) for key in ("Est", "Val"))
    return train, test
