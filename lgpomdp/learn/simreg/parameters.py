"""SimReg's parameters, which of them are free, and their initial values."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from ..._numerics.linalg import compute_spectral_radius
from ..._typing import FloatArray, PyTree
from ...data.sequences import Sequences
from ...errors import DataError, InputError, ModelError, check_choice
from ...linear.model import Model
from ...linear.validation import as_covariance, as_shape

INITIAL_B_SCALE = 0.1
INITIAL_SPECTRAL_RADIUS = 0.9  # of a random A
MIN_INITIAL_VARIANCE = 1e-30
# Sequences start at rest if their first outputs' RMS is below this many median increments.
MAX_REST_INCREMENTS = 3.0
# The field of `Parameters` for each matrix that a caller can give.
FIELD_NAMES = {
    "A": "A",
    "B": "B",
    "C": "C",
    "W": "log_w",
    "V": "log_v",
    "P": "P",
    "x0": "x0",
    "Sigma0": "log_sigma0",
}
COVARIANCE_NAMES = ("W", "V", "Sigma0")


class Parameters(NamedTuple):
    """The paper's Θ and the initial state's law, in NumPy or JAX arrays."""

    A: PyTree  # (n, n)
    B: PyTree  # (n, p)
    C: PyTree  # (q, n)
    log_w: PyTree  # (n,): the log of each std of the process noise, relative to its template
    log_v: PyTree  # (q,): the same for the output noise
    P: PyTree  # (n, n)
    x0: PyTree  # (n,)
    log_sigma0: PyTree  # (n,)


class Structure(NamedTuple):
    """What training does not change. Only the variances of a covariance are learned.

    A covariance is its template with rows and columns scaled, so it is diagonal, as in the
    paper's experiment, unless the caller gave one that is not.
    """

    W: PyTree
    V: PyTree
    Sigma0: PyTree
    is_at_rest: PyTree  # one if the state is zero one step before the data, so Sigma0 is W
    is_free: Parameters  # one or zero for each field


def build_params(parameters: Parameters, structure: Structure) -> dict[str, Array]:
    """Return the model's arrays, as `lgpomdp.functional` takes them."""

    def scale_template(template: Array, log_stds: Array) -> Array:
        return template * jnp.exp(log_stds[:, None] + log_stds[None, :])

    W = scale_template(structure.W, parameters.log_w)
    return {
        "A": parameters.A,
        "B": parameters.B,
        "C": parameters.C,
        "W": W,
        "V": scale_template(structure.V, parameters.log_v),
        "x0": parameters.x0,
        "Sigma0": scale_template(structure.Sigma0, parameters.log_sigma0)
        + structure.is_at_rest * W,
    }


def build_model(parameters: Parameters, structure: Structure) -> Model:
    return Model(**build_params(parameters, structure))


def _compute_median_increments(data: Sequences) -> FloatArray:
    """For each output, the median nonzero change between successive observations."""
    medians = []
    for i, column in enumerate(data.y.values.T):
        observed = column[~np.isnan(column)]
        if len(observed) == 0 or np.ptp(observed) == 0:
            cause = "never changes" if len(observed) else "is never observed"
            raise DataError(f"y {data.y.describe_column(i)} {cause}, so it has no noise to learn.")
        increments = np.abs(np.diff(observed))
        medians.append(np.median(increments[increments > 0]))
    return np.array(medians)


def _compute_initial_rms(data: Sequences) -> FloatArray:
    """For each output, the RMS over the sequences of its first observation."""
    rms = []
    for column in data.y.values.T:
        rows = np.flatnonzero(~np.isnan(column))
        first_rows = np.unique(np.searchsorted(data.y.starts, rows, "right"), return_index=True)[1]
        rms.append(np.sqrt(np.mean(column[rows[first_rows]] ** 2)))
    return np.array(rms)


def _validate_matrices(
    argument: str, matrices: Mapping[str, ArrayLike] | None, parameters: Parameters
) -> dict[str, FloatArray]:
    if not isinstance(matrices, Mapping | None):
        raise InputError(f"{argument} must be a dict such as {{'B': B}}, not {matrices!r}.")
    validated = {}
    for name, matrix in (matrices or {}).items():
        field = FIELD_NAMES[check_choice(f"A key of {argument}", name, FIELD_NAMES)]
        shape = getattr(parameters, field).shape
        label = f"{argument}[{name!r}]"
        if name in COVARIANCE_NAMES:
            validated[name] = as_covariance(label, matrix, *shape)
        else:
            validated[name] = as_shape(label, matrix, *shape)
    return validated


