"""Priors on matrix entries or on physical parameters, and the file that holds one."""

from ...errors import ModelError
from .matrix import Prior
from .nonlinear import NonlinearPrior
from .physical import PhysicalPrior

type AnyPrior = Prior | PhysicalPrior | NonlinearPrior


def validate_prior_type(prior: object) -> AnyPrior:
    if not isinstance(prior, Prior | PhysicalPrior | NonlinearPrior):
        raise ModelError(
            "prior must be a Prior, a PhysicalPrior or a NonlinearPrior, not "
            f"{type(prior).__name__}."
        )
    return prior
