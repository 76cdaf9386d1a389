"""Compiled loops over a prefix of buffers whose length is fixed."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._typing import PyTree


def index_tree(tree: PyTree, index: Array | int) -> PyTree:
    """Index the first axis of each leaf."""
    return jax.tree.map(
        lambda array: jax.lax.dynamic_index_in_dim(
            array, index, keepdims=False, allow_negative_indices=False
        ),
        tree,
    )


def update_tree[Tree](buffers: Tree, values: PyTree, index: Array) -> Tree:
    """Return ``buffers`` with ``values`` written at ``index`` of each leaf's first axis."""
    return jax.tree.map(
        lambda array, value: jax.lax.dynamic_update_index_in_dim(
            array, value, index, 0, allow_negative_indices=False
        ),
        buffers,
        values,
    )


def allocate_buffers(length: int, template: PyTree) -> PyTree:
    """Zeros for ``length`` values with the shapes and dtypes of ``template``."""
    return jax.tree.map(lambda leaf: jnp.zeros((length, *leaf.shape), leaf.dtype), template)


def scan_prefix[Carry, Output](
    step: Callable[[Carry, PyTree], tuple[Carry, Output]],
    carry: Carry,
    inputs: PyTree,
    count: Array,
    *,
    reverse: bool = False,
) -> tuple[Carry, Output]:
    """``lax.scan`` over the first ``count`` inputs. Later outputs are zero."""
    step = jax.jit(step)  # so that it is traced once, not twice

    def advance(i: Array, state: tuple[Carry, Output]) -> tuple[Carry, Output]:
        i = count - 1 - i if reverse else i
        carry, output = step(state[0], index_tree(inputs, i))
        return carry, update_tree(state[1], output, i)

    length = len(jax.tree.leaves(inputs)[0])
    outputs = allocate_buffers(length, jax.eval_shape(step, carry, index_tree(inputs, 0))[1])
    return jax.lax.fori_loop(0, count, advance, (carry, outputs))


def loop_over_segments[Carry](
    process_segment: Callable[[Array, Carry], tuple[Array, Carry]], carry: Carry, count: Array
) -> Carry:
    """Call ``process_segment(start, carry)``, which returns its end index, up to ``count``.

    A segment is a range of steps that share their covariances, so that only the means change.
    """
    return jax.lax.while_loop(
        lambda state: state[0] < count,
        lambda state: process_segment(*state),
        (jnp.zeros_like(count), carry),
    )[1]
