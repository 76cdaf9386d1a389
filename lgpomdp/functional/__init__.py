"""The log-likelihood and the Kalman filter as pure JAX functions of a dict of arrays.

``jax.jit``, ``vmap``, ``grad``, ``jvp`` and ``hessian`` apply to both. They run on the caller's
device and in the caller's dtype, and change no setting of JAX.
"""

from .filtering import FilterResult, compute_log_likelihood, run_kalman_filter

__all__ = ["FilterResult", "compute_log_likelihood", "run_kalman_filter"]
