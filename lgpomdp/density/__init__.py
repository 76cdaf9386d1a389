"""Transition densities of a scalar hidden state, learned from noisy observations.

`fit` validates the arguments, `preparation` standardises the data, and one of the subpackages
`normalised` and `pursuit` fits a `mixture` for each action. Both evaluate the `likelihood` on a
`grid`, through the compiled loops of `recursion`. `result` wraps the mixtures in the caller's
units, and `discretisation` defines the finite model on which a policy is planned.
"""

from .discretisation import GridModel
from .filtering import Beliefs
from .fit import fit_density
from .result import Density
from .serialisation import DensityDocument

__all__ = ["Beliefs", "Density", "DensityDocument", "GridModel", "fit_density"]