def _select_start(
    data: Sequences,
    A0: FloatArray,
    start: str | Model,
    increments: FloatArray,
    rng: np.random.Generator,
) -> Parameters:
    """``"prior"`` and ``"random"`` differ only in ``A`` and ``C``."""
    n = len(A0)
    p = data.u.values.shape[1]
    q = data.y.values.shape[1]
    B, A, C = (rng.standard_normal(shape) for shape in ((n, p), (n, n), (q, n)))
    log_v = np.log(increments)
    log_w = np.full(n, log_v.mean())
    parameters = Parameters(
        A0, INITIAL_B_SCALE * B, np.eye(q, n), log_w, log_v, np.eye(n), np.zeros(n), np.zeros(n)
    )
    if isinstance(start, Model):
        if (start.order, start.n_inputs, start.n_outputs) != (n, p, q):
            raise ModelError(f"start is {start}, but A0 and the data need {n}, {p} and {q}.")
        log_w, log_v = (
            np.log(np.diag(noise).clip(MIN_INITIAL_VARIANCE)) / 2 for noise in (start.W, start.V)
        )
        return parameters._replace(A=start.A, B=start.B, C=start.C, log_w=log_w, log_v=log_v)
    if check_choice("start", start, ("prior", "random")) == "prior":
        return parameters
    A = INITIAL_SPECTRAL_RADIUS * A / compute_spectral_radius(A)
    return parameters._replace(A=A, C=C / np.sqrt(n))


def initialise_parameters(
    data: Sequences,
    A0: Float[np.ndarray, "n n"],
    start: str | Model,
    rng: np.random.Generator,
    *,
    initial: Mapping[str, ArrayLike] | None = None,
    fixed: Mapping[str, ArrayLike] | None = None,
    at_rest: bool | None = None,
) -> tuple[Parameters, Structure]:
    """Return the initial point. The arguments are those of `lgpomdp.fit_simreg`."""
    increments = _compute_median_increments(data)
    parameters = _select_start(data, A0, start, increments, rng)
    initial_matrices = _validate_matrices("initial", initial, parameters)
    fixed_matrices = _validate_matrices("fixed", fixed, parameters)
    if repeated := sorted(initial_matrices.keys() & fixed_matrices.keys()):
        raise InputError(f"{repeated} is in both initial and fixed. Give it once.")
    given = initial_matrices | fixed_matrices
    has_initial_law = bool(given.keys() & {"x0", "Sigma0"})
    if at_rest and has_initial_law:
        raise InputError("at_rest=True determines x0 and Sigma0, so leave them out.")
    initial_rms = _compute_initial_rms(data)
    if at_rest is None:
        at_rest = not has_initial_law and all(initial_rms < MAX_REST_INCREMENTS * increments)

    n = len(A0)
    templates = {"W": np.eye(n), "V": np.eye(len(increments)), "Sigma0": np.eye(n)}
    values = parameters._asdict()
    fixed_names = set(fixed_matrices)
    if at_rest:
        templates["Sigma0"] = np.zeros((n, n))
        fixed_names |= {"x0", "Sigma0"}
    elif isinstance(start, Model) and np.diag(start.Sigma0).all():
        given = {"x0": start.x0, "Sigma0": start.Sigma0} | given
    else:
        stds = np.abs(np.linalg.pinv((values | given)["C"])) @ initial_rms
        values["log_sigma0"] = np.log(np.maximum(stds, np.exp(parameters.log_w)))
    for name, matrix in given.items():
        if name in COVARIANCE_NAMES:
            templates[name] = matrix
        values[FIELD_NAMES[name]] = np.zeros(len(matrix)) if name in templates else matrix
    is_free = {field: np.float64(name not in fixed_names) for name, field in FIELD_NAMES.items()}
    structure = Structure(
        **templates, is_at_rest=np.float64(at_rest), is_free=Parameters(**is_free)
    )
    return Parameters(**values), structure
