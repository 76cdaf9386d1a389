"""Type aliases that the whole package shares."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

FloatArray = NDArray[np.float64]
IndexArray = NDArray[np.intp]
BoolArray = NDArray[np.bool_]
PathLike = str | os.PathLike[str]

# One sequence (T, k) or (T,), a batch (N, T, k), or a list of sequences; arrays or pandas objects.
type SignalLike = ArrayLike | Sequence[ArrayLike]
# An array, or a list of arrays if the caller passed a list. The layout is known only at run time.
type SignalArray = Any
# Nested tuples, lists and dicts of arrays, as JAX defines them.
type PyTree = Any
