"""A normalised mixture of atoms: the form in which every method returns its density.

An atom is exp(g(y)) N(x; μ(y), σ(y)²), where the gate g, the mean μ and log σ are quadratics in
the previous state y. All values are in standard units, in which the data span [−1, 1].
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit, logit, ndtr, ndtri

from .._typing import FloatArray
from .grid import compute_normal_pdf

# The indices of an atom's three quadratics.
GATE = 0
MEAN = 1
LOG_STD = 2

SOFTPLUS_SHARPNESS = 8  # of the smooth maximum that keeps σ above min_std
MAX_LOG_STD = 5.0  # an atom with this log σ is flat across the window
BACKGROUND_SCALE = 0.5  # of the logistic background density
# Arguments of the background are clipped to these, so that it neither overflows nor underflows.
MAX_BACKGROUND_BOUND = 99
MAX_BACKGROUND_DISTANCE = 300

type Coefficients = Float[np.ndarray, "atoms 3 3"]  # axes: atom, [gate, mean, log σ], [1, y, y²]


def build_quadratic_basis(y: Float[np.ndarray, " states"]) -> Float[np.ndarray, "3 states"]:
    """The rows 1, y and y²."""
    return np.stack([np.ones_like(y), y, y * y])


class AtomValues(NamedTuple):
    """The parameters of each atom at given previous states."""

    weight: Float[np.ndarray, "atoms states"]  # relative to the largest at that state
    mean: Float[np.ndarray, "atoms states"]
    std: Float[np.ndarray, "atoms states"]
    # The derivatives of the mean and of log σ with respect to the values of their quadratics.
    mean_derivative: Bool[np.ndarray, "atoms states"]  # zero where the mean is clipped
    log_std_derivative: Float[np.ndarray, "atoms states"]  # tends to zero at min_std


class _TruncatedAtoms(NamedTuple):
    """Atoms at given previous states, with their probabilities relative to the bounds."""

    atoms: AtomValues
    lower_cdf: Float[np.ndarray, "atoms states"]  # at the lower bound
    mass: Float[np.ndarray, "atoms states"]  # between the bounds


class Mixture(NamedTuple):
    """A density of the next state that integrates to one over ``bounds`` after every state."""

    coefficients: Coefficients
    bounds: tuple[float, float]
    min_std: float
    background_weight: float  # of a broad logistic density, which keeps every transition possible

    @property
    def atom_count(self) -> int:
        return len(self.coefficients)

    def evaluate_atoms(self, basis: Float[np.ndarray, "3 states"]) -> AtomValues:
        """Evaluate the atoms on the quadratic basis of some states. Gates are compared as logs."""
        gate, mean, log_std = (self.coefficients @ basis).swapaxes(0, 1)
        clipped_mean = mean.clip(*self.bounds)
        min_log_std = math.log(self.min_std)
        excess = SOFTPLUS_SHARPNESS * (np.minimum(log_std, MAX_LOG_STD) - min_log_std)
        softplus = np.logaddexp(excess, 0.0)
        return AtomValues(
            weight=np.exp(gate - gate.max(0)),
            mean=clipped_mean,
            std=np.exp(min_log_std + softplus / SOFTPLUS_SHARPNESS),
            mean_derivative=clipped_mean == mean,
            log_std_derivative=np.exp(excess - softplus) * (log_std < MAX_LOG_STD),
        )

    def _truncate_atoms(self, y: FloatArray) -> _TruncatedAtoms:
        # There are no data outside the window, so the density is held at its value at the edge.
        atoms = self.evaluate_atoms(build_quadratic_basis(y.clip(-1, 1).ravel()))
        with np.errstate(over="ignore"):
            lower_cdf = ndtr((self.bounds[0] - atoms.mean) / atoms.std)
            upper_cdf = ndtr((self.bounds[1] - atoms.mean) / atoms.std)
        return _TruncatedAtoms(atoms, lower_cdf, upper_cdf - lower_cdf)

    def _compute_background_cdf_at_bounds(self) -> Float[np.ndarray, " 2"]:
        bounds = np.clip(self.bounds, -MAX_BACKGROUND_BOUND, MAX_BACKGROUND_BOUND)
        return expit(bounds / BACKGROUND_SCALE)

    def compute_background_pdf(self, x: FloatArray) -> FloatArray:
        """The background density at ``x``, multiplied by its weight."""
        tail = expit(-np.minimum(np.abs(x), MAX_BACKGROUND_DISTANCE) / BACKGROUND_SCALE)
        mass = np.ptp(self._compute_background_cdf_at_bounds()) * BACKGROUND_SCALE
        return self.background_weight / mass * tail * (1 - tail)

    def pdf(self, x: FloatArray, y: FloatArray) -> FloatArray:
        """The density of ``x``, within the bounds, after ``y``. The arguments broadcast."""
        atoms, _, mass = self._truncate_atoms(y)
        weights = atoms.weight * (1 - self.background_weight) / (atoms.weight * mass).sum(0)
        shape = (len(weights), *y.shape)
        parameters = zip(
            weights.reshape(shape), atoms.mean.reshape(shape), atoms.std.reshape(shape), strict=True
        )
        terms = (weight * compute_normal_pdf(x, mean, std) for weight, mean, std in parameters)
        return sum(terms, self.compute_background_pdf(x))

    def sample(self, y: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Draw one next state after each state in ``y``, by inverse transform sampling."""
        atoms, lower_cdf, mass = self._truncate_atoms(y)
        atom_draw, quantile, background_draw = rng.random((3, y.size))
        cumulative_mass = np.cumsum(atoms.weight * mass, axis=0)
        index = ((cumulative_mass < atom_draw * cumulative_mass[-1]).sum(0), np.arange(y.size))
        x = atoms.mean[index] + atoms.std[index] * ndtri(lower_cdf[index] + quantile * mass[index])
        low, high = self._compute_background_cdf_at_bounds()
        background_x = BACKGROUND_SCALE * logit(low + quantile * (high - low))
        x = np.where(background_draw < self.background_weight, background_x, x)
        return x.clip(*self.bounds).reshape(y.shape)
