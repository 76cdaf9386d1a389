"""Proposals that add one atom to the mixtures of a group of actions, or remove one."""

import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..likelihood import GridMatrix
from ..mixture import GATE, LOG_STD, MEAN, Mixture
from .posterior import Posterior

SIGNS = np.array([-1.0, 1.0])  # of the two halves of a split
# With t = (y − centre) / spread, the gates exp(±1.5 t − 0.7 t²) average to about one near the
# centre, so a split in y leaves the weights of the other atoms unchanged.
Y_SPLIT_GATE_SLOPE = 1.5
Y_SPLIT_GATE_CURVATURE = 0.7
X_SPLIT_MEAN_OFFSET = 0.7  # in standard deviations of the atom
X_SPLIT_LOG_STD_OFFSET = -0.35
WIDTH_SPLIT_GATE_OFFSETS = (0.9, -0.9)
WIDTH_SPLIT_LOG_STD_OFFSETS = (-0.25, 0.6)
MIN_UNEXPLAINED_COUNT = 1.5  # expected transitions; a single one is left to the background
REGRESSION_RIDGE = 1e-3
# Added to transition counts, so that their weighted averages are defined.
ATOM_PSEUDOCOUNT = 1e-15
REGRESSION_PSEUDOCOUNT = 1e-12

type Atom = Float[np.ndarray, "3 3"]
type AtomPair = Float[np.ndarray, "2 3 3"]
type GroupCoefficients = Float[np.ndarray, "actions atoms 3 3"]
type Basis = Float[np.ndarray, "3 cells"]


class SplitKind(enum.Enum):
    """What distinguishes the two atoms that replace one."""

    PREVIOUS_STATE = enum.auto()
    NEXT_STATE = enum.auto()
    WIDTH = enum.auto()
    RARE_TRANSITIONS = enum.auto()


class Split(NamedTuple):
    """The coefficients of all atoms after one has been split."""

    kind: SplitKind
    coefficients: GroupCoefficients


def _build_split_offsets(centre: float, spread: float, std: float) -> dict[SplitKind, AtomPair]:
    """Offsets from an atom to two halves whose sum has nearly the same density."""
    y_split, x_split, width_split = np.zeros((3, 2, 3, 3))
    linear_term = np.array([-centre, 1.0, 0.0])
    quadratic_term = np.array([centre**2, -2 * centre, 1.0])
    y_split[:, GATE] = SIGNS[:, None] * Y_SPLIT_GATE_SLOPE * linear_term / spread
    y_split[:, GATE] -= Y_SPLIT_GATE_CURVATURE * quadratic_term / spread**2
    x_split[:, MEAN, 0] = SIGNS * X_SPLIT_MEAN_OFFSET * std
    x_split[:, LOG_STD, 0] = X_SPLIT_LOG_STD_OFFSET
    width_split[:, GATE, 0] = WIDTH_SPLIT_GATE_OFFSETS
    width_split[:, LOG_STD, 0] = WIDTH_SPLIT_LOG_STD_OFFSETS
    return {
        SplitKind.PREVIOUS_STATE: y_split,
        SplitKind.NEXT_STATE: x_split,
        SplitKind.WIDTH: width_split,
    }


def _fit_quadratic(counts: GridMatrix, basis: Basis) -> tuple[Float[np.ndarray, " 3"], GridMatrix]:
    """Regress the next state on a quadratic in y. Returns it, and each pair of cells' residual."""
    gram = (basis * counts.sum(1)) @ basis.T + REGRESSION_RIDGE * np.eye(3)
    quadratic = np.linalg.solve(gram, basis @ counts @ basis[1])
    return quadratic, basis[1] - (quadratic @ basis)[:, None]


