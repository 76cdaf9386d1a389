"""Small-matrix algebra: JAX operations that compile into loops, and a few NumPy helpers.

The products treat the first two axes as the matrix and broadcast over any that follow.
The JAX functions call no LAPACK routine, whose overhead exceeds the work at these sizes.
They keep the dtype of their arguments, and their thresholds follow its precision.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# A row is linearly dependent if its squared remainder is below this many eps² of its squared norm.
DEPENDENCE_TOLERANCE = 200
# A sum of squares below this power of the smallest normal number may have lost terms to underflow.
UNDERFLOW_EXPONENT = 0.88
PIVOT_TOLERANCE = 4.5  # eps; a smaller relative Cholesky pivot is rounding error
MIN_DOT_SIZE = 4096  # multiplications, from which XLA's dot kernel beats a fused loop
MAX_BROADCAST_LENGTH = 16  # of the rows that `multiply_transposed` multiplies in one broadcast


def dot(left: Array, right: Array) -> Array:
    """XLA's dot kernel, without the reduced precision that accelerators use by default."""
    return jnp.dot(left, right, precision="highest")


def multiply(*factors: Float[Array, "_ _ ..."]) -> Float[Array, "_ _ ..."]:
    """Multiply matrices from left to right."""
    result = factors[0]
    for factor in factors[1:]:
        if result.ndim == factor.ndim == 2 and result.size * factor.shape[1] >= MIN_DOT_SIZE:
            result = dot(result, factor)
        else:
            result = (result[:, :, None] * factor[None]).sum(1)
    return result


def transpose(matrix: Float[Array, "m n *batch"]) -> Float[Array, "n m *batch"]:
    return jnp.swapaxes(matrix, 0, 1)


def compute_covariance(root: Float[Array, "n k *batch"]) -> Float[Array, "n n *batch"]:
    """Return ``root @ root.T``."""
    return multiply(root, transpose(root))


def multiply_transposed(
    left: Float[Array, "m k"], right: Float[Array, "n k"]
) -> Float[Array, "m n"]:
    """Return ``left @ right.T``. Long rows use one variadic reduction, which reads them once."""
    if left.shape[1] <= MAX_BROADCAST_LENGTH:
        return (left[:, None] * right).sum(2)
    terms = tuple(row * right for row in left)
    sums = jax.lax.reduce(
        terms, (0.0,) * len(left), lambda a, b: tuple(map(jnp.add, a, b, strict=True)), [1]
    )
    return jnp.stack(sums)


def _sum_outer_products(
    left: Float[Array, "T n N"], right: Float[Array, "T n N"]
) -> Float[Array, "n n"]:
    @functools.partial(jax.checkpoint, prevent_cse=False)  # so that ``right`` is not stored again
    def accumulate(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        return total + multiply(pair[0], transpose(pair[1])), None

    zeros = jnp.zeros((left.shape[1], right.shape[1]), left.dtype)
    return jax.lax.scan(accumulate, zeros, (left, right))[0]


@jax.custom_jvp
def compute_gram_matrix(blocks: Float[Array, "T n N"]) -> Float[Array, "n n"]:
    """Return the sum of ``block @ block.T``. By symmetry its derivative takes one product."""
    return _sum_outer_products(blocks, blocks)


@compute_gram_matrix.defjvp
def _differentiate_gram_matrix(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    half = _sum_outer_products(*tangents, *primals)
    return compute_gram_matrix(*primals), half + half.T


def compute_partial_lq(
    rows: Float[Array, "m k"], count: int
) -> tuple[Float[Array, "m count"], Float[Array, "m k"]]:
    """Project the first ``count`` rows out of all rows, by modified Gram-Schmidt.

    Returns a lower triangular ``L`` and the remainder ``R``, with ``L Lᵀ + R Rᵀ = rows rowsᵀ``.
    If each row is a linear combination of independent standard normal variables, this conditions
    the later rows on the first ``count``. A dependent or zero row gives a zero column.
    """
    limits = jnp.finfo(rows.dtype)
    threshold = jnp.maximum(
        DEPENDENCE_TOLERANCE * float(limits.eps) ** 2 * (rows**2).sum(1),
        float(limits.tiny) ** UNDERFLOW_EXPONENT,
    )
    row_indices = jnp.arange(len(rows))

    def eliminate_row(carry: tuple[Array, Array], i: Array) -> tuple[tuple[Array, Array], Array]:
        remainder, pivot = carry  # carrying the pivot avoids a dynamic slice in each operation
        products = jnp.where(row_indices >= i, dot(remainder, pivot), 0.0)
        inverse = jnp.where(products[i] <= threshold[i], 0.0, 1 / products[i])
        remainder -= (products * inverse)[:, None] * pivot
        return (remainder, remainder[jnp.minimum(i + 1, count - 1)]), products * jnp.sqrt(inverse)

    (remainder, _), columns = jax.lax.scan(eliminate_row, (rows, rows[0]), jnp.arange(count))
    return columns.T, remainder


def invert_lower(matrix: Float[Array, "q q"]) -> Float[Array, "q q"]:
    """Invert a lower triangular matrix, leaving zero rows where its diagonal is zero."""
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)

    def substitute_row(i: Array, inverse: Array) -> Array:
        row = identity[i] - (matrix[i][:, None] * inverse).sum(0)
        return inverse.at[i].set(jnp.where(matrix[i, i] == 0, 0.0, row / matrix[i, i]))

    return jax.lax.fori_loop(0, len(matrix), substitute_row, jnp.zeros_like(matrix))


def factor_covariance(covariance: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """Factor a covariance that may be singular, by Cholesky with scale-invariant pivoting."""
    variances = jnp.diagonal(covariance)
    min_fraction = PIVOT_TOLERANCE * float(jnp.finfo(covariance.dtype).eps)

    def eliminate_pivot(remainder: Array, _: None) -> tuple[Array, Array]:
        fractions = jnp.where(variances > 0, jnp.diagonal(remainder) / variances, 0.0)
        i = jnp.argmax(fractions)
        is_zero = (fractions[i] <= min_fraction) | (fractions <= 0)
        column = jnp.where(is_zero, 0.0, remainder[i] / jnp.sqrt(remainder[i, i]))
        return remainder - column[:, None] * column, column

    return jax.lax.scan(eliminate_pivot, covariance, None, length=len(covariance))[1].T


def symmetrise[Matrix: (np.ndarray, Array)](matrix: Matrix) -> Matrix:
    """Return the symmetric part in the last two axes."""
    return (matrix + matrix.swapaxes(-1, -2)) / 2


def compute_spectral_radius(matrix: Float[np.ndarray, "n n"]) -> float:
    return float(np.abs(np.linalg.eigvals(matrix)).max())


def compute_square_root(covariance: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n n"]:
    """Return ``R`` with ``R Rᵀ`` the nearest covariance, after scaling to unit variances."""
    stds = np.sqrt(np.abs(covariance.diagonal()))
    scale = stds + (stds == 0)
    values, vectors = np.linalg.eigh(covariance / (scale[:, None] * scale))
    return stds[:, None] * (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T


def transform_covariance(
    P: Float[np.ndarray, "m n"], covariance: Float[np.ndarray, "n n"]
) -> Float[np.ndarray, "m m"]:
    """Return ``P covariance Pᵀ``, positive semidefinite despite rounding."""
    root = P @ compute_square_root(covariance)
    return symmetrise(root @ root.T)
