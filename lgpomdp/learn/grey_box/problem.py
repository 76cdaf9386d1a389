"""The parameterisation of a fit with a prior, in the prior's coordinates and the data's units."""

import functools
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from ..._typing import FloatArray, IndexArray
from ...data.sequences import Sequences
from ...kalman.information import Workspace
from ...kalman.system import Dimensions
from ..initialisation.preparation import needs_burn_in
from ..optimisation.likelihood import Likelihood
from ..optimisation.parameterisation import FreeCovariance, Parameterisation, SequenceGroup
from ..optimisation.posterior import Posterior
from ..optimisation.stability import STABLE_RADIUS
from ..options import FitOptions
from ..priors.matrix import Prior
from ..priors.physical import PhysicalPrior
from ..standardisation import Standardisation
from .base import GreyBoxProblem, NamedParameter

# The prior std of x0, over the largest state that the outputs imply. It is so wide that it matters
# only if the first outputs are missing.
X0_PRIOR_SCALE = 100


def view_matrices(dimensions: Dimensions, vector: FloatArray | IndexArray) -> dict[str, np.ndarray]:
    """View a flat system as a model's ten arrays."""
    system = dimensions.split(vector)
    return system._asdict() | {
        "B": system.B[:, :-1],
        "D": system.D[:, :-1],
        "state_offset": system.B[:, -1],
        "output_offset": system.D[:, -1],
    }


def flatten_matrices(
    dimensions: Dimensions, matrices: Mapping[str, FloatArray]
) -> Float[np.ndarray, " flat"]:
    """The flat system that has some of a model's ten arrays, and zeros for the others."""
    vector = np.zeros(dimensions.total)
    views = view_matrices(dimensions, vector)
    for name, matrix in matrices.items():
        views[name][:] = matrix
    return vector


class MapProblem(GreyBoxProblem):
    """A `Prior` or `PhysicalPrior`, with the data from which the MAP estimate is computed.

    :ivar means: The arrays that the prior specifies, at its mean.
    :ivar stds: The stds of their entries, for a `Prior`.
    """

    def __init__(
        self, prior: Prior | PhysicalPrior, standardisation: Standardisation, options: FitOptions
    ) -> None:
        self.prior = prior
        self.physical_prior = prior if isinstance(prior, PhysicalPrior) else None
        self.means = prior.means if isinstance(prior, Prior) else prior.matrices(prior.get_means())
        self.stds = prior.stds if isinstance(prior, Prior) else {}
        self._workspace = Workspace()
        super().__init__(
            standardisation,
            options,
            Dimensions.from_system(prior.model().system),
            states=prior.states,
            parameters=prior.parameters if isinstance(prior, PhysicalPrior) else {},
            given_names=self.means.keys(),
        )
        self.state_scales = self.compute_state_scales(*map(self._get_typical_matrix, "AC"))

    def _get_typical_matrix(self, name: str) -> FloatArray:
        """The prior's mean, in which each uncertain entry that is zero is replaced by its std."""
        std = np.nan_to_num(self.stds.get(name, 0.0), posinf=1.0)
        return np.where(self.means[name] == 0, std, self.means[name])

    def build_system(
        self, named: list[NamedParameter], sequence: int | None, z_scores: FloatArray
    ) -> Float[np.ndarray, " flat"]:
        """The flat system without its free entries and covariances. NaN where it is undefined."""
        matrices = self.means
        if prior := self.physical_prior:
            try:
                matrices = prior.matrices(self.compute_values(named, sequence, z_scores))
            except ArithmeticError, ValueError:
                return np.full(self.dimensions.total, np.nan)
        arrays = {"V": self.noise_floor} | matrices | self.known_covariances
        return flatten_matrices(self.dimensions, arrays)

    def build_parameterisation(self, data: Sequences, *, with_offsets: bool) -> Parameterisation:
        """The free parameters of a fit to ``data``, with or without free output offsets."""
        stds = dict(self.stds)
        if with_offsets:
            stds["output_offset"] = np.array(np.inf)
        if "x0" not in self.means:
            stds["x0"] = X0_PRIOR_SCALE * self.signal_to_noise * self.state_scales
        flat_stds = flatten_matrices(self.dimensions, stds)
        free_indices = np.flatnonzero(flat_stds)

        covariances = self.list_free_covariances()
        with_burn_in = False
        if "Sigma0" not in self.means:
            is_x0_free = self.dimensions.split(flat_stds).x0.all()
            if len(data.y.lengths) > 1 or not is_x0_free:
                covariances.append(FreeCovariance("Sigma0", self.state_scales))
            with_burn_in = self.varies_by_sequence or needs_burn_in(data, self.dimensions)

        pack = functools.partial(Likelihood, with_burn_in=with_burn_in, workspace=self._workspace)
        named_precision = np.ones(len(self.named_parameters))
        return Parameterisation(
            dimensions=self.dimensions,
            groups=self.build_groups(data, pack),
            free_indices=free_indices,
            covariances=covariances,
            prior_precision=np.concatenate([named_precision, flat_stds[free_indices] ** -2.0]),
            max_radius=STABLE_RADIUS if self.options.stable else None,
        )

    def compute_average_system(
        self, posterior: Posterior
    ) -> tuple[Float[np.ndarray, " flat"], Float[np.ndarray, "flat named"]]:
        """The flat system at the z-scores averaged over the sequences, and its Jacobian."""
        parameterisation = posterior.parameterisation
        named, averaging = self.build_averaging()
        group = SequenceGroup(
            parameterisation.groups[0].likelihood,
            functools.partial(self.build_system, named, None),
        )
        z_scores = averaging @ posterior.point[: parameterisation.named_count]
        vector = group.build_system(z_scores) + parameterisation.compute_shared_term(
            posterior.point
        )
        with_burn_in = group.likelihood.evaluate(vector, self.dimensions).vector
        return with_burn_in, group.compute_jacobian(z_scores, self.dimensions) @ averaging
