"""A model's arrays as the kernels take them: unvalidated, and as a tuple or as one vector.

One vector is cheap to pass to a compiled function, and simple to differentiate.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

# A model's arrays, with n states, p inputs and q outputs.
PARAMETER_SHAPES = {
    "A": "nn",
    "B": "np",
    "C": "qn",
    "D": "qp",
    "W": "nn",
    "V": "qq",
    "x0": "n",
    "Sigma0": "nn",
    "state_offset": "n",
    "output_offset": "q",
}

# A NumPy or JAX array, or in `Dimensions` the shape or the slice of one.
type SystemField = Any


class System(NamedTuple):
    """The offsets are the last columns of ``B`` and ``D``, driven by an input that is one."""

    A: SystemField  # (n, n)
    B: SystemField  # (n, p + 1)
    C: SystemField  # (q, n)
    D: SystemField  # (q, p + 1)
    W: SystemField  # (n, n)
    V: SystemField  # (q, q)
    x0: SystemField  # (n,)
    Sigma0: SystemField  # (n, n)


type SystemVector = Float[np.ndarray, "size *batch"] | Float[Array, "size *batch"]


class Dimensions(NamedTuple):
    """The numbers of states, inputs and outputs."""

    n: int
    p: int
    q: int

    @staticmethod
    def from_system(system: System) -> Dimensions:
        return Dimensions(len(system.A), system.B.shape[1] - 1, len(system.C))

    @property
    def shapes(self) -> System:
        n, p, q = self
        return System((n, n), (n, p + 1), (q, n), (q, p + 1), (n, n), (q, q), (n,), (n, n))

    @property
    def slices(self) -> System:
        """Each array's slice of the vector."""
        return _compute_slices(self)

    @property
    def total(self) -> int:
        """The length of the vector."""
        return self.slices[-1].stop

    def split(self, vector: SystemVector) -> System:
        """View a vector as a system. Any further axes follow each matrix's own."""
        fields = zip(self.slices, self.shapes, strict=True)
        return System(*(vector[rows].reshape(shape + vector.shape[1:]) for rows, shape in fields))


@functools.lru_cache(maxsize=None, typed=True)  # a subclass may have other shapes
def _compute_slices(dimensions: Dimensions) -> System:
    bounds = np.cumsum([0, *map(math.prod, dimensions.shapes)]).tolist()
    return System(*itertools.starmap(slice, itertools.pairwise(bounds)))


def flatten_system(system: System) -> Float[np.ndarray, " size"]:
    return np.concatenate(system, axis=None)