def _refit_atom(atom: Atom, counts: GridMatrix, basis: Basis, min_std: float) -> Atom:
    """An atom with the gate of ``atom``, whose mean and constant width are fitted to ``counts``."""
    counts = counts + REGRESSION_PSEUDOCOUNT
    refitted = np.zeros((3, 3))
    refitted[GATE] = atom[GATE]
    refitted[MEAN], residuals = _fit_quadratic(counts, basis)
    refitted[LOG_STD, 0] = np.log(np.average(residuals**2, weights=counts) + min_std**2) / 2
    return refitted


def _split_by_residual(atom: Atom, counts: GridMatrix, basis: Basis, min_std: float) -> AtomPair:
    """Two atoms, for the transitions below the regression curve and for those above it."""
    _, residuals = _fit_quadratic(counts, basis)
    halves = (counts * (sign * residuals > 0) for sign in SIGNS)
    return np.array([_refit_atom(atom, half, basis, min_std) for half in halves])


def _centre_gates(coefficients: GroupCoefficients) -> GroupCoefficients:
    """Subtract the mean gate in place. Normalisation cancels it, so the density is unchanged."""
    coefficients[:, :, GATE] -= coefficients[:, :, GATE].mean(1, keepdims=True)
    return coefficients


def _attribute_counts(
    posterior: Posterior, action: int
) -> Float[np.ndarray, "2 atoms cells cells"]:
    """The transitions that each atom explains, and its share of those that no atom explains."""
    transition = posterior.transitions[action]
    counts = posterior.transition_counts[action]
    # Transitions that only the background explains have no gradient for any atom.
    unexplained = counts * transition.background / transition.K
    explained = (counts - unexplained).clip(0)
    return np.array(
        [
            explained * transition.components / transition.component_sum,
            unexplained * transition.responsibilities[..., None],
        ]
    )


def propose_splits(posterior: Posterior, group: slice) -> Iterator[Split]:
    """Yield every split of every atom. The group's average atom and pooled counts determine it."""
    actions = range(group.start, group.stop)
    coefficients = np.array([mixture.coefficients for mixture in posterior.mixtures[group]])
    stds = np.mean([transition.atoms.std for transition in posterior.transitions[group]], 0)
    explained, unexplained = np.sum([_attribute_counts(posterior, a) for a in actions], 0)
    min_std = posterior.mixtures[0].min_std
    basis = posterior.transitions[0].basis
    y = basis[1]
    for index, atom in enumerate(coefficients.mean(0)):
        counts = explained[index] + ATOM_PSEUDOCOUNT
        y_weights = counts.sum(1) / counts.sum()
        centre = y_weights @ y
        spread = np.sqrt(y_weights @ (y - centre) ** 2) + min_std
        offsets = _build_split_offsets(centre, spread, y_weights @ stds[index])
        pairs = [(kind, atom + offset) for kind, offset in offsets.items()]
        pairs.append((SplitKind.NEXT_STATE, _split_by_residual(atom, counts, basis, min_std)))
        for _, pair in pairs:
            pair[:, GATE, 0] -= np.log(2)

        rare_counts = unexplained[index]
        if rare_counts.sum() > MIN_UNEXPLAINED_COUNT:
            rare_atom = _refit_atom(atom, rare_counts, basis, min_std)
            rare_atom[GATE, 0] += np.log(rare_counts.sum() / (counts + rare_counts).sum())
            pairs.append((SplitKind.RARE_TRANSITIONS, np.array([atom, rare_atom])))

        deviations = coefficients[:, index, None] - atom
        other_atoms = np.delete(coefficients, index, 1)
        for kind, pair in pairs:
            yield Split(kind, _centre_gates(np.concatenate([other_atoms, pair + deviations], 1)))


def propose_removals(mixtures: Sequence[Mixture]) -> Iterator[GroupCoefficients]:
    """Yield a group's coefficients with each single atom removed."""
    coefficients = np.array([mixture.coefficients for mixture in mixtures])
    for index in range(coefficients.shape[1]):
        yield _centre_gates(np.delete(coefficients, index, 1))
