"""Dictionaries of atoms: a Gaussian bump in the previous state times a density of the next."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Float
from scipy.special import ndtr

from ..._typing import IndexArray
from ..grid import compute_normal_pdf
from ..mixture import GATE, LOG_STD, MEAN, Mixture

ATOM_WIDTHS = (0.05, 0.1, 0.2, 0.4)  # in standard units; each is also the spacing of its centres
DENSE_WIDTH = 0.6  # of the baseline's atoms, relative to their spacing
MAX_BOUND = 9  # in standard units; no atom has mass beyond it
MIN_STD = 1e-6  # of the resulting mixture: far below every width, so that it changes no atom


class Dictionary(NamedTuple):
    """Every product of a factor in y and one in x. Atom ``i * len(x_factors) + j`` pairs i, j."""

    y_factors: Float[np.ndarray, "y_factors 2"]  # centre and width; an infinite width is constant
    x_factors: Float[np.ndarray, "x_factors 2"]
    action_count: int = 1  # y_factors repeats for each action, and is zero under the others

    @classmethod
    def build_overcomplete(cls) -> Dictionary:
        """Thousands of overlapping atoms of several widths, from which the pursuit selects."""
        factors = np.array(
            [
                (centre, width)
                for width in ATOM_WIDTHS
                for centre in np.linspace(-1, 1, round(2 / width) + 1)
            ]
        )
        return cls(np.vstack([factors, (0.0, np.inf)]), factors)

    @classmethod
    def build_dense(cls, side_length: int) -> Dictionary:
        """The baseline: a square grid of ``side_length ** 2`` isotropic atoms."""
        width = 2 * DENSE_WIDTH / (side_length - 1)
        factors = np.array([(centre, width) for centre in np.linspace(-1, 1, side_length)])
        return cls(factors, factors)

    def repeat_for_actions(self, action_count: int) -> Dictionary:
        """A dictionary with a copy of each atom for each action."""
        return Dictionary(np.tile(self.y_factors, (action_count, 1)), self.x_factors, action_count)

    def get_actions(self, atoms: IndexArray) -> IndexArray:
        """The action to which each atom belongs."""
        return atoms // (self.atom_count // self.action_count)

    @property
    def atom_count(self) -> int:
        return len(self.y_factors) * len(self.x_factors)

    def unravel_atoms(self, atoms: IndexArray) -> tuple[IndexArray, IndexArray]:
        """Each atom's index into ``y_factors``, and its index into ``x_factors``."""
        return np.divmod(atoms, len(self.x_factors))

    def evaluate_factors(
        self, points: Float[np.ndarray, " cells"]
    ) -> tuple[Float[np.ndarray, "y_factors rows"], Float[np.ndarray, "x_factors cells"]]:
        """The factors in y, whose maximum is one, and those in x, whose integral is one."""
        y_values = np.exp(-0.5 * ((points - self.y_factors[:, :1]) / self.y_factors[:, 1:]) ** 2)
        y_values = scipy.linalg.block_diag(*np.split(y_values, self.action_count))
        return y_values, compute_normal_pdf(points, self.x_factors[:, :1], self.x_factors[:, 1:])

    def compute_masses(self, bounds: tuple[float, float]) -> Float[np.ndarray, " x_factors"]:
        """The integral of each factor in x over ``bounds``."""
        low, high = np.clip(bounds, -MAX_BOUND, MAX_BOUND)
        centres, widths = self.x_factors.T
        return ndtr((high - centres) / widths) - ndtr((low - centres) / widths)

    def build_mixture(
        self,
        atoms: IndexArray,
        weights: Float[np.ndarray, " atoms"],
        bounds: tuple[float, float],
        background_weight: float,
    ) -> Mixture:
        """The weighted atoms divided by their mass m(y), which the penalty leaves above one."""
        is_active = weights > 0
        if not is_active.any():  # a weak penalty may leave a rare action without atoms
            broad_atom = np.zeros((1, 3, 3))
            return Mixture(broad_atom, bounds, MIN_STD, background_weight)
        y_indices, x_indices = self.unravel_atoms(atoms[is_active])
        centres, widths = self.y_factors[y_indices].T
        gates = np.stack([-(centres**2), 2 * centres, -np.ones_like(centres)]) / widths**2
        coefficients = np.zeros((len(y_indices), 3, 3))
        coefficients[:, GATE] = gates.T / 2
        coefficients[:, GATE, 0] += np.log(weights[is_active])
        coefficients[:, MEAN, 0] = self.x_factors[x_indices, 0]
        coefficients[:, LOG_STD, 0] = np.log(self.x_factors[x_indices, 1])
        return Mixture(coefficients, bounds, MIN_STD, background_weight)
