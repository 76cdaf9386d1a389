"""One estimated parameter."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """A physical parameter, or a matrix entry such as ``A[2, 3]``, after the fit.

    :ivar name: The parameter's name, or the matrix and index of the entry.
    :ivar value: The maximum a posteriori (MAP) estimate.
    :ivar std: The standard error, given the data and the prior.
    :ivar prior_mean: The prior's mean.
    :ivar prior_std: The prior's standard deviation, or None if the prior is flat.
    :ivar pinned: Whether the data, more than the prior, determine the value.
    :ivar sequence: The index of the training sequence, for a per-sequence parameter.
    """

    name: str
    value: float
    std: float
    prior_mean: float
    prior_std: float | None
    pinned: bool
    sequence: int | None = None
