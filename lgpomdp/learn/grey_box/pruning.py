"""The removal of initial states and noises that the data do not support."""

from dataclasses import replace

import numpy as np

from ..optimisation.fisher_scoring import FisherScoring
from ..optimisation.parameterisation import SparseBlock, SparsityPrior
from ..optimisation.posterior import Posterior
from .base import GreyBoxProblem

# The improvement in nats that justifies a state's x0 or noise, or the output offsets.
INCLUSION_PENALTY = 5.0
NEGLIGIBLE_STATE_FRACTION = 1e-4  # of a state's scale
MAX_PRUNED_NORM_RATIO = 30  # a block has been pruned if its norm is below this times its min_norm


def prune_states(problem: GreyBoxProblem, unpruned: FisherScoring) -> FisherScoring:
    """Set each state's ``x0`` and noise to zero, unless the data support them.

    A hidden state is weakly observable, so by chance its most likely ``x0`` and noise can be far
    larger than the state itself, and would dominate its estimate. A `SparsityPrior` selects what
    to prune, and a second optimisation removes its bias from the remaining parameters.
    """
    parameterisation = unpruned.iterate.parameterisation
    indices = np.arange(len(unpruned.iterate.point))
    blocks: list[SparseBlock] = []
    if "x0" not in problem.given_names:
        x0_indices = indices[parameterisation.entry_slice][-problem.dimensions.n :]
        min_norms = NEGLIGIBLE_STATE_FRACTION * problem.state_scales
        blocks += map(SparseBlock, x0_indices[:, None], min_norms, strict=True)
    for covariance, _, root_indices in parameterisation.split_roots(indices):
        if covariance.name != "V":
            blocks += [SparseBlock(row, NEGLIGIBLE_STATE_FRACTION) for row in root_indices]
    optimiser = unpruned
    for _ in range(2):
        sparse = replace(parameterisation, sparsity_prior=SparsityPrior(blocks))
        initial = Posterior(sparse, optimiser.iterate.point)
        optimiser = FisherScoring(initial, problem.options, history=optimiser.log_likelihoods[:-1])
        point = optimiser.optimise().iterate.point
        blocks = [
            block
            for block in blocks
            if np.linalg.norm(point[block.indices]) < MAX_PRUNED_NORM_RATIO * block.min_norm
        ]
    loss = unpruned.iterate.log_likelihood - optimiser.iterate.log_likelihood
    return optimiser if optimiser.converged and loss < INCLUSION_PENALTY * len(blocks) else unpruned
